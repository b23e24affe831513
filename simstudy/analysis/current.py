"""The stored rows that belong to a study as it is now, in order and with no repeats."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.analysis import pairing, staleness
from simstudy.model.manifest import Manifest
from simstudy.model.rows import (
    BY_POSITION,
    CAVEAT,
    DIAGNOSTIC,
    DIGEST_COLUMN,
    FAILURES,
    VALUE,
    field_key,
    is_field,
    of_terms,
)
from simstudy.numeric import Array
from simstudy.store.inventory import Inventory
from simstudy.store.parts import Part, Parts
from simstudy.store.provenance import RunRecord
from simstudy.store.schema import combinations, numbers_of
from simstudy.store.sorting import Columns, SortedRows, in_buckets, taken

CELL = ["scenario", "method"]
ROW = [*CELL, "replication"]
_KEYS: dict[str, type] = dict.fromkeys(["cell", "replication", "run", "fit_run", "edits"], np.int32)
_KEYS["seconds"] = np.float64
_STALE: dict[str, type] = _KEYS | {"reason": np.int32, "can_be_scored": np.bool_}
_NOTE = ["status", "message", "warnings", "metrics"]


class Note(NamedTuple):
    """The texts of a row."""

    status: str
    error: str
    """The fit's, or those of the metrics that the study still asks for."""
    warnings: str
    caveat: str
    metrics: tuple[str, ...]
    """The labels of the values that it has, or would have had."""
    blanks: tuple[str, ...]
    """Those of them that failed."""
    failed: bool
    faulty: bool
    """Whether the fit or a metric failed."""
    fails_all: bool
    """Whether that counts against all its numbers. A term or a study's metric fails by itself."""
    paired_terms: tuple[str, ...]
    """The row's terms, in order, if a truth with no names was paired with them by position."""


