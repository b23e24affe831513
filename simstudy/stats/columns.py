"""The columns of the long table, and the names that columns get in the frames that users see.

The long table has a row for each scenario, method, metric or term, and measure. Its working columns
are in brackets, so that no factor can have their names.
"""

from collections.abc import Container, Mapping

import numpy as np
import pandas as pd

from simstudy.model.manifest import Manifest
from simstudy.numeric import Array

CELL = ["scenario", "method"]
"""The columns of a cell's positions in the study, until a frame gets factors and labels."""
SCENARIO, METHOD = "(scenario)", "(method)"
"""The columns of those positions from then on, when "method" is the method's label."""
MEASURE, ESTIMATE = "(measure)", "(estimate)"
LOWER, UPPER = "(lower)", "(upper)"
"""The ends of the estimate's 95% Monte Carlo interval. Its standard error is "mcse"."""
IS_RATE = "(is rate)"
"""Whether the values are all 0 or 1."""
IS_SETTLED = "(is settled)"
"""Whether there are enough replications to trust the Monte Carlo error."""
IS_RETURNED = "(is returned)"
"""Whether the cell's method returns the metric or term at all."""
CAVEATS = "(caveats)"
"""The number of used fits of which the experiment's `caveat` hook said something."""
ABSENT = "(absent)"
"""The number of replications that did not fail, and yet lack what the measure needs."""
MISSING = "(missing)"
"""The number of replications that have yet to be computed."""
MARKED = ["n_not_converged", CAVEATS, "n_failed", ABSENT, MISSING]
"""The counts that tables and figures show as marks."""
LACKS = "(lacks)"
"""The first `Need` that some replications of the cell lack, or that all do if it is blank."""
OF_MEANS = ["sd", "sd_mcse", "median"]
"""The columns that only the measure `mean` fills, for summary.csv."""

STATISTICS = ["mean", "sd", "mcse", "sd_mcse", "median", "n_used", "n_not_converged", "n_failed"]
"""The columns of summary.csv after its factors, method and metric."""
ROW_COLUMNS = {"id", "method", "replication", "status", "message", "seconds", "run"}
_OF_OTHER_FILES = {"metric", "baseline", "difference", "n_pairs", "z", "note", "statistic"}


def cell_positions(cells: Array, n_methods: int) -> pd.DataFrame:
    """Return the CELL columns for the positions `cells`."""
    return pd.DataFrame(dict(zip(CELL, np.divmod(cells, n_methods), strict=True)))


def free_name(name: str, prefix: str, taken: Container[str]) -> str:
    """Return `name`, with as many prefixes as keep it from shadowing another column."""
    while name in taken:
        name = f"{prefix}_{name}"
    return name


def factor_columns(manifest: Manifest, taken: set[str]) -> dict[str, str]:
    """Return each factor's column. One named like a column of ours, or in `taken`, is prefixed."""
    metrics = (metric.label for metric in manifest.metrics)
    taken = {*STATISTICS, *ROW_COLUMNS, *_OF_OTHER_FILES, *metrics, *taken}
    names = list(manifest.scenarios[0].levels)
    return {n: free_name(n, "factor", {*taken, *names}) if n in taken else n for n in names}


def exported(frame: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """Give working columns their public `names`. A factor that has one of them gives way."""
    clashes = (name for name in names.values() if name in frame and name not in names)
    taken = {name: free_name(name, "factor", frame.columns) for name in clashes}
    return without_positions(frame).rename(columns=taken | dict(names))


def without_positions(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=[SCENARIO, METHOD])
