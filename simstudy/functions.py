"""Functions as a study uses them: bound to their parameters, and marked if they are ours."""

import inspect
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import lru_cache, partial
from itertools import chain
from time import perf_counter
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
RNG = "rng"


def _read_parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation may name what is imported for type checkers only.
        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    return inspect.signature(function).parameters


_cached_parameters = lru_cache(_read_parameters)


def parameters_of(function: Function) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of any callable. An object, such as a dataclass, may have no hash."""
    read = _cached_parameters if isinstance(function, FunctionType) else _read_parameters
    return read(function)


def accepted(function: Function, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `offered` values that `function` takes by keyword."""
    parameters = parameters_of(function).values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return dict(offered)
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return {name: value for name, value in offered.items() if name in names}


def call_with(hook: Function, /, *arguments: Any, **offered: Any) -> Any:
    """Call `hook` with `arguments`, and with those of the `offered` values that it names."""
    return hook(*arguments, **accepted(hook, offered))


def _given_rng_by_name(function: Function, position: int) -> Function:
    """Adapt a function to a caller that passes the generator at `position`.

    The generator goes to the parameter called `rng`, wherever that stands, or else nowhere.
    """
    parameters = parameters_of(function)
    in_order = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    place = in_order.index(RNG) if RNG in in_order else None
    if place == position:
        return function

    def adapted(*arguments: Any, **options: Any) -> Any:
        others = [*arguments[:position], *arguments[position + 1 :]]
        if place is not None and place <= len(others):
            others.insert(place, arguments[position])
        elif RNG in parameters:
            options[RNG] = arguments[position]
        return function(*others, **options)

    return adapted


class BoundFunction:
    """A function with the study's parameters filled in, as an experiment receives it.

    A parameter annotated with this type takes a function of the same kind as its owner.
    """

    def __init__(
        self,
        name: str,
        label: str,
        function: Function,
        params: dict[str, Any],
        late: Mapping[str, Callable[[], Any]],
        rng_position: int | None,
    ) -> None:
        """`rng_position` is where a call has the generator among its arguments, or None."""
        self.name, self.label, self.function = name, label, function
        self.params, self._late = params, dict(late)
        if revision_of(function) is None:
            # A function that alters its list must not alter the next replication's.
            mutable = (
                k for k, v in params.items() if isinstance(v, tuple | list | dict | np.ndarray)
            )
            self._late |= {key: partial(deepcopy, params[key]) for key in mutable}
        self._adapted = (
            function if rng_position is None else _given_rng_by_name(function, rng_position)
        )
        self.quickly: Function = self if self._late else partial(self._adapted, **params)
        """A callable that does the same as this object, with less overhead."""
        self.own_seconds = 0.0
        """How long the last call of the object took, without the copying of its arguments."""

    def __call__(self, *arguments: Any) -> Any:
        late = {name: get() for name, get in self._late.items()}
        started = perf_counter()
        result = self._adapted(*arguments, **(self.params | late))
        self.own_seconds = perf_counter() - started
        return result

    def __deepcopy__(self, memo: Any) -> "BoundFunction":
        return self

    def __repr__(self) -> str:
        return self.label

    def hook(self, name: str) -> Function | None:
        """Return the function's hook called `name`, with the same parameters filled in."""
        if (hook := hook_of(self.function, name)) is None:
            return None
        parameters = parameters_of(self.function).values()
        params = {p.name: p.default for p in parameters if p.default is not p.empty} | self.params
        return lambda *arguments, **factors: call_with(hook, *arguments, **(factors | params))

    def notes(self) -> list[str]:
        """Return what its `note` hook, and those of the functions in its parameters, tell users."""
        inner = (
            each if isinstance(each, list | tuple) else [each] for each in self.params.values()
        )
        nested = (
            item.notes() for items in inner for item in items if isinstance(item, BoundFunction)
        )
        return [*([note()] if (note := self.hook("note")) else []), *chain.from_iterable(nested)]

    def check(self, /, **factors: Any) -> None:
        """Raise ValueError if the function's `check` hook refuses these `factors`."""
        if check := self.hook("check"):
            try:
                check(**factors)
            except ValueError as error:
                raise ValueError(f"{self.label}: {error}") from None


def builtin(*, revision: int, **hooks: Function) -> Callable[[F], F]:
    """Mark one of our functions, which never alters its arguments or uses a global generator.

    `revision` is its fingerprint: raise it whenever the function's results change.
    """

    def mark(function: F) -> F:
        vars(function).update(
            simstudy_revision=revision, simstudy_hooks=hooks, simstudy_self=function
        )
        return function

    return mark


def revision_of(function: object) -> int | None:
    """Return the revision of one of our functions. `functools.wraps` copies the mark to others."""
    is_ours = getattr(function, "simstudy_self", None) is function
    return getattr(function, "simstudy_revision", None) if is_ours else None


def hook_of(function: object, name: str) -> Function | None:
    """Return a hook of one of our functions, as given to `builtin`."""
    hooks = getattr(function, "simstudy_hooks", {}) if revision_of(function) else {}
    return cast(Function | None, hooks.get(name))


def named(*functions: Function) -> dict[str, Function]:
    return {function.__name__: function for function in functions}
