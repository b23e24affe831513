"""An estimate with its Monte Carlo error and 95% interval. Cells go down, metrics across."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from simstudy.stats.columns import ESTIMATE, IS_RATE, IS_SETTLED, LOWER, UPPER
from simstudy.stats.moments import Z_95, Moments, moments, moments_of_rates

# An error is settled once the SD behind it is known to this share. At 0.15, runs on Cauchy sources
# stop just when their rare values are absent, and their intervals cover 83% of the time.
SD_KNOWN_TO = 0.1
# A quantile's error is settled once this many values lie on either side of it.
BEYOND_A_QUANTILE = 25
# The mean of this many values is taken to lie within their range.
SHOWS_ITS_RANGE = 30


@dataclass(frozen=True)
class Measured:
    """A measure of some cells. `stats/columns.py` explains the columns that its fields become."""

    estimate: pd.DataFrame
    mcse: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    n_used: pd.DataFrame
    is_settled: pd.DataFrame
    is_rate: pd.DataFrame
    of_means: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def columns(self) -> dict[str, pd.DataFrame]:
        """Return the fields by their names in the long table."""
        numbers = {ESTIMATE: self.estimate, "mcse": self.mcse, "n_used": self.n_used}
        flags = {IS_RATE: self.is_rate, IS_SETTLED: self.is_settled}
        return {**numbers, LOWER: self.lower, UPPER: self.upper, **flags, **self.of_means}

    def root(self) -> "Measured":
        """Return the square root of the estimate, with its error by the delta method."""
        root = np.sqrt(self.estimate)
        lower, upper = (np.sqrt(end.clip(lower=0)) for end in (self.lower, self.upper))
        mcse = (self.mcse / (2 * root)).mask(root == 0, 0.0)
        return replace(self, estimate=root, mcse=mcse, lower=lower, upper=upper)


def _from(estimate: pd.DataFrame, found: Moments) -> Measured:
    """Give `estimate` the error of a mean, and a t interval with Hall's correction for skewness."""
    from scipy.special import stdtrit

    count, sd, mcse = found["n_used"], found["sd"], found["mcse"]
    t, lean = stdtrit(count - 1, 0.975), (found["skewness"] / (6 * np.sqrt(count))).fillna(0)

    def end(quantile: pd.DataFrame) -> pd.DataFrame:
        # This is (cbrt(1 + 6 lean shifted) - 1) / (2 lean), written to hold at a lean of 0 too.
        root = np.cbrt(1 + 6 * lean * (shifted := quantile - lean))
        shift = -mcse * 3 * shifted / (root * root + root + 1)
        # One huge value would else put a positive metric's lower end below zero.
        within = shift.clip(found["lowest"] - found["mean"], found["highest"] - found["mean"])
        return estimate + shift.mask(count >= SHOWS_ITS_RANGE, within)

    is_constant = sd <= 1e-12 * found["mean"].abs()
    is_settled = (found["sd_mcse"] <= SD_KNOWN_TO * sd) | is_constant
    return Measured(estimate, mcse, end(t), end(-t), count, is_settled, count < 0)


def linearised(estimate: pd.DataFrame, influence: pd.DataFrame) -> Measured:
    """Measure an estimate whose error is, to first order, that of the mean of `influence`."""
    return _from(estimate, moments(influence))


def average(values: pd.DataFrame) -> Measured:
    found = moments(values)
    return _from(found["mean"], found)


def average_or_rate(values: pd.DataFrame) -> Measured:
    """Return the mean. Where the values are all 0 or 1, it gets Wilson's interval."""
    found = moments_of_rates(values)
    plain, is_rate, count = _from(found["mean"], found), found["is_rate"], found["n_used"]
    rate, added = found["mean"].where(is_rate), Z_95 * Z_95 / count
    centre = (rate + added / 2) / (1 + added)
    half = Z_95 * np.sqrt((rate * (1 - rate) + added / 4) / count) / (1 + added)
    return replace(
        plain,
        lower=plain.lower.mask(is_rate, (centre - half).mask(rate == 0, 0.0)),
        upper=plain.upper.mask(is_rate, (centre + half).mask(rate == 1, 1.0)),
        is_settled=plain.is_settled & ~(is_rate & (found["sd"] == 0)),
        is_rate=is_rate,
        of_means={name: found[name] for name in ("sd", "sd_mcse")},
    )


def proportion(holds: pd.DataFrame, among: pd.DataFrame) -> Measured:
    """Return how often something `holds` where `among` is not blank, with the binomial error."""
    found = average_or_rate(holds.astype(float).where(among.notna()))
    binomial = np.sqrt(found.estimate * (1 - found.estimate) / found.n_used)
    return replace(found, mcse=found.mcse.mask(binomial > 0, binomial), of_means={})


def order_statistic(values: pd.DataFrame, q: float) -> Measured:
    """Return the quantile `q`, with an interval between two ranks and the error that implies."""
    groups = values.groupby(level=0)
    count = groups.count()
    reach = Z_95 * np.sqrt(q * (1 - q) / count.clip(lower=1).to_numpy())
    places = np.stack([np.full(count.shape, q), q - reach, q + reach]).clip(0, 1)
    places *= (count.to_numpy() - 1).clip(min=0)
    found = np.empty(places.shape)
    for at, rows in enumerate(np.split(values.to_numpy(), np.cumsum(groups.size())[:-1])):
        ordered, place = np.sort(rows, axis=0), places[:, at]
        low, high = (
            np.take_along_axis(ordered, f(place).astype(int), 0) for f in (np.floor, np.ceil)
        )
        found[:, at] = low + (high - low) * (place % 1)
    estimate, lower, upper = (pd.DataFrame(each, count.index, count.columns) for each in found)
    # Where the ranks run out, the rest of the interval gives the slope.
    width = (q + reach).clip(max=1) - (q - reach).clip(min=0)
    mcse = ((upper - lower) / width * reach / Z_95).where(count > 1)
    is_settled = count * min(q, 1 - q) >= BEYOND_A_QUANTILE
    return Measured(estimate, mcse, lower, upper, count, is_settled, count < 0)
