"""What a run has to compute, and what it can say about it beforehand."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from simstudy.analysis.current import CELL
from simstudy.analysis.frames import Analysis
from simstudy.execution.assignment import Assignment
from simstudy.model.batch import Cell, Span
from simstudy.model.rows import TIMED_OUT, TRIAL
from simstudy.numeric import Array
from simstudy.store.sorting import Columns, taken

_NAMES = ("cell", "replication", "note", "seconds", "run")


@dataclass(frozen=True)
class Standing:
    """Numbers of rows in a share, for each scenario."""

    asked: Array
    sound: Array
    timed_out: Array
    """These would time out again."""
    faulty: Array
    """These are the others that failed."""

    @property
    def to_compute(self) -> Array:
        return np.asarray(self.asked - self.sound - self.timed_out)


def _would_time_out_again(analysis: Analysis, rows: Columns) -> Array:
    has_timed_out = (analysis.current.notes["status"].to_numpy() == TIMED_OUT)[rows["note"]]
    return np.asarray(has_timed_out & (rows["seconds"] >= (analysis.manifest.timeout or math.inf)))


def standing(analysis: Analysis, assignment: Assignment) -> Standing:
    n_scenarios, n_methods = len(analysis.wanted), len(analysis.methods)
    counts = np.zeros(3 * n_scenarios, int)
    for rows in analysis.stream(*_NAMES[:4]):
        scenarios, is_faulty = rows["cell"] // n_methods, analysis.current.is_faulty[rows["note"]]
        kinds = np.where(_would_time_out_again(analysis, rows), 1, 2 * is_faulty)
        is_held = assignment.holds(scenarios, rows["replication"])
        counts += np.bincount((kinds * n_scenarios + scenarios)[is_held], minlength=len(counts))
    n_applying = (~analysis.current.is_excluded).reshape(n_scenarios, n_methods).sum(axis=1)
    return Standing(assignment.counts(analysis.wanted) * n_applying, *counts.reshape(3, -1))


def is_filled(analysis: Analysis, assignment: Assignment) -> bool:
    """Whether the share's scenarios have all their rows, failed ones included."""
    is_asked = (assignment.firsts >= 0).repeat(len(analysis.methods))
    return bool((analysis.counts == analysis.ends)[is_asked].all())


def runs_of(analysis: Analysis, attempt: Collection[str]) -> list[int]:
    """Return the positions of the runs with these ids, and of the jobs that they have submitted."""
    runs = enumerate(analysis.current.runs)
    return [at for at, run in runs if run["id"] in attempt or run.get("submitted_by") in attempt]


def spans(analysis: Analysis, assignment: Assignment, attempt: Collection[str]) -> Iterator[Span]:
    """Yield what is missing. A faulty row is tried again, unless it is from `attempt`'s runs."""
    numbers = np.arange(analysis.wanted.max())
    has_rows = analysis.counts.reshape(-1, len(analysis.methods)).sum(axis=1) > 0
    ours = runs_of(analysis, attempt)
    for scenario in np.flatnonzero(standing(analysis, assignment).to_compute).tolist():
        held = slice(assignment.firsts[scenario], analysis.wanted[scenario], assignment.step)
        methods = analysis.manifest.methods_of(scenario)
        if not has_rows[scenario]:
            yield Span(scenario, methods, numbers[held])
            continue
        lacking = np.ones((len(methods), analysis.wanted[scenario]), dtype=bool)
        needs_trial = [
            _settle(analysis, assignment, ours, (scenario, method), line)
            for method, line in zip(methods, lacking, strict=True)
        ]
        # Cut off from the ragged start, the rest needs no list of its numbers.
        mask = lacking[:, held]
        cut = np.flatnonzero((mask != mask[:, -1:]).any(axis=0)).max(initial=-1) + 1
        for part in (slice(cut), slice(cut, None)):
            yield from Span(scenario, methods, numbers[held][part]).parts(mask[:, part])
        if any(needs_trial):
            trial = lacking[:, :TRIAL] & np.array(needs_trial)[:, None]
            yield from Span(scenario, methods, numbers[:TRIAL]).parts(trial)


def _settle(
    analysis: Analysis, assignment: Assignment, ours: list[int], cell: Cell, lacking: Array
) -> bool:
    """Take what needs no computing out of `lacking`, which has the cell's replications.

    Returns whether a shard has seen only failures, and so needs the others' part of the trial.
    """
    current, cells = analysis.current, np.array([cell[0] * len(analysis.methods) + cell[1]])
    rows = current.rows.read(cells, analysis.counts[cells], _NAMES)
    is_tried_again = current.is_faulty[rows["note"]] & ~np.isin(rows["run"], ours)
    is_tried_again &= assignment.holds(np.array(cell[0]), rows["replication"])
    is_tried_again &= ~_would_time_out_again(analysis, rows)
    lacking[rows["replication"][~is_tried_again]] = False
    if analysis.given_up[cells[0]] and not is_tried_again.any():
        lacking[:] = False
    held = lacking[assignment.firsts[cell[0]] :: assignment.step]
    return bool(current.is_failed[rows["note"]].all() and held.any() and not held[:TRIAL].any())


def longest_successes(analysis: Analysis) -> dict[Cell, float]:
    """Return the seconds of the longest fit that did not fail, for each cell that has one."""
    tally = analysis.tally
    return dict(tally[~tally["failed"]].groupby(CELL)["longest"].max().items())


def stale_rows(analysis: Analysis, assignment: Assignment) -> Iterator[Columns]:
    """Yield the stale rows that stand where the share lacks one."""
    stale = analysis.current.stale
    names = ["cell", "replication", "seconds", "run", "fit_run", "edits", "reason", "can_be_scored"]
    for rows in stale.stream(stale.counts, names):
        scenarios = rows["cell"] // len(analysis.methods)
        is_wanted = rows["replication"] < analysis.wanted[scenarios]
        yield taken(rows, is_wanted & assignment.holds(scenarios, rows["replication"]))


def outlook(analysis: Analysis, assignment: Assignment) -> list[str]:
    """How much is reused, why anything is redone, and what else the folder holds."""
    stands = standing(analysis, assignment)
    lines = [
        f"Reusing {stands.sound.sum():,} of {stands.asked.sum():,} rows; "
        f"{stands.to_compute.sum():,} to compute."
    ]
    if timed_out := stands.timed_out.sum():
        lines.append(f"Leaving {timed_out:,} that timed out; a longer `timeout` tries them again.")
    if retried := stands.faulty.sum():
        lines.append(f"Retrying {retried:,} that failed before, on the same data.")
    counts: Counter[int] = Counter()
    for rows in stale_rows(analysis, assignment):
        kinds, sizes = np.unique(2 * rows["reason"] + rows["can_be_scored"], return_counts=True)
        counts.update(dict(zip(kinds.tolist(), sizes.tolist(), strict=True)))
    for kind, count in counts.most_common():
        number, can_be_scored = divmod(kind, 2)
        reason = analysis.current.judge.reasons[number]
        if can_be_scored:
            lines.append(f"Scoring {count:,} kept estimates, with no fit, because {reason}.")
        else:
            lines.append(f"Redoing {count:,} because {reason}.")
            if number in analysis.current.judge.reasons_to_score:
                lines.append(
                    "They are fitted again, since they have no estimate that can be scored."
                )
    if (more := analysis.current.inventory.n_rows - analysis.n_rows) > 0:
        lines.append(f"The folder stores {more:,} more rows: stale, repeated or not asked for now.")
    return lines
