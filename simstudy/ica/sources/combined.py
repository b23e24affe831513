"""Sources made of other sources."""

from collections.abc import Iterable, Sequence

import numpy as np

from simstudy.functions import BoundFunction, builtin
from simstudy.ica.laws import Law, laws_of
from simstudy.numeric import Array, NonNegative, Rng, Size, drawn


def _check_members(of: Sequence[BoundFunction], n_samples: int = 0, n_components: int = 0) -> None:
    if not of:
        raise ValueError("'of' is empty")
    for source in of:
        source.check(n_samples=n_samples, n_components=n_components)


def _check_mixture(
    of: Sequence[BoundFunction],
    weights: Sequence[float] | None,
    n_samples: int = 0,
    n_components: int = 0,
) -> None:
    _check_members(of, n_samples, n_components)
    if weights is not None and (len(weights) != len(of) or not sum(weights)):
        raise ValueError(f"it needs {len(of)} weights, not all zero")


def _mixture_laws(
    count: int, of: Sequence[BoundFunction], weights: Sequence[float] | None
) -> list[Law] | None:
    members = [laws for source in of if (laws := laws_of(source, count))]
    if len(members) < len(of):
        return None
    return [Law.mixed(column, weights or [1] * len(of)) for column in zip(*members, strict=True)]


@builtin(revision=1, check=_check_mixture, laws=_mixture_laws)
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


def _columns(
    of: Sequence[BoundFunction], picks: Iterable[int]
) -> list[tuple[BoundFunction, list[int]]]:
    """Group the columns by source. A source makes all its columns at once, so that they differ."""
    columns: dict[str, tuple[BoundFunction, list[int]]] = {}
    for column, pick in enumerate(picks):
        columns.setdefault(of[pick].label, (of[pick], []))[1].append(column)
    return list(columns.values())


def _in_turn(of: Sequence[BoundFunction], count: int) -> list[tuple[BoundFunction, list[int]]]:
    return _columns(of, (column % len(of) for column in range(count)))


def _filled(rng: Rng, size: Size, members: list[tuple[BoundFunction, list[int]]]) -> Array:
    draws = np.empty(size)
    for source, columns in members:
        shape = size[0], len(columns)
        draws[:, columns] = drawn(source, rng, shape, shape=shape)
    return draws


def _check_each(of: Sequence[BoundFunction], n_samples: int = 0, n_components: int = 0) -> None:
    _check_members(of, n_samples)
    for source, columns in _in_turn(of, n_components):
        source.check(n_samples=n_samples, n_components=len(columns))


def _each_quantile(u: Array, of: Sequence[BoundFunction]) -> Array | None:
    values = np.empty(u.shape)
    for source, columns in _in_turn(of, u.shape[1]):
        quantile = source.hook("quantile")
        if quantile is None or (part := quantile(u[:, columns])) is None:
            return None
        values[:, columns] = part
    return values


def _each_laws(count: int, of: Sequence[BoundFunction]) -> list[Law] | None:
    found: dict[int, Law] = {}
    for source, columns in _in_turn(of, count):
        found.update(zip(columns, laws_of(source, len(columns)) or (), strict=False))
    return [found[column] for column in range(count)] if len(found) == count else None


@builtin(revision=2, check=_check_each, quantile=_each_quantile, laws=_each_laws)
def each(rng: Rng, size: Size, of: Sequence[BoundFunction]) -> Array:
    """Gives the columns these sources in turn."""
    return _filled(rng, size, _in_turn(of, size[1]))


@builtin(revision=1, check=_check_members)
def any_of(rng: Rng, size: Size, of: Sequence[BoundFunction]) -> Array:
    """Gives each column one of these sources, picked at random in each replication."""
    return _filled(rng, size, _columns(of, rng.integers(len(of), size=size[1]).tolist()))
