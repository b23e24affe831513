"""What an experiment tells the framework. Ours and users' are written the same way."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


@dataclass(frozen=True)
class Sample:
    """One replication's data and its truth, as an experiment may return them.

    Parameters
    ----------
    data : object
        What each method is given.
    truth : object, optional
        What an `Estimate` is held against, and each metric is given. Methods never see it.
    """

    data: Any
    truth: Any = None


@dataclass(frozen=True)
class Estimate:
    """What a method may return, to have its bias, coverage and other measures reported.

    Each field is a number, a vector, a Series or a mapping, and so is `Sample.truth`. Each entry of
    `value` is a term. The others are matched to it by name, or else by position, and a single
    number holds for every term.

    Parameters
    ----------
    value : number, vector, Series or mapping
        The estimate.
    se : optional
        Its standard error.
    lower, upper : optional
        The ends of its confidence interval. By default that follows from `se` and `df`.
    df : optional
        The degrees of freedom of a t interval. By default the interval is a normal one.
    p_value : optional
        That of the method's own test.
    converged : bool, default True
        If it is false, the row's status is `not_converged`.

    Examples
    --------
    >>> import simstudy
    >>> def generate(rng, n):
    ...     return simstudy.Sample(rng.normal(2, 1, n), truth=2)
    >>> def t_interval(data, rng, n):
    ...     return simstudy.Estimate(data.mean(), se=data.std(ddof=1) / n**0.5, df=n - 1)
    >>> study = {"experiment": generate, "grid": {"n": 5}, "methods": [t_interval]}
    >>> results = simstudy.run(study, "results/t", figures=False, quiet=True)
    >>> list(results.measures["measure"])[:3]
    ['bias', 'empirical_se', 'rmse']
    """

    value: Any
    se: Any = None
    lower: Any = None
    upper: Any = None
    df: Any = None
    p_value: Any = None
    converged: bool = True


@dataclass(frozen=True)
class Experiment:
    """A data generator, with the defaults and hooks that a plain function cannot carry.

    `check`, `cost`, `memory`, `theory` and `draw` are given the factors that they name.

    Parameters
    ----------
    generate : callable
        `generate(rng, **factors)` returns one replication's data, or a `Sample`.
    components : dict, optional
        Functions by name, under "method", "metric" and each factor whose levels are functions.
    methods, metrics : list, optional
        They are used where a study names none, and are written as in a study.
    follows : dict, optional
        For a factor, the other factor whose value is its default.
    check : callable, optional
        It raises ValueError for a scenario that cannot be run.
    cost : callable, optional
        It returns the rough seconds of one replication, which serve until real ones are measured.
    memory : callable, optional
        It returns the bytes that one replication needs.
    accept : callable, optional
        `accept(estimate, data)` checks what a method returned, and returns what metrics get.
    caveat : callable, optional
        `caveat(estimate, truth)` returns None, or words that follow "fits that", such as "found
        too few components". Such fits stay in the means, and are counted and marked.
    theory : dict, optional
        For a metric's name, a function `f(method, **factors)` that gives the values its mean should
        have, by name. Text in place of a number is the reason why there is none. Figures draw them
        and the report lists them. `method` has a `name` and `params`.
    draw : callable, optional
        `draw(figure, sample, estimates)` draws one replication on a Matplotlib figure. `estimates`
        maps each method's label to its estimate.
    layout : list of str, optional
        The factors that go down and across a table by default.
    titles : dict, optional
        Readable names of factors and metrics, for tables and figures.
    """

    generate: Function
    _: KW_ONLY
    components: Mapping[str, Mapping[str, Function]] = field(default_factory=dict)
    methods: Sequence[Any] = ()
    metrics: Sequence[Any] = ()
    follows: Mapping[str, str] = field(default_factory=dict)
    check: Function | None = None
    cost: Function | None = None
    memory: Function | None = None
    accept: Function | None = None
    caveat: Function | None = None
    theory: Mapping[str, Function] = field(default_factory=dict)
    draw: Function | None = None
    layout: Sequence[str] = ()
    titles: Mapping[str, str] = field(default_factory=dict)

    def with_generator(self, generate: Function) -> "Experiment":
        """Keep the methods, metrics and drawings, and make the data in another way.

        Parameters
        ----------
        generate : callable
            `generate(rng, **factors)`, which returns what this experiment's does.

        Returns
        -------
        Experiment
            One without what held only for the old factors: `follows`, `check`, `cost`, `memory`
            and `theory`.
        """
        dropped: dict[str, Any] = dict.fromkeys(["check", "cost", "memory"])
        return replace(self, generate=generate, follows={}, theory={}, **dropped)


@lru_cache
def _parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def accepted(function: Function, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the `offered` values that `function` takes by keyword."""
    parameters = _parameters(function).values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return dict(offered)
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return {name: value for name, value in offered.items() if name in names}


def call_with(hook: Function, /, *arguments: Any, **offered: Any) -> Any:
    """Call `hook` with `arguments`, and with those of the `offered` values that it names."""
    return hook(*arguments, **accepted(hook, offered))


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
    ) -> None:
        self.name, self.label, self.function = name, label, function
        self.params, self._late = params, dict(late)
        if revision_of(function) is None:
            # A function that alters its list must not alter the next replication's.
            mutable = (
                k for k, v in params.items() if isinstance(v, tuple | list | dict | np.ndarray)
            )
            self._late |= {key: partial(deepcopy, params[key]) for key in mutable}
        self.quickly: Function = self if self._late else partial(function, **params)
        """This does the same as calling the object, with less in between."""

    def __call__(self, *arguments: Any) -> Any:
        late = {name: get() for name, get in self._late.items()}
        return self.function(*arguments, **(self.params | late))

    def __deepcopy__(self, memo: Any) -> "BoundFunction":
        return self

    def __repr__(self) -> str:
        return self.label

    def hook(self, name: str) -> Function | None:
        """Return the function's hook called `name`, with the same parameters filled in."""
        hook = getattr(self.function, "simstudy_hooks", {}).get(name)
        if hook is None or revision_of(self.function) is None:
            return None
        parameters = _parameters(self.function).values()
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


def named(*functions: Function) -> dict[str, Function]:
    return {function.__name__: function for function in functions}
