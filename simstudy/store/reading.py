"""From the parts to at most one row for each cell and replication.

The parts hold rows in any order, among them repeats, retries and rows of earlier versions of the
study. `RowReader` has the validator mark each row, and splits the rows into buckets that fit in
memory. A bucket has all methods' rows of some *draws*: a draw is one replication of one scenario.
Within a bucket, each cell and replication has a slot in an array, which goes to its best row. So
nothing is sorted, and the time is in proportion to the number of rows.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.model.manifest import Manifest
from simstudy.model.rows import DIGEST, FAILURES, OTHER_DATA, VALUE, Columns, Key, terms_among
from simstudy.numeric import Array
from simstudy.store import buckets
from simstudy.store.buckets import partitioned, row_bytes, taken
from simstudy.store.pairing import unpaired
from simstudy.store.parts import Part
from simstudy.store.schema import column_name, distinct, floats_of, keys_in
from simstudy.store.snapshot import StoreSnapshot
from simstudy.store.validation import VALIDATED_COLUMNS, CacheValidator

UNPAIRED = "their data do not repeat, so all methods are fitted together"
COLUMN_TYPES: dict[Any, type] = {
    "cell": np.int32,  # The cell's position in the study.
    "replication": np.int32,
    "run": np.int32,  # A position in the snapshot's `runs`.
    "fit_run": np.int32,  # Likewise. It is `run`, unless the row was scored from a kept estimate.
    "edits": np.int32,  # A position in `CacheValidator.edits`.
    "outcome": np.int32,  # A position in `RowReader.outcomes`.
    "seconds": np.float64,
}
"""The columns of every row that is read. A current row also has its numbers, by their keys."""
STALE_TYPES = COLUMN_TYPES | {"reason": np.int32, "can_be_scored": np.bool_}
"""The columns of a stale row, whose `reason` is a position in `CacheValidator.reasons`."""
_OUTCOME_COLUMNS = ["status", "keys", "errors", "message", "warnings", "caveat", "is_by_position"]


class Outcome(NamedTuple):
    """How a row ended, as far as the study still asks for its numbers. Many rows share one."""

    status: str
    error: str
    """The message of the row's failure, or else the errors of its numbers, joined."""
    warnings: str
    caveat: str
    names: tuple[str, ...]
    """The labels of the metrics and terms that the row has, or would have had."""
    blanks: tuple[str, ...]
    """The labels of the metrics and terms that failed."""
    failed: bool
    """Whether the whole row failed or timed out."""
    has_error: bool
    """Whether the row or any of its numbers failed. Such a row is tried again."""
    fails_all: bool
    """Whether the error counts against all the row's numbers, and not only against `blanks`."""
    terms_by_position: tuple[str, ...]
    """The row's terms, in order, if a truth with no names was matched to them by position."""


