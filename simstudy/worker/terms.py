"""From an `Estimate` and the truth to a row's values.

Containers that have names are matched by name, and the others by position. Where that leaves the
pairing in doubt, it is an error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from simstudy.defaults import is_stated, stated
from simstudy.experiment import Estimate
from simstudy.model.rows import NO_TERMS, TERM_FIELDS, VALUE, Key
from simstudy.worker.containers import Entries, entries, entry

UNNAMED, ESTIMATE, TRUTH = "estimate", "the estimate", "the truth"
_IS_SOUND: dict[str, Callable[[float], bool]] = {
    "truth": lambda number: not math.isinf(number),
    "se": lambda number: 0 <= number < math.inf,
    "lower": lambda number: number < math.inf,
    "upper": lambda number: number > -math.inf,
    "df": lambda number: number > 0,
    "p_value": lambda number: 0 <= number <= 1,
    "level": lambda number: 0 < number < 1,
}
# An Estimate with none of these holds nothing to measure.
_RESULTS = (ESTIMATE, "se", "lower", "upper", "p_value")


@dataclass(slots=True)
class Terms:
    """What an Estimate adds to a row."""

    numbers: dict[Key, float] = field(default_factory=dict)
    problems: dict[Key, str] = field(default_factory=dict)
    """Why each term that has failed did so."""
    unmatched: Exception | None = None
    """Why the truth cannot be matched to the terms, which then have none."""
    has_converged: bool = True
    is_by_position: bool = False


def terms_of(estimate: Estimate, truth: Any, *, has_warned: bool) -> Terms:
    """Read an Estimate's terms. If the fit `has_warned`, they default to not converged."""
    if is_stated(estimate, "lower") != is_stated(estimate, "upper"):
        raise ValueError("give both lower and upper; one of them may be infinite")
    given = {ESTIMATE: estimate.value} | {name: getattr(estimate, name) for name in TERM_FIELDS[1:]}
    given["level"] = stated(estimate, "level")
    fields = {name: entries(name, each) for name, each in given.items() if each is not None}
    fields = {name: each for name, each in fields.items() if not _is_missing(each)}
    flags = entries("converged", stated(estimate, "converged"))
    if fields.keys().isdisjoint(_RESULTS):
        problems = {NO_TERMS: "the value is nan, and there is no interval or p-value"}
        return Terms(problems=problems, has_converged=_all_true(flags, has_warned))

    stated_fields = [*fields.items(), ("converged", flags)]
    found, names = Terms(), _names(stated_fields, None)
    truths: dict[str, float] = {}
    try:
        known = entries(TRUTH, truth)
        with_truth = _names(stated_fields, known) if isinstance(known, dict) else names
        truths, names = _by_term(TRUTH, known, with_truth), with_truth
        is_vector = isinstance(known, list) and len(names) > 1
        found.is_by_position = is_vector and names != _unnamed(len(names))
    except (TypeError, ValueError) as error:
        found.unmatched = error
    columns = {name: _by_term(name, each, names) for name, each in fields.items()}
    converged = _by_term("converged", flags, names)
    for term in names:
        own = {name: column.get(term, math.nan) for name, column in columns.items()}
        own["truth"] = truths.get(term, math.nan)
        if problem := _problem(own):
            found.problems[VALUE, term] = problem
        if problem and not _is_only_missing(own):
            own = {"truth": math.nan}
        found.numbers[VALUE, term] = own.pop(ESTIMATE, math.nan)
        found.numbers |= {(name, term): number for name, number in own.items()}
        flag = _all_true(converged.get(term, math.nan), has_warned)
        found.has_converged &= flag
        if not isinstance(flags, float):
            found.numbers["converged", term] = float(flag)
    return found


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


def _is_missing(given: Entries) -> bool:
    return isinstance(given, float) and math.isnan(given)


def _unnamed(count: int) -> list[str]:
    return [f"{UNNAMED}[{index}]" for index in range(count)]


def _names(fields: list[tuple[str, Entries]], truth: Entries | None) -> list[str]:
    """Return the terms: the estimate's own names, or else those of another field or the truth."""
    name, lead = fields[0]
    if name != ESTIMATE:  # With no estimate, the first field that has several entries leads.
        name, lead = next((pair for pair in fields if not isinstance(pair[1], float)), fields[0])
    if not (count := 1 if isinstance(lead, float) else len(lead)):
        raise ValueError(f"{name} is empty")
    if isinstance(lead, dict):
        return list(lead)
    others = [*fields, (TRUTH, truth)]
    orders = [
        (n, list(each)) for n, each in others if isinstance(each, dict) and len(each) == count
    ]
    for other, order in orders[1:]:
        if order != orders[0][1]:
            raise ValueError(
                f"{name} has no names, and {orders[0][0]} has {orders[0][1][:5]} where {other} has "
                f"{order[:5]}; give it names"
            )
    if orders:
        return orders[0][1]
    return [UNNAMED] if isinstance(lead, float) else _unnamed(count)


def _by_term(name: str, given: Entries, terms: list[str]) -> dict[str, float]:
    if isinstance(given, float):
        return dict.fromkeys(terms, given)
    if isinstance(given, dict):
        if given.keys().isdisjoint(terms):
            raise ValueError(f"{name} names {list(given)[:5]}, and the estimate {terms[:5]}")
        return {term: entry(name, given[term]) for term in terms if term in given}
    if len(given) != len(terms):
        raise ValueError(f"{name} has {len(given)} entries, and the estimate {len(terms)}")
    # `value_counts` and `sort_values` give such a Series, whose names could be meant as positions.
    # A method knows the order of its own vectors, but a Series with the default index is one too.
    is_out_of_order = all(map(str.isdecimal, terms)) and terms != sorted(terms, key=int)
    if is_out_of_order and (name == TRUTH or max(map(int, terms)) < len(terms)):
        raise ValueError(
            f"{name} has no names, and the terms are out of order: {terms[:5]}; give it names"
        )
    return dict(zip(terms, given, strict=True))


def _is_only_missing(own: dict[str, float]) -> bool:
    """Whether the term's other numbers are sound, and so still serve the measures of them."""
    return math.isnan(own.get(ESTIMATE, math.nan)) and not _unsound(own)


def _unsound(own: dict[str, float]) -> str | None:
    for name, number in own.items():
        if name != ESTIMATE and not math.isnan(number) and not _IS_SOUND[name](number):
            return f"its {name} is {number:g}"
    if own.get("lower", math.nan) > own.get("upper", math.nan):
        return "its lower end is above its upper one"
    return None


def _problem(own: dict[str, float]) -> str | None:
    """Say why a term has failed, if it has. A test or an interval can stand in for an estimate."""
    number = own.get(ESTIMATE, math.nan)
    stands_in = (own.get(name, math.nan) for name in ("p_value", "lower", "upper"))
    if math.isinf(number) or (math.isnan(number) and all(map(math.isnan, stands_in))):
        return f"the value is {number}"
    return _unsound(own)
