"""Means and SDs with their Monte Carlo errors."""

import numpy as np
import pandas as pd

from simstudy.numeric import Array

Z_95 = 1.959963984540054
Moments = dict[str, pd.DataFrame]


class _Cells:
    """A frame's numbers, summed by column and cell.

    A sum's bits depend on its own terms alone. With pandas they would depend on its version and the
    CPU, and on whether other columns have blanks.
    """

    def __init__(self, values: pd.DataFrame) -> None:
        index, self._names = values.index.to_numpy(), values.columns
        self.columns = columns = np.ascontiguousarray(values.to_numpy(float).T)
        self._starts = starts = np.flatnonzero(np.diff(index, prepend=-1))
        self._index, self._is_blank = index[starts], np.isnan(columns)
        self.sizes = np.diff(starts, append=len(index))
        self.count = self.sizes - np.add.reduceat(self._is_blank, starts, axis=1, dtype=np.int64)
        with np.errstate(all="ignore"):
            self.lowest = np.fmin.reduceat(columns, starts, axis=1)
            self.highest = np.fmax.reduceat(columns, starts, axis=1)
            is_constant = self.lowest == self.highest
            self.mean = np.where(is_constant, self.lowest, self.summed(columns) / self.count)

    def summed(self, terms: Array) -> Array:
        return np.add.reduceat(np.where(self._is_blank, 0.0, terms), self._starts, axis=1)

    def frame(self, numbers: Array) -> pd.DataFrame:
        return pd.DataFrame(numbers.T, self._index, self._names)


def moments(values: pd.DataFrame) -> Moments:
    """Return the moments of each column in each cell, leaving out blanks. The index is the cell."""
    cells = _Cells(values)
    count, mean, sizes, summed = cells.count, cells.mean, cells.sizes, cells.summed
    with np.errstate(all="ignore"):
        deviations = cells.columns - mean.repeat(sizes, axis=1)
        # A power of two changes no digit, and keeps the squares of extreme values within range.
        unit = np.ldexp(0.5, np.frexp(cells.highest - cells.lowest)[1])
        deviations /= unit.repeat(sizes, axis=1)
        sd = np.sqrt(summed(deviations * deviations) / np.where(count > 1, count - 1, np.nan))
        deviations /= sd.repeat(sizes, axis=1)
        sd *= unit
        squares = deviations * deviations
        second = summed(squares) / count
        kurtosis = summed(squares * squares) / count / (second * second)
        found = {
            "n_used": count,
            "mean": mean,
            "lowest": cells.lowest,
            "highest": cells.highest,
            "sd": sd,
            "mcse": sd / np.sqrt(count),
            # The normal-theory error of an SD is several times too small for skewed metrics.
            "sd_mcse": np.where(sd == 0, 0.0, sd * np.sqrt((kurtosis - 1).clip(0) / count) / 2),
            "skewness": summed(squares * deviations) / count / (second * np.sqrt(second)),
        }
    return {name: cells.frame(each) for name, each in found.items()}


def means(values: pd.DataFrame) -> pd.DataFrame:
    """Return only the means of `moments`, with the same bits."""
    cells = _Cells(values)
    return cells.frame(cells.mean)


def moments_of_rates(values: pd.DataFrame) -> Moments:
    """Return `moments` with `is_rate`, for only zeros and ones. A rate of 0 or 1 gets an error."""
    found = moments(values)
    count = found["n_used"]
    is_rate = (count > 0) & ((values == 0) | (values == 1)).groupby(level=0).sum().eq(count)
    at_an_end = Z_95 / (2 * (count + Z_95 * Z_95))
    mcse = found["mcse"].mask(is_rate & (found["sd"] == 0), at_an_end)
    return found | {"is_rate": is_rate, "mcse": mcse}
