"""The performance measures. docs/measures.md has their formulas and sources."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from simstudy.analysis.moments import Z_95
from simstudy.analysis.uncertainty import (
    Measured,
    average,
    average_or_rate,
    linearised,
    order_statistic,
    share,
)
from simstudy.analysis.values import USUAL_LEVEL, Values
from simstudy.functions import F, Function, builtin
from simstudy.numeric import Finite

Chance = Annotated[float, Field(gt=0, lt=1)]
MEASURES: dict[str, Function] = {}


def _measure(title: str, ideal: float | str | None = None) -> Callable[[F], F]:
    """`ideal` is where figures draw a line: a number, or the parameter that holds it.

    A measure with the parameter `of` applies to any number, and that picks one. The others apply
    to terms.
    """

    def register(function: F) -> F:
        vars(function).update(title=title, ideal=ideal)
        MEASURES[function.__name__] = builtin(revision=1)(function)
        return function

    return register


def _spread(values: Values, numbers: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each cell's variance, and each row's squared deviation as a share of it."""
    groups = numbers.groupby(level=0)
    squares = np.square(numbers - values.for_rows(groups.mean()))
    variance = squares.groupby(level=0).sum() / (groups.count() - 1).where(groups.count() > 1)
    return variance, squares / values.for_rows(variance.where(variance != 0, 1.0))


def _sd(values: Values, numbers: pd.DataFrame) -> Measured:
    (variance, shares), count = _spread(values, numbers), numbers.groupby(level=0).count()
    scale = variance * np.sqrt(count / (count - 1).where(count > 1))
    found = linearised(variance, shares * values.for_rows(scale))
    return replace(found, n_used=count).root()


@_measure("Mean")
def mean(values: Values, of: str | None = None) -> Measured:
    """The mean."""
    return average_or_rate(values.estimate)


@_measure("SD")
def sd(values: Values, of: str | None = None) -> Measured:
    """The standard deviation."""
    return _sd(values, values.estimate)


@_measure("Median")
def median(values: Values, of: str | None = None) -> Measured:
    """The median."""
    return order_statistic(values.estimate, 0.5)


@_measure("Quantile")
def quantile(values: Values, q: Chance, of: str | None = None) -> Measured:
    """The value that the share q of them lie below."""
    return order_statistic(values.estimate, q)


@_measure("Interquartile range")
def iqr(values: Values, of: str | None = None) -> Measured:
    """The distance between the quartiles."""
    low, high = (order_statistic(values.estimate, q) for q in (0.25, 0.75))
    # The two have a correlation of 1/3, whatever the distribution.
    mcse = np.sqrt(np.square(low.mcse) + np.square(high.mcse) - 2 / 3 * low.mcse * high.mcse)
    width = high.estimate - low.estimate
    lower, upper = (width - Z_95 * mcse).clip(lower=0), width + Z_95 * mcse
    return replace(low, estimate=width, mcse=mcse, lower=lower, upper=upper)


@_measure("Bias", ideal=0)
def bias(values: Values) -> Measured:
    """The mean of the estimate less the truth."""
    return average(values.error)


@_measure("Relative bias", ideal=0)
def relative_bias(values: Values) -> Measured:
    """The mean of that error as a share of the truth, where that is not 0."""
    return average(values.error / values.truth.where(values.truth != 0).to_numpy())


@_measure("Empirical SE")
def empirical_se(values: Values) -> Measured:
    """The estimator's standard deviation."""
    return _sd(values, values.departure)


@_measure("MSE")
def mse(values: Values) -> Measured:
    """The mean squared error."""
    return average(np.square(values.error))


@_measure("RMSE")
def rmse(values: Values) -> Measured:
    """The root of the mean squared error."""
    return average(np.square(values.error)).root()


@_measure("Gain in precision, %", ideal=0)
def relative_precision(values: Values, baseline: str | None = None) -> Measured:
    """By how many per cent the baseline's variance is larger. Default: the first method."""
    ours, theirs = values.departure, values.of_baseline(baseline, "departure")
    is_paired = ours.notna().to_numpy() & theirs.notna().to_numpy()
    (variance, shares), (base, base_shares) = (
        _spread(values, x.where(is_paired)) for x in (ours, theirs)
    )
    ratio = 100 * base / variance.where(variance > 0)
    return linearised(ratio - 100, (base_shares - shares.to_numpy()) * values.for_rows(ratio))


@_measure("Model SE")
def model_se(values: Values) -> Measured:
    """The root of the mean squared standard error."""
    return average(np.square(values.se)).root()


@_measure("Error in model SE, %", ideal=0)
def relative_error(values: Values) -> Measured:
    """By how many per cent the model SE is above the empirical one."""
    squares = np.square(values.se)
    stated = squares.groupby(level=0).mean()
    variance, shares = _spread(values, values.departure.where(squares.notna().to_numpy()))
    ratio = 100 * np.sqrt(stated / variance.where(variance > 0))
    influence = squares / values.for_rows(stated.where(stated != 0, 1.0)) - shares.to_numpy()
    return linearised(ratio - 100, influence * values.for_rows(ratio / 2))


def _covering(values: Values, point: pd.DataFrame, level: float) -> Measured:
    (lower, upper), at = values.interval(level), point.to_numpy()
    return share((lower <= at) & (upper >= at).to_numpy(), among=lower.where(~np.isnan(at)))


@_measure("Coverage", ideal="level")
def coverage(values: Values, level: Chance = USUAL_LEVEL) -> Measured:
    """The share of intervals that hold the truth."""
    return _covering(values, values.truth, level)


@_measure("Bias-eliminated coverage", ideal="level")
def bias_eliminated_coverage(values: Values, level: Chance = USUAL_LEVEL) -> Measured:
    """The share of intervals that hold the truth plus the bias."""
    shift = values.for_rows(values.departure.groupby(level=0).mean())
    return _covering(values, values.truth.fillna(0) + shift, level)


@_measure("Interval width")
def interval_width(values: Values, level: Chance = USUAL_LEVEL) -> Measured:
    """The mean width of the intervals that are finite."""
    lower, upper = values.interval(level)
    width = upper - lower.to_numpy()
    return average(width.where(np.isfinite(width.to_numpy())))


@_measure("Rejection rate", ideal="alpha")
def rejection_rate(values: Values, alpha: Chance = 0.05, null: Finite = 0.0) -> Measured:
    """The share of tests that reject the null value: by the p-value, the SE or the interval."""
    p_value = values.field("p_value")
    half = values.half_width(1 - alpha)
    lower = values.field("lower")
    is_outside = (lower > null) | (values.field("upper") < null).to_numpy()
    by_p, by_se, by_interval = (
        verdict.astype(float).where(known.notna().to_numpy()).to_numpy()
        for verdict, known in (
            (p_value <= alpha, p_value),
            (abs(values.estimate - null) > half.to_numpy(), half),
            (is_outside, lower),
        )
    )
    # A p-value is taken to test 0, unless nothing else can test another value.
    first, second, third = (by_se, by_interval, by_p) if null else (by_p, by_se, by_interval)
    rejects = np.where(np.isnan(first), np.where(np.isnan(second), third, second), first)
    verdicts = pd.DataFrame(rejects, lower.index, lower.columns)
    return share(verdicts == 1, among=verdicts)
