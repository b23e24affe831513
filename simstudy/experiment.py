"""What an experiment tells the framework. Ours and users' are written the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

from simstudy.defaults import KnowsItsDefaults, default
from simstudy.functions import Function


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
class Estimate(KnowsItsDefaults):
    """What a method may return, to have its bias, coverage and other measures reported.

    Each field is a number, a vector, or a container with names such as a dict, a Series or a named
    tuple, and so is `Sample.truth`. Each entry of `value` is a term. The others are matched to it
    by name, or else by position, and a single number holds for every term. An entry that is NaN,
    None, masked or `pd.NA` is missing, and is left out of only those measures that need it.

    Parameters
    ----------
    value : number, vector or container with names, optional
        The estimate. A test may give only its `p_value`.
    se : optional
        Its standard error.
    lower, upper : optional
        The ends of its confidence interval, at `level`. Other levels follow from `se` and `df`.
    df : optional
        The degrees of freedom of a t interval. By default the interval is a normal one.
    p_value : optional
        That of the method's own test.
    converged : bool, or one for each term, default True
        If it is false, the row's status is `not_converged`. If it is given as true, a
        ConvergenceWarning does not change that.
    level : float, default 0.95
        The confidence level of `lower` and `upper`.
    diagnostics : dict of numbers, optional
        They become columns of `Results.replications`, and can be measured.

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

    value: Any = None
    se: Any = None
    lower: Any = default(None)
    upper: Any = default(None)
    df: Any = None
    p_value: Any = None
    converged: Any = default(True)
    _: KW_ONLY
    level: float = default(0.95)
    diagnostics: Mapping[str, Any] | None = None


class Approximation(NamedTuple):
    """What a function of `Experiment.theory` may give, if a mean need not equal its value."""

    value: float
    lowest: float
    highest: float
    """A mean that is surely outside `lowest` to `highest` contradicts the theory."""
    why: str
    """A sentence on how such a contradiction can come about."""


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
        have, by name. Text in place of a number is the reason why there is none. Figures draw them,
        the report lists them, and both say where the simulation contradicts one.
        `method` has a `name` and `params`.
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
