"""The times of each method's fits over many cells, in little memory."""

from collections import defaultdict

import numpy as np
import pandas as pd

from simstudy.analysis.frames import Analysis
from simstudy.numeric import Array


def times(analysis: Analysis, cells: Array | None = None) -> pd.DataFrame:
    """Return each method's `median` and `mean` seconds, to a microsecond, over `cells` or all.

    A fit that failed has no time.
    """
    counts: dict[int, pd.Series] = defaultdict(lambda: pd.Series(dtype=int))
    for rows in analysis.stream("cell", "note", "seconds"):
        is_timed = ~analysis.current.is_failed[rows["note"]]
        if cells is not None:
            is_timed &= np.isin(rows["cell"], cells)
        microseconds = pd.Series(np.rint(rows["seconds"][is_timed] * 1e6).astype(int))
        for method, some in microseconds.groupby(rows["cell"][is_timed] % len(analysis.methods)):
            counts[method] = counts[method].add(some.value_counts(), fill_value=0)
    found = {method: _median_and_mean(each.sort_index()) for method, each in counts.items()}
    return pd.DataFrame(found, ["median", "mean"], dtype=float).T


def _median_and_mean(counts: pd.Series) -> tuple[float, float]:
    seconds, total = counts.index.to_numpy() / 1e6, counts.sum()
    middle = np.searchsorted(counts.cumsum(), [(total + 1) // 2, total // 2 + 1])
    return seconds[middle].mean(), seconds @ counts / total
