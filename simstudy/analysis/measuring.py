"""A study's measures, with a row for each scenario, method, metric and measure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis import own_measures
from simstudy.analysis.frames import (
    IS_RATE,
    LEFT_OUT,
    METHOD,
    SCENARIO,
    UNPUBLISHED,
    Analysis,
    exported,
)
from simstudy.analysis.measures import MEASURES, evaluate
from simstudy.analysis.naming import is_general, measure_called
from simstudy.analysis.needs import LACKS, RETURNED, VALUE, usable
from simstudy.analysis.values import EVERY, USUAL_LEVEL, Selection, Values, other_numbers
from simstudy.errors import InputError, unknown
from simstudy.model import rows
from simstudy.model.manifest import StoredMeasure

MEASURE, ESTIMATE, LOWER, UPPER = "(measure)", "(estimate)", "(lower)", "(upper)"
IS_RETURNED = "(is returned)"
"""Whether the cell's method returns that metric or term at all."""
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
_BLANK = dict.fromkeys([ESTIMATE, "mcse", LOWER, UPPER], np.nan) | {"n_used": 0, IS_RATE: False}


def has_measures(analysis: Analysis) -> bool:
    """Whether the study is one of measures, and not only of its metrics' means."""
    return bool(analysis.manifest.measures or analysis.current.terms)


def checked_numbers(analysis: Analysis, asked: str | Sequence[str] | None) -> list[str]:
    names, known = [asked] if isinstance(asked, str) else list(asked or ()), numbers_of(analysis)
    for name in names:
        if name not in known and _names_a_measure(analysis, name):
            raise InputError(f"{name} is a measure, and no metric; give it as measure='{name}'")
        if name not in known:
            raise InputError(unknown("metric", name, known))
    return names


def _names_a_measure(analysis: Analysis, text: str) -> bool:
    return text.partition("(")[0] in MEASURES or any(
        text == measure.label for measure in analysis.manifest.measures
    )


def numbers_of(analysis: Analysis) -> list[str]:
    return [*analysis.metrics, *other_numbers(analysis.current)]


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
        frames = [one_measure(analysis, *pair, selection) for pair in pairs]
        frames = [frame[frame[IS_RETURNED]] for frame in frames]
    else:
        frames = [one_measure(analysis, *pair, selection) for pair in pairs]
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _subjects(analysis: Analysis, measure: StoredMeasure, asked: Sequence[str]) -> list[str]:
    if not is_general(measure):
        return [name for name in asked or analysis.metrics if name in analysis.current.terms]
    if measure.own:
        return [name for name in asked or analysis.metrics if name in analysis.metrics]
    if of := measure.params.get("of"):
        return [name for name in asked or numbers_of(analysis) if name == of]
    return list(asked or analysis.metrics)


def _usual(analysis: Analysis, numbers: Sequence[str]) -> list[tuple[StoredMeasure, list[str]]]:
    """A term gets each measure that some cell can have, with its bias in place of its mean."""
    terms = [name for name in numbers if name in analysis.current.terms]
    labels = ["mean", *OF_TERMS, *(f"coverage(level={each})" for each in _levels(analysis, terms))]
    mean, *of_terms = (measure_called(label, analysis.manifest) for label in labels)

    def allowed(measure: StoredMeasure, among: list[str]) -> list[str]:
        frame = one_measure(analysis, measure, among)
        found = set(frame.loc[frame["n_used"] > 0, "metric"])
        return [name for name in among if name in found]

    pairs = [(measure, allowed(measure, terms)) for measure in of_terms if terms]
    unbiased = [name for name in terms if name not in pairs[0][1]]
    # A term that has always failed shows that under its mean.
    measurable = {name for _, subjects in pairs for name in subjects}
    without_mean = measurable.difference(allowed(mean, unbiased))
    return [(mean, [name for name in numbers if name not in without_mean]), *pairs]


def _levels(analysis: Analysis, terms: Sequence[str]) -> list[float]:
    """Return the first few levels that methods state for their limits, besides the usual one."""
    keys = {rows.VALUE + rows.field_key("level", term) for term in terms} & analysis.current.values
    pieces = analysis.stream(*keys) if keys else ()
    found = {level for some in pieces for key in keys for level in pd.unique(some[key]).tolist()}
    others = {round(level, 7) for level in found if level > 0} - {USUAL_LEVEL}
    return sorted(others)[:MOST_LEVELS]


def one_measure(
    analysis: Analysis, measure: StoredMeasure, numbers: list[str], selection: Selection = EVERY
) -> pd.DataFrame:
    """Return a row for each of `numbers` in each cell that the study does not exclude."""
    key = measure.model_dump_json(), tuple(numbers), selection
    if key not in analysis.remembered:
        analysis.remembered[key] = _computed(analysis, measure, numbers, selection)
    return analysis.remembered[key]


def _computed(
    analysis: Analysis, measure: StoredMeasure, numbers: list[str], selection: Selection
) -> pd.DataFrame:
    def compute(values: Values) -> dict[str, Any]:
        if measure.own:
            used, left_out = usable(values, [VALUE], {})
            found = own_measures.stored(analysis, measure, used)
        else:
            found, left_out = evaluate(measure.name, measure.params, values)
        frames = found.estimate, found.mcse, found.lower, found.upper, found.n_used, found.is_rate
        return dict(zip(_BLANK, frames, strict=True)) | left_out

    wide = analysis.gathered(numbers, _BLANK | LEFT_OUT, compute, selection)
    wide |= analysis.missing(numbers) | {IS_RETURNED: analysis.is_shown(numbers)}
    wide[LACKS][~wide[IS_RETURNED]] = RETURNED
    if "seconds" in numbers and "seconds" not in analysis.metrics:
        times = wide[LOWER][:, numbers.index("seconds")]
        times[times < 0] = 0
    is_included = ~analysis.current.is_excluded[:, None].repeat(len(numbers), axis=1)
    frame = analysis.long(numbers, wide, is_included)
    frame.insert(frame.columns.get_loc("metric") + 1, MEASURE, measure.label)
    return frame


def measures_table(analysis: Analysis) -> pd.DataFrame:
    """Return measures.csv. The measures that a study lists are also taken of the other numbers."""
    general = (each for each in analysis.manifest.measures if is_general(each) and not each.own)
    others = other_numbers(analysis.current)
    more = [one_measure(analysis, each, others) for each in general if "of" not in each.params]
    more = [frame[frame["n_used"] > 0] for frame in more]
    frame = pd.concat([measured(analysis), *filter(len, more)], ignore_index=True)
    frame["(order)"] = pd.Index(numbers_of(analysis)).get_indexer(frame["metric"])
    frame = frame.sort_values([SCENARIO, METHOD, "(order)"], kind="stable", ignore_index=True)
    names = {MEASURE: "measure", ESTIMATE: "estimate", LOWER: "lower", UPPER: "upper"}
    working = ["(order)", IS_RETURNED, *UNPUBLISHED]
    return exported(frame.drop(columns=working), names)
