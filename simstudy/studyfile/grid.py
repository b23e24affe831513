"""From the blocks of a grid to its scenarios."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from simstudy.experiment import Experiment
from simstudy.model.matching import named_among
from simstudy.model.values import Component, Level, Scenario, Typed, Value, content, digest, same
from simstudy.studyfile.nodes import Node, from_python, refuse_unknown
from simstudy.studyfile.resolver import Resolver
from simstudy.studyfile.signatures import REQUIRED, Parameter, Signature
from simstudy.studyfile.study import spellings_of
from simstudy.studyfile.sweeps import combinations, refuse_too_many


class Grid:
    """The factors that an experiment and its methods take, and the scenarios made of them."""

    def __init__(
        self,
        name: str,
        experiment: Experiment,
        signature: Signature,
        consumers: Iterable[Component],
        resolver: Resolver,
        common: Collection[str],
    ) -> None:
        """`name` is the experiment's name in keys. `consumers` are the functions given factors."""
        self._name, self._follows, self._resolver = name, experiment.follows, resolver
        self._open_ended, self._common = signature.open_ended, common
        self._advice = signature.advice
        wanted = {key: Parameter(key, Any, None) for user in consumers for key in user.wants}
        self._parameters = signature.parameters | {
            key: parameter for key, parameter in wanted.items() if key not in signature.parameters
        }
        self.defaults = signature.defaults
        for key in self.defaults.keys() & experiment.components.keys():
            if self.defaults[key] is not None:
                default = from_python(self.defaults[key], f"the default of {key}")
                self.defaults[key] = self._levels(key, default)[0]
        self.factors: list[str] = []
        """The factors that the study names, in its order."""

    def scenarios(
        self, grid: Node, exclude: Node, methods: Sequence[Component]
    ) -> Iterator[tuple[Scenario, Node]]:
        """Yield each scenario that is not excluded for all methods, with the block that made it."""
        is_factor = "method" in self._parameters or any(
            "method" in self._fields(block) for block in grid.listed()
        )
        rules = [self._rule(rule, methods, is_factor=is_factor) for rule in exclude.listed()]
        count = 0
        for block in grid.listed():
            fields = self._fields(block)
            self.factors += [key for key in fields if key not in self.factors]
            for key, parameter in self._parameters.items():
                if parameter.default is REQUIRED and key not in fields:
                    raise block.error(f"the grid needs the factor '{key}'{self._advice}")
            picks = combinations(((k, self._levels(k, v)) for k, v in fields.items()), block)
            count += len(picks)
            refuse_too_many(count, block)
            for picked in picks:
                factors = self.defaults | picked
                defaults = self.defaults | {k: factors[v] for k, v in self._follows.items()}
                factors |= {key: defaults[key] for key in self._follows if factors[key] is None}
                left_out = (which for levels, which in rules if _has_levels(factors, levels))
                if len(excluded := frozenset[int]().union(*left_out)) < len(methods):
                    scenario = self._scenario(factors, defaults, picked)
                    yield replace(scenario, excluded=excluded), block

    def _scenario(
        self, factors: dict[str, Any], defaults: dict[str, Any], picked: dict[str, Value]
    ) -> Scenario:
        stated = {k: factors[k] for k in picked if not same(factors[k], defaults.get(k))}
        # A default is passed by the function itself, since it may be any object at all.
        kept = {
            key: value
            for key, value in factors.items()
            if key in stated or key in self._follows or _is_portable(value)
        }
        streamed = {name: value for name, value in stated.items() if name not in self._common}
        key, stream_key = (digest([self._name, content(each)]) for each in (stated, streamed))
        return Scenario(key, kept, stream_key)

    def _fields(self, block: Node) -> dict[str, Node]:
        fields = block.mapping("'n_samples: [100, 1000]'")
        if not self._open_ended:
            refuse_unknown(fields, self._parameters, "factor")
        return fields

    def _levels(self, name: str, node: Node) -> list[Value]:
        return self._resolver.factor(node, self._parameters.get(name) or Parameter(name))

    def _rule(
        self, rule: Node, methods: Sequence[Component], *, is_factor: bool
    ) -> tuple[dict[str, set[str]], set[int]]:
        """Read an entry of `exclude` as its levels, and the methods that it leaves out there."""
        fields = dict(rule.mapping("'n_samples: 100'"))
        if not fields:
            raise rule.error("an exclusion needs at least one factor, or `method`")
        named = None if is_factor else fields.pop("method", None)
        levels = {
            key: {digest(content(level)) for level in self._levels(key, node)}
            for key, node in self._fields(Node(fields, rule.where)).items()
        }
        if named is None:
            return levels, set(range(len(methods)))
        items = [each for item in named.listed() for each in item.listed()]
        return levels, {index for item in items for index in self._named(item, methods)}

    def _named(self, node: Node, methods: Sequence[Component]) -> list[int]:
        labels: list[Level] = [method.label for method in methods]
        wanted = node.value
        if not isinstance(wanted, str):
            given = cast(list[Component], self._resolver.components(node, "method"))
            wanted = [each.label for each in given]
            self._resolver.respell(node, from_python(wanted, node.where))
        with node.blamed():
            found = named_among(labels, spellings_of(methods), "method", wanted)
        return list(map(labels.index, found))


def _is_portable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_portable, value))
    return value is None or isinstance(value, Typed | Component | str | int | float)


def _has_levels(factors: Mapping[str, Any], rule: dict[str, set[str]]) -> bool:
    return all(digest(content(factors.get(key))) in levels for key, levels in rule.items())
