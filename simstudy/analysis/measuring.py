"""Choosing which measures of which metrics to show, and the published views of the long table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.errors import InputError, unknown
from simstudy.model.manifest import StoredMeasure
from simstudy.stats.columns import (
    ESTIMATE,
    IS_RETURNED,
    LOWER,
    MEASURE,
    METHOD,
    SCENARIO,
    STATISTICS,
    UPPER,
    exported,
    without_positions,
)
from simstudy.stats.differences import paired_differences
from simstudy.stats.naming import is_general, measure_called, spells_a_builtin
from simstudy.stats.needs import HAS_VALUE, usable
from simstudy.stats.uncertainty import order_statistic
from simstudy.stats.values import EVERY, USUAL_LEVEL, Selection, Values, baseline_of, other_numbers

MOST_LEVELS = 3
OF_TERMS = [
    "bias",
    "empirical_se",
    "rmse",
    "model_se",
    "relative_error",
    "coverage",
    "rejection_rate",
]


def has_measures(analysis: Analysis) -> bool:
    """Whether the study is one of measures, and not only of its metrics' means."""
    return bool(analysis.manifest.measures or analysis.rows.terms)


def checked_metrics(analysis: Analysis, asked: str | Sequence[str] | None) -> list[str]:
    names, known = [asked] if isinstance(asked, str) else list(asked or ()), measurable(analysis)
    labels = [measure.label for measure in analysis.manifest.measures]
    for name in names:
        if name not in known and (name in labels or spells_a_builtin(name)):
            raise InputError(f"{name} is a measure, and no metric; give it as measure='{name}'")
        if name not in known:
            raise InputError(unknown("metric", name, known))
    return names


def measurable(analysis: Analysis) -> list[str]:
    return [*analysis.metrics, *other_numbers(analysis.rows)]


def measured(
    analysis: Analysis,
    measures: str | Sequence[str] | None = None,
    numbers: Sequence[str] = (),
    selection: Selection = EVERY,
) -> pd.DataFrame:
    """Return the `measures` of `numbers`, in that order. Either is by default the study's.

    A measure that someone has named has a row for every cell, if only a blank one.
    """
    names = [measures] if isinstance(measures, str) else measures
    if names:
        chosen = [measure_called(name, analysis.manifest) for name in names]
    else:
        chosen = analysis.manifest.measures
    pairs = [(each, _subjects(analysis, each, numbers)) for each in chosen]
    if not names and (not chosen or (numbers and not any(subjects for _, subjects in pairs))):
        pairs = _usual(analysis, numbers or analysis.metrics)
        frames = [analysis.table(*pair, selection) for pair in pairs]
        frames = [frame[frame[IS_RETURNED]] for frame in frames]
    else:
        frames = [analysis.table(*pair, selection) for pair in pairs]
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _subjects(analysis: Analysis, measure: StoredMeasure, asked: Sequence[str]) -> list[str]:
    if not is_general(measure):
        return [name for name in asked or analysis.metrics if name in analysis.terms]
    if measure.own:
        return [name for name in asked or analysis.metrics if name in analysis.metrics]
    if of := measure.params.get("of"):
        return [name for name in asked or measurable(analysis) if name == of]
    return list(asked or analysis.metrics)


def _usual(analysis: Analysis, numbers: Sequence[str]) -> list[tuple[StoredMeasure, list[str]]]:
    """Return the default measures, each with its subjects. A term has its bias, not its mean."""
    terms = [name for name in numbers if name in analysis.terms]
    labels = ["mean", *OF_TERMS, *(f"coverage(level={each})" for each in _levels(analysis, terms))]
    mean, *of_terms = (measure_called(label, analysis.manifest) for label in labels)

    def allowed(measure: StoredMeasure, among: list[str]) -> list[str]:
        frame = analysis.table(measure, among)
        found = set(frame.loc[frame["n_used"] > 0, "metric"])
        return [name for name in among if name in found]

    pairs = [(measure, allowed(measure, terms)) for measure in of_terms if terms]
    unbiased = [name for name in terms if name not in pairs[0][1]]
    # A term that has always failed shows that under its mean.
    with_measures = {name for _, subjects in pairs for name in subjects}
    without_mean = with_measures.difference(allowed(mean, unbiased))
    return [(mean, [name for name in numbers if name not in without_mean]), *pairs]


