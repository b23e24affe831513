"""From what a study says for a factor, a method or a parameter to the list of its levels.

A list is a sweep, unless the parameter's annotation asks for a sequence. Each node that names a
file or a function is also *respelled*, as it must read in the result folder's copy of the study.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from simstudy.functions import RNG, Function
from simstudy.model.values import Component, Value, content, same
from simstudy.studyfile.nodes import Node, from_label, from_python, refuse_unknown
from simstudy.studyfile.signatures import REQUIRED, Parameter, Signature
from simstudy.studyfile.sweeps import (
    combinations,
    contained,
    expand_range,
    is_range,
    read_container,
    refuse_too_many,
    spell_container,
)
from simstudy.usercode.finder import Finder, NamedFunction, names_code

# In two words, so that no factor is taken for it.
MEASURE_ROLE = "performance measure"
LEADING = {
    "method": ("data", "rng"),
    "metric": ("estimate", "truth"),
    "setup": ("rng",),
    MEASURE_ROLE: ("frame",),
}
FACTOR_LEADING = ("rng", "size")


class Resolver:
    def __init__(
        self, finder: Finder, catalogs: Mapping[str, Mapping[str, Function]], late: Collection[str]
    ) -> None:
        """`late` names the parameters that get their value as a replication runs."""
        self._late = late
        self._finder = finder
        self._catalogs = catalogs
        self._signatures: dict[tuple[str, str], Signature] = {}
        self._respelled: dict[int, tuple[Node, Node]] = {}

    def factor(self, node: Node, parameter: Parameter) -> list[Value]:
        pluggable = parameter.name in self._catalogs
        return self._sweep(node, parameter, parameter.name, pluggable=pluggable)

    def components(self, node: Node, role: str) -> list[Value]:
        return self._sweep(node, Parameter(f"{role}s"), role, pluggable=True)

    def respell(self, node: Node, spelling: str | Node) -> None:
        new = spelling if isinstance(spelling, Node) else Node(spelling, node.where)
        self._respelled[id(node)] = node, new

    def portable(self, node: Node) -> Node:
        """Return `node` with all respellings applied, for the result folder's copy of the study."""
        if id(node) in self._respelled:
            return self.portable(self._respelled[id(node)][1])
        if isinstance(node.value, list):
            return Node([self.portable(item) for item in node.value], node.where)
        if isinstance(node.value, dict):
            return Node({key: self.portable(item) for key, item in node.value.items()}, node.where)
        return node

    def _sweep(
        self, node: Node, parameter: Parameter, role: str, *, pluggable: bool
    ) -> list[Value]:
        if isinstance(node.value, dict) and set(node.value) == {"value"}:
            return self._value(node.value["value"], parameter, role, pluggable=pluggable)
        if is_range(node):
            node = Node(expand_range(node), node.where)
        if not isinstance(node.value, list):
            return self._value(node, parameter, role, pluggable=pluggable)
        is_nested = [isinstance(item.value, list) for item in node.value]
        if parameter.sequence and not (
            parameter.item.takes_one and any(is_nested) and all(is_nested)
        ):
            return self._value(node, parameter, role, pluggable=pluggable)
        if not node.value:
            raise node.error(f"{parameter.name}: the list is empty")
        levels: list[Value] = []
        for item, is_list in zip(node.value, is_nested, strict=True):
            is_one_value = is_list and not (pluggable or parameter.takes_one)
            read = self._value if is_one_value else self._sweep
            levels += read(item, parameter, role, pluggable=pluggable)
            refuse_too_many(len(levels), node)
        return levels

    def _value(
        self, node: Node, parameter: Parameter, role: str, *, pluggable: bool
    ) -> list[Value]:
        """Read one value. It gives several levels if a function inside it sweeps a parameter."""
        node = read_container(node)
        value = node.value
        named = value["name"].value if isinstance(value, dict) and "name" in value else value
        if isinstance(value, list) or (parameter.sequence and value is not None):
            return self._list(node, parameter, role)
        if pluggable or parameter.takes_function or names_code(named):
            return [*self._component(node, role)]
        if isinstance(value, dict):
            parameter.refuse_collection(node)
            choices = (
                (key, self._sweep(item, Parameter(key), role, pluggable=False))
                for key, item in value.items()
            )
            return [*combinations(choices, node)]
        if isinstance(value, str):
            with node.blamed():
                file = self._finder.given_file(value, required=parameter.takes_path)
            if file:
                self.respell(node, file.name)
                return [file]
        return [parameter.checked(node)]

    def _list(self, node: Node, parameter: Parameter, role: str) -> list[Value]:
        parameter.refuse_collection(node)
        choices = (
            (str(index), self._value(item, parameter.item, role, pluggable=False))
            for index, item in enumerate(node.listed())
        )
        lists = [list(picked.values()) for picked in combinations(choices, node)]
        if node.container:
            self.respell(node, spell_container(node))
        return [contained(items, node, parameter) for items in lists]

    def _component(self, node: Node, role: str) -> list[Component]:
        fields = self._fields(node, role)
        name, label = fields.pop("name"), fields.pop("label", None)
        with name.blamed():
            found = self._finder.find(name.value, role, self._catalogs.get(role, {}))
        self.respell(name, found.spelling)
        signature = self._signature(found, role, name)
        if not signature.open_ended:
            refuse_unknown(fields, signature.parameters, f"parameter of {found.component.name}")
        signature, late = signature.without(name for name in self._late if name not in fields)
        unset = [p for p in signature.parameters.values() if p.name not in fields]
        if role not in LEADING and (missing := [p.name for p in unset if p.default is REQUIRED]):
            raise node.error(
                f"{found.component.name} needs a value for {', '.join(missing)}{signature.advice}"
            )
        if label and not isinstance(label.as_text().value, str):
            raise label.error("a label must be text")
        # A metric or a measure is given a generator, after its other arguments, only if it asks.
        passed = [*LEADING.get(role, FACTOR_LEADING), *[RNG] * signature.takes_rng]
        component = replace(
            found.component,
            late=late,
            rng_position=passed.index(RNG) if RNG in passed else None,
            takes_rng=signature.takes_rng,
            given_label=label.as_text().value if label else None,
        )
        # In the signature's order, so that a label does not depend on how it was typed.
        parameters = signature.parameters | {
            key: Parameter(key) for key in sorted(fields.keys() - signature.parameters.keys())
        }
        choices = (
            (key, self._sweep(fields[key], parameter, role, pluggable=False))
            for key, parameter in parameters.items()
            if key in fields
        )
        return [_with(component, picked, signature, role) for picked in combinations(choices, node)]

    def _fields(self, node: Node, role: str) -> dict[str, Node]:
        """Return any way of writing a function as the mapping `{name: ..., parameter: ...}`."""
        if isinstance(node.value, str):
            mapping = from_label(node)
        elif isinstance(node.value, dict):
            mapping = node
        else:
            mapping = Node({"name": Node(node.value, node.where)}, node.where)
        fields = dict(mapping.value)
        if "name" not in fields:
            raise node.error(f"a {role} with parameters is written {{name: ..., parameter: ...}}")
        name = fields["name"]
        if isinstance(name.value, str) and "(" in name.value and mapping is node:
            fields = from_label(name).value | {k: v for k, v in fields.items() if k != "name"}
        elif isinstance(name.value, partial) and not name.value.args:
            fields = from_python(name.value.keywords, name.where).value | fields
            fields["name"] = Node(name.value.func, name.where)
        self.respell(node, fields["name"] if len(fields) == 1 else Node(dict(fields), node.where))
        return fields

    def _signature(self, found: NamedFunction, role: str, node: Node) -> Signature:
        if (role, found.component.target) not in self._signatures:
            if not callable(found.thing):
                raise node.error(f"{found.component.name} is not a function")
            with node.blamed(f"the {role} {found.component.name} "):
                signature = Signature.of(found.thing, LEADING.get(role, FACTOR_LEADING))
            self._signatures[role, found.component.target] = signature
        return self._signatures[role, found.component.target]


def _with(
    component: Component, given: Mapping[str, Value], signature: Signature, role: str
) -> Component:
    defaults = signature.defaults
    params = {k: v for k, v in given.items() if k not in defaults or not same(v, defaults[k])}
    unset = (name for name in signature.parameters if name not in params)
    wants = tuple(name for name in unset if role in LEADING and defaults.get(name) is None)
    if role == "setup":  # Like the experiment, it gets each factor that it names.
        wants = tuple(name for name in signature.parameters if name not in given)
    restated = {k: v for k, v in given.items() if k not in params and v is not None}
    shown = {name: content(value) for name, value in defaults.items()}
    return replace(component, params=params, restated=restated, wants=wants, defaults=shown)
