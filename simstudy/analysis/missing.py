"""What a run has to compute, and what it can say about it beforehand."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, ROW
from simstudy.analysis.frames import Analysis
from simstudy.analysis.stopping import given_up
from simstudy.model.batch import Batch
from simstudy.model.rows import FAILED


def batches(analysis: Analysis, scenarios: Sequence[int], run: int) -> Iterator[Batch]:
    """A faulty row is tried again, but only once in a run."""
    rows = analysis.rows
    settled = rows[~rows["faulty"] | (rows["run"] == run)]
    dropped = set(given_up(settled))
    scenario_of, method_of, replication_of = (settled[name].to_numpy() for name in ROW)
    bounds = np.searchsorted(scenario_of, np.arange(len(analysis.wanted) + 1))
    for scenario in scenarios:
        span = slice(bounds[scenario], bounds[scenario + 1])
        lacking = np.ones((len(analysis.methods), analysis.wanted[scenario]), dtype=bool)
        lacking[method_of[span], replication_of[span]] = False
        lacking[[m for m in range(len(lacking)) if (scenario, m) in dropped]] = False
        left = np.flatnonzero(lacking.any(axis=0))
        while len(left):
            pattern = lacking[:, left[0]]
            alike = (lacking[:, left] == pattern[:, None]).all(axis=0)
            yield Batch(scenario, tuple(np.flatnonzero(pattern).tolist()), left[alike])
            left = left[~alike]


def proven(analysis: Analysis) -> list[tuple[int, int]]:
    """The scenarios and methods that have a fit which did not fail."""
    rows = analysis.current.rows
    cells = rows.loc[rows["status"] != FAILED, CELL].drop_duplicates()
    return list(cells.itertuples(index=False, name=None))


def outlook(analysis: Analysis, scenarios: Sequence[int]) -> list[str]:
    """How much is reused, why anything is redone, and what else the folder holds."""
    rows = analysis.rows[analysis.rows["scenario"].isin(scenarios)]
    stale = analysis.current.stale
    stale = stale[stale["scenario"].isin(scenarios)]
    stale = stale[stale["replication"] < analysis.wanted[stale["scenario"]]]
    stale = (
        stale[~pd.MultiIndex.from_frame(stale[ROW]).isin(pd.MultiIndex.from_frame(rows[ROW]))]
        if len(stale)
        else stale
    )
    reused = int((~rows["faulty"]).sum())
    asked = int(analysis.wanted[list(scenarios)].sum()) * len(analysis.methods)
    lines = [f"Reusing {reused:,} of {asked:,} rows; {asked - reused:,} to compute."]
    if retried := len(rows) - reused:
        lines.append(f"Retrying {retried:,} that failed before, on the same data.")
    counts = stale["reason"].value_counts()
    lines += [f"Redoing {count:,} because {reason}." for reason, count in counts.items() if count]
    if more := analysis.current.n_stored - len(analysis.rows):
        lines.append(f"The folder stores {more:,} more rows, which are kept but not used now.")
    return lines
