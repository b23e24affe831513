"""The values a study is made of, with their content (what they are) and label (how they read).

Content decides keys, and through them every random stream. Changing how it is written moves every
result, so tests/worker/test_seeds.py pins it.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simstudy.model.labels import Scalar, format_call, format_scalar

Value: TypeAlias = (
    "Scalar | Typed | Component | GivenFile | NDArray[Any] | Sequence[Value] | Mapping[str, Value]"
)
"""What a study can give for a factor or a parameter."""
Content: TypeAlias = "Scalar | Sequence[Content] | Mapping[str, Content]"
"""A value as JSON holds it."""
Level = bool | int | float | str
"""A value as a table shows it."""


def digest(content: object) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class GivenFile:
    """A file named as a parameter. It travels with the study, and is known by its name alone."""

    name: str
    fingerprint: str
    as_path: bool


@dataclass(frozen=True, eq=False)
class Typed:
    """A whole float, a tuple or an array, which a function gets as that type with no annotation.

    Keys go by content, in which 2.0 is 2 and a tuple is a list. So the type goes into the cache
    key.
    """

    value: Value
    kind: str


@dataclass(frozen=True)
class Component:
    """A function that a study names, with its parameters."""

    name: str
    """`t`, `my_sources.py:spiky` or, for a function object, `spiky`."""
    target: str
    """Where a worker finds the function; see `UserCode.find`."""
    fingerprint: str
    is_builtin: bool = False
    params: Mapping[str, Value] = field(default_factory=dict)
    """The parameters that differ from their defaults."""
    defaults: Mapping[str, Content] = field(default_factory=dict)
    wants: tuple[str, ...] = ()
    """The parameters that the study leaves unset, each of which gets the factor of its name."""
    given_label: str | None = None
    restated: Mapping[str, Value] = field(default_factory=dict)
    """The parameters that the study gives, and that equal their defaults."""
    late: tuple[str, ...] = ()
    """The parameters, of `replication` and `setup`, that get their value at each call."""
    modules: frozenset[str] = frozenset()
    """The names of the study's own modules that the function can reach."""
    takes_rng: bool = True
    rng_position: int | None = 0
    """Where the generator stands among the arguments that its caller passes, if there is one."""
    former_name: str | None = None
    """The function's first name, if the study's `renamed` gives one."""

    @property
    def key_name(self) -> str:
        """The name by which keys, streams and stored rows know the function."""
        return self.former_name or self.name

    @cached_property
    def key(self) -> str:
        return digest(content(self))

    @cached_property
    def label(self) -> str:
        arguments = {name: written(value) for name, value in self.params.items()}
        return self.given_label or format_call(self.name.rpartition(":")[2], arguments)


@dataclass(frozen=True)
class Scenario:
    """One combination of the factors' levels."""

    key: str
    factors: Mapping[str, Value]
    """The level of each factor of the grid, and of each one whose default is a function."""
    stream_key: str
    """The key of the scenario's streams. It leaves out the factors with common random numbers."""
    excluded: frozenset[int] = frozenset()
    """The positions of the methods that do not apply to the scenario."""


def canonical(number: Any) -> Any:
    """Return a whole float as an integer, such as 2.0 as 2, and anything else as it is."""
    whole = isinstance(number, float) and number.is_integer() and abs(number) < 2**63
    return int(number) if whole else number


def content(value: object) -> Content:
    if isinstance(value, Typed):
        return content(value.value)
    if isinstance(value, Component):
        return {"name": value.key_name, "params": content(value.params)}
    if isinstance(value, GivenFile):
        return {"file": value.name}
    if isinstance(value, Mapping):
        return {str(key): content(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return content(value.tolist())
    if isinstance(value, list | tuple):
        return [content(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        scalar: Scalar = canonical(value)
        return scalar
    # Only a function's own default can be anything else, and no study can spell one.
    return {"default": type(value).__name__}


def same(a: object, b: object) -> bool:
    """Whether two values have equal content. Unlike with `==`, true is not 1."""
    return json.dumps(content(a), sort_keys=True) == json.dumps(content(b), sort_keys=True)


def written(value: object) -> str:
    """Return a value as it is written inside a label."""
    if isinstance(value, Typed):
        return written(value.value)
    if isinstance(value, Component):
        return value.label
    if isinstance(value, GivenFile):
        return format_scalar(value.name)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}={written(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ", ".join(map(written, value)) + "]"
    plain = content(value)
    return format_scalar(plain) if isinstance(plain, Scalar) else "default"


def level(value: object) -> Level:
    """Return a value as a table shows it: a number, a truth value or plain text."""
    if isinstance(value, Typed):
        return level(value.value)
    shown: Level = canonical(value) if isinstance(value, Level) else written(value)
    return shown


def parts(value: Value) -> Iterator[Component | GivenFile]:
    """Yield every function and file in `value`, at any depth."""
    if isinstance(value, Component | GivenFile):
        yield value
    if isinstance(value, Component):
        yield from parts(value.params)
    elif isinstance(value, Typed):
        yield from parts(value.value)
    elif isinstance(value, Mapping):
        yield from parts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from parts(item)


def components(value: Value) -> list[Component]:
    return [part for part in parts(value) if isinstance(part, Component)]


def has_user_code(value: Value) -> bool:
    return not all(component.is_builtin for component in components(value))


def fingerprints(value: Value) -> dict[str, str]:
    """Return the fingerprint of each function and file in `value`, by the name that keys use."""
    return merged(
        *({p.key_name if isinstance(p, Component) else p.name: p.fingerprint} for p in parts(value))
    )


def merged(*groups: Mapping[str, str]) -> dict[str, str]:
    """Join mappings of fingerprints. Two under one name, as of two lambdas, are hashed together."""
    found: dict[str, str] = {}
    for name, fingerprint in (item for group in groups for item in group.items()):
        known = found.setdefault(name, fingerprint)
        found[name] = known if known == fingerprint else digest([known, fingerprint])
    return found


def conditions(value: Value, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield what decides the arguments that functions get, beyond the content of `value`."""
    if isinstance(value, Typed):
        yield f"the type of {path}", value.kind
        yield from conditions(value.value, path)
    elif isinstance(value, Component):
        yield from ((f"the {name} given to {value.key_name}", "ours") for name in value.late)
        for name, item in {**value.params, **value.restated}.items():
            yield from conditions(item, f"{name} of {value.key_name}")
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from conditions(item, f"{path}[{name}]" if path else name)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from conditions(item, f"{path}[{index}]")
