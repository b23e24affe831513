"""How many replications each scenario should have.

A precision run decides at fixed checkpoints, on the first R replications alone. So the answer does
not depend on workers, timing or interruptions, nor on further rows that happen to be stored.
"""

import numpy as np

from simstudy.analysis.blocks import blocks, values_of
from simstudy.analysis.current import CurrentRows
from simstudy.analysis.moments import moments
from simstudy.model.outline import StoredPrecision
from simstudy.model.rows import TRIAL
from simstudy.numeric import Array


def given_up(current: CurrentRows) -> Array:
    """Say of each cell whether it failed its whole trial. Then no later row of it counts."""
    rows, failures = current.rows, np.zeros(len(current.rows.counts), int)
    if current.is_failed.any():
        for some in rows.stream(np.minimum(rows.counts, TRIAL), ["cell", "replication", "note"]):
            has_failed = current.is_failed[some["note"]] & (some["replication"] < TRIAL)
            np.add.at(failures, some["cell"][has_failed], 1)
    return np.asarray(failures == TRIAL)


def wanted_replications(current: CurrentRows, dropped: Array) -> tuple[Array, list[int]]:
    """Return each scenario's count, and the scenarios that reached `max` short of the target.

    `dropped` marks the cells that were given up.
    """
    outline = current.outline
    goal, shape = outline.replications, (len(outline.scenarios), len(outline.methods))
    if isinstance(goal, int):
        return np.full(shape[0], goal), []
    unbroken = np.zeros(len(dropped), int)
    for some in current.rows.stream(current.rows.counts, ["cell", "replication"]):
        # Rows are in order, so one follows no gap if as many come before it as its number says.
        cells, firsts, counts = np.unique(some["cell"], return_index=True, return_counts=True)
        before = np.arange(len(some["cell"])) + (unbroken[cells] - firsts).repeat(counts)
        unbroken[cells] += np.add.reduceat(some["replication"] == before, firsts)
    wanted, going_on = np.zeros(shape[0], dtype=int), np.ones(shape[0], dtype=bool)
    for checkpoint in goal.checkpoints():
        wanted[going_on] = checkpoint
        going_on &= ((unbroken >= checkpoint) | dropped).reshape(shape).all(axis=1)
        counts = np.where(going_on.repeat(shape[1]) & ~dropped, checkpoint, 0)
        going_on &= _imprecise(current, counts, goal).reshape(shape).any(axis=1)
        if not going_on.any():
            break
    return wanted, np.flatnonzero(going_on).tolist()


def _imprecise(current: CurrentRows, counts: Array, goal: StoredPrecision) -> Array:
    labels = list(dict.fromkeys(label for names in current.metrics for label in names))
    targets = goal.mcse if isinstance(goal.mcse, dict) else dict.fromkeys(labels, goal.mcse)
    imprecise = np.zeros(len(counts), dtype=bool)
    for cells, metrics in blocks(counts, [label for label in labels if label in targets]):
        found = moments(values_of(current.rows, cells, counts, metrics))
        precise = found["mcse"].le([targets[metric] for metric in metrics]) | (found["n_used"] == 0)
        imprecise[cells] |= ~precise.all(axis=1).to_numpy()
    return imprecise
