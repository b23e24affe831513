"""What a function's signature says of the parameters that a study may give it."""

import inspect
import types
import typing
from collections import abc
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from simstudy.functions import RNG, BoundFunction, Function, parameters_of
from simstudy.model.labels import Scalar
from simstudy.model.values import Typed, Value, canonical
from simstudy.studyfile.nodes import Node, explain

REQUIRED = inspect.Parameter.empty
RNG_ADVICE = "The generator goes only to a parameter called `rng`, so call it that if it is meant"
_SEQUENCES = (list, tuple, abc.Sequence, abc.Iterable, abc.Collection, np.ndarray)
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _alternatives(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _alternatives(get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [kind for option in get_args(annotation) for kind in _alternatives(option)]
    return [annotation]


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any = Any
    # Python 3.11.2 takes a plain default of this value for none at all.
    default: Any = field(default_factory=lambda: REQUIRED)

    @cached_property
    def kinds(self) -> list[Any]:
        if self.annotation is Any and isinstance(self.default, bool):
            return [bool]  # So that `flag: no` is not the true string "no".
        return [kind for kind in _alternatives(self.annotation) if kind is not type(None)]

    @cached_property
    def sequence(self) -> Any:
        """The sequence type in the parameter's annotation, or None."""
        return next((kind for kind in self.kinds if (get_origin(kind) or kind) in _SEQUENCES), None)

    @cached_property
    def item(self) -> "Parameter":
        """The parameter that each item of a list is checked against."""
        given = set(get_args(self.sequence)) - {...}
        typed = len(given) == 1 and get_origin(self.sequence) is not np.ndarray
        return Parameter(self.name, given.pop() if typed else Any)

    @property
    def takes_function(self) -> bool:
        return BoundFunction in self.kinds

    @property
    def takes_path(self) -> bool:
        return any(isinstance(kind, type) and issubclass(kind, PurePath) for kind in self.kinds)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        try:
            return TypeAdapter(bool if self.kinds == [bool] else self.annotation)
        except PydanticUserError:
            return None

    @property
    def takes_scalar(self) -> bool:
        """Whether the parameter is annotated as one number or word."""
        return all(k in (int, float, str, bool) or get_origin(k) is Literal for k in self.kinds)

    @property
    def takes_one(self) -> bool:
        """Whether the parameter is annotated as one number, word, function or file."""
        return not self.sequence and (self.takes_scalar or self.takes_function or self.takes_path)

    def refuse_collection(self, node: Node) -> None:
        """Refuse a list or a mapping if the parameter takes one number or word."""
        if self.takes_scalar:
            raise node.error(f"{self.name}: expected one value, a list, or {{from, to, step}}")

    def checked(self, node: Node) -> Value:
        """Return a scalar as written, unless an annotation or a float default converts it."""
        value = self._converted(node)
        wants_integer = float not in self.kinds and any(
            kind is int or get_origin(kind) is Literal for kind in self.kinds
        )
        if type(node.value) is float and type(value) is int and not wants_integer:
            return Typed(float(value), "float")
        return value

    def _converted(self, node: Node) -> Scalar:
        value = canonical(node.as_text().value if self.kinds == [str] else node.value)
        if not (value is None or isinstance(value, str | int | float)):
            raise node.error(f"{self.name}: a study cannot hold a {type(value).__name__}")
        if value != value or (isinstance(value, bool) and self.kinds in ([int], [float])):
            raise node.error(f"{self.name}: should be a number, but is {value}")
        is_untyped = self.kinds == [Any] and not isinstance(self.default, str)
        if is_untyped and (node.text or "").lower() in ("yes", "no", "on", "off"):
            raise node.error(
                f"{self.name}: '{value}' may be a truth value or a word; "
                "write true or false, or put the word in quotes"
            )
        if self.kinds == [int]:
            node.refuse_dotted_thousands()
        if type(value) is int and self.kinds == [Any] and isinstance(self.default, float):
            return float(value)
        if self._adapter is None or (value is None and self.default is None):
            return value
        try:
            converted = self._adapter.validate_python(self._spelled(value))
        except ValidationError as error:
            raise node.error(explain(self.name, error)) from None
        return converted if isinstance(converted, str | int | float) else value

    def _spelled(self, value: Any) -> Any:
        choices = [c for kind in self.kinds if get_origin(kind) is Literal for c in get_args(kind)]
        if value in choices:
            return value
        return next((choice for choice in choices if choice == str(value).lower()), value)


@dataclass(frozen=True)
class Signature:
    """The parameters that a study may give: all but `rng` and those passed by position."""

    parameters: dict[str, Parameter]
    open_ended: bool
    takes_rng: bool

    @classmethod
    def of(cls, function: Function, leading: tuple[str, ...] = ()) -> "Signature":
        """Read a function's signature. `leading` names the arguments that its caller passes."""
        every = parameters_of(function)
        found = [p for name, p in every.items() if name != RNG]
        needed = [name for name in leading if name != RNG]
        in_order = [p.name for p in found if p.kind in _BY_POSITION]
        positions = in_order[: len(needed)]
        takes_any = any(p.kind is p.VAR_POSITIONAL for p in found)
        too_few = len(positions) < len(needed) and not takes_any
        # With no `rng`, one more parameter may have been meant to lead.
        start = in_order[: len(needed) if RNG in every else len(leading)]
        swapped = any(name in needed and needed.index(name) != at for at, name in enumerate(start))
        if too_few or swapped:
            advice = "" if RNG in every or RNG not in leading else f". {RNG_ADVICE}"
            raise ValueError(
                f"must start with the parameters ({', '.join(leading)}), "
                f"not ({', '.join(every)}){advice}"
            )
        parameters = {
            p.name: Parameter(p.name, _annotation(p, function), p.default)
            for p in found[len(positions) :]
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        return cls(parameters, any(p.kind is p.VAR_KEYWORD for p in found), RNG in every)

    def without(self, names: abc.Iterable[str]) -> tuple["Signature", tuple[str, ...]]:
        """Return the signature less these parameters, and those of them that it had."""
        had = tuple(name for name in names if name in self.parameters)
        kept = {name: p for name, p in self.parameters.items() if name not in had}
        return replace(self, parameters=kept), had

    @property
    def advice(self) -> str:
        """The advice to add to a message about a parameter that has no value."""
        return "" if self.takes_rng else f". {RNG_ADVICE}"

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self.parameters.items() if p.default is not REQUIRED}


def _annotation(parameter: inspect.Parameter, function: Function) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return typing.get_type_hints(holder, vars(typing) | vars(abc) | scope, None, True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        # A name imported for type checkers only, or a remark in place of a type.
        return Any
