"""The forms of estimates whose numbers the row already has in its columns.

Those are an `Estimate`, and a mapping of metrics. Their form says which of the row's numbers goes
where, so they are kept at no cost. `estimates.restored` reads the form.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.experiment import Estimate
from simstudy.model.rows import DIAGNOSTIC, TERM_FIELDS, VALUE, Key, Row, terms_among
from simstudy.worker.estimates import TYPE_NAMES, Form, form_text

Outline = Any
"""A value without its numbers: a number's type, or a container's type and what it holds."""

# A column of floats holds each smaller whole number exactly.
_EXACT_BELOW = 2.0**53
# Each field of an Estimate that goes into columns, with the field of those columns' keys.
_FIELDS = {name: name for name in (VALUE, *TERM_FIELDS[1:], "level")} | {"diagnostics": DIAGNOSTIC}
_FLAG_TYPES = (bool, np.bool_, type(None))


def of_metrics(row: Row, estimate: Any, warned: tuple[str, ...]) -> str:
    """Return the form of the mapping that made `row`, or empty text if the row lacks any of it."""
    if type(estimate) is not dict or row.errors:
        return ""
    return _metrics_form(_outline(estimate), warned)


def of_estimate(row: Row, estimate: Any, warned: tuple[str, ...]) -> str:
    """Return the form of the Estimate that made `row`, or empty text if the row lacks any of it."""
    if type(estimate) is not Estimate or type(estimate.converged) not in _FLAG_TYPES or row.errors:
        return ""
    fields = vars(estimate)
    outlines = [None if fields[name] is None else _outline(fields[name]) for name in _FIELDS]
    flag: tuple[Any, Any] = type(estimate.converged), estimate.converged
    return _estimate_form(tuple(outlines), flag, fields["_unstated"], tuple(row.numbers), warned)


def _outline(value: Any) -> Outline:
    """Return the outline of a value. That of one which columns cannot give back is `object`."""
    kind = type(value)
    if kind in TYPE_NAMES:
        return kind if abs(value) < _EXACT_BELOW else object
    if kind is dict:
        return dict, tuple(value), tuple(map(type, value)), tuple(map(_outline, value.values()))
    if kind is list or kind is tuple:
        return kind, tuple(map(_outline, value))
    if kind is np.ndarray and value.dtype == np.float64 and value.strides == (value.itemsize,):
        return (kind,)
    return object


@lru_cache(maxsize=256)
def _metrics_form(outline: Outline, warned: tuple[str, ...]) -> str:
    try:
        return form_text(_form(outline, {name: i for i, name in enumerate(outline[1])}), warned)
    except LookupError:
        return ""


@lru_cache(maxsize=256)
def _estimate_form(
    outlines: tuple[Outline, ...],
    flag: tuple[Any, Any],
    unstated: tuple[str, ...],
    keys: tuple[Key, ...],
    warned: tuple[str, ...],
) -> str:
    converged = ("none",) if flag[1] is None else ("constant", TYPE_NAMES[flag[0]], bool(flag[1]))
    forms: dict[str, Form] = {
        "converged": converged,
        "_unstated": ("tuple", *[("constant", "builtins.str", name) for name in unstated]),
    }
    for (name, field), outline in zip(_FIELDS.items(), outlines, strict=True):
        places = {key[1]: place for place, key in enumerate(keys) if key[0] == field}
        if field == VALUE:  # The study's metrics have this field too.
            places = {term: places[term] for term in terms_among(keys)}
        if name == "level" and outline is float and not places:  # Only the default has no column.
            forms[name] = ("constant", TYPE_NAMES[float], Estimate().level)
            continue
        try:
            forms[name] = ("none",) if outline is None else _form(outline, places)
        except LookupError:
            return ""
    return form_text(("ours", "Estimate", ("dict", tuple(forms), *forms.values())), warned)


def _form(outline: Outline, places: Mapping[str, int]) -> Form:
    """Return the form of a value whose entries are at `places` among the row's numbers, by name.

    Raises a LookupError if an entry has no column, or is no plain number.
    """
    positions = list(places.values())
    match outline:
        case (_, names, name_types, items) if set(name_types) <= {str}:
            return "dict", names, *map(_column, items, (places[name] for name in names))
        case (kind, items) if len(items) == len(positions):
            return kind.__name__, *map(_column, items, positions)
        case (_,) if positions:
            return "columns", *positions
    return _column(outline, positions[0])  # A single number is repeated for each term.


def _column(outline: Outline, position: int) -> Form:
    return "column", TYPE_NAMES[outline], position
