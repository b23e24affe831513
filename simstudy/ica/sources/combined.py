"""Sources made of other sources."""

from collections.abc import Sequence

import numpy as np

from simstudy.experiment import BoundFunction, builtin
from simstudy.numeric import Array, NonNegative, Rng, Size, drawn


def _check_members(of: Sequence[BoundFunction], n_samples: int, widths: Sequence[int]) -> None:
    if not of:
        raise ValueError("'of' is empty")
    for source, width in zip(of, widths, strict=True):
        source.check(n_samples=n_samples, n_components=width)


def _check_mixture(
    of: Sequence[BoundFunction],
    weights: Sequence[float] | None,
    n_samples: int = 0,
    n_components: int = 0,
) -> None:
    _check_members(of, n_samples, [n_components] * len(of))
    if weights is not None and (len(weights) != len(of) or not sum(weights)):
        raise ValueError(f"it needs {len(of)} weights, not all zero")


@builtin(revision=1, check=_check_mixture)
def mixture(
    rng: Rng, size: Size, of: Sequence[BoundFunction], weights: Sequence[NonNegative] | None = None
) -> Array:
    """Each value comes from one of the sources, picked at random. The weights need not sum to 1."""
    shares = None if weights is None else np.divide(weights, sum(weights))
    picks = rng.choice(len(of), size, p=shares)
    draws = np.empty(size)
    for index, source in enumerate(of):
        np.copyto(draws, drawn(source, rng, size, shape=size), where=picks == index)
    return draws


def _check_each(of: Sequence[BoundFunction], n_samples: int = 0, n_components: int = 0) -> None:
    _check_members(of, n_samples, [len(range(i, n_components, len(of))) for i in range(len(of))])


def _each_quantile(u: Array, of: Sequence[BoundFunction]) -> Array | None:
    values = np.empty(u.shape)
    for index, source in enumerate(of[: u.shape[1]]):
        quantile = source.hook("quantile")
        if quantile is None or (part := quantile(u[:, index :: len(of)])) is None:
            return None
        values[:, index :: len(of)] = part
    return values


@builtin(revision=1, check=_check_each, quantile=_each_quantile)
def each(rng: Rng, size: Size, of: Sequence[BoundFunction]) -> Array:
    """Gives the columns these sources in turn."""
    draws = np.empty(size)
    for index, source in enumerate(of[: size[1]]):
        columns = draws[:, index :: len(of)]
        columns[:] = drawn(source, rng, columns.shape, shape=columns.shape)
    return draws
