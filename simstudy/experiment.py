"""What an experiment tells the framework. Ours and users' are written the same way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


@dataclass(frozen=True)
class Sample:
    """One replication's data, which methods see, and its truth, which only metrics see."""

    data: Any
    truth: Any = None


@dataclass(frozen=True)
class Experiment:
    """A data generator `generate(rng, **factors)`, and what else the framework may use.

    `check`, `cost`, `memory` and `draw` are given those factors that they name as parameters.
    """

    generate: Function
    _: KW_ONLY
    components: Mapping[str, Mapping[str, Function]] = field(default_factory=dict)
    """Named functions for "method", "metric" and each factor whose levels are functions."""
    methods: Sequence[Any] = ()
    """Used where a study names none, and written as in a study. Likewise `metrics`."""
    metrics: Sequence[Any] = ()
    follows: Mapping[str, str] = field(default_factory=dict)
    """Factors whose default is the value of another factor."""
    check: Function | None = None
    """Raises ValueError for a scenario that cannot be run."""
    cost: Function | None = None
    """Rough seconds for one replication, used until real ones have been measured."""
    memory: Function | None = None
    """Bytes for one replication."""
    accept: Function | None = None
    """`accept(estimate, data)` checks what a method returned, and returns what metrics get."""
    draw: Function | None = None
    """`draw(figure, sample, estimates)` draws one replication; `estimates` is by method label."""
    layout: Sequence[str] = ()
    """The factors that go down and across a table by default."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """Readable names of factors and metrics, for figures."""


class Plugged(Protocol):
    """A function with the study's parameters filled in, as an experiment receives it.

    A parameter annotated with this type takes a function of the same kind as its owner.
    """

    name: str
    label: str

    def __call__(self, *arguments: Any) -> Any: ...

    def hook(self, name: str) -> Function | None:
        """The function's hook of that name, with the same parameters filled in."""

    def check(self, **factors: Any) -> None:
        """Call the `check` hook, if there is one."""


def builtin(*, revision: int, **hooks: Function) -> Callable[[F], F]:
    """Mark one of our functions, which never alters its arguments or uses a global generator.

    `revision` is its fingerprint: raise it whenever the function's results change.
    """

    def mark(function: F) -> F:
        vars(function).update(simstudy_revision=revision, simstudy_hooks=hooks)
        return function

    return mark


def named(*functions: Function) -> dict[str, Function]:
    return {function.__name__: function for function in functions}
