"""Distributions as theory needs them: points and weights to integrate with, and their tails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from simstudy.functions import BoundFunction
from simstudy.numeric import Array

# Each half of the probabilities is integrated by the tanh-sinh rule, which copes with heavy tails
# and with a density that is infinite at an end.
_STEP = 1 / 48
_TIMES = np.arange(-4.5, 3, _STEP)
_SHARES = special.expit(np.pi * np.sinh(_TIMES))
_CHANCES = _SHARES / 2
_WEIGHTS = _STEP * np.pi * np.cosh(_TIMES) * _SHARES * (1 - _SHARES) / 2
MOST_POINTS = 1_000_000
# In interquartile ranges: a tail that ends within the first is light, even if the density is
# periodic. Otherwise the slope of the log density is read between the other two.
NEAR = 10
_FAR = np.array([1e15, 1e20])


def frozen(name: str, *shapes: float, **params: float) -> Any:
    from scipy import stats  # It is slow to load, and only theory needs it.

    return getattr(stats, name)(*shapes, **params)


@dataclass(frozen=True)
class Law:
    """A mixture of frozen scipy.stats distributions, or just one."""

    parts: Sequence[Any]
    shares: Sequence[float] = (1.0,)

    @classmethod
    def of(cls, given: Any) -> "Law":
        if isinstance(given, Law):
            return given
        if not hasattr(given, "ppf") or not hasattr(given, "dist"):
            raise TypeError(f"a source is a frozen distribution such as stats.t(9), not {given!r}")
        if np.isnan(given.support()).any():
            raise ValueError(
                f"the parameters are outside the range of scipy.stats.{given.dist.name}"
            )
        return cls([given])

    @classmethod
    def mixed(cls, laws: Sequence["Law"], weights: Sequence[float]) -> "Law":
        pairs = [
            (part, share * weight / sum(weights))
            for law, weight in zip(laws, weights, strict=True)
            for part, share in zip(law.parts, law.shares, strict=True)
            if weight
        ]
        return cls(*zip(*pairs, strict=True))

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        pairs = [_nodes_of(part) for part in self.parts]
        weights = [share * w for share, (_, w) in zip(self.shares, pairs, strict=True)]
        return np.concatenate([x for x, _ in pairs]), np.concatenate(weights)

    def mean_of(self, values: Array) -> float:
        """Return the expectation of `values`, which are given at the points `standard`."""
        return float(self._nodes[1] @ values)

    @cached_property
    def _sd(self) -> float:
        return math.sqrt(self.mean_of(np.square(self._nodes[0] - self.mean_of(self._nodes[0]))))

    @cached_property
    def standard(self) -> Array:
        """The points to integrate over, shifted and scaled to mean 0 and variance 1."""
        return np.asarray((self._nodes[0] - self.mean_of(self._nodes[0])) / self._sd)

    def has_moment(self, order: int) -> bool:
        return all(_tail_index(part) > order + 1e-3 for part in self.parts)

    @cached_property
    def information(self) -> float | None:
        """The Fisher information for location at unit variance, or None for a rough density."""
        if not all(hasattr(part.dist, "pdf") for part in self.parts):
            return None
        # A density may be steep at its ends and its median, so the steps shrink there.
        ends = np.ravel([[*part.support(), part.median()] for part in self.parts])
        x, weights = self._nodes
        room = abs(x[:, None] - ends).min(axis=1)
        nearest = 1e-11 * max(self._sd, abs(self.mean_of(x)))
        step = np.minimum(1e-5 * (self._sd + room / 1000), room / 100)
        with np.errstate(all="ignore"):
            above, below = x + step, x - step
            slope = (self._log_density(above) - self._log_density(below)) / (above - below)
        score = np.where((room > nearest) & np.isfinite(slope), self._sd * slope, 0)
        squares = weights * score * score
        # A jump breaks these two identities, and an infinite integral piles up at an end.
        is_smooth = max(abs(weights @ score), abs(weights @ (score * self.standard) + 1)) < 1e-3
        is_finite = squares[room < 1000 * nearest].sum() < 0.005 * squares.sum()
        return float(squares.sum()) if is_smooth and is_finite else None

    def _log_density(self, x: Array) -> Array:
        logs = [
            part.logpdf(x) + math.log(s) for part, s in zip(self.parts, self.shares, strict=True)
        ]
        return np.asarray(special.logsumexp(logs, axis=0))


def _nodes_of(part: Any) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        if hasattr(part.dist, "pdf"):
            points = np.concatenate([part.ppf(_CHANCES), part.isf(_CHANCES)])
            weights = np.tile(_WEIGHTS, 2)
        else:
            low, high = part.ppf(1e-15), part.isf(1e-15)
            points = np.arange(low, min(high, low + MOST_POINTS) + 1)
            weights = part.pmf(points)
    # Some quantile functions give up far out, where nothing is left that matters.
    is_known = np.isfinite(points)
    return points[is_known], weights[is_known] / weights[is_known].sum()


def _tail_index(part: Any) -> float:
    """Return the order from which moments are infinite."""
    log_density = part.logpdf if hasattr(part.dist, "pdf") else part.logpmf
    centre, width = part.median(), max(part.ppf(0.75) - part.ppf(0.25), 1e-300)
    indexes = [math.inf]
    for side, end in ((-1, part.ppf(1e-12)), (1, part.isf(1e-12))):
        if abs(end - centre) < NEAR * width:
            continue
        with np.errstate(all="ignore"):
            near, far = log_density(
                centre + side * _FAR * (width if hasattr(part.dist, "pdf") else 1)
            )
        if np.isfinite(far):
            indexes.append((near - far) / math.log(_FAR[1] / _FAR[0]) - 1)
    return min(indexes)


def laws_of(source: BoundFunction, count: int) -> list[Law] | None:
    """Return the law of each column, if the source's values are independent draws from known ones.

    Its hook `law` gives one for all columns, and `laws` a list.
    """
    if law := source.hook("law"):
        return [Law.of(law())] * count
    laws = source.hook("laws")
    return laws(count) if laws else None
