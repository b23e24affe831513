"""The cache validator: whether a stored row was made as the study would make it now.

docs/reuse.md lists the rules. A row is stale if its cache key differs from the one that the study
would give it, or if the folder's history discards it. A changed fingerprint of a function or file
is called an *edit*, and makes a row stale unless the history lists it as kept. If only its metrics
are stale, a row whose estimate was stored can be scored again with no fit.

Reasons and sets of edits are numbered as they are met, so that rows can hold them in integer
columns. The number 0 stands for none.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simstudy import software
from simstudy.model.batch import SCORING
from simstudy.model.manifest import CacheKey, Change, Discard, Fingerprints, Manifest
from simstudy.model.rows import DIGEST, TIMED_OUT, Columns
from simstudy.numeric import Array
from simstudy.store.runs import files_of
from simstudy.store.schema import column_name, distinct, floats_of
from simstudy.store.snapshot import Group, StoreSnapshot

VALIDATED_COLUMNS = [*Group._fields, "run", "fit_run", "form", "status", "stage", "replication"]
VALIDATED_COLUMNS.append(column_name(DIGEST))


def _edits(then: Fingerprints, now: Fingerprints, new_names: Mapping[str, str]) -> list[Change]:
    """Compare fingerprints. `new_names` has the functions that were renamed in between."""
    # A name that only one side has is the default of a factor that was added or removed since.
    return [
        Change(name, then[name], now[name], new_names.get(name, ""))
        for name in then
        if name in now and (now[name] != then[name] or name in new_names)
    ]


def _changed_conditions(then: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    return (f"{name} changed" for name in then | now if then.get(name) != now.get(name))


def _other_reasons_to_fit(stored: CacheKey, wanted: CacheKey) -> Iterator[str]:
    """Yield the reasons to fit a row again that are no edit, and so cannot be kept."""
    if stored["seed"] != wanted["seed"]:
        yield "the seed changed"
    yield from _changed_conditions(stored["conditions"], wanted["conditions"])


def _other_reasons_to_score(stored: CacheKey, manifest: Manifest) -> Iterator[str]:
    if stored["metrics"] and not manifest.metrics:
        yield "the metrics changed"
    for metric in manifest.metrics:
        if metric.key not in stored["metrics"]:
            yield f"the metric {metric.label} is new"
        else:
            then = stored["metric_conditions"].get(metric.key, {})
            yield from _changed_conditions(then, metric.conditions)


class Verdict(NamedTuple):
    """What holds for all the rows of one cell and cache key."""

    cell: int
    """The cell's position, or -1 if the study does not have it."""
    to_fit: int = 0
    """The reason to fit again, as a position in `CacheValidator.reasons`."""
    to_score: int = 0
    """The reason to score again, likewise."""
    edits: int = 0
    """The edits since the rows were made, kept or not, as a position in `CacheValidator.edits`."""


class _DiscardMask(NamedTuple):
    """A `Discard`, with a truth value for each run and cell in place of their ids and keys."""

    runs: Array
    cells: Array
    needed_edits: frozenset[Change]
    reason: int
    edits: int
    """The number of the set of changes whose keeping would end the discard."""


