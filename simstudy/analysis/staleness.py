"""Whether a stored row was made as the study would make it now, and if not, why.

docs/reuse.md lists the rules. A row is held against the study by the recipe that is stored with it,
and by the discards in the folder's history. A change to a function or a file is an *edit*. It makes
a row stale, unless the history has it as kept.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simstudy import software
from simstudy.model.batch import SCORING
from simstudy.model.manifest import CacheKey, Change, Discard, Fingerprints, History, Manifest
from simstudy.model.rows import DIGEST_COLUMN, TIMED_OUT
from simstudy.model.usage import ALL_FILES_OF, files_of
from simstudy.model.values import present_name
from simstudy.numeric import Array
from simstudy.store.inventory import Group, Inventory
from simstudy.store.provenance import RunRecord
from simstudy.store.runs import files_by_run
from simstudy.store.schema import combinations, numbers_of
from simstudy.store.sorting import Columns

COLUMNS = [
    *Group._fields,
    "run",
    "fit_run",
    "form",
    "status",
    "message",
    "replication",
    DIGEST_COLUMN,
]


def _changed(then: Fingerprints, now: Fingerprints, history: History) -> list[Change]:
    # A name that only one side has is the default of a factor that was added or removed since.
    return [
        Change(name, then[name], now[name])
        for name in then
        if name in now
        and now[name] not in (then[name], history.renamed.get(f"{name} {then[name]}"))
    ]


def _changed_conditions(then: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    return (f"{name} changed" for name in then | now if then.get(name) != now.get(name))


def _other_reasons_to_fit(stored: CacheKey, wanted: CacheKey) -> Iterator[str]:
    """Yield those that are no edit, and so cannot be kept."""
    if stored["seed"] != wanted["seed"]:
        yield "the seed changed"
    yield from _changed_conditions(stored.get("conditions", {}), wanted["conditions"])


def _other_reasons_to_score(stored: CacheKey, manifest: Manifest) -> Iterator[str]:
    if stored["metrics"] and not manifest.metrics:
        yield "the metrics changed"
    for metric in manifest.metrics:
        if metric.key not in stored["metrics"]:
            yield f"the metric {metric.label} is new"
        else:
            then = stored.get("metric_conditions", {}).get(metric.key, {})
            yield from _changed_conditions(then, metric.conditions)


class Verdict(NamedTuple):
    """What holds for all the rows of one cell and recipe. A number is 0 where there is none."""

    cell: int
    """The cell's position, or -1 if the study does not have it."""
    to_fit: int = 0
    """The reason to fit again, as a position in `CacheValidator.reasons`."""
    to_score: int = 0
    edits: int = 0
    """The edits since, kept or not, as a position in `CacheValidator.edits`."""


class _DiscardMask(NamedTuple):
    runs: Array
    cells: Array
    needed_edits: frozenset[Change]
    reason: int
    edits: int
    """The number of the changes whose keeping would end it."""


