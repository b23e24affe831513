"""The stopping rule of a precision run: how many replications each scenario should have.

It decides at fixed checkpoints, on the first replications alone. So the answer does not depend on
workers, timing or interruptions, nor on further rows that happen to be stored.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from simstudy.errors import InputError, unknown
from simstudy.model.manifest import Manifest, StoredMeasure, StoredPrecision
from simstudy.numeric import Array
from simstudy.stats.columns import ESTIMATE, IS_RATE, IS_SETTLED, LOWER, UPPER
from simstudy.stats.measures import MEASURES
from simstudy.stats.moments import Z_95
from simstudy.stats.naming import is_general, measure_called, spells_a_builtin
from simstudy.stats.table import MEAN, long_table
from simstudy.stats.values import CellRows, other_numbers


def wanted_replications(
    rows: CellRows, goal: StoredPrecision, n_before: Callable[[int], Array], dropped: Array
) -> tuple[Array, list[int]]:
    """Return each scenario's count, and the scenarios that reached `max` short of the target.

    `n_before` gives the number of each cell's rows before a checkpoint. `dropped` marks the cells
    that have no say, since they were given up or excluded.
    """
    shape = len(rows.manifest.scenarios), rows.n_methods
    wanted, going_on = np.zeros(shape[0], dtype=int), np.ones(shape[0], dtype=bool)
    for checkpoint in goal.checkpoints():
        wanted[going_on] = checkpoint
        going_on &= ((n_before(checkpoint) == checkpoint) | dropped).reshape(shape).all(axis=1)
        counts = np.where(going_on.repeat(shape[1]) & ~dropped, checkpoint, 0)
        is_imprecise = np.zeros(shape[0], dtype=bool)
        for measure, numbers, target in targets(rows, goal).values() if counts.any() else ():
            table = long_table(rows, counts, measure, numbers)
            is_imprecise[table.loc[~meets(table, target), "scenario"]] = True
        if not (going_on := going_on & is_imprecise).any():
            break
    return wanted, np.flatnonzero(going_on).tolist()


def meets(table: pd.DataFrame, target: float) -> pd.Series:
    """Say of each row of a long table whether its error is within `target`, and can be trusted.

    A sample that has yet to meet its rare values looks precise. A rate's interval allows for that,
    so a narrow one may stand in for a settled error.
    """
    reach = np.maximum(table[UPPER] - table[ESTIMATE], table[ESTIMATE] - table[LOWER])
    is_trusted = table[IS_SETTLED] | (table[IS_RATE] & (reach <= Z_95 * target))
    return ((table["mcse"] <= target) & is_trusted) | (table["n_used"] == 0)


def targets(
    rows: CellRows, goal: StoredPrecision
) -> dict[str, tuple[StoredMeasure, list[str], float]]:
    """For each name that a precision gives, return the measure, what it is of, and the target."""
    metrics = rows.metrics
    if not isinstance(goal.mcse, dict):
        return {"": (MEAN, metrics, goal.mcse)}
    # Times differ from run to run, so they decide nothing.
    numbers = [each for each in (*metrics, *other_numbers(rows)) if each != "seconds"]
    found = {}
    for name, target in goal.mcse.items():
        if name in numbers or not spells_a_builtin(name):
            measure, wanted = MEAN, {name}
        elif of := (measure := measure_called(name, rows.manifest)).params.get("of"):
            wanted = {of}
        else:
            wanted = set(metrics) if is_general(measure) else rows.terms
        found[name] = measure, [each for each in numbers if each in wanted], target
    return found


def check_targets(manifest: Manifest) -> None:
    """Refuse a precision that names what can never be measured."""
    goal, metrics = manifest.replications, [metric.label for metric in manifest.metrics]
    if isinstance(goal, int) or not isinstance(goal.mcse, dict):
        return
    for name in goal.mcse:
        if name in metrics or name == "converged":
            continue
        if spells_a_builtin(name):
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
