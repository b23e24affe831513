"""The planner: which rows a run has to compute, and what it can say of that beforehand."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from simstudy.execution.assignment import Assignment
from simstudy.model.batch import Cell, Span
from simstudy.model.rows import TIMED_OUT, Columns
from simstudy.numeric import Array
from simstudy.stats.columns import CELL
from simstudy.store.buckets import taken
from simstudy.store.counts import TRIAL, RowCounts
from simstudy.store.current import CurrentRows
from simstudy.store.reading import STALE_TYPES


@dataclass(frozen=True)
class AssignedCounts:
    """Numbers of rows in an assignment. Each array has an entry for each scenario."""

    asked: Array
    sound: Array
    """The stored rows that have no error."""
    timed_out: Array
    """The rows that timed out, and would do so again under the present `timeout`."""
    to_retry: Array
    """The other rows that have an error."""

    @property
    def to_compute(self) -> Array:
        return np.asarray(self.asked - self.sound - self.timed_out)


def _would_time_out_again(rows: CurrentRows, some: Columns) -> Array:
    has_timed_out = (rows.outcomes["status"].to_numpy() == TIMED_OUT)[some["outcome"]]
    return np.asarray(has_timed_out & (some["seconds"] >= (rows.manifest.timeout or math.inf)))


def assigned_counts(rows: CurrentRows, assignment: Assignment) -> AssignedCounts:
    n_scenarios = len(rows.manifest.scenarios)
    counts = np.zeros(3 * n_scenarios, int)
    for some in rows.stream("cell", "replication", "outcome", "seconds"):
        scenarios, has_error = some["cell"] // rows.n_methods, rows.has_error[some["outcome"]]
        kinds = np.where(_would_time_out_again(rows, some), 1, 2 * has_error)
        is_held = assignment.holds(scenarios, some["replication"])
        counts += np.bincount((kinds * n_scenarios + scenarios)[is_held], minlength=len(counts))
    n_applying = (~rows.manifest.is_excluded).reshape(n_scenarios, -1).sum(axis=1)
    return AssignedCounts(
        assignment.counts(rows.counts.wanted) * n_applying, *counts.reshape(3, -1)
    )


def is_filled(counts: RowCounts, assignment: Assignment) -> bool:
    """Whether the assignment's scenarios have all their rows, failed ones included."""
    is_asked = (assignment.firsts >= 0).repeat(counts.n_methods)
    return bool((counts.stored == counts.due)[is_asked].all())


def runs_of(rows: CurrentRows, ids: Collection[str]) -> list[int]:
    """Return the positions of the runs with these ids, and of the jobs that they have submitted."""
    return [
        at for at, run in enumerate(rows.runs) if run["id"] in ids or run["submitted_by"] in ids
    ]


def trial_end(assignment: Assignment) -> int:
    """Return the first replication after the trial. Even a shard has TRIAL of its own before it."""
    return TRIAL * assignment.step


def missing_spans(
    rows: CurrentRows, assignment: Assignment, own_ids: Collection[str]
) -> Iterator[Span]:
    """Yield the rows to compute, which include failed ones unless a run in `own_ids` made them."""
    wanted, own_runs = rows.counts.wanted, runs_of(rows, own_ids)
    numbers = np.arange(wanted.max())
    has_rows = rows.counts.stored.reshape(-1, rows.n_methods).sum(axis=1) > 0
    for scenario in np.flatnonzero(assigned_counts(rows, assignment).to_compute).tolist():
        held = slice(assignment.firsts[scenario], wanted[scenario], assignment.step)
        methods = rows.manifest.methods_of(scenario)
        if not has_rows[scenario]:
            yield Span(scenario, methods, numbers[held])
            continue
        lacking = np.ones((len(methods), wanted[scenario]), dtype=bool)
        needs_trial = [
            _clear_stored(rows, assignment, own_runs, (scenario, method), line)
            for method, line in zip(methods, lacking, strict=True)
        ]
        # Beyond the last stored row all methods lack the same, which needs no list of numbers.
        mask = lacking[:, held]
        cut = np.flatnonzero((mask != mask[:, -1:]).any(axis=0)).max(initial=-1) + 1
        for part in (slice(cut), slice(cut, None)):
            yield from Span(scenario, methods, numbers[held][part]).parts(mask[:, part])
        if any(needs_trial):
            trial = lacking[:, :TRIAL] & np.array(needs_trial)[:, None]
            yield from Span(scenario, methods, numbers[:TRIAL]).parts(trial)


