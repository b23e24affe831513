"""From a measure's label to its function, and to what tables and figures say of it."""

import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError

from simstudy.errors import InputError, unknown
from simstudy.model.labels import format_call, parse_label
from simstudy.model.manifest import Manifest, StoredMeasure
from simstudy.model.values import written
from simstudy.stats.measures import MEASURES, settings_of


def measure_called(text: str, manifest: Manifest) -> StoredMeasure:
    """Return the study's measure of that label, or else the built-in that it spells."""
    for measure in manifest.measures:
        if text in (measure.label, measure.own and measure.name):
            return measure
    try:
        given = parse_label(text)
    except ValueError as error:
        raise InputError(f"cannot read the measure '{text[:60]}': {error}") from None
    if (name := "_".join(given.pop("name").lower().split())) not in MEASURES:
        known = dict.fromkeys([*(measure.label for measure in manifest.measures), *MEASURES])
        raise InputError(unknown("measure", text, known))
    params = _checked(name, given)
    label = format_call(name, {key: written(value) for key, value in params.items()})
    alike = (each for each in manifest.measures if (each.name, each.params) == (name, params))
    return next(alike, StoredMeasure(label=label, name=name, params=params))


def spells_a_builtin(text: str) -> bool:
    return text.partition("(")[0].strip() in MEASURES


def _checked(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that differ from their defaults."""
    parameters = dict(list(inspect.signature(MEASURES[name]).parameters.items())[1:])
    if strange := given.keys() - parameters.keys():
        raise InputError(unknown(f"parameter of {name}", min(strange), parameters))
    params = {}
    for key, parameter in parameters.items():
        if (value := given.get(key, parameter.default)) is parameter.empty:
            raise InputError(f"{name} needs a value for {key}")
        if isinstance(value, dict) and "name" in value:  # A label with parameters was parsed too.
            value = format_call(value.pop("name"), {k: written(v) for k, v in value.items()})
        try:
            params[key] = TypeAdapter(parameter.annotation).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key} of {name}: {error.errors()[0]['msg']}") from None
    return {key: value for key, value in params.items() if value != parameters[key].default}


def is_general(measure: StoredMeasure) -> bool:
    """Whether a measure applies to any number, and not to terms alone."""
    return bool(measure.own) or "of" in inspect.signature(MEASURES[measure.name]).parameters


def title_of(measure: StoredMeasure) -> str:
    spelt = {key: written(value) for key, value in measure.params.items()}
    if measure.own or measure.label != format_call(measure.name, spelt):
        return measure.label
    details = ", ".join(f"{key} = {text}" for key, text in spelt.items() if key != "of")
    title: str = vars(MEASURES[measure.name])["title"]
    return f"{title} ({details})" if details else title


def ideal_of(measure: StoredMeasure) -> float | None:
    ideal = None if measure.own else vars(MEASURES[measure.name])["ideal"]
    return settings_of(measure)[ideal] if isinstance(ideal, str) else ideal
