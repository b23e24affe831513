"""From an `Estimate` and the truth to a row's values.

Containers that have names are matched by name, and the others by position. Where that leaves the
pairing in doubt, it is an error. The matching depends only on each container's `Shape`, which most
rows of a cell share, so it is cached.
"""

import math
import sys
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from simstudy.defaults import is_stated, stated
from simstudy.experiment import Estimate
from simstudy.model.rows import NO_TERMS, TERM_FIELDS, VALUE, Key
from simstudy.worker.containers import Entries, entries, entry

Names = tuple[str, ...]
Shape = Names | int | None
"""The names in a container, or the length of a vector, or None for a single number."""
Shapes = tuple[tuple[str, Shape], ...]
"""The name and the shape of each field that an Estimate has."""

UNNAMED, ESTIMATE, TRUTH, CONVERGED = "estimate", "the estimate", "the truth", "converged"
_LARGEST, _TINY = sys.float_info.max, math.ulp(0)
# The lowest and the highest value that each of a term's numbers may have.
_RANGES = {
    VALUE: (-_LARGEST, _LARGEST),
    "truth": (-_LARGEST, _LARGEST),
    "se": (0.0, _LARGEST),
    "lower": (-math.inf, _LARGEST),
    "upper": (-_LARGEST, math.inf),
    "df": (_TINY, math.inf),
    "p_value": (0.0, 1.0),
    "level": (_TINY, math.nextafter(1, 0)),
}
_FIELDS = (ESTIMATE, *TERM_FIELDS[1:], "level")
# A term that has one of these needs no estimate.
_STAND_INS = ("lower", "upper", "p_value")
# An Estimate with none of these holds nothing to measure.
_RESULTS = (ESTIMATE, "se", *_STAND_INS)


@dataclass(slots=True)
class Terms:
    """What an Estimate adds to a row."""

    numbers: dict[Key, float]
    problems: dict[Key, str]
    """Why each term that has failed did so."""
    has_converged: bool
    unmatched: Exception | None = None
    """Why the truth cannot be matched to the terms, which then have none."""
    is_by_position: bool = False


def terms_of(estimate: Estimate, truth: Any, *, has_warned: bool) -> Terms:
    """Read an Estimate's terms. If the fit `has_warned`, they default to not converged."""
    fields, flags = _fields(estimate), entries(CONVERGED, stated(estimate, CONVERGED))
    if fields.keys().isdisjoint(_RESULTS):
        problems = {NO_TERMS: "the value is nan, and there is no interval or p-value"}
        return Terms({}, problems, _all_true(flags, has_warned))

    shapes = (*zip(fields, map(_shape, fields.values()), strict=True), (CONVERGED, _shape(flags)))
    unmatched = None
    try:
        known = entries(TRUTH, truth)
        terms, is_by_position = _match(shapes, _shape(known))
        truths = _column(TRUTH, known, terms)
    except (TypeError, ValueError) as error:
        # If the Estimate itself is at fault, this raises the error again.
        terms, is_by_position = _match(shapes, None)
        truths, unmatched = [math.nan] * len(terms), error
    keys = _keys(shapes, terms)
    columns = {VALUE: _column(ESTIMATE, fields.pop(ESTIMATE, math.nan), terms)}
    for name, given in fields.items():
        columns[name] = _column(name, given, terms)
    columns["truth"] = truths
    unsound = _unsound(columns)
    reasons = unsound | _missing(columns)
    if not isinstance(flags, float):
        flags = _column(CONVERGED, flags, terms)
        columns[CONVERGED] = [float(_all_true(flag, has_warned)) for flag in flags]

    numbers = dict(zip(keys, chain(*zip(*columns.values(), strict=True)), strict=True))
    for index in unsound:
        _blank(numbers, terms[index])
    problems = {(VALUE, terms[index]): reasons[index] for index in sorted(reasons)}
    return Terms(numbers, problems, _all_true(flags, has_warned), unmatched, is_by_position)


def has_converged(estimate: Any, *, has_warned: bool) -> bool:
    """Whether a fit with no Estimate converged, by its `converged` or else by its warnings."""
    is_named = hasattr(estimate, "items") and "converged" in estimate
    flag = estimate["converged"] if is_named else stated(estimate, "converged")
    return not has_warned if flag is None else _all_true(entries("converged", flag), has_warned)


def _all_true(flags: Entries, has_warned: bool) -> bool:
    if isinstance(flags, float):
        return not has_warned if math.isnan(flags) else bool(flags)
    items = flags.values() if isinstance(flags, dict) else flags
    return all(_all_true(entry("converged", item), has_warned) for item in items)


def _fields(estimate: Estimate) -> dict[str, Entries]:
    """Return the fields that hold a term's numbers, without those that are None or a single NaN."""
    if is_stated(estimate, "lower") != is_stated(estimate, "upper"):
        raise ValueError("give both lower and upper; one of them may be infinite")
    inference = estimate.se, estimate.lower, estimate.upper, estimate.df, estimate.p_value
    values = estimate.value, *inference, stated(estimate, "level")
    found = {}
    for name, value in zip(_FIELDS, values, strict=True):
        if value is not None:
            given = entries(name, value)
            if not (isinstance(given, float) and math.isnan(given)):
                found[name] = given
    return found


