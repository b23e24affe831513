"""From an `Estimate` and the truth to a row's values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.experiment import Estimate
from simstudy.model.rows import FIELDS, field_key

UNNAMED = "estimate"
Entries = dict[str, Any] | list[Any] | float
_IS_SOUND: dict[str, Callable[[float], bool]] = {
    "truth": lambda number: not math.isinf(number),
    "se": lambda number: 0 <= number < math.inf,
    "lower": lambda number: number < math.inf,
    "upper": lambda number: number > -math.inf,
    "df": lambda number: number > 0,
    "p_value": lambda number: 0 <= number <= 1,
}


def _entries(name: str, given: Any) -> Entries:
    if isinstance(given, float | int):
        return float(given)
    if hasattr(given, "items") and type(getattr(given, "index", None)).__name__ != "RangeIndex":
        if len(named := {str(key): item for key, item in given.items()}) < len(given):
            raise ValueError(f"{name} has a name twice")
        return named
    array = np.asarray(given)
    if array.dtype.kind not in "biuf" or array.squeeze().ndim > 1:
        raise TypeError(f"{name} must be a number, a vector or a mapping, not {str(given)[:60]}")
    return array.ravel().tolist() if array.ndim else float(array)


def _names(value: Entries, others: list[Entries]) -> list[str]:
    if isinstance(value, dict):
        return list(value)
    count = len(value) if isinstance(value, list) else 1
    for other in others:
        if isinstance(other, dict) and len(other) == count:
            return list(other)
    return [f"{UNNAMED}[{i}]" for i in range(count)] if isinstance(value, list) else [UNNAMED]


def _by_term(name: str, entries: Entries, terms: list[str]) -> dict[str, float]:
    if isinstance(entries, float):
        return dict.fromkeys(terms, entries)
    if isinstance(entries, list):
        if len(entries) != len(terms):
            raise ValueError(f"{name} has {len(entries)} entries, and the estimate {len(terms)}")
        return dict(zip(terms, map(float, entries), strict=True))
    if entries.keys().isdisjoint(terms):
        raise ValueError(f"{name} names {list(entries)[:5]}, and the estimate {terms[:5]}")
    return {term: float(entries[term]) for term in terms if term in entries}


def term_values(estimate: Estimate, truth: Any) -> tuple[dict[str, float], dict[str, str]]:
    """Return the values, and what is wrong with each term that is left blank."""
    if (estimate.lower is None) != (estimate.upper is None):
        raise ValueError("give both lower and upper; one of them may be infinite")
    given = {"truth": truth} | {name: getattr(estimate, name) for name in FIELDS[1:]}
    fields = {name: _entries(name, each) for name, each in given.items() if each is not None}
    value = _entries("the estimate", estimate.value)
    if not (terms := _names(value, list(fields.values()))):
        raise ValueError("the estimate is empty")
    columns = {name: _by_term(name, entries, terms) for name, entries in fields.items()}
    values, problems = {}, {}
    for term, number in _by_term("the estimate", value, terms).items():
        own = {name: column[term] for name, column in columns.items() if term in column}
        if problem := _problem(number, own):
            problems[term], number, own = problem, math.nan, {}
        values[term] = number
        values |= {
            field_key(name, term): each for name, each in ({"truth": math.nan} | own).items()
        }
    return values, problems


def _problem(number: float, fields: dict[str, float]) -> str | None:
    if not math.isfinite(number):
        return f"the value is {number}"
    for name, each in fields.items():
        if not _IS_SOUND[name](each):
            return f"its {name} is {each:g}"
    if fields.get("lower", -math.inf) > fields.get("upper", math.inf):
        return "its lower end is above its upper one"
    return None
