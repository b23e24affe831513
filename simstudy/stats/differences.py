"""Each method less a baseline, on the replications where both have a value."""

from typing import Any

import numpy as np
import pandas as pd

from simstudy.numeric import Array
from simstudy.stats.moments import moments_of_rates
from simstudy.stats.needs import HAS_VALUE, usable
from simstudy.stats.table import by_cell
from simstudy.stats.values import CellRows, Selection, Values

_BLANK = {"difference": np.nan, "sd": np.nan, "mcse": np.nan, "n_pairs": 0, "n_not_converged": 0}


def paired_differences(
    rows: CellRows, counts: Array, baseline: int, selection: Selection
) -> pd.DataFrame:
    """Return a row for every cell and metric. `baseline` is the position of a method."""
    label = rows.manifest.methods[baseline].label

    def compute(every: Values) -> dict[str, Any]:
        values, _ = usable(every, [HAS_VALUE], {})
        subtracted = values.of_baseline(label, "estimate")
        found = moments_of_rates(values.estimate - subtracted.to_numpy())
        # Two estimates that are always equal are no rate, though their difference is 0.
        is_rate = moments_of_rates(values.estimate)["is_rate"]
        mcse = found["mcse"].mask(~is_rate & (found["sd"] == 0), 0.0)
        theirs = values.of_method(baseline, lambda other: other.is_unconverged) == 1
        unconverged = (values.is_unconverged | theirs) & subtracted.notna().to_numpy()
        counted = {"n_pairs": found["n_used"], "n_not_converged": values.counted(unconverged)}
        return found | counted | {"difference": found["mean"], "mcse": mcse}

    table = by_cell(rows, counts, rows.metrics, _BLANK, compute, selection)
    table.insert(table.columns.get_loc("metric"), "baseline", label)
    return table
