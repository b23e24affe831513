"""Whether a stored row was made as the study would make it now, and if not, why."""

import json
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from simstudy import software
from simstudy.model.batch import SCORING
from simstudy.model.outline import Fingerprints, History, Outline, Recipe
from simstudy.model.rows import DIAGNOSTIC, DIGEST, TIMED_OUT
from simstudy.store.inventory import Group, Inventory
from simstudy.store.provenance import RunRecord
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
    DIAGNOSTIC + DIGEST,
]


def _changed_code(then: Fingerprints, now: Fingerprints, history: History) -> Iterator[str]:
    # A name that the stored row lacks is the default of a factor that was added since.
    for name in (name for name in then if name in now):
        if now[name] not in (then[name], history.renamed.get(f"{name} {then[name]}")):
            yield f"{name} changed"


def _changed_conditions(then: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    return (f"{name} changed" for name in then | now if then.get(name) != now.get(name))


def _reasons_to_fit(stored: Recipe, wanted: Recipe, history: History) -> Iterator[str]:
    if stored["seed"] != wanted["seed"]:
        yield "the seed changed"
    yield from _changed_code(stored["code"], wanted["code"], history)
    yield from _changed_code(stored.get("files", {}), history.files, history)
    yield from _changed_conditions(stored.get("conditions", {}), wanted["conditions"])


def _reasons_to_score(stored: Recipe, outline: Outline) -> Iterator[str]:
    if stored["metrics"] and not outline.metrics:
        yield "the metrics changed"
    for metric in outline.metrics:
        if metric.key not in stored["metrics"]:
            yield f"the metric {metric.label} is new"
            continue
        yield from _changed_code(stored["metrics"][metric.key], metric.code, outline.history)
        then = stored.get("metric_conditions", {}).get(metric.key, {})
        yield from _changed_conditions(then, metric.conditions)


class Judge:
    """Holds rows against a study. A cell is known by its position, and a run by that in `runs`."""

    def __init__(self, outline: Outline, inventory: Inventory, runs: Sequence[RunRecord]) -> None:
        self._outline, self._inventory = outline, inventory
        places = list(np.ndindex(len(outline.scenarios), len(outline.methods)))
        self.is_excluded = np.array([m in outline.scenarios[s].excluded for s, m in places])
        self._cells = {
            outline.cell(*places[i]): i for i in np.flatnonzero(~self.is_excluded).tolist()
        }
        self.has_user_code = np.array([outline.has_user_code(*place) for place in places])
        self._has_users_data = np.array([outline.scenarios[s].has_user_code for s, _ in places])
        self._runs = {run["id"]: index for index, run in enumerate(runs)}
        self._reasons = {"": 0}
        # The last entry of each is for a run that is not among `runs`.
        discarded = (outline.history.discarded.get(run["id"], "") for run in runs)
        self._discarded = np.array([*map(self.number, discarded), 0])
        self._draws_alike = np.array([*(software.draws_alike(r["versions"]) for r in runs), False])
        self.verdict = cache(self._verdict)

    @property
    def reasons(self) -> list[str]:
        """The text of each reason, by its number. The first is empty."""
        return list(self._reasons)

    def number(self, reason: str) -> int:
        """Return a reason's position in `reasons`."""
        return self._reasons.setdefault(reason, len(self._reasons))

    def _verdict(self, cell: str, recipe: str) -> tuple[int, int, int]:
        """Return the cell's position or -1, and the reasons to fit again and to score again."""
        if (position := self._cells.get(cell)) is None:
            return -1, 0, 0
        outline, stored = self._outline, json.loads(recipe)
        wanted = outline.recipe(*divmod(position, len(outline.methods)), {})
        to_fit = next(_reasons_to_fit(stored, wanted, outline.history), "")
        to_score = next(_reasons_to_score(stored, outline), "")
        return position, self.number(to_fit), self.number(to_score)

    def judge(self, batch: pa.RecordBatch) -> Columns:
        """Say of each row whose it is, its `reason` to be stale, and whether it `can_be_scored`.

        `cell` is -1 for a row of another study, and for one that came after the inventory.
        """
        index, found = combinations(batch, Group._fields)
        groups = [Group(*texts) for texts in found]
        verdicts = [(*self.verdict(*g[:2]), self._inventory.ends.get(g, 0)) for g in groups]
        cell, to_fit, to_score, end = np.array(verdicts, np.int32).T[:, index]

        index, found = combinations(batch, ["run", "fit_run"])
        ids = [(self._runs.get(run, -1), self._runs.get(fit or run, -1)) for run, fit in found]
        run, fit_run = np.array(ids, np.int32).T[:, index]
        if self._discarded.any():
            discarded = np.maximum(self._discarded[run], self._discarded[fit_run])
            to_fit = np.where((to_fit == 0) & self.has_user_code[cell], discarded, to_fit)

        is_kept = np.zeros(len(batch), bool)
        if to_score.any():
            index, found = combinations(batch, ["form", "status", "message"])
            is_kept = np.array([bool(form) for form, _, _ in found])[index]
            # A digest will show whether a user's data repeat. Ours do, with the same libraries.
            has_digest = numbers_of(batch, DIAGNOSTIC + DIGEST) > 0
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
            "reason": np.where(to_fit > 0, to_fit, to_score),
            "can_be_scored": is_kept & (to_fit == 0) & (to_score > 0),
        }
