"""The performance measures. docs/measures.md has their formulas and sources."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from simstudy.functions import F, Function, builtin, parameters_of
from simstudy.model.manifest import StoredMeasure
from simstudy.numeric import Array, Finite
from simstudy.stats.columns import LACKS
from simstudy.stats.moments import Z_95, means
from simstudy.stats.needs import (
    BASELINE,
    FINITE_INTERVAL,
    HAS_VALUE,
    INTERVAL,
    NONZERO_TRUTH,
    SE,
    SPREAD,
    TEST,
    TRUTH,
    TRUTH_IF_ANY,
    Need,
    usable,
)
from simstudy.stats.uncertainty import (
    Measured,
    average,
    average_or_rate,
    linearised,
    order_statistic,
    proportion,
)
from simstudy.stats.values import USUAL_LEVEL, Values

Chance = Annotated[float, Field(gt=0, lt=1)]
MEASURES: dict[str, Function] = {}


def _measure(
    title: str, *needs: Need, ideal: float | str | None = None, least: float = -np.inf
) -> Callable[[F], F]:
    """Register a measure. It is given only the replications that meet all its `needs`.

    `ideal` is where figures draw a line: a number, or the parameter that holds it. `least` is the
    end of the measure's range, which no interval may pass. A measure with the parameter `of`
    applies to any number, and that picks one. The others apply to terms.
    """

    def register(function: F) -> F:
        vars(function).update(title=title, needs=needs, ideal=ideal, least=least)
        MEASURES[function.__name__] = builtin(revision=1)(function)
        return function

    return register


def settings_of(measure: StoredMeasure) -> dict[str, Any]:
    """Return a measure's parameters, with a built-in's defaults for those that are not given."""
    parameters = {} if measure.own else parameters_of(MEASURES[measure.name])
    return {name: each.default for name, each in list(parameters.items())[1:]} | measure.params


def evaluate(measure: StoredMeasure, values: Values) -> tuple[Measured, dict[str, Array]]:
    """Return a built-in measure of each cell, and what it leaves out, as `usable` says that."""
    function, params = MEASURES[measure.name], settings_of(measure)
    used, left_out = usable(values, vars(function)["needs"], params)
    found: Measured = function(used, **params)
    left_out[LACKS][found.estimate.isna().to_numpy() & (used.n_kept > 0)] = SPREAD
    lower = found.lower.clip(lower=vars(function)["least"])
    return replace(found, lower=lower), left_out


def _spread(values: Values, numbers: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each cell's variance, and each row's squared deviation as a share of it."""
    squares, count = np.square(numbers - values.for_rows(means(numbers))), values.n_kept
    variance = means(squares) * (count / np.where(count > 1, count - 1, np.nan))
    return variance, squares / values.for_rows(variance.where(variance != 0, 1.0))


def _sd(values: Values, numbers: pd.DataFrame) -> Measured:
    (variance, shares), count = _spread(values, numbers), numbers.groupby(level=0).count()
    scale = variance * np.sqrt(count / (count - 1).where(count > 1))
    found = linearised(variance, shares * values.for_rows(scale))
    return replace(found, n_used=count).root()


@_measure("Mean", HAS_VALUE)
def mean(values: Values, of: str | None = None) -> Measured:
    """The mean."""
    found, median = (average_or_rate(values.estimate), values.estimate.groupby(level=0).median())
    return replace(found, of_means={**found.of_means, "median": median})


@_measure("SD", HAS_VALUE, least=0)
def sd(values: Values, of: str | None = None) -> Measured:
    """The standard deviation."""
    return _sd(values, values.estimate)


@_measure("Median", HAS_VALUE)
def median(values: Values, of: str | None = None) -> Measured:
    """The median."""
    return order_statistic(values.estimate, 0.5)


@_measure("Quantile", HAS_VALUE)
def quantile(values: Values, q: Chance, of: str | None = None) -> Measured:
    """The value that the share q of them lie below."""
    return order_statistic(values.estimate, q)


