"""A study's components as callable functions, in whichever process runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.experiment import BoundFunction, Experiment, Function, accepted
from simstudy.model.values import Component, GivenFile, Value
from simstudy.usercode.importer import UserCode


def as_experiment(thing: Experiment | Function) -> Experiment:
    return thing if isinstance(thing, Experiment) else Experiment(thing)


def _bound(component: Component, function: Function, params: dict[str, Any]) -> BoundFunction:
    return BoundFunction(component.name, component.label, function, params, component.is_builtin)


@dataclass(frozen=True)
class Program:
    """All that a worker needs besides a scenario. Use its methods while `code` is active."""

    seed: int
    generator: Component
    methods: Sequence[Component]
    metrics: Sequence[Component]
    code: UserCode
    timeout: float | None
    """The most seconds for drawing the data, for a fit, and for scoring it."""
    working_folder: str
    """A runner starts there, if its machine has that folder."""

    @property
    def experiment(self) -> Experiment:
        return as_experiment(self.code.find(self.generator.target))

    def bind_generator(self, factors: Mapping[str, Any]) -> BoundFunction:
        """Give `generate` the realised `factors`, less those that only methods take."""
        generate = self.experiment.generate
        return _bound(self.generator, generate, accepted(generate, factors))

    def bind(self, component: Component, factors: Mapping[str, Any] | None = None) -> BoundFunction:
        role, slash, name = component.target.partition("/")
        function = self.experiment.components[role][name] if slash else self.code.find(role)
        taken = {name: value for name, value in (factors or {}).items() if name in component.wants}
        return _bound(component, function, taken | self.realise(component.params))

    def realise(self, value: Value) -> Any:
        """Return `value` with its components bound and its files on this machine's disk."""
        if isinstance(value, Component):
            return self.bind(value)
        if isinstance(value, GivenFile):
            path = self.code.path_of(value.name)
            return path if value.as_path else str(path)
        if isinstance(value, Mapping):
            return {key: self.realise(item) for key, item in value.items()}
        return [self.realise(item) for item in value] if isinstance(value, list) else value
