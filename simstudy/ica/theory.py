"""Where the mean of `scaled_mdi` must end up as n grows. docs/methods.md has the formulas."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import signature
from itertools import permutations
from typing import Any

import numpy as np

from simstudy.errors import unknown
from simstudy.experiment import Approximation
from simstudy.functions import BoundFunction, named
from simstudy.ica.laws import Law, frozen, laws_of
from simstudy.ica.methods.algebraic import fobi, jade
from simstudy.ica.methods.fastica import fastica, sklearn_fastica
from simstudy.numeric import Array

# Quantities that differ by less than this are taken to be equal.
TINY = 1e-6
NAMES = ("limit", "Cramér-Rao bound")
# The limit and the bound hold only as n grows, so a mean may be off by this factor.
LEEWAY = 2.0
_WHY_NOT_THE_LIMIT = (
    "The limit holds only for large samples, and for fits that end near the true sources. From a "
    "random start, a fit can end at another optimum, however large the sample."
)
_WHY_BELOW_THE_BOUND = "The bound holds only for large samples, since the index cannot pass 1."
_METHODS = named(fastica, sklearn_fastica, jade, fobi)
_Function = Callable[[Array], Array]
# By name: the contrast G, its derivatives g and g', and the order of the moments that g needs.
_CONTRASTS: dict[str, tuple[_Function, _Function, _Function, int]] = {
    "cube": (lambda z: z**4 / 4, lambda z: z**3, lambda z: 3 * z**2, 6),
    "skew": (lambda z: z**3 / 3, np.square, lambda z: 2 * z, 4),
    "tanh": (lambda z: np.logaddexp(z, -z), np.tanh, lambda z: 1 - np.tanh(z) ** 2, 2),
    "gauss": (
        lambda z: -np.exp(-z * z / 2),
        lambda z: z * np.exp(-z * z / 2),
        lambda z: (1 - z * z) * np.exp(-z * z / 2),
        2,
    ),
}


class NoLimit(ValueError):
    """A formula's conditions fail for these sources. The message says which."""


def limit(sources: Sequence[Any], method: Any, **params: Any) -> float:
    """Return the limit of the mean of `scaled_mdi` for a method, as the sample grows.

    Parameters
    ----------
    sources : list of frozen scipy.stats distributions
        One for each source. Their locations and scales do not matter.
    method : str or function
        "fastica", "sklearn_fastica", "jade" or "fobi".
    **params : optional
        FastICA's `algorithm` and `contrast`. Its other parameters do not change the limit.

    Returns
    -------
    float
        The sum of the asymptotic variances of the gain's entries off its diagonal.

    Raises
    ------
    ValueError
        If the formula's conditions fail, as when a moment is infinite. It says which.

    Examples
    --------
    >>> from scipy import stats
    >>> from simstudy.ica import limit
    >>> round(limit([stats.expon(), stats.uniform(), stats.norm()], "jade"), 2)
    23.03
    """
    name, laws = getattr(method, "__name__", method), _laws(sources)
    if name not in _METHODS:
        raise NoLimit(f"no formula is known for {name}")
    known = list(signature(_METHODS[name]).parameters)
    if strange := params.keys() - known:
        raise ValueError(unknown(f"parameter of {name}", min(strange), known[2:]))
    if name in ("fastica", "sklearn_fastica"):
        return _fastica(laws, **params)
    _require_moments(laws, 6)
    third, fourth, sixth = (
        np.array([law.mean_of(law.standard**p) for law in laws]) for p in (3, 4, 6)
    )
    return (_jade if name == "jade" else _fobi)(fourth - 3, sixth - third**2)


def cramer_rao(sources: Sequence[Any]) -> float:
    """Return the limit of the mean of `scaled_mdi` that no method can beat.

    Parameters
    ----------
    sources : list of frozen scipy.stats distributions
        One for each source. Their locations and scales do not matter.

    Returns
    -------
    float
        The sum of the Cramér-Rao bounds on the gain's entries off its diagonal.

    Raises
    ------
    ValueError
        If a density is not smooth, a variance is infinite, or two sources are normal.

    Examples
    --------
    >>> from scipy import stats
    >>> from simstudy.ica import cramer_rao
    >>> round(cramer_rao([stats.laplace(), stats.laplace()]), 3)
    1.333
    """
    _require_moments(laws := _laws(sources), 2)
    informations = [law.information or 0.0 for law in laws]
    if not all(informations):
        raise NoLimit("a source's density is not smooth")
    if sum(each < 1 + TINY for each in informations) > 1:
        raise NoLimit("two sources are normal")
    return sum(j / (i * j - 1) for i, j in permutations(informations, 2))