@_measure("Interquartile range", HAS_VALUE, least=0)
def iqr(values: Values, of: str | None = None) -> Measured:
    """The distance between the quartiles."""
    low, high = (order_statistic(values.estimate, q) for q in (0.25, 0.75))
    # The two have a correlation of 1/3, whatever the distribution.
    mcse = np.sqrt(np.square(low.mcse) + np.square(high.mcse) - 2 / 3 * low.mcse * high.mcse)
    width = high.estimate - low.estimate
    lower, upper = width - Z_95 * mcse, width + Z_95 * mcse
    return replace(low, estimate=width, mcse=mcse, lower=lower, upper=upper)


@_measure("Bias", HAS_VALUE, TRUTH, ideal=0)
def bias(values: Values) -> Measured:
    """The mean of the estimate less the truth."""
    return average(values.error)


@_measure("Relative bias", HAS_VALUE, TRUTH, NONZERO_TRUTH, ideal=0)
def relative_bias(values: Values) -> Measured:
    """The mean of that error as a share of the truth, where that is not 0."""
    return average(values.error / values.truth.to_numpy())


@_measure("Empirical SE", HAS_VALUE, TRUTH_IF_ANY, least=0)
def empirical_se(values: Values) -> Measured:
    """The estimator's standard deviation."""
    return _sd(values, values.departure)


@_measure("MSE", HAS_VALUE, TRUTH, least=0)
def mse(values: Values) -> Measured:
    """The mean squared error."""
    return average(np.square(values.error))


@_measure("RMSE", HAS_VALUE, TRUTH, least=0)
def rmse(values: Values) -> Measured:
    """The root of the mean squared error."""
    return average(np.square(values.error)).root()


@_measure("Gain in precision, %", HAS_VALUE, TRUTH_IF_ANY, BASELINE, ideal=0, least=-100)
def relative_precision(values: Values, baseline: str | None = None) -> Measured:
    """By how many per cent the baseline's variance is larger. Default: the first method."""
    ours, theirs = values.departure, values.of_baseline(baseline, "departure")
    (variance, shares), (base, base_shares) = _spread(values, ours), _spread(values, theirs)
    ratio = 100 * (base / variance.where(variance > 0))
    return linearised(ratio - 100, (base_shares - shares.to_numpy()) * values.for_rows(ratio))


@_measure("Model SE", SE, least=0)
def model_se(values: Values) -> Measured:
    """The root of the mean squared standard error."""
    return average(np.square(values.se)).root()


@_measure("Error in model SE, %", HAS_VALUE, SE, TRUTH_IF_ANY, ideal=0, least=-100)
def relative_error(values: Values) -> Measured:
    """By how many per cent the model SE is above the empirical one."""
    squares = np.square(values.se)
    stated = means(squares)
    variance, shares = _spread(values, values.departure)
    ratio = 100 * np.sqrt(stated / variance.where(variance > 0))
    influence = squares / values.for_rows(stated.where(stated != 0, 1.0)) - shares.to_numpy()
    return linearised(ratio - 100, influence * values.for_rows(ratio / 2))


def _covering(values: Values, point: pd.DataFrame, level: float) -> Measured:
    (lower, upper), at = values.interval(level), point.to_numpy()
    return proportion((lower <= at) & (upper >= at).to_numpy(), among=lower)


@_measure("Coverage", INTERVAL, TRUTH, ideal="level")
def coverage(values: Values, level: Chance = USUAL_LEVEL) -> Measured:
    """The share of intervals that hold the truth."""
    return _covering(values, values.truth, level)


@_measure("Bias-eliminated coverage", HAS_VALUE, INTERVAL, TRUTH_IF_ANY, ideal="level")
def bias_eliminated_coverage(values: Values, level: Chance = USUAL_LEVEL) -> Measured:
    """The share of intervals that hold the truth plus the bias."""
    shift = values.for_rows(means(values.departure))
    return _covering(values, values.origin + shift, level)


@_measure("Interval width", INTERVAL, FINITE_INTERVAL, least=0)
def interval_width(values: Values, level: Chance = USUAL_LEVEL) -> Measured:
    """The mean width of the intervals that are finite."""
    lower, upper = values.interval(level)
    return average(upper - lower.to_numpy())


@_measure("Rejection rate", TEST, ideal="alpha")
def rejection_rate(values: Values, alpha: Chance = 0.05, null: Finite | None = None) -> Measured:
    """The share of tests that reject: the method's own by its p-value, or else of `null` or 0."""
    rejects = values.rejects(alpha, null)
    return proportion(rejects == 1, among=rejects)
