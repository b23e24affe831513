"""What a run has to compute, and what it can say about it beforehand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, ROW
from simstudy.analysis.findings import Findings
from simstudy.analysis.stopping import given_up
from simstudy.numeric import Array
from simstudy.row import FAILED


@dataclass(frozen=True)
class Gap:
    """Replications of one scenario that the same methods lack."""

    scenario: int
    methods: tuple[int, ...]
    replications: Array


def gaps(findings: Findings, scenarios: Sequence[int], run: int) -> Iterator[Gap]:
    """A faulty row is tried again, but only once in a run."""
    rows = findings.rows
    settled = rows[~rows["faulty"] | (rows["run"] == run)]
    dropped = set(given_up(settled))
    scenario_of, method_of, replication_of = (settled[name].to_numpy() for name in ROW)
    bounds = np.searchsorted(scenario_of, np.arange(len(findings.wanted) + 1))
    for scenario in scenarios:
        span = slice(bounds[scenario], bounds[scenario + 1])
        lacking = np.ones((len(findings.methods), findings.wanted[scenario]), dtype=bool)
        lacking[method_of[span], replication_of[span]] = False
        lacking[[m for m in range(len(lacking)) if (scenario, m) in dropped]] = False
        left = np.flatnonzero(lacking.any(axis=0))
        while len(left):
            pattern = lacking[:, left[0]]
            alike = (lacking[:, left] == pattern[:, None]).all(axis=0)
            yield Gap(scenario, tuple(np.flatnonzero(pattern).tolist()), left[alike])
            left = left[~alike]


def proven(findings: Findings) -> list[tuple[int, int]]:
    """The scenarios and methods that have a fit which did not fail."""
    rows = findings.current.rows
    cells = rows.loc[rows["status"] != FAILED, CELL].drop_duplicates()
    return list(cells.itertuples(index=False, name=None))


def outlook(findings: Findings, scenarios: Sequence[int]) -> list[str]:
    """How much is reused, why anything is redone, and what else the folder holds."""
    rows = findings.rows[findings.rows["scenario"].isin(scenarios)]
    stale = findings.current.stale
    stale = stale[stale["scenario"].isin(scenarios)]
    stale = stale[stale["replication"] < findings.wanted[stale["scenario"]]]
    stale = (
        stale[~pd.MultiIndex.from_frame(stale[ROW]).isin(pd.MultiIndex.from_frame(rows[ROW]))]
        if len(stale)
        else stale
    )
    reused = int((~rows["faulty"]).sum())
    asked = int(findings.wanted[list(scenarios)].sum()) * len(findings.methods)
    lines = [f"Reusing {reused:,} of {asked:,} rows; {asked - reused:,} to compute."]
    if retried := len(rows) - reused:
        lines.append(f"Retrying {retried:,} that failed before, on the same data.")
    counts = stale["reason"].value_counts()
    lines += [f"Redoing {count:,} because {reason}." for reason, count in counts.items() if count]
    if more := findings.current.n_stored - len(findings.rows):
        lines.append(f"The folder stores {more:,} more rows, which are kept but not used now.")
    return lines
