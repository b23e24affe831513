"""A study's measures, with a row for each scenario, method, metric and measure."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.analysis import own_measures
from simstudy.analysis.frames import (
    ABSENT,
    IS_RATE,
    MARKED,
    METHOD,
    SCENARIO,
    Analysis,
    exported,
)
from simstudy.analysis.measures import MEASURES
from simstudy.analysis.naming import is_general, measure_called
from simstudy.analysis.values import Values, other_numbers
from simstudy.errors import InputError, unknown
from simstudy.model.outline import StoredMeasure

MEASURE, ESTIMATE, LOWER, UPPER = "(measure)", "(estimate)", "(lower)", "(upper)"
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
    return bool(analysis.outline.measures or analysis.current.terms)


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
        text == measure.label for measure in analysis.outline.measures
    )


def numbers_of(analysis: Analysis) -> list[str]:
    return [*analysis.metrics, *other_numbers(analysis.current)]


def measured(
    analysis: Analysis,
    measures: str | Sequence[str] | None = None,
    numbers: Sequence[str] = (),
    *,
    is_common: bool = False,
) -> pd.DataFrame:
    """Return the `measures` of `numbers`, in that order. Either is by default the study's."""
    names = [measures] if isinstance(measures, str) else measures
    if names:
        chosen = [measure_called(name, analysis.outline) for name in names]
    else:
        chosen = analysis.outline.measures
    pairs = [(each, _subjects(analysis, each, numbers)) for each in chosen]
    if not names and (not chosen or (numbers and not any(subjects for _, subjects in pairs))):
        pairs = _usual(analysis, numbers or analysis.metrics)
    frames = [one_measure(analysis, *pair, is_common=is_common) for pair in pairs]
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
    """A term with a truth has its bias in place of its mean."""
    mean, *of_terms = (measure_called(name, analysis.outline) for name in ("mean", *OF_TERMS))
    terms = [name for name in numbers if name in analysis.current.terms]
    with_truth = set(one_measure(analysis, of_terms[0], terms)["metric"])
    plain = [name for name in numbers if name not in with_truth]
    return [(mean, plain), *((measure, terms) for measure in of_terms if terms)]


def one_measure(
    analysis: Analysis, measure: StoredMeasure, numbers: list[str], *, is_common: bool = False
) -> pd.DataFrame:
    key = measure.model_dump_json(), tuple(numbers), is_common
    if key not in analysis.remembered:
        analysis.remembered[key] = _computed(analysis, measure, numbers, is_common)
    return analysis.remembered[key]


def _computed(
    analysis: Analysis, measure: StoredMeasure, numbers: list[str], is_common: bool
) -> pd.DataFrame:
    def compute(values: Values) -> dict[str, pd.DataFrame]:
        if measure.own:
            found = own_measures.stored(analysis, measure, values)
        else:
            found = MEASURES[measure.name](values, **measure.params)
        frames = found.estimate, found.mcse, found.lower, found.upper, found.n_used, found.is_rate
        return dict(zip(_BLANK, frames, strict=True))

    wide = analysis.gathered(numbers, _BLANK, compute, is_common=is_common)
    wide |= analysis.marks(numbers)
    n_sound, is_used = analysis.counts[:, None] - wide["n_failed"], wide["n_used"] > 0
    if is_common:
        wide |= dict.fromkeys(MARKED, np.zeros_like(wide["n_used"]))
        wide["n_failed"] = analysis.counts[:, None] - wide["n_used"]
    else:
        wide[ABSENT] = np.maximum(wide[ABSENT], n_sound - wide["n_used"])
    # A method that lacks what the measure needs has no row, but one that only failed has.
    is_shown = analysis.is_shown(numbers) & (is_used | ((n_sound == 0) & is_used.any(axis=0)))
    frame = analysis.long(numbers, wide, is_shown)
    frame.insert(frame.columns.get_loc("metric") + 1, MEASURE, measure.label)
    return frame


def measures_table(analysis: Analysis) -> pd.DataFrame:
    """Return measures.csv. The measures that a study lists are also taken of the other numbers."""
    general = (each for each in analysis.outline.measures if is_general(each) and not each.own)
    others = other_numbers(analysis.current)
    more = [one_measure(analysis, each, others) for each in general if "of" not in each.params]
    frame = pd.concat([measured(analysis), *filter(len, more)], ignore_index=True)
    frame["(order)"] = pd.Index(numbers_of(analysis)).get_indexer(frame["metric"])
    frame = frame.sort_values([SCENARIO, METHOD, "(order)"], kind="stable", ignore_index=True)
    names = {MEASURE: "measure", ESTIMATE: "estimate", LOWER: "lower", UPPER: "upper"}
    return exported(frame.drop(columns=["(order)", IS_RATE, *MARKED]), names)