class CurrentRows:
    """It reads the parts once. After that it depends on the folder only for kept estimates."""

    def __init__(
        self, parts: Parts, inventory: Inventory, manifest: Manifest, runs: Sequence[RunRecord]
    ) -> None:
        self.parts, self.inventory, self.manifest, self.runs = parts, inventory, manifest, runs
        self.judge = staleness.CacheValidator(manifest, inventory, runs)
        self._note_numbers: dict[tuple[str, ...], int] = {}
        self._notes: list[Note] = []
        self.is_excluded = self.judge.is_excluded
        ends, keys = self._survey()
        diagnostics = sorted(name for name in inventory.numbers if name.startswith(DIAGNOSTIC))
        self._labels = {metric.key: metric.label for metric in manifest.metrics}
        labels = self._labels | self._asked_of(keys)
        self._stored_as = {VALUE + label: VALUE + key for key, label in labels.items()}
        self.values = set(self._stored_as)
        """The columns of the metrics, the terms and the terms' fields."""
        self.terms = {key for key in keys if field_key("truth", key) in keys}
        self._stored_as |= {name: name for name in diagnostics}
        self._first_runs: pd.Series | None = None
        """For each replication whose data did not repeat, the oldest run whose rows count."""
        self.unpaired_runs: set[str] = set()
        """The runs that made rows which are left out for that reason."""
        self._sort(ends)
        n_methods = len(manifest.methods)
        may_be_unpaired = DIGEST_COLUMN in self._stored_as
        if may_be_unpaired and len(places := pairing.unpaired(self.rows, ends, n_methods)):
            pieces = parts.scan(self._read)
            self._first_runs = pairing.first_runs_to_count(pieces, places, n_methods)
            self._sort(ends)
        self.notes = pd.DataFrame(self._notes, columns=Note._fields)
        self.is_failed = self.notes["failed"].to_numpy(bool)
        self.is_faulty = self.notes["faulty"].to_numpy(bool)

    def _sort(self, ends: Array) -> None:
        types = _KEYS | {"note": np.int32} | dict.fromkeys(self._stored_as, np.float64)
        self.rows = SortedRows(types, len(ends))
        """A metric's column is VALUE plus its label, and `note` is a position in `notes`."""
        self.stale = SortedRows(_STALE, len(ends))
        """For each replication that has only rows that were made in another way, one of those."""
        self.reported: dict[str, bool] = {}
        """The diagnostics that some row has, and whether they are all whole numbers."""
        self._digests = np.full((2, len(ends)), np.nan)
        """The least and the greatest digest of each cell."""
        self._n_digests = np.zeros(len(ends), int)
        self._pairings: dict[int, set[tuple[str, ...]]] = defaultdict(set)
        """For each scenario, the orders of terms that were paired with its truth by position."""
        self._returned: list[dict[str, None]] = [{} for _ in self.manifest.methods]
        for bucket in in_buckets(self.parts.scan(self._read), ends, types | _STALE):
            self._take(bucket)

    @property
    def has_constant_data(self) -> Array:
        """Whether each cell has several rows, all with the same data and truth."""
        return np.asarray((self._n_digests > 1) & (self._digests[0] == self._digests[1]))

    @property
    def metrics(self) -> list[list[str]]:
        """The labels of each method's metrics."""
        stated = dict.fromkeys(self._labels.values())
        every = dict.fromkeys(name for names in self._returned for name in names)
        return [list(stated | (names or every)) for names in self._returned]

    @cached_property
    def mispaired(self) -> dict[str, list[int]]:
        """The scenarios in which a term has stood at two places against a truth with no names."""
        found = defaultdict(list)
        for scenario, orders in self._pairings.items():
            places = {(term, at) for order in orders for at, term in enumerate(order)}
            for term, count in Counter(term for term, _ in places).items():
                if count > 1:
                    found[term].append(scenario)
        return dict(sorted(found.items()))

    def _asked_of(self, keys: Collection[str]) -> dict[str, str]:
        """Return the labels of those stored values that the study still asks for."""
        own = of_terms(keys) if self._labels else keys
        return {k: v for k, v in self._labels.items() if k in keys} | {key: key for key in own}

    def _survey(self) -> tuple[Array, set[str]]:
        """Return a bound on each cell's replications, and the metrics that current rows have."""
        ends = np.zeros(len(self.manifest.scenarios) * len(self.manifest.methods), np.int64)
        texts = set()
        for group, end in self.inventory.ends.items():
            cell, to_fit, to_score, _ = self.judge.verdict(group.cell, group.recipe)
            if cell >= 0:
                ends[cell] = max(ends[cell], end)
            if cell >= 0 and not to_fit and not to_score:
                texts.add(group.metrics)
        return ends, {key for text in texts for key in json.loads(text)}

    def _read(self, part: Part) -> Iterator[Columns]:
        names = [*staleness.COLUMNS, *_NOTE, "seconds", *self._stored_as.values()]
        for batch in part.batches(names):
            columns = self.judged(batch)
            index, found = combinations(batch, _NOTE)
            columns["note"] = np.array([self._note_number(texts) for texts in found])[index]
            for name, stored in {"seconds": "seconds", **self._stored_as}.items():
                columns[name] = numbers_of(batch, stored)
            is_ours = columns["cell"] >= 0
            if is_ours.any():
                yield columns if is_ours.all() else taken(columns, is_ours)

    def judged(self, batch: pa.RecordBatch) -> Columns:
        """Return the validator's verdict on each row. One that is unpaired is stale too."""
        rows, first_runs = self.judge.judge(batch), self._first_runs
        if first_runs is None:
            return rows
        places = pairing.places_of(rows, len(self.manifest.methods))
        is_unpaired = rows["run"] < first_runs.reindex(places, fill_value=-1).to_numpy()
        is_unpaired &= ~np.isnan(numbers_of(batch, DIGEST_COLUMN))
        rows["reason"] = np.where(is_unpaired, self.judge.number(pairing.REASON), rows["reason"])
        rows["can_be_scored"] &= ~is_unpaired
        self.unpaired_runs.update(self.runs[run]["id"] for run in set(rows["run"][is_unpaired]))
        return rows

    def _note_number(self, texts: tuple[str, ...]) -> int:
        if texts not in self._note_numbers:
            status, message, warnings, metrics = texts
            asked = self._asked_of(errors := json.loads(metrics))
            error = message or "; ".join(filter(None, map(errors.get, asked)))
            names = tuple(label for label in asked.values() if not is_field(label))
            blanks = tuple(label for key, label in asked.items() if errors[key])
            failed = status in FAILURES
            self._note_numbers[texts] = len(self._notes)
            caveat = warnings.partition(CAVEAT)[2].partition("; ")[0]
            terms = [key for key in of_terms(errors) if not is_field(key)]
            separate = {*self._labels.values(), *terms, *(field_key("truth", t) for t in terms)}
            self._notes.append(
                Note(
                    status,
                    error,
                    warnings,
                    caveat,
                    names,
                    blanks,
                    failed,
                    faulty=failed or bool(error),
                    fails_all=failed or not separate.issuperset(blanks),
                    paired_terms=tuple(terms) if BY_POSITION in errors else (),
                )
            )
        return self._note_numbers[texts]

    def _take(self, bucket: Columns) -> None:
        # Of several tries at one row a sound one wins, and then the latest. Stale ones come last.
        is_faulty = np.array([note.faulty for note in self._notes])[bucket["note"]]
        rank = np.where(bucket["reason"] > 0, 3 - bucket["can_be_scored"], is_faulty)
        order = np.argsort(rank * len(self.runs) - bucket["run"], kind="stable")
        if len(self.judge.edits) > 1:
            # `--keep` goes by the stale row that is left here, so it is not an undone edit's.
            distance = self.judge.distance(bucket["edits"], bucket["run"]) * (bucket["reason"] > 0)
            order = order[np.lexsort((distance[order], rank[order]))]
        place = bucket["cell"].astype(np.int64) << 32 | bucket["replication"]
        order = order[np.argsort(place[order], kind="stable")]
        order = order[np.diff(place[order], prepend=-1) != 0]
        is_stale = bucket["reason"][order] > 0
        if is_stale.any():
            self.stale.append({name: bucket[name][order[is_stale]] for name in _STALE})
        if not is_stale.all():
            self.rows.append(rows := taken(bucket, order[~is_stale]))
            self._notice(rows)

    def _notice(self, rows: Columns) -> None:
        methods = rows["cell"].astype(np.int64) % len(self._returned)
        for pair in pd.unique(methods * len(self._notes) + rows["note"]).tolist():
            method, note = divmod(pair, len(self._notes))
            self._returned[method] |= dict.fromkeys(self._notes[note].metrics)
        if any(note.paired_terms for note in self._notes):
            scenarios = rows["cell"].astype(np.int64) // len(self._returned)
            for pair in pd.unique(scenarios * len(self._notes) + rows["note"]).tolist():
                scenario, note = divmod(pair, len(self._notes))
                self._pairings[scenario].add(self._notes[note].paired_terms)
        if DIGEST_COLUMN in rows:
            cells, starts = np.unique(rows["cell"], return_index=True)
            self._n_digests[cells] += np.add.reduceat(rows[DIGEST_COLUMN] > 0, starts, dtype=int)
            for known, end in zip(self._digests, (np.fmin, np.fmax), strict=True):
                known[cells] = end(known[cells], end.reduceat(rows[DIGEST_COLUMN], starts))
        shown = (name for name in self._stored_as if name != DIGEST_COLUMN)
        for name in (name for name in shown if name.startswith(DIAGNOSTIC)):
            if len(values := rows[name][~np.isnan(rows[name])]):
                is_whole = bool(((values == values.round()) & (abs(values) < 2**63)).all())
                self.reported[name] = self.reported.get(name, True) and is_whole
