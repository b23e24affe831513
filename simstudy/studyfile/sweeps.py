"""Lists in a study: ranges and combinations of levels, and lists that are a tuple or an array."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from itertools import product
from typing import Annotated, Any, get_origin

import numpy as np
from pydantic import Field

from simstudy.model import limits
from simstudy.model.values import Typed, Value, content
from simstudy.studyfile.nodes import Node, from_python
from simstudy.studyfile.schema import Strict
from simstudy.studyfile.signatures import Parameter

_Bound = Annotated[float, Field(allow_inf_nan=False)]


class _Range(Strict):
    start: _Bound = Field(alias="from")
    to: _Bound
    step: _Bound = 1


def refuse_too_many(count: int, node: Node) -> None:
    if count > limits.SCENARIOS:
        raise node.error(
            f"this makes at least {min(count, 10**18):,} combinations; "
            f"the limit is {limits.SCENARIOS:,}"
        )


def is_range(node: Node) -> bool:
    return isinstance(node.value, dict) and "name" not in node.value and "from" in node.value


def expand_range(node: Node) -> list[Node]:
    """Return a range's levels up to `to`. `Decimal` keeps 0.15 from being 0.15000000000000002."""
    given = node.validated(_Range)
    start, end, step = (Decimal(repr(value)) for value in (given.start, given.to, given.step))
    if step == 0 or (end - start) / step < 0:
        raise node.error(f"a step of {given.step:g} does not lead from {start} to {end}")
    count = int((end - start) / step) + 1
    refuse_too_many(count, node)
    kind = float if any(isinstance(bound.value, float) for bound in node.value.values()) else int
    return [Node(kind(start + index * step), node.where) for index in range(count)]


def combinations(choices: Iterable[tuple[str, list[Value]]], node: Node) -> list[dict[str, Value]]:
    """Return every way to pick one level for each name. The last name varies fastest."""
    levels: dict[str, list[Value]] = {}
    count = 1
    for name, options in choices:
        levels[name] = options
        count *= len(options)
        refuse_too_many(count, node)
    return [dict(zip(levels, picked, strict=True)) for picked in product(*levels.values())]


def read_container(node: Node) -> Node:
    """Read `{tuple: [...]}` and `{array: [...], dtype: ...}` as lists that know their container."""
    fields: dict[str, Node] = node.value if isinstance(node.value, dict) else {}
    kind = next(iter(fields.keys() - {"dtype"}), "")
    if set(fields) not in ({"tuple"}, {"array"}, {"array", "dtype"}):
        return node
    if not isinstance(fields[kind].value, list):
        return node
    return replace(
        fields[kind], container=str(fields["dtype"].value) if "dtype" in fields else kind
    )


def spell_container(node: Node) -> Node:
    """Return what `read_container` reads back as this list."""
    if node.container == "tuple":
        return Node({"tuple": replace(node, container=None)}, node.where)
    dtype = {} if node.container == "array" else {"dtype": node.container}
    return from_python({"array": node.plain(), **dtype}, node.where)


def contained(items: list[Value], node: Node, parameter: Parameter) -> Value:
    """Put `items` in the annotated container or, with no annotation, the one that was written."""
    annotated = get_origin(parameter.sequence) or parameter.sequence
    if annotated is tuple or (annotated is None and node.container == "tuple"):
        return Typed(items, "tuple")
    if annotated is not np.ndarray and (annotated is not None or node.container is None):
        return items
    try:
        dtype = None if node.container in ("tuple", "array") else node.container
        array = np.array(_bare(items), dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise node.error(f"{parameter.name}: {error}") from None
    is_implied = annotated and array.dtype == np.array(content(items)).dtype
    return array if is_implied else Typed(array, f"array of {array.dtype}")


def _bare(value: Value) -> Any:
    if isinstance(value, Typed):
        return _bare(value.value)
    return [_bare(item) for item in value] if isinstance(value, list) else value
