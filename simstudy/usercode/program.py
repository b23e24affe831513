"""A study's components as callable functions, in whichever process runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from simstudy.experiment import Experiment
from simstudy.functions import BoundFunction, Function, accepted
from simstudy.model.values import (
    Component,
    GivenFile,
    Scenario,
    Typed,
    Value,
    components,
    conditions,
)
from simstudy.usercode.copying import faithful_copy
from simstudy.usercode.importer import UserCode


def as_experiment(thing: Experiment | Function) -> Experiment:
    return thing if isinstance(thing, Experiment) else Experiment(thing)


@dataclass(frozen=True)
class Program:
    """All that a worker needs besides a scenario. Use its methods while `code` is active."""

    seed: int
    generator: Component
    setup: Component | None
    methods: Sequence[Component]
    metrics: Sequence[Component]
    code: UserCode
    timeout: float | None
    """The most seconds for drawing the data, for a fit, and for scoring it."""
    keep_estimates: Literal["auto"] | bool
    working_folder: str
    """The folder that a runner starts in, if its machine has that folder."""
    study_folder: str
    """The folder that the study's paths, and those of the files that it reads, start from."""
    now: dict[str, Any] = field(default_factory=dict)
    """The `replication` that is running, and its scenario's `setup`."""

    @property
    def experiment(self) -> Experiment:
        return as_experiment(self.code.find(self.generator.target))

    def bind_generator(self, factors: Mapping[str, Any]) -> BoundFunction:
        """Give `generate` the realised `factors`, less those that only methods take."""
        generate = self.experiment.generate
        return self._bound(self.generator, generate, accepted(generate, factors))

    def bind_setup(self, setup: Component, factors: Mapping[str, Any]) -> BoundFunction:
        function = self.code.find(setup.target)
        given = self.realise({**setup.params, **setup.restated})
        return self._bound(setup, function, accepted(function, factors) | given)

    def bind(self, component: Component, factors: Mapping[str, Any] | None = None) -> BoundFunction:
        """Return a component as a callable, with its parameters and the `factors` that it wants."""
        role, slash, name = component.target.partition("/")
        function = self.experiment.components[role][name] if slash else self.code.find(role)
        taken = {name: value for name, value in (factors or {}).items() if name in component.wants}
        # The function's own default serves, unless the study gives it in another type.
        retyped = {k: v for k, v in component.restated.items() if any(conditions(v))}
        return self._bound(
            component, function, taken | self.realise({**component.params, **retyped})
        )

    def _bound(
        self, component: Component, function: Function, params: dict[str, Any]
    ) -> BoundFunction:
        late = {name: partial(self._late_value, name) for name in component.late}
        return BoundFunction(
            component.name, component.label, function, params, late, component.rng_position
        )

    def _late_value(self, name: str) -> Any:
        return faithful_copy(self.now[name])

    def makers(self, scenario: Scenario) -> list[Component]:
        """Return the functions that a scenario's data comes from."""
        return components([self.generator, self.setup, scenario.factors])

    def used_by(self, scenario: Scenario, method: int) -> list[Component]:
        """Return the functions that a row comes from."""
        return [*self.makers(scenario), *components([self.methods[method], self.metrics])]

    def realise(self, value: Value) -> Any:
        """Return `value` with its components bound and its files on this machine's disk."""
        if isinstance(value, Typed):
            inner = self.realise(value.value)
            return tuple(inner) if value.kind == "tuple" else inner
        if isinstance(value, Component):
            return self.bind(value)
        if isinstance(value, GivenFile):
            path = self.code.path_of(value.name)
            return path if value.as_path else str(path)
        if isinstance(value, Mapping):
            return {key: self.realise(item) for key, item in value.items()}
        return [self.realise(item) for item in value] if isinstance(value, list) else value
