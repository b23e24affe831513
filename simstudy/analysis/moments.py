"""Means and SDs with their Monte Carlo errors."""

from typing import Any

import numpy as np
import pandas as pd


def moments(values: pd.Series, by: Any) -> pd.DataFrame:
    """`mean`, `sd`, `mcse`, `sd_mcse`, `median` and `n_used` of each group, leaving out blanks."""
    groups = values.groupby(by)
    count, sd = groups.count(), groups.std()
    # The normal-theory error of an SD is several times too small for skewed metrics.
    squares = ((values - groups.transform("mean")) / groups.transform("std")) ** 2
    kurtosis = (squares**2).groupby(by).mean() / squares.groupby(by).mean() ** 2
    sd_mcse = sd * np.sqrt((kurtosis - 1).clip(lower=0) / count) / 2
    return pd.DataFrame(
        {
            "mean": groups.mean(),
            "sd": sd,
            "mcse": sd / np.sqrt(count),
            "sd_mcse": sd_mcse.mask(sd == 0, 0.0),
            "median": groups.median(),
            "n_used": count,
        }
    )
