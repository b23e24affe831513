"""What a run has to compute, and what it can say about it beforehand."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, ROW
from simstudy.analysis.frames import Analysis
from simstudy.analysis.stopping import given_up
from simstudy.model.batch import Cell, Span
from simstudy.model.rows import FAILURES, TIMED_OUT


def would_time_out_again(analysis: Analysis) -> pd.Series:
    rows, limit = analysis.rows, analysis.outline.timeout or math.inf
    return (rows["status"] == TIMED_OUT) & (rows["seconds"] >= limit)


def spans(analysis: Analysis, scenarios: Sequence[int], run: int) -> Iterator[Span]:
    """Yield what is missing. A faulty row is tried again, but only once in a run."""
    rows = analysis.rows
    settled = rows[~rows["faulty"] | (rows["run"] == run) | would_time_out_again(analysis)]
    dropped = set(given_up(settled))
    scenario_of, method_of, replication_of = (settled[name].to_numpy() for name in ROW)
    bounds = np.searchsorted(scenario_of, np.arange(len(analysis.wanted) + 1))
    methods = tuple(range(len(analysis.methods)))
    for scenario in scenarios:
        whole = Span(scenario, methods, np.arange(analysis.wanted[scenario]))
        lacking, stored = whole.everything(), slice(bounds[scenario], bounds[scenario + 1])
        lacking[method_of[stored], replication_of[stored]] = False
        lacking[[method for method in methods if (scenario, method) in dropped]] = False
        yield from whole.parts(lacking)


def longest_successes(analysis: Analysis) -> dict[Cell, float]:
    """Return the seconds of the longest fit that did not fail, for each cell that has one."""
    rows = analysis.current.rows
    return dict(rows[~rows["status"].isin(FAILURES)].groupby(CELL)["seconds"].max().items())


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
    timed_out = int(would_time_out_again(analysis)[rows.index].sum())
    lines = [f"Reusing {reused:,} of {asked:,} rows; {asked - reused - timed_out:,} to compute."]
    if timed_out:
        lines.append(f"Leaving {timed_out:,} that timed out; a longer `timeout` tries them again.")
    if retried := len(rows) - reused - timed_out:
        lines.append(f"Retrying {retried:,} that failed before, on the same data.")
    counts = stale["reason"].value_counts()
    lines += [f"Redoing {count:,} because {reason}." for reason, count in counts.items() if count]
    if more := analysis.current.n_stored - len(analysis.rows):
        lines.append(f"The folder stores {more:,} more rows, which are kept but not used now.")
    return lines
