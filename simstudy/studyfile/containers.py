"""Whether a function gets a list of values as a list, a tuple or an array."""

from dataclasses import replace
from typing import Any, get_origin

import numpy as np

from simstudy.model.values import Typed, Value, content
from simstudy.studyfile.nodes import Node, from_python
from simstudy.studyfile.signatures import Parameter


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
