"""Lists, ranges and their combinations, counted before they are built."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import product
from typing import Annotated

from pydantic import Field

from simstudy.model import limits
from simstudy.model.values import Value
from simstudy.studyfile.nodes import Node
from simstudy.studyfile.schema import Strict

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
    """Both ends included. Decimal arithmetic keeps 0.15 from becoming 0.15000000000000002."""
    given = node.validated(_Range)
    start, end, step = (Decimal(repr(value)) for value in (given.start, given.to, given.step))
    if step == 0 or (end - start) / step < 0:
        raise node.error(f"a step of {given.step:g} does not lead from {start} to {end}")
    count = int((end - start) / step) + 1
    refuse_too_many(count, node)
    kind = float if any(isinstance(bound.value, float) for bound in node.value.values()) else int
    return [Node(kind(start + index * step), node.where) for index in range(count)]


def combinations(choices: Iterable[tuple[str, list[Value]]], node: Node) -> list[dict[str, Value]]:
    """Every way to pick one level for each name; the last name varies fastest."""
    levels: dict[str, list[Value]] = {}
    count = 1
    for name, options in choices:
        levels[name] = options
        count *= len(options)
        refuse_too_many(count, node)
    return [dict(zip(levels, picked, strict=True)) for picked in product(*levels.values())]