def _levels(analysis: Analysis, terms: Sequence[str]) -> list[float]:
    """Return the first few levels that methods state for their limits, besides the usual one."""
    keys = {("level", term) for term in terms} & analysis.rows.keys
    pieces = analysis.rows.stream(*keys) if keys else ()
    found = {level for some in pieces for key in keys for level in pd.unique(some[key]).tolist()}
    others = {round(level, 7) for level in found if level > 0} - {USUAL_LEVEL}
    return sorted(others)[:MOST_LEVELS]


def measures_table(analysis: Analysis) -> pd.DataFrame:
    """Return measures.csv. The measures that a study lists are also taken of the other numbers."""
    general = (each for each in analysis.manifest.measures if is_general(each) and not each.own)
    others = other_numbers(analysis.rows)
    more = [analysis.table(each, others) for each in general if "of" not in each.params]
    more = [frame[frame["n_used"] > 0] for frame in more]
    frame = pd.concat([measured(analysis), *filter(len, more)], ignore_index=True)
    frame["(order)"] = pd.Index(measurable(analysis)).get_indexer(frame["metric"])
    frame = frame.sort_values([SCENARIO, METHOD, "(order)"], kind="stable", ignore_index=True)
    names = {MEASURE: "measure", ESTIMATE: "estimate", LOWER: "lower", UPPER: "upper"}
    counts = ["n_used", "n_not_converged", "n_failed"]
    columns = [*_front(analysis), MEASURE, ESTIMATE, "mcse", LOWER, UPPER, *counts]
    return exported(frame[columns], names)


def summary_table(analysis: Analysis) -> pd.DataFrame:
    """Return summary.csv."""
    means = analysis.means.rename(columns={ESTIMATE: "mean"})
    return without_positions(means[[*_front(analysis), *STATISTICS]])


def _front(analysis: Analysis) -> list[str]:
    return [*analysis.levels, "method", SCENARIO, METHOD, "metric"]


def has_differences(analysis: Analysis) -> bool:
    return len(analysis.methods) > 1 and bool(analysis.metrics)


def differences(
    analysis: Analysis, baseline: str | None = None, selection: Selection = EVERY
) -> pd.DataFrame:
    """Return each other method less `baseline`, for each metric that both return."""
    base = baseline_of(analysis.manifest, baseline)
    if len(analysis.methods) < 2:
        raise InputError("differences need a study with at least two methods")
    if not analysis.metrics:
        raise InputError("there are no results yet")

    def compute() -> pd.DataFrame:
        table = paired_differences(analysis.rows, analysis.counts.stored, base, selection)
        is_returned = analysis.is_returned(analysis.metrics)
        cells = np.arange(len(is_returned))
        bases = cells - cells % len(analysis.methods) + base
        is_paired = is_returned & is_returned[bases] & (cells != bases)[:, None]
        return analysis.named(table[is_paired.ravel()])

    return analysis.remembered(("differences", base, selection), compute)


def quantiles(
    analysis: Analysis, metric: str, shares: dict[str, float], selection: Selection
) -> pd.DataFrame:
    """Return a row for each cell, with a column for each of the quantiles `shares`."""

    def compute(values: Values) -> dict[str, Any]:
        used, _ = usable(values, [HAS_VALUE], {})
        return {name: order_statistic(used.estimate, q).estimate for name, q in shares.items()}

    return analysis.by_cell([metric], dict.fromkeys(shares, np.nan), compute, selection)