class RowReader:
    def __init__(
        self, snapshot: StoreSnapshot, manifest: Manifest, scenario: int | None = None
    ) -> None:
        """Prepare to read the rows of the study in `manifest`, or those of one `scenario`."""
        self._snapshot, self._n_methods = snapshot, len(manifest.methods)
        self.validator = CacheValidator(snapshot, manifest)
        self._labels = {(VALUE, metric.key): (VALUE, metric.label) for metric in manifest.metrics}
        self._outcomes: dict[tuple[Any, ...], tuple[int, Outcome]] = {}
        self.unpaired_runs: set[str] = set()
        """The ids of the runs that made rows which are stale since their data did not repeat."""
        self._sizes = np.zeros(len(manifest.scenarios), np.int64)
        """For each scenario that is read, the number of its last stored replication, plus one."""
        texts = set()
        for group, end in snapshot.ends.items():
            cell, to_fit, to_score, _ = self.validator.verdict(group.cell, group.cache_key)
            if cell >= 0 and scenario in (None, at := cell // self._n_methods):
                self._sizes[at] = max(self._sizes[at], end)
                texts.update([] if to_fit or to_score else [group.keys])
        self._starts = np.cumsum(self._sizes) - self._sizes
        asked = self._labels | self._asked_of({key for text in texts for key in keys_in(text)})
        self.keys = {labelled: stored for stored, labelled in asked.items()}
        """The stored key of each number of current rows, by its key with a metric's label."""

    @property
    def outcomes(self) -> pd.DataFrame:
        """A row for each `Outcome` that has been met so far."""
        outcomes = [outcome for _, outcome in self._outcomes.values()]
        frame = pd.DataFrame(outcomes, columns=Outcome._fields)
        return frame.astype({"failed": bool, "has_error": bool})

    def buckets(self, keys: Collection[Key]) -> Iterator[tuple[Columns, Columns]]:
        """Yield each bucket's current rows, with the numbers of `keys`, and its stale rows.

        Both are in order of cell and replication. A stale row comes only if no current one does.
        """
        stored = {key: column_name(self.keys[key]) for key in keys}
        stored |= {DIGEST: column_name(DIGEST)} if DIGEST in self.keys else {}
        types = STALE_TYPES | dict.fromkeys(stored, np.float64)
        n_draws = max(buckets.BUCKET_BYTES // (row_bytes(types) * self._n_methods), 1)
        pieces = self._snapshot.folder.parts.scan(lambda part: self._read(part, stored))
        for number, rows in partitioned(pieces, lambda r: self._draws(r) // n_draws, types):
            slots = self._slots(rows, number * n_draws, n_draws)
            best = self._best_rows(rows, slots)
            if DIGEST in rows and self._mark_unpaired(rows, best):
                best = self._best_rows(rows, slots)
            is_stale = rows["reason"][best] > 0
            yield taken(rows, best[~is_stale]), {n: rows[n][best[is_stale]] for n in STALE_TYPES}

    def _read(self, part: Part, stored: Mapping[Key, str]) -> Iterator[Columns]:
        names = [*VALIDATED_COLUMNS, *_OUTCOME_COLUMNS, "seconds", *stored.values()]
        for batch in part.batches(names):
            rows = self.validator.validate(batch)
            is_wanted = (rows["cell"] >= 0) & (self._sizes[rows["cell"] // self._n_methods] > 0)
            if is_wanted.any():
                index, found = distinct(batch, _OUTCOME_COLUMNS)
                rows["outcome"] = np.array(list(map(self._outcome_number, found)))[index]
                rows["seconds"] = floats_of(batch, "seconds")
                rows |= {key: floats_of(batch, name) for key, name in stored.items()}
                yield rows if is_wanted.all() else taken(rows, is_wanted)

    def _draws(self, rows: Columns) -> Array:
        """Number each row's draw, through the replications of one scenario after another."""
        return np.asarray(self._starts[rows["cell"] // self._n_methods] + rows["replication"])

    def _slots(self, rows: Columns, first_draw: int, n_draws: int) -> Array:
        """Number the rows of a bucket from 0, in order of cell and replication."""
        scenarios, methods = np.divmod(rows["cell"], self._n_methods)
        begins, ends = (
            np.clip(bounds - first_draw, 0, n_draws)[scenarios]
            for bounds in (self._starts, self._starts + self._sizes)
        )
        within_cell = self._draws(rows) - first_draw - begins
        return np.asarray(begins * self._n_methods + methods * (ends - begins) + within_cell)

    def _best_rows(self, rows: Columns, slots: Array) -> Array:
        """Return the index of the best row in each slot that has any, in the slots' order.

        The best is current with no error, else current, else stale with a kept estimate. Among
        equals it is the newest run's.
        """
        is_stale = rows["reason"] > 0
        has_error = np.array([each.has_error for _, each in self._outcomes.values()])
        rank = np.where(is_stale, 3 - rows["can_be_scored"], has_error[rows["outcome"]])
        if len(self.validator.edits) > 1:
            distance = self.validator.distance(rows["edits"], rows["run"]) * is_stale
            rank = rank * (distance.max() + 1) + distance
        rank = rank.astype(np.int64) * len(self._snapshot.runs) - rows["run"]
        lowest, best = np.full(slots.max() + 1, rank.max()), np.full(slots.max() + 1, -1)
        np.minimum.at(lowest, slots, rank)
        is_lowest = rank == lowest[slots]
        best[slots[is_lowest]] = np.flatnonzero(is_lowest)
        return np.asarray(best[best >= 0])

    def _mark_unpaired(self, rows: Columns, best: Array) -> bool:
        """Make stale the rows whose methods saw different data. Returns whether there are any."""
        statuses = np.array([each.status == OTHER_DATA for _, each in self._outcomes.values()])
        is_unpaired = unpaired(rows, best, self._draws(rows), statuses[rows["outcome"]])
        if not is_unpaired.any():
            return False
        rows["reason"][is_unpaired] = self.validator.number(UNPAIRED)
        rows["can_be_scored"] &= ~is_unpaired
        runs = self._snapshot.runs
        self.unpaired_runs.update(runs[run]["id"] for run in set(rows["run"][is_unpaired]))
        return True

    def _asked_of(self, keys: Collection[Key]) -> dict[Key, Key]:
        """Label those of a row's `keys` that the study still asks for. Its metrics come first."""
        terms = set(terms_among(keys))
        # Where the study has metrics, any other value that is no term is a metric that it has had.
        own = (key for key in keys if not self._labels or key[0] != VALUE or key[1] in terms)
        return {k: v for k, v in self._labels.items() if k in keys} | {key: key for key in own}

    def _outcome_number(self, texts: tuple[Any, ...]) -> int:
        if texts not in self._outcomes:
            outcome = self._outcome(**dict(zip(_OUTCOME_COLUMNS, texts, strict=True)))
            self._outcomes[texts] = len(self._outcomes), outcome
        return self._outcomes[texts][0]

    def _outcome(
        self,
        status: str,
        keys: str,
        errors: str,
        message: str,
        warnings: str,
        caveat: str,
        is_by_position: bool,
    ) -> Outcome:
        asked, terms = self._asked_of(dict.fromkeys(keys_in(keys))), terms_among(keys_in(keys))
        stored = {(field, name): text for (field, name), text in json.loads(errors)}
        blank = {labelled: stored[key] for key, labelled in asked.items() if key in stored}
        separate = {*self._labels.values(), *((f, t) for t in terms for f in (VALUE, "truth"))}
        failed = status in FAILURES
        return Outcome(
            status,
            message or "; ".join(blank.values()),
            warnings,
            caveat,
            names=tuple(name for field, name in asked.values() if field == VALUE),
            blanks=tuple(name for field, name in blank if field == VALUE),
            failed=failed,
            has_error=failed or bool(blank),
            fails_all=failed or not separate.issuperset(blank),
            terms_by_position=tuple(terms) if is_by_position else (),
        )