def _clear_stored(
    rows: CurrentRows, assignment: Assignment, own_runs: list[int], cell: Cell, lacking: Array
) -> bool:
    """Set `lacking` to false for each of the cell's replications that needs no computing.

    Returns whether a shard has seen only failures. It must then compute the other shards' part of
    the trial too, to learn whether the cell is given up.
    """
    cells = np.array([cell[0] * rows.n_methods + cell[1]])
    some = rows.read(cells, rows.counts.stored[cells], ["replication", "outcome", "seconds", "run"])
    is_tried_again = rows.has_error[some["outcome"]] & ~np.isin(some["run"], own_runs)
    is_tried_again &= assignment.holds(np.array(cell[0]), some["replication"])
    is_tried_again &= ~_would_time_out_again(rows, some)
    lacking[some["replication"][~is_tried_again]] = False
    if rows.counts.given_up[cells[0]] and not is_tried_again.any():
        lacking[:] = False
    held = lacking[assignment.firsts[cell[0]] :: assignment.step]
    return bool(rows.is_failed[some["outcome"]].all() and held.any() and not held[:TRIAL].any())


def longest_successes(counts: RowCounts) -> dict[Cell, float]:
    """Return the seconds of the longest fit that did not fail, for each cell that has one."""
    return dict(counts.tally[~counts.tally["failed"]].groupby(CELL)["longest"].max().items())


def stale_rows(rows: CurrentRows, assignment: Assignment | None = None) -> Iterator[Columns]:
    """Yield the stale rows that stand where the study, or an `assignment` of it, lacks a row."""
    for some in rows.stale.stream(rows.stale.counts, list(STALE_TYPES)):
        scenarios = some["cell"] // rows.n_methods
        is_wanted = some["replication"] < rows.counts.wanted[scenarios]
        if assignment:
            is_wanted &= assignment.holds(scenarios, some["replication"])
        yield taken(some, is_wanted)


def describe_plan(rows: CurrentRows, assignment: Assignment) -> Iterator[str]:
    """Say how much is reused, why anything is redone, and what else the folder holds."""
    counts = assigned_counts(rows, assignment)
    yield (
        f"Reusing {counts.sound.sum():,} of {counts.asked.sum():,} rows; "
        f"{counts.to_compute.sum():,} to compute."
    )
    if timed_out := counts.timed_out.sum():
        yield f"Leaving {timed_out:,} that timed out; a longer `timeout` tries them again."
    if retried := counts.to_retry.sum():
        yield f"Retrying {retried:,} that failed before, on the same data."
    stale: Counter[int] = Counter()
    for some in stale_rows(rows, assignment):
        kinds, sizes = np.unique(2 * some["reason"] + some["can_be_scored"], return_counts=True)
        stale.update(dict(zip(kinds.tolist(), sizes.tolist(), strict=True)))
    for kind, count in stale.most_common():
        number, can_be_scored = divmod(kind, 2)
        reason = rows.validator.reasons[number]
        if can_be_scored:
            yield f"Scoring {count:,} kept estimates, with no fit, because {reason}."
        else:
            yield f"Redoing {count:,} because {reason}."
            if number in rows.validator.reasons_to_score:
                yield "They are fitted again, since they have no estimate that can be scored."
    if (more := rows.snapshot.n_rows - rows.counts.n_rows) > 0:
        yield f"The folder stores {more:,} more rows: stale, repeated or not asked for now."
