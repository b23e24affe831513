"""Mixing matrices: each is `f(rng, size, **params)`, returning (n_channels, n_components)."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from simstudy.functions import builtin, named
from simstudy.numeric import Array, Finite, Rng, Size


@builtin(revision=1)
def uniform(rng: Rng, size: Size) -> Array:
    """Entries uniform on (0, 1)."""
    return rng.random(size)


@builtin(revision=1)
def normal(rng: Rng, size: Size) -> Array:
    """Standard normal entries."""
    return rng.standard_normal(size)


@builtin(revision=1)
def orthogonal(rng: Rng, size: Size) -> Array:
    """Orthonormal columns, uniformly at random."""
    q, r = np.linalg.qr(rng.standard_normal(size))
    return np.asarray(q * np.sign(r.diagonal()))


@builtin(revision=1)
def identity(rng: Rng, size: Size) -> Array:
    """No mixing. Further channels are empty."""
    return np.eye(*size)


def _check_range(condition: float, up_to: float | None) -> None:
    if up_to is not None and up_to < condition:
        raise ValueError("up_to must not be below condition")


@builtin(revision=1, check=_check_range)
def conditioned(
    rng: Rng, size: Size, condition: Annotated[Finite, Field(ge=1)], up_to: Finite | None = None
) -> Array:
    """Random axes, with singular values falling geometrically from 1 to 1 / condition.

    With `up_to`, the condition number is uniform between the two.
    """
    if up_to is not None:
        condition = rng.uniform(condition, up_to)
    k = size[1]
    return np.asarray(
        orthogonal(rng, size) * np.geomspace(1, 1 / condition, k) @ orthogonal(rng, (k, k))
    )


@builtin(revision=1)
def rotation(rng: Rng, size: Size, angle: Finite = 45.0) -> Array:
    """Turns each channel towards the next by this many degrees, one pair after another."""
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    matrix = np.eye(*size)
    for row in range(size[0] - 1):
        matrix[row : row + 2] = np.array([[cos, -sin], [sin, cos]]) @ matrix[row : row + 2]
    return matrix


def _check_shape(matrix: Sequence[Sequence[float]], n_channels: int, n_components: int) -> None:
    if [len(row) for row in matrix] != [n_components] * n_channels:
        raise ValueError(f"the matrix must have {n_channels} rows of {n_components} numbers")


@builtin(revision=1, check=_check_shape)
def fixed(rng: Rng, size: Size, matrix: Sequence[Sequence[Finite]]) -> Array:
    """This matrix, with a row for each channel."""
    return np.array(matrix, dtype=float)


MIXINGS = named(uniform, normal, orthogonal, identity, conditioned, rotation, fixed)