class CacheValidator:
    """Holds rows against a study. A run is known by its position in the snapshot's `runs`."""

    def __init__(self, snapshot: StoreSnapshot, manifest: Manifest) -> None:
        self._manifest, self._ends, runs = manifest, snapshot.ends, snapshot.runs
        places = list(np.ndindex(len(manifest.scenarios), len(manifest.methods)))
        included = np.flatnonzero(~manifest.is_excluded).tolist()
        self._cells = {manifest.cell(*places[cell]): cell for cell in included}
        self.has_user_code = np.array([manifest.has_user_code(*place) for place in places])
        self._has_users_data = np.array([manifest.scenarios[s].has_user_code for s, _ in places])
        self._records = {run["id"]: run for run in runs}
        self._runs = {run["id"]: index for index, run in enumerate(runs)}
        self._reasons = {"": 0}
        self.reasons_to_score: set[int] = set()
        """The numbers of the reasons for which scoring a kept estimate would be enough."""
        self._edits: dict[tuple[Change, ...], int] = {(): 0}
        self._kept = set(manifest.history.kept)
        # The last entry is for a run that is not among `runs`.
        self._draws_alike = np.array([*(software.draws_alike(r["versions"]) for r in runs), False])
        sources = [str(run["id"] if run["sources"] is None else run["sources"]) for run in runs]
        latest = {text: index for index, text in enumerate(sources)}
        self._last_ran = np.array([latest[text] for text in sources], int)
        """For each run, the latest run that had the same version of the study's modules."""
        self.discards = list(filter(self._is_in_force, manifest.history.discarded))
        self._masks = [self._mask(each) for each in reversed(self.discards)]
        self.verdict = cache(self._verdict)
        self._edited_files: dict[str, list[Change] | None] = {}

    @property
    def reasons(self) -> list[str]:
        """The text of each reason, by its number. The first is empty."""
        return list(self._reasons)

    @property
    def edits(self) -> list[tuple[Change, ...]]:
        """The sets of edits made since rows were stored, by number. Number 0 is the empty set."""
        return list(self._edits)

    def number(self, reason: str) -> int:
        """Return a reason's position in `reasons`."""
        return self._reasons.setdefault(reason, len(self._reasons))

    def distance(self, edits: Array, runs: Array) -> Array:
        """Rank stale rows: first those that are fewest edits behind, then those of newer code.

        `--keep` goes by the first, so that it keeps the last edit and not one that was undone. Rows
        that no keeping of edits would bring back come last.
        """
        counts = np.array([len(set(each) - self._kept) for each in self._edits])
        counts[0] = counts.max() + 1
        return np.asarray((counts[edits] + 1) * len(self._runs) - self._last_ran[runs])

    def _number_edits(self, edits: Iterable[Change]) -> int:
        return self._edits.setdefault(tuple(sorted(set(edits))), len(self._edits))

    def _is_in_force(self, discard: Discard) -> bool:
        sources, changes = self._manifest.history.sources, discard.changes
        is_undone = all(sources.get(each.name) == each.then for each in changes)
        is_kept = discard.is_unchecked and self._kept.issuperset(changes)
        return not (changes and (is_undone or is_kept))

    def _mask(self, discard: Discard) -> _DiscardMask:
        manifest, cells = self._manifest, self.has_user_code
        if discard.methods is not None:
            cells = np.tile(
                [m.key in discard.methods for m in manifest.methods], len(manifest.scenarios)
            )
        if discard.scenarios is not None:
            keys = set(discard.scenarios)
            cells = cells & np.repeat(
                [s.key in keys for s in manifest.scenarios], len(manifest.methods)
            )
        runs = np.append(np.isin(list(self._runs), discard.runs), False)
        edits = self._number_edits(discard.changes if discard.is_unchecked else ())
        return _DiscardMask(
            runs, cells, frozenset(discard.edits), self.number(discard.reason), edits
        )

    def _files_edited_since(self, stored: CacheKey) -> list[Change] | None:
        """Return the edits to a row's files, or None if the list of those files is lost."""
        if (text := repr([stored["files"], stored["all_files_of"]])) not in self._edited_files:
            then, now = files_of(stored, self._records), self._manifest.history.files
            self._edited_files[text] = None if then is None else _edits(then, now, {})
        return self._edited_files[text]

    def _verdict(self, cell: str, cache_key: str) -> Verdict:
        if (position := self._cells.get(cell)) is None:
            return Verdict(-1)
        manifest, stored = self._manifest, json.loads(cache_key)
        wanted = manifest.cache_key(*divmod(position, len(manifest.methods)), {})
        if reason := next(_other_reasons_to_fit(stored, wanted), ""):
            return Verdict(position, self.number(reason))
        if (files := self._files_edited_since(stored)) is None:
            return Verdict(position, self.number("the record of the files that they used is lost"))
        new_names = dict(manifest.renamed.items() - stored["renamed"].items())
        declared = dict.fromkeys(wanted["depends"], "") | stored["depends"]
        of_fit = _edits(stored["code"], wanted["code"], new_names) + files
        of_fit += _edits(declared, manifest.history.depends, {})
        of_metrics = [
            edit
            for metric in manifest.metrics
            for edit in _edits(stored["metrics"].get(metric.key, {}), metric.code, new_names)
        ]
        to_fit, to_score = (
            (f"{manifest.present_name(e.name)} changed" for e in edits if e not in self._kept)
            for edits in (of_fit, of_metrics)
        )
        verdict = Verdict(
            position,
            self.number(next(to_fit, "")),
            self.number(next(chain(_other_reasons_to_score(stored, manifest), to_score), "")),
            self._number_edits(of_fit + of_metrics),
        )
        if not verdict.to_fit:
            self.reasons_to_score.add(verdict.to_score)
        return verdict

    def validate(self, batch: pa.RecordBatch) -> Columns:
        """Give each row its `cell`, `edits`, `reason` to be stale, and whether it `can_be_scored`.

        `cell` is -1 for a row of another study, and for one that is not in the snapshot.
        """
        index, found = distinct(batch, Group._fields)
        groups = [Group(*texts) for texts in found]
        verdicts = [(*self.verdict(*g[:2]), self._ends.get(g, 0)) for g in groups]
        cell, to_fit, to_score, edits, end = np.array(verdicts, np.int32).T[:, index]

        index, found = distinct(batch, ["run", "fit_run"])
        ids = [(self._runs.get(run, -1), self._runs.get(fit or run, -1)) for run, fit in found]
        run, fit_run = np.array(ids, np.int32).T[:, index]
        own_edits = edits
        for discard in self._masks:
            is_named = (discard.runs[run] | discard.runs[fit_run]) & discard.cells[cell]
            has_edits = np.array(list(map(discard.needed_edits.issubset, self._edits)))[own_edits]
            # A rescored row has the cache key of its scoring, which hides the edits since its fit.
            is_named &= has_edits | (run != fit_run)
            is_first_reason = is_named & (to_fit == 0)
            to_fit = np.where(is_first_reason, discard.reason, to_fit)
            # No keeping of edits brings back a row that is discarded for another cause.
            edits = np.where(is_first_reason if discard.edits else is_named, discard.edits, edits)

        is_kept = np.zeros(len(batch), bool)
        if to_score.any():
            index, found = distinct(batch, ["form", "status", "stage"])
            is_kept = np.array([bool(form) for form, _, _ in found])[index]
            # A digest will show whether a user's data repeat. Ours do, with the same libraries.
            has_digest = floats_of(batch, column_name(DIGEST)) > 0
            is_kept &= np.where(self._has_users_data[cell], has_digest, self._draws_alike[fit_run])
            # A fit that timed out would do so again with any metrics, so its row is not stale.
            stands = [status == TIMED_OUT and stage != SCORING for _, status, stage in found]
            to_score = np.where(np.array(stands)[index], 0, to_score)

        replication = batch["replication"].to_numpy()
        return {
            "cell": np.where((replication < end) & (run >= 0), cell, -1),
            "replication": replication,
            "run": run,
            "fit_run": fit_run,
            "edits": edits,
            "reason": np.where(to_fit > 0, to_fit, to_score),
            "can_be_scored": is_kept & (to_fit == 0) & (to_score > 0),
        }
