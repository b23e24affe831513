"""Whitening that drops null directions and ignores the channels' units.

It uses the inverse Cholesky factor of the covariance. That squares the condition number, so where
the result is not yet white, it is whitened again.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from simstudy.ica.kernels.compiling import compiled
from simstudy.ica.kernels.products import LANES, mean_and_covariance, plain, product, tiled_product
from simstudy.ica.kernels.vectors import load, store
from simstudy.numeric import Array

# Rounding of this size may have made a direction: in our own sums, or in data of a coarser type.
ROUNDING = 8 * float(np.finfo(float).eps)
COARSE_ROUNDING = {
    np.dtype(kind): 2 * float(np.finfo(kind).eps) for kind in (np.float16, np.float32)
}
# Bounds on a variance, over the sum of the squared weights that gave it from standardised rows.
# Above the first, whiteness is good to float32. Below the second, few digits are known.
SOUND, KNOWN = 1e-8, 1e-12
# Each round of whitening again gains four digits or more.
MOST_ROUNDS = 8
_WAITING, _KEPT, _NULL = range(3)


@dataclass(frozen=True)
class Whitening:
    data: Array
    mean: Array
    sd: Array
    matrix: Array
    """The whitening matrix, with a row for each direction that is not null."""

    def tiles(self, precision: DTypeLike) -> Array:
        return tiled_product(self.matrix, self.data, self.mean, np.empty(0, precision))

    def leading(self, count: int | None) -> "Whitening":
        """Rotate to the axes of the correlation matrix, and keep the first `count` of them."""
        turn = np.linalg.svd(self.matrix * self.sd, full_matrices=False)[0].T[::-1][:count]
        return Whitening(self.data, self.mean, self.sd, turn @ self.matrix)


def whiten(
    data: Array, n_components: int | None = None, precision: DTypeLike = np.float64
) -> tuple[Array, Array]:
    """Centre and whiten data, along the leading axes of its correlation matrix.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    n_components : int, optional
        The most axes to keep. Those that rounding alone could have made are always dropped.
    precision : dtype
        The type of the whitened data.

    Returns
    -------
    white : array of shape (rank, n_samples)
        The whitened data, with a sample in each column.
    matrix : array of shape (rank, n_channels)
        The matrix that makes it from the centred data.
    """
    found = whitening_of(data, n_components).leading(n_components)
    rows = found.tiles(np.float64).transpose(1, 0, 2).reshape(len(found.matrix), -1)
    return np.ascontiguousarray(rows[:, : len(found.data)], precision), found.matrix


def rank_of(data: Array, most: int | None) -> int:
    return len(whitening_of(data, most).matrix[:most])


def _warn_of_shape(n_samples: int, n_channels: int, n_components: int | None) -> None:
    if n_samples < n_channels:
        warnings.warn(
            f"the data have {n_samples:,} samples of {n_channels:,} channels. If the channels are "
            "in rows, transpose them",
            stacklevel=3,
        )
    if n_components and n_components > n_channels:
        warnings.warn(
            f"n_components is {n_components}, but {n_channels} channels have no more than "
            f"{n_channels} components",
            stacklevel=3,
        )


def whitening_of(given: Array, n_components: int | None = None) -> Whitening:
    """Find the whitening of some data. `n_components` serves only to warn if it is too large."""
    data, rounding = plain(given), COARSE_ROUNDING.get(np.asarray(given).dtype, ROUNDING)
    if data.ndim != 2 or len(data) < 2 or not data.size:
        raise ValueError(f"the data must be (n_samples >= 2, n_channels), not {data.shape}")
    _warn_of_shape(len(data), data.shape[1], n_components)
    mean, covariance = mean_and_covariance(data)
    if covariance.diagonal().min() > 1e-280 and covariance.diagonal().max() < 1e280:
        return Whitening(data, mean, *_sd_and_matrix(data, mean, covariance, rounding))
    if not np.isfinite(data).all():
        raise ValueError("the data holds NaN or infinite values")
    # Squares have overflowed or vanished. A power of two scales each channel with no rounding.
    exponents = np.frexp(abs(data).max(axis=0))[1]
    scaled = np.ldexp(data, -exponents)
    mean, covariance = mean_and_covariance(scaled)
    sd, matrix = _sd_and_matrix(scaled, mean, covariance, rounding)
    return Whitening(
        data, np.ldexp(mean, exponents), np.ldexp(sd, exponents), np.ldexp(matrix, -exponents)
    )


def _sd_and_matrix(
    data: Array, mean: Array, covariance: Array, rounding: float
) -> tuple[Array, Array]:
    sd = np.sqrt(covariance.diagonal())
    noise, most = rounding * np.maximum(abs(mean), sd), len(data) - 1
    rows, is_null, is_white = _orthonormalise(covariance, noise, most)
    matrix, nulls = rows[~is_null], [rows[is_null]]
    for _ in range(MOST_ROUNDS):
        if is_white:
            break
        _, covariance = mean_and_covariance(product(data - mean, matrix.T))
        floors = product(abs(matrix), noise[:, None]).ravel()
        weights, is_null, is_white = _orthonormalise(covariance, floors, most)
        rows = product(weights, matrix)
        matrix, nulls = rows[~is_null], [*nulls, rows[is_null]]
    if not len(matrix):
        raise ValueError("every channel is constant")
    if len(matrix) == len(sd):
        return sd, matrix
    units = np.where(sd > 0, sd, 1.0)
    return sd, _shortest(matrix * units, np.vstack(nulls) * units) / units


def _shortest(matrix: Array, nulls: Array) -> Array:
    """Take the null directions out of the rows, so that no channel is favoured for its place."""
    weights, is_null, _ = _orthonormalise(product(nulls, nulls.T), np.zeros(len(nulls)), len(nulls))
    basis = product(weights[~is_null], nulls)
    return np.asarray(matrix - product(product(matrix, basis.T), basis))


@compiled
def _orthonormalise(covariance: Array, noise: Array, most: int) -> tuple[Array, Array, bool]:
    """Return the weights that take from each variable what the earlier ones explain of it.

    Also returns which are null, and whether the others are white. A variable is null if the `noise`
    could have made what is left of it, or if `most` others are white. If too little is left of it
    to tell, it waits for the next round.
    """
    k, width = len(covariance), 2 * len(covariance) + LANES
    # The correlations are on the left and the weights on the right, so one elimination does both.
    rows, scales, states = np.zeros((k, width)), np.zeros(k), np.zeros(k, np.int64)
    for i in range(k):
        sd = np.sqrt(covariance[i, i])
        scales[i], states[i] = (1 / sd, _WAITING) if sd > noise[i] else (1.0, _NULL)
    for i in range(k):
        for j in range(k):
            rows[i, j] = covariance[i, j] * scales[i] * scales[j]
        rows[i, k + i] = 1.0
    n_kept, is_white = 0, True
    for i in range(k):
        squares = floor = 0.0
        for j in range(i + 1):
            squares += rows[i, k + j] * rows[i, k + j]
            floor += abs(rows[i, k + j]) * noise[j] * scales[j]
        variance = rows[i, i]
        if states[i] == _NULL or max(variance, KNOWN * squares) <= floor * floor:
            states[i] = _NULL
        elif variance >= KNOWN * squares and n_kept < most:
            states[i], n_kept = _KEPT, n_kept + 1
            is_white &= variance >= SOUND * squares
            scale = 1 / np.sqrt(variance)
            for j in range(i, k + i + 1):
                rows[i, j] *= scale
            for other in range(k):
                if states[other] == _WAITING:
                    share = rows[other, i] * scale
                    # What lies beyond the pivot row's k + 1 entries is zero, up to the padding.
                    for j in range(i, k + i + 1, LANES):
                        at, taken = other * width + j, share * load(rows, i * width + j, LANES)
                        store(rows, at, load(rows, at, LANES) - taken)
    weights, is_null, is_full = np.empty((k, k)), np.empty(k, np.bool_), is_white and n_kept == most
    for i in range(k):
        is_null[i] = states[i] == _NULL or (states[i] == _WAITING and is_full)
        is_white &= is_null[i] or states[i] == _KEPT
        for j in range(k):
            weights[i, j] = rows[i, k + j] * scales[j]
    return weights, is_null, is_white