def _shape(given: Entries) -> Shape:
    if isinstance(given, float):
        return None
    return tuple(given) if isinstance(given, dict) else len(given)


def _unnamed(count: int) -> Names:
    return tuple(f"{UNNAMED}[{index}]" for index in range(count))


@lru_cache(maxsize=256)
def _match(shapes: Shapes, truth: Shape) -> tuple[Names, bool]:
    """Return the terms, and whether they have names while the truth is matched by position."""
    terms = _names((*shapes, (TRUTH, truth)))
    _check_shape(TRUTH, truth, terms)
    return terms, isinstance(truth, int) and len(terms) > 1 and terms != _unnamed(len(terms))


def _names(shapes: Shapes) -> Names:
    """Return the terms: the estimate's own names, or else those of another field or the truth."""
    name, lead = shapes[0]
    if name != ESTIMATE:  # With no estimate, the first field that has several entries leads.
        name, lead = next((pair for pair in shapes[:-1] if pair[1] is not None), shapes[0])
    if lead in (0, ()):
        raise ValueError(f"{name} is empty")
    if isinstance(lead, tuple):
        return lead
    orders = [
        (n, each) for n, each in shapes if isinstance(each, tuple) and len(each) == (lead or 1)
    ]
    for other, order in orders[1:]:
        if order != orders[0][1]:
            raise ValueError(
                f"{name} has no names, and {orders[0][0]} has {_first(orders[0][1])} where "
                f"{other} has {_first(order)}; give it names"
            )
    if orders:
        return orders[0][1]
    return (UNNAMED,) if lead is None else _unnamed(lead)


def _first(names: Names) -> list[str]:
    return list(names[:5])


def _check_shape(name: str, shape: Shape, terms: Names) -> None:
    """Raise an error unless the container `name` can be matched to the terms beyond doubt."""
    if isinstance(shape, tuple) and set(shape).isdisjoint(terms):
        raise ValueError(f"{name} names {_first(shape)}, and the estimate {_first(terms)}")
    if not isinstance(shape, int):
        return
    if shape != len(terms):
        raise ValueError(f"{name} has {shape} entries, and the estimate {len(terms)}")
    # `value_counts` and `sort_values` give such a Series, whose names could be meant as positions.
    # A method knows the order of its own vectors, but a Series with the default index is one too.
    is_out_of_order = all(map(str.isdecimal, terms)) and list(terms) != sorted(terms, key=int)
    if is_out_of_order and (name == TRUTH or max(map(int, terms)) < len(terms)):
        raise ValueError(
            f"{name} has no names, and the terms are out of order: {_first(terms)}; give it names"
        )


@lru_cache(maxsize=256)
def _keys(shapes: Shapes, terms: Names) -> tuple[Key, ...]:
    """Return the keys of the row's numbers, term by term. Raises if a field does not fit them."""
    for name, shape in shapes:
        _check_shape(name, shape, terms)
    *others, (_, flags) = shapes
    fields = [VALUE, *(name for name, _ in others if name != ESTIMATE), "truth"]
    fields += [] if flags is None else [CONVERGED]
    return tuple((field, term) for term in terms for field in fields)


def _column(name: str, given: Entries, terms: Names) -> list[float]:
    """Return the number that the container `name` has for each term, or NaN."""
    if isinstance(given, float):
        return [given] * len(terms)
    if isinstance(given, dict):
        return [entry(name, given[term]) if term in given else math.nan for term in terms]
    return given


def _unsound(columns: dict[str, list[float]]) -> dict[int, str]:
    """Say what is wrong with each term that has an impossible number, by the term's position."""
    found: dict[int, str] = {}
    for name, column in columns.items():
        lowest, highest = _RANGES[name]
        for index, number in enumerate(column):
            if number < lowest or number > highest:
                whose = "the" if name == VALUE else "its"
                found.setdefault(index, f"{whose} {name} is {number:g}")
    if "lower" in columns and "upper" in columns:
        for index, upper in enumerate(columns["upper"]):
            if columns["lower"][index] > upper:
                found.setdefault(index, "its lower end is above its upper one")
    return found


def _missing(columns: dict[str, list[float]]) -> dict[int, str]:
    """Like `_unsound`, for terms with no result. Their other numbers still serve some measures."""
    return {
        index: "the value is nan"
        for index, number in enumerate(columns[VALUE])
        if math.isnan(number)
        and all(math.isnan(columns[name][index]) for name in _STAND_INS if name in columns)
    }


def _blank(numbers: dict[Key, float], term: str) -> None:
    """Take a term's numbers out of every measure. Its value and truth stay as keys, with NaN."""
    for name in _FIELDS[1:]:
        numbers.pop((name, term), None)
    numbers[VALUE, term] = numbers["truth", term] = math.nan
