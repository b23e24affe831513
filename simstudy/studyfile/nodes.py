"""A study's values, each knowing where it was written, so that an error can point there."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from simstudy.errors import InputError, unknown
from simstudy.model import limits
from simstudy.model.labels import parse_label, scalar

Model = TypeVar("Model", bound=BaseModel)

_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")


@dataclass(frozen=True)
class Node:
    value: Any
    """A scalar, a function, a list of nodes or a dict of nodes."""
    where: str
    """The file and line, or the path in a dict, as messages give it."""
    text: str | None = None
    """An unquoted scalar as it was typed."""
    container: str | None = None
    """For a list, "tuple" or an array's dtype, if it was given as one."""

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    @contextmanager
    def blamed(self, prefix: str = "") -> Iterator[None]:
        """Report a ValueError as a fault at this place."""
        try:
            yield
        except ValueError as error:
            raise self.error(f"{prefix}{error}") from error.__cause__

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value

    def listed(self) -> list["Node"]:
        """Return a list's items. A single value stands for a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, example: str) -> dict[str, "Node"]:
        if not isinstance(self.value, dict):
            raise self.error(f"expected keys with values, such as {example}")
        return self.value

    def as_text(self) -> "Node":
        """Return this node as it was typed, for where text is expected: `name: 010` is not ten."""
        return self if self.text is None or self.value is None else Node(self.text, self.where)

    def refuse_dotted_thousands(self) -> None:
        """Refuse a number such as 1.000 where a whole one is expected. It may be a thousand."""
        if self.text and _DOTTED_THOUSANDS.fullmatch(self.text):
            plain = self.text.replace(".", "")
            raise self.error(f"'{self.text}' may hold a thousands separator; write {plain}")

    def validated(self, model: type[Model], **replaced: Any) -> Model:
        """Return this mapping as an instance of `model`, or raise its first fault."""
        fields = self.mapping(f"'{next(iter(model.model_fields))}: ...'")
        known = [field.alias or name for name, field in model.model_fields.items()]
        if model.model_config.get("extra") == "forbid":
            refuse_unknown(fields, known, "key")
        try:
            return model.model_validate(self.plain() | replaced)
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0]) if fault["loc"] else ""
            if fault["type"] == "missing":
                raise self.error(f"'{key}' is missing") from None
            raise fields.get(key, self).error(explain(key, error)) from None


def refuse_unknown(fields: Mapping[str, Node], known: Iterable[str], kind: str) -> None:
    names = list(known)
    for key, node in fields.items():
        if key not in names:
            raise node.error(unknown(kind, key, names))


def explain(name: str, error: ValidationError) -> str:
    fault = error.errors()[0]
    problem = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if not name:
        return problem
    return f"{name}: {problem}, but is {str(fault['input'])[:60] or 'empty'}"


def from_label(node: Node) -> Node:
    """Parse a label such as `t(df=2)` into nodes, which all have the label's own place."""

    def convert(value: object) -> Node:
        if isinstance(value, dict):
            return Node({key: convert(item) for key, item in value.items()}, node.where)
        if isinstance(value, list):
            return Node([convert(item) for item in value], node.where)
        return value if isinstance(value, Node) else Node(value, node.where)

    with node.blamed():
        return convert(parse_label(node.value, lambda word: Node(scalar(word), node.where, word)))


def from_python(value: Any, where: str) -> Node:
    """Convert a Python value, such as a study given as a dict, into nodes."""
    counter = count()

    def convert(value: Any, path: str, depth: int) -> Node:
        if depth > limits.NESTING or next(counter) > limits.VALUES:
            raise InputError(f"{where}: nested too deeply, or over {limits.VALUES:,} values")
        container = "tuple" if isinstance(value, tuple) else None
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biufU":
            value, container = list(value), "str" if value.dtype.kind == "U" else value.dtype.name
        elif isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            items = {str(k): convert(v, f"{path}[{k!r}]", depth + 1) for k, v in value.items()}
            return Node(items, path)
        if isinstance(value, list | tuple | range):
            listed = [convert(v, f"{path}[{i}]", depth + 1) for i, v in enumerate(value)]
            return Node(listed, path, container=container)
        return Node(os.fspath(value) if isinstance(value, os.PathLike) else value, path)

    return convert(value, where, 0)