def _laws(sources: Sequence[Any]) -> list[Law]:
    if len(sources) < 2:
        raise ValueError("give a distribution for each source, and at least two")
    distinct = {id(source): Law.of(_unshifted(source)) for source in sources}
    return [distinct[id(source)] for source in sources]


def _unshifted(source: Any) -> Any:
    """Return a distribution without its location and scale, which would only cost digits."""
    if not hasattr(getattr(source, "dist", None), "pdf"):
        return source
    shapes = {name: value for name, value in source.kwds.items() if name not in ("loc", "scale")}
    return source.dist(*source.args[: source.dist.numargs], **shapes)


def _require_moments(laws: list[Law], order: int) -> None:
    if not all(law.has_moment(order) for law in {id(law): law for law in laws}.values()):
        moment = "variance" if order == 2 else f"moment of order {order}"
        raise NoLimit(f"a source has no finite {moment}")


def _summed(above: Array, below: Array) -> float:
    is_off_diagonal = ~np.eye(len(above), dtype=bool)
    return float((above[is_off_diagonal] / below[is_off_diagonal]).sum())


def _jade(kurtosis: Array, variance: Array) -> float:
    if (abs(kurtosis) < TINY).sum() > 1:
        raise NoLimit("two sources have no excess kurtosis")
    square, rest = kurtosis**2, variance - 6 * kurtosis - 9
    return _summed(
        np.add.outer(square * (rest - square), square * rest), np.add.outer(square, square) ** 2
    )


def _fobi(kurtosis: Array, variance: Array) -> float:
    if np.diff(np.sort(kurtosis)).min() < TINY:
        raise NoLimit("two sources have the same kurtosis")
    own = variance - 7 * kurtosis
    above = np.add.outer(own - kurtosis**2, own) + kurtosis.sum() + 2 * len(kurtosis) - 22
    return _summed(above, np.subtract.outer(kurtosis, kurtosis) ** 2)


@cache
def _normal() -> Law:
    return Law.of(frozen("norm"))


def _fastica(
    laws: list[Law], algorithm: str = "deflation", contrast: str = "cube", **_: Any
) -> float:
    for kind, given, known in (
        ("algorithm", algorithm, ("deflation", "symmetric")),
        ("contrast", contrast, _CONTRASTS),
    ):
        if given not in known:
            raise ValueError(unknown(kind, given, known))
    integral, g, slope, order = _CONTRASTS[contrast]
    _require_moments(laws, order)

    def means(function: _Function) -> Array:
        return np.array([law.mean_of(function(law.standard)) for law in laws])

    along = means(lambda z: z * g(z))
    pull, noise = along - means(slope), means(lambda z: g(z) ** 2) - means(g) ** 2 - along**2
    if (abs(pull) < TINY).sum() > 1:
        raise NoLimit(f"to the contrast {contrast}, two sources look normal")
    if algorithm == "deflation":
        if abs(pull).min() < TINY or np.ptp(ratios := noise / pull**2) > TINY * ratios.max():
            raise NoLimit("the sources are not alike, and are found in a random order")
        return float(len(laws) * (len(laws) - 1) * (ratios.mean() + 0.5))
    gain = means(integral) - _normal().mean_of(integral(_normal().standard))
    if (pull * gain < -(TINY**2)).any():
        raise NoLimit(f"with the contrast {contrast}, a source is no stable point of the iteration")
    return _summed(np.add.outer(noise, noise + pull**2), np.add.outer(abs(pull), abs(pull)) ** 2)


def of_scaled_mdi(
    method: BoundFunction,
    source: BoundFunction,
    n_components: int,
    correlation: float = 0.0,
    noise: float = 0.0,
    outliers: float = 0.0,
) -> dict[str, Approximation | str]:
    """Return a scenario's limit and Cramér-Rao bound, or for each the reason why there is none."""

    laws = laws_of(source, n_components)
    if correlation or noise or outliers:
        return dict.fromkeys(NAMES, "the formulas need independent sources and clean data")
    if laws is None:
        return dict.fromkeys(NAMES, "the source has no one known density")
    if (method.params.get("n_components") or n_components) < n_components:
        return dict.fromkeys(NAMES, "the method finds too few components")

    def attempt(formula: Callable[[], float], most: float, why: str) -> Approximation | str:
        try:
            value = formula()
        except NoLimit as error:
            return str(error)
        return Approximation(value, value / LEEWAY, value * most, why)

    reached = attempt(lambda: limit(laws, method.name, **method.params), LEEWAY, _WHY_NOT_THE_LIMIT)
    bound = attempt(lambda: cramer_rao(laws), np.inf, _WHY_BELOW_THE_BOUND)
    return {NAMES[0]: reached, NAMES[1]: bound}
