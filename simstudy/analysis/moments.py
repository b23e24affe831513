"""Means and SDs with their Monte Carlo errors."""

import numpy as np
import pandas as pd

from simstudy.numeric import Array

MOMENTS = ["mean", "sd", "mcse", "sd_mcse", "median", "n_used"]
Z_95 = 1.959963984540054
Moments = dict[str, pd.DataFrame]


def moments(values: pd.DataFrame) -> Moments:
    """Return those of each column, for each run of the sorted index, leaving out blanks.

    A sum's bits depend on its own terms alone. pandas' would depend on its version and the CPU.
    """
    index, columns = values.index.to_numpy(), np.ascontiguousarray(values.to_numpy(float).T)
    starts = np.flatnonzero(np.diff(index, prepend=-1))
    sizes, is_blank = np.diff(starts, append=len(index)), np.isnan(columns)
    count = sizes - np.add.reduceat(is_blank, starts, axis=1, dtype=np.int64)

    def summed(terms: Array) -> Array:
        return np.add.reduceat(np.where(is_blank, 0.0, terms), starts, axis=1)

    with np.errstate(all="ignore"):
        lowest, highest = (end.reduceat(columns, starts, axis=1) for end in (np.fmin, np.fmax))
        mean = np.where(lowest == highest, lowest, summed(columns) / count)
        deviations = columns - mean.repeat(sizes, axis=1)
        sd = np.sqrt(summed(deviations * deviations) / np.where(count > 1, count - 1, np.nan))
        deviations /= sd.repeat(sizes, axis=1)
        squares = deviations * deviations
        second = summed(squares) / count
        kurtosis = summed(squares * squares) / count / (second * second)
        found = {
            "n_used": count,
            "mean": mean,
            "lowest": lowest,
            "highest": highest,
            "sd": sd,
            "mcse": sd / np.sqrt(count),
            # The normal-theory error of an SD is several times too small for skewed metrics.
            "sd_mcse": np.where(sd == 0, 0.0, sd * np.sqrt((kurtosis - 1).clip(0) / count) / 2),
            "skewness": summed(squares * deviations) / count / (second * np.sqrt(second)),
        }
    return {
        name: pd.DataFrame(each.T, index[starts], values.columns) for name, each in found.items()
    }


def moments_of_rates(values: pd.DataFrame) -> Moments:
    """Also say which hold only zeros and ones. A rate of 0 or 1 gets its interval's error."""
    found = moments(values)
    count = found["n_used"]
    is_rate = (count > 0) & ((values == 0) | (values == 1)).groupby(level=0).sum().eq(count)
    at_an_end = Z_95 / (2 * (count + Z_95 * Z_95))
    mcse = found["mcse"].mask(is_rate & (found["sd"] == 0), at_an_end)
    return found | {"is_rate": is_rate, "mcse": mcse}
