"""How many replications each scenario should have.

A precision run decides at fixed checkpoints, on the first R replications alone. So the answer does
not depend on workers, timing or interruptions, nor on further rows that happen to be stored.
"""

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL
from simstudy.model.outline import Outline, StoredPrecision
from simstudy.model.rows import FAILURES, TRIAL, VALUE
from simstudy.numeric import Array


def given_up(rows: pd.DataFrame) -> list[tuple[int, int]]:
    """The scenarios and methods that failed their whole trial, and have had no success."""
    failed = rows["status"].isin(FAILURES)
    tally = rows[CELL].assign(trial=failed & (rows["replication"] < TRIAL), success=~failed)
    sums = tally.groupby(CELL).sum()
    return list(sums.index[(sums["trial"] == TRIAL) & (sums["success"] == 0)])


def wanted_replications(rows: pd.DataFrame, outline: Outline) -> tuple[Array, list[int]]:
    """The count for each scenario, and the scenarios that reached `max` short of the target."""
    goal, n_scenarios = outline.replications, len(outline.scenarios)
    if isinstance(goal, int):
        return np.full(n_scenarios, goal), []
    wanted = np.zeros(n_scenarios, dtype=int)
    dropped = given_up(rows)
    rows = rows[~pd.MultiIndex.from_frame(rows[CELL]).isin(dropped)]
    methods = len(outline.methods) - np.bincount([s for s, _ in dropped], minlength=n_scenarios)
    going_on = np.ones(n_scenarios, dtype=bool)
    for checkpoint in goal.checkpoints():
        wanted[going_on] = checkpoint
        first = rows[(rows["replication"] < checkpoint) & going_on[rows["scenario"]]]
        complete = np.bincount(first["scenario"], minlength=n_scenarios) == checkpoint * methods
        going_on &= complete & np.isin(np.arange(n_scenarios), _imprecise(first, goal))
        if not going_on.any():
            break
    return wanted, np.flatnonzero(going_on).tolist()


def _imprecise(rows: pd.DataFrame, goal: StoredPrecision) -> list[int]:
    labels = [column.removeprefix(VALUE) for column in rows if column.startswith(VALUE)]
    targets = goal.mcse if isinstance(goal.mcse, dict) else dict.fromkeys(labels, goal.mcse)
    scenarios: list[int] = []
    for label in targets.keys() & labels:
        groups = rows.groupby(CELL)[VALUE + label]
        count = groups.count()
        precise = (groups.std() / np.sqrt(count) <= targets[label]) | (count == 0)
        scenarios += [scenario for scenario, _ in precise.index[~precise]]
    return scenarios