class CacheValidator:
    """Holds rows against a study. A cell is known by its position, and a run by that in `runs`."""

    def __init__(self, manifest: Manifest, inventory: Inventory, runs: Sequence[RunRecord]) -> None:
        self._manifest, self._inventory = manifest, inventory
        places = list(np.ndindex(len(manifest.scenarios), len(manifest.methods)))
        self.is_excluded = np.array([m in manifest.scenarios[s].excluded for s, m in places])
        self._cells = {
            manifest.cell(*places[i]): i for i in np.flatnonzero(~self.is_excluded).tolist()
        }
        self.has_user_code = np.array([manifest.has_user_code(*place) for place in places])
        self._has_users_data = np.array([manifest.scenarios[s].has_user_code for s, _ in places])
        self._runs = {run["id"]: index for index, run in enumerate(runs)}
        self._reasons = {"": 0}
        self.reasons_to_score: set[int] = set()
        """The numbers of the reasons that a kept estimate would meet with no fit."""
        self._edits: dict[tuple[Change, ...], int] = {(): 0}
        self._kept, self._files_by_run = set(manifest.history.kept), files_by_run(runs)
        # The last entry is for a run that is not among `runs`.
        self._draws_alike = np.array([*(software.draws_alike(r["versions"]) for r in runs), False])
        sources = [str(run.get("sources", run["id"])) for run in runs]
        latest = {text: index for index, text in enumerate(sources)}
        self._last_ran = np.array([latest[text] for text in sources], int)
        """For each run, the latest one that had the same modules."""
        self.discards = list(filter(self._is_in_force, manifest.history.discarded))
        self._masks = [self._mask(each) for each in reversed(self.discards)]
        self.verdict = cache(self._verdict)
        self._edited_files = cache(self._find_edited_files)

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
        """Rank stale rows by how few edits they are behind, and then by when their code ran last.

        Those that no keeping of edits would bring back come last.
        """
        counts = np.array([len(set(each) - self._kept) for each in self._edits])
        counts[0] = counts.max() + 1
        return np.asarray(counts[edits] * len(self._runs) - self._last_ran[runs])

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

    def _find_edited_files(self, listed: tuple[tuple[str, str], ...]) -> list[Change] | None:
        """Return None if the list of a row's files is lost."""
        then, history = files_of(dict(listed), self._files_by_run), self._manifest.history
        is_lost = any(name.startswith(ALL_FILES_OF) for name in then)
        return None if is_lost else _changed(then, history.files, history)

    def _verdict(self, cell: str, recipe: str) -> Verdict:
        if (position := self._cells.get(cell)) is None:
            return Verdict(-1)
        manifest, history, stored = self._manifest, self._manifest.history, json.loads(recipe)
        wanted = manifest.recipe(*divmod(position, len(manifest.methods)), {})
        if reason := next(_other_reasons_to_fit(stored, wanted), ""):
            return Verdict(position, self.number(reason))
        if (files := self._edited_files(tuple(stored.get("files", {}).items()))) is None:
            return Verdict(position, self.number("the record of the files that they used is lost"))
        declared = dict.fromkeys(wanted.get("depends", ()), "") | stored.get("depends", {})
        of_fit = _changed(stored["code"], wanted["code"], history) + files
        of_fit += _changed(declared, history.depends, history)
        of_metrics = [
            edit
            for metric in manifest.metrics
            for edit in _changed(stored["metrics"].get(metric.key, {}), metric.code, history)
        ]
        to_fit, to_score = (
            (f"{present_name(e.name, e.now)} changed" for e in edits if e not in self._kept)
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

    def judge(self, batch: pa.RecordBatch) -> Columns:
        """Give each row its `cell`, `edits`, `reason` to be stale, and whether it `can_be_scored`.

        `cell` is -1 for a row of another study, and for one that came after the inventory.
        """
        index, found = combinations(batch, Group._fields)
        groups = [Group(*texts) for texts in found]
        verdicts = [(*self.verdict(*g[:2]), self._inventory.ends.get(g, 0)) for g in groups]
        cell, to_fit, to_score, edits, end = np.array(verdicts, np.int32).T[:, index]

        index, found = combinations(batch, ["run", "fit_run"])
        ids = [(self._runs.get(run, -1), self._runs.get(fit or run, -1)) for run, fit in found]
        run, fit_run = np.array(ids, np.int32).T[:, index]
        own_edits = edits
        for discard in self._masks:
            is_named = (discard.runs[run] | discard.runs[fit_run]) & discard.cells[cell]
            has_edits = np.array(list(map(discard.needed_edits.issubset, self._edits)))[own_edits]
            # A row that was scored since has the recipe of that time, which hides its fit's edits.
            is_named &= has_edits | (run != fit_run)
            is_first_reason = is_named & (to_fit == 0)
            to_fit = np.where(is_first_reason, discard.reason, to_fit)
            # No keeping of edits brings back a row that is discarded for another cause.
            edits = np.where(is_first_reason if discard.edits else is_named, discard.edits, edits)

        is_kept = np.zeros(len(batch), bool)
        if to_score.any():
            index, found = combinations(batch, ["form", "status", "message"])
            is_kept = np.array([bool(form) for form, _, _ in found])[index]
            # A digest will show whether a user's data repeat. Ours do, with the same libraries.
            has_digest = numbers_of(batch, DIGEST_COLUMN) > 0
            is_kept &= np.where(self._has_users_data[cell], has_digest, self._draws_alike[fit_run])
            # No metric would have kept such a fit from passing the timeout.
            stands = [s == TIMED_OUT and f": {SCORING} " not in text for _, s, text in found]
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
