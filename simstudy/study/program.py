"""A study's components as callable functions, in whichever process runs them."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from simstudy.experiment import Experiment, Function
from simstudy.study.signatures import Signature
from simstudy.study.usercode import UserCode
from simstudy.study.values import Component, GivenFile

_signature = lru_cache(Signature.of)


def call_with(hook: Function, /, *arguments: Any, **offered: Any) -> Any:
    """Call `hook` with those of the `offered` values that it names."""
    return hook(*arguments, **_signature(hook).accepted(offered))


def as_experiment(thing: Any) -> Experiment:
    return thing if isinstance(thing, Experiment) else Experiment(thing)


class Bound:
    """A function with its parameters filled in. Experiments know it as `Plugged`."""

    def __init__(self, component: Component, function: Function, params: dict[str, Any]) -> None:
        self.name, self.label = component.name, component.label
        self.is_builtin = component.is_builtin
        self._function, self._params = function, params

    def __call__(self, *arguments: Any) -> Any:
        return self._function(
            *arguments, **(self._params if self.is_builtin else fresh(self._params))
        )

    def __deepcopy__(self, memo: Any) -> "Bound":
        return self

    def __repr__(self) -> str:
        return self.label

    def hook(self, name: str) -> Function | None:
        hook = getattr(self._function, "simstudy_hooks", {}).get(name)
        if hook is None:
            return None
        params = _signature(self._function).defaults | self._params
        return partial(_call_hook, hook, params)

    def check(self, /, **factors: Any) -> None:
        if check := self.hook("check"):
            try:
                check(**factors)
            except ValueError as error:
                raise ValueError(f"{self.label}: {error}") from None


def _call_hook(hook: Function, params: dict[str, Any], /, *arguments: Any, **factors: Any) -> Any:
    return call_with(hook, *arguments, **(factors | params))


def fresh(params: dict[str, Any]) -> dict[str, Any]:
    """A copy, so that a function which alters its list does not alter the next replication's."""
    mutable = (list, dict, np.ndarray)
    return {k: deepcopy(v) if isinstance(v, mutable) else v for k, v in params.items()}


class Program:
    """Use it while `code` is active."""

    def __init__(self, experiment: Component, code: UserCode) -> None:
        self._component = experiment
        self.code = code

    @cached_property
    def experiment(self) -> Experiment:
        return as_experiment(self.code.find(self._component.target))

    def generator(self, factors: Mapping[str, Any]) -> Bound:
        """`generate` with realised `factors`, less those that only methods take."""
        generate = self.experiment.generate
        return Bound(self._component, generate, _signature(generate).accepted(factors))

    def bind(self, component: Component, factors: Mapping[str, Any] | None = None) -> Bound:
        role, slash, name = component.target.partition("/")
        function = self.experiment.components[role][name] if slash else self.code.find(role)
        taken = {name: value for name, value in (factors or {}).items() if name in component.wants}
        return Bound(component, function, taken | self.realise(component.params))

    def realise(self, value: Any) -> Any:
        """`value` with its components bound and its files on this machine's disk."""
        if isinstance(value, Component):
            return self.bind(value)
        if isinstance(value, GivenFile):
            path = self.code.path_of(value.name)
            return path if value.as_path else str(path)
        if isinstance(value, Mapping):
            return {key: self.realise(item) for key, item in value.items()}
        return [self.realise(item) for item in value] if isinstance(value, list) else value
