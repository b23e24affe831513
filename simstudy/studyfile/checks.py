"""Faults that show only once a study's parts are put together."""

from functools import partial
from typing import Any

from simstudy.errors import FactorError, describe, unknown
from simstudy.functions import Function, call_with
from simstudy.model import limits
from simstudy.model.manifest import Manifest
from simstudy.model.matching import named_among, swept_parameters
from simstudy.model.values import (
    Component,
    Level,
    Scenario,
    Value,
    content,
    digest,
    level,
    parts,
    same,
    written,
)
from simstudy.studyfile.nodes import Node
from simstudy.studyfile.schema import StudyFile
from simstudy.studyfile.signatures import RNG_ADVICE
from simstudy.studyfile.study import spellings_of
from simstudy.usercode.program import Program

DEFAULT_COST = 1e-3


class Namesakes(Exception):
    """Two function objects have one name, so the study must be loaded with longer ones."""

    def __init__(self, name: str) -> None:
        self.name = name


class Distinct:
    """Refuses levels of one factor that share a label but differ, or are one under two labels."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._labels: dict[str, str] = {}
        self._code: dict[str, str] = {}
        self._checked: dict[int, Value] = {}

    def add(self, value: Value, node: Node) -> bool:
        """Check one more level, and return whether it is new."""
        if id(value) in self._checked:
            return False
        self._checked[id(value)] = value
        for part in parts(value):
            if self._code.setdefault(part.name, part.fingerprint) != part.fingerprint:
                if isinstance(part, Component) and part.target.endswith(".pickle"):
                    raise Namesakes(part.name)
                raise node.error(
                    f"two different functions are called {part.name}; "
                    "rename one (a label is not enough), or make what differs a parameter"
                )
        key, label = digest(content(value)), str(level(value))
        is_new = key not in self._labels
        if self._keys.setdefault(label, key) != key:
            raise node.error(f"two different things have the label '{label}'; give each its own")
        if self._labels.setdefault(key, label) != label:
            raise node.error(f"'{self._labels[key]}' and '{label}' are the same thing")
        return is_new


def check_scenario(
    program: Program, scenario: Scenario, block: Node, named: list[str], nodes: dict[str, Node]
) -> float:
    """Refuse a scenario that cannot be run. Returns the experiment's guess at its cost."""
    experiment = program.experiment
    factors = program.realise(scenario.factors)

    def consult(hook: Function, node: Node) -> Any:
        try:
            return hook(**factors)
        except FactorError as error:
            raise block.value.get(error.factor, node).error(str(error)) from None
        except ValueError as error:
            raise node.error(str(error)) from None
        except Exception as error:
            raise node.error(f"checking a scenario raised {describe(error)}") from error

    def ask(hook: Function | None, default: float = 0) -> Any:
        return consult(partial(call_with, hook), block) if hook else default

    needed = ask(experiment.memory)
    if needed > limits.REPLICATION_BYTES:
        raise block.error(
            f"one replication would need about {needed / 2**30:,.0f} GiB of memory; "
            f"the limit is {limits.REPLICATION_BYTES >> 30} GiB"
        )
    ask(experiment.check)
    for name, value in scenario.factors.items():
        if isinstance(value, Component):
            consult(factors[name].check, block.value.get(name, block))
    if program.setup:
        _refuse_unset(program.setup, scenario, nodes["setup"])
    methods = [each for index, each in enumerate(program.methods) if index not in scenario.excluded]
    for key, components in (("methods", methods), ("metrics", program.metrics)):
        for component in components:
            _refuse_unset(component, scenario, nodes[key])
            _refuse_hidden_factor(component, scenario, named, nodes[key])
            consult(program.bind(component, factors).check, nodes[key])
    return float(ask(experiment.cost, DEFAULT_COST))


def _refuse_unset(component: Component, scenario: Scenario, node: Node) -> None:
    for name in component.wants:
        if name not in component.defaults and name not in scenario.factors:
            advice = "" if component.takes_rng else f". {RNG_ADVICE}"
            raise node.error(
                f"{component.name} needs '{name}', as a parameter or as a factor{advice}"
            )


def _refuse_hidden_factor(
    component: Component, scenario: Scenario, factors: list[str], node: Node
) -> None:
    for name in factors:
        default = component.defaults.get(name)
        is_open = name not in component.params and name not in component.restated
        if (
            default is not None
            and is_open
            and not same(scenario.factors.get(name, default), default)
        ):
            raise node.error(
                f"{component.name} has the default {name}={written(default)}, and {name} is also a "
                f"factor. To give it the factor, remove that default. To keep the default, write "
                f"{{name: {component.name}, {name}: {written(default)}}}"
            )


def check_measures(measures: list[Component], program: Program, node: Node) -> None:
    for measure in measures:
        if unset := [
            name for name in (*measure.wants, *measure.late) if name not in measure.defaults
        ]:
            raise node.error(f"{measure.name} needs '{unset[0]}'; the factors are in its frame")
        if measure.is_builtin and (baseline := measure.params.get("baseline")):
            labels: list[Level] = [method.label for method in program.methods]
            with node.blamed():
                named_among(labels, spellings_of(program.methods), "method", baseline)


def check_settings(
    settings: StudyFile,
    program: Program,
    factors: list[str],
    scenarios: int,
    nodes: dict[str, Node],
) -> None:
    for name in settings.common_random_numbers:
        if name not in factors:
            raise nodes["common_random_numbers"].error(unknown("factor", name, factors))
    wanted = settings.replications
    rows = scenarios * len(program.methods) * (wanted if isinstance(wanted, int) else wanted.max)
    with nodes["replications"].blamed():
        limits.check_size(rows, len(program.metrics))


def check_tables(manifest: Manifest, node: Node) -> None:
    chosen = [*(manifest.tables.rows or ()), *(manifest.tables.columns or ())]
    factors = manifest.factors
    known = [*factors, "method", "metric", "measure", *swept_parameters(manifest)]
    for name in chosen:
        if name not in known and name.removeprefix("factor_") not in factors:
            raise node.error(unknown("factor", name, known))
        if chosen.count(name) > 1:
            raise node.error(f"'{name}' is given twice")
