"""Means and SDs with their Monte Carlo errors."""

import numpy as np
import pandas as pd

MOMENTS = ["mean", "sd", "mcse", "sd_mcse", "median", "n_used"]


def moments(values: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return MOMENTS of each column, for each value of the index, leaving out blanks.

    Each sum runs through one group in order, so its bits do not depend on the other groups. Only
    the sums are left to pandas, whose own SD has other bits on ARM.
    """
    groups = values.groupby(level=0)
    count, mean = groups.count(), groups.mean()
    place = mean.index.get_indexer(values.index)
    deviations = values - mean.to_numpy()[place]
    # A mean of equal values may be rounded, but they have no spread.
    sums = np.square(deviations).groupby(level=0).sum().mask(groups.min() == groups.max(), 0.0)
    sd = np.sqrt(sums / (count - 1).where(count > 1))
    # The normal-theory error of an SD is several times too small for skewed metrics.
    squares = np.square(deviations / sd.to_numpy()[place])
    second, fourth = (each.groupby(level=0).mean() for each in (squares, np.square(squares)))
    kurtosis = fourth / np.square(second)
    sd_mcse = sd * np.sqrt((kurtosis - 1).clip(lower=0) / count) / 2
    return {
        "mean": mean,
        "sd": sd,
        "mcse": sd / np.sqrt(count),
        "sd_mcse": sd_mcse.mask(sd == 0, 0.0),
        "median": groups.median(),
        "n_used": count,
    }
