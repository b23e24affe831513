"""Each method less a baseline, on the replications where both have a value."""

import numpy as np
import pandas as pd

from simstudy.analysis.frames import Analysis
from simstudy.analysis.moments import moments_of_rates
from simstudy.analysis.values import Values, baseline_of
from simstudy.errors import InputError

_BLANK = {"difference": np.nan, "sd": np.nan, "mcse": np.nan, "n_pairs": 0}


def has_differences(analysis: Analysis) -> bool:
    return len(analysis.methods) > 1 and bool(analysis.metrics)


def differences(analysis: Analysis, baseline: str | None = None) -> pd.DataFrame:
    base = baseline_of(analysis.outline, baseline)
    if len(analysis.methods) < 2:
        raise InputError("differences need a study with at least two methods")
    if not analysis.metrics:
        raise InputError("there are no results yet")
    if ("differences", base) not in analysis.remembered:
        analysis.remembered["differences", base] = _paired_with(analysis, base)
    return analysis.remembered["differences", base]


def _paired_with(analysis: Analysis, base: int) -> pd.DataFrame:
    def compute(values: Values) -> dict[str, pd.DataFrame]:
        subtracted = values.of_baseline(analysis.methods[base], "estimate")
        found = moments_of_rates(values.estimate - subtracted.to_numpy())
        # Two estimates that are always equal are no rate, though their difference is 0.
        is_rate = moments_of_rates(values.estimate)["is_rate"]
        mcse = found["mcse"].mask(~is_rate & (found["sd"] == 0), 0.0)
        return found | {"difference": found["mean"], "mcse": mcse, "n_pairs": found["n_used"]}

    wide = analysis.gathered(analysis.metrics, _BLANK, compute)
    is_other = np.arange(len(analysis.counts))[:, None] % len(analysis.methods) != base
    long = analysis.long(analysis.metrics, wide, (wide["n_pairs"] > 0) & is_other)
    long.insert(long.columns.get_loc("metric"), "baseline", analysis.methods[base])
    return long
