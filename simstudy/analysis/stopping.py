"""How many replications each scenario should have.

A precision run decides at fixed checkpoints, on the first R replications alone. So the answer does
not depend on workers, timing or interruptions, nor on further rows that happen to be stored.
"""

import numpy as np

from simstudy.analysis.blocks import blocks
from simstudy.analysis.current import CurrentRows
from simstudy.analysis.measures import MEASURES, evaluate
from simstudy.analysis.naming import is_general, measure_called
from simstudy.analysis.values import Values, other_numbers
from simstudy.errors import InputError, unknown
from simstudy.model.manifest import Manifest, StoredMeasure, StoredPrecision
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

    `dropped` marks the cells that were given up or excluded.
    """
    manifest = current.manifest
    goal, shape = manifest.replications, (len(manifest.scenarios), len(manifest.methods))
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
    imprecise = np.zeros(len(counts), dtype=bool)
    for measure, numbers, target in targets(current, goal).values():
        for cells, metrics in blocks(counts, numbers):
            values = Values(current, counts, cells, metrics)
            found, _ = evaluate(measure.name, measure.params, values)
            imprecise[cells] |= ~found.meets(target).all(axis=1).to_numpy()
    return imprecise


def targets(
    current: CurrentRows, goal: StoredPrecision
) -> dict[str, tuple[StoredMeasure, list[str], float]]:
    """For each name that a precision gives, return the measure, what it is of, and the target."""
    metrics = list(dict.fromkeys(label for names in current.metrics for label in names))
    mean = measure_called("mean", current.manifest)
    if not isinstance(goal.mcse, dict):
        return {"": (mean, metrics, goal.mcse)}
    # Times differ from run to run, so they decide nothing.
    numbers = [each for each in (*metrics, *other_numbers(current)) if each != "seconds"]
    found = {}
    for name, target in goal.mcse.items():
        if name in numbers or not _is_measure(name):
            measure, wanted = mean, {name}
        elif of := (measure := measure_called(name, current.manifest)).params.get("of"):
            wanted = {of}
        else:
            wanted = set(metrics) if is_general(measure) else current.terms
        found[name] = measure, [each for each in numbers if each in wanted], target
    return found


def _is_measure(name: str) -> bool:
    return name.partition("(")[0].strip() in MEASURES


def check_targets(manifest: Manifest) -> None:
    """Refuse a precision that names what can never be measured."""
    goal, metrics = manifest.replications, [metric.label for metric in manifest.metrics]
    if isinstance(goal, int) or not isinstance(goal.mcse, dict):
        return
    for name in goal.mcse:
        if name in metrics or name == "converged":
            continue
        if _is_measure(name):
            # Without `metrics`, a method may return a number of that name.
            if metrics or "(" in name:
                measure_called(name, manifest)
        elif any(name == measure.label for measure in manifest.measures):
            raise InputError(
                f"a precision takes a built-in measure as it is spelt, and {name} is none. "
                "Reading results never runs your code, so yours cannot decide when to stop"
            )
        elif metrics:
            raise InputError(unknown("metric", name, [*metrics, *MEASURES]))
