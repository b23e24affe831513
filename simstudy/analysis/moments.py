"""Means and SDs with their Monte Carlo errors."""

import numpy as np
import pandas as pd

MOMENTS = ["mean", "sd", "mcse", "sd_mcse", "median", "n_used"]


def moments(values: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return MOMENTS of each column, for each value of the index, leaving out blanks.

    Each sum runs through one group in order, so its bits do not depend on the other groups.
    """
    groups = values.groupby(level=0)
    count, mean, sd = groups.count(), groups.mean(), groups.std()
    # The normal-theory error of an SD is several times too small for skewed metrics.
    place = mean.index.get_indexer(values.index)
    squares = ((values - mean.to_numpy()[place]) / sd.to_numpy()[place]) ** 2
    kurtosis = (squares**2).groupby(level=0).mean() / squares.groupby(level=0).mean() ** 2
    sd_mcse = sd * np.sqrt((kurtosis - 1).clip(lower=0) / count) / 2
    return {
        "mean": mean,
        "sd": sd,
        "mcse": sd / np.sqrt(count),
        "sd_mcse": sd_mcse.mask(sd == 0, 0.0),
        "median": groups.median(),
        "n_used": count,
    }
