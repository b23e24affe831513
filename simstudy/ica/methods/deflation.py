"""FastICA by deflation, compiled. An iteration is bound by memory traffic, hence the layout.

The whitened data is an array of tiles, each holding WIDTH samples of every row, small enough to
stay in the first-level cache between its two uses. After each component a Householder reflection
turns that direction into the last row, which is dropped: the data shrinks, and no later iterate
needs projecting.
"""

from typing import Any

import numpy as np

from simstudy.ica.kernels.compiling import compiled, inlined
from simstudy.ica.kernels.draws import standard_normal
from simstudy.ica.kernels.products import TILE_WIDTH as WIDTH
from simstudy.ica.kernels.vectors import (
    add_products,
    aligned_empty,
    fma,
    load,
    store,
    total,
    zero,
)
from simstudy.ica.methods.contrasts import mean_slope, nonlinearity
from simstudy.numeric import Array, Rng

# Sums of this width take an eighth less time than 16 on AVX2, where loads are the limit.
LANES = 8
# Each lane adds up this many tiles in the data's precision before float64 takes over.
TILES_PER_SUM = 128


@inlined
def _project(tiles: Array, at: int, w: Array) -> Any:
    y = zero(tiles, WIDTH)
    for row in range(len(w)):
        y = fma(w[row], load(tiles, at + row * WIDTH, WIDTH), y)
    return y


@inlined
def _sweep(
    tiles: Array, n_tiles: int, w: Array, contrast: int, backwards: bool, lanes: Array, sums: Array
) -> float:
    """Put the sum of z g(w'z) in `sums`, and return that of the slopes."""
    rows = len(w)
    step = -rows * WIDTH if backwards else rows * WIDTH
    at = (n_tiles - 1) * rows * WIDTH if backwards else 0
    slope = 0.0
    for row in range(rows):
        sums[row] = 0.0
    y = _project(tiles, at, w)
    for first in range(0, n_tiles, TILES_PER_SUM):
        slopes = zero(tiles, WIDTH)
        for row in range(rows):
            store(lanes, row * LANES, zero(tiles, LANES))
        for tile in range(first, min(first + TILES_PER_SUM, n_tiles)):
            g, steepness = nonlinearity(y, contrast)
            slopes += steepness
            # The next tile is projected in the same loop, so that fetching overlaps arithmetic.
            ahead = at + step if tile + 1 < n_tiles else at
            y = zero(tiles, WIDTH)
            for row in range(rows):
                y = fma(w[row], load(tiles, ahead + row * WIDTH, WIDTH), y)
                z = load(tiles, at + row * WIDTH, WIDTH)
                store(lanes, row * LANES, add_products(load(lanes, row * LANES, LANES), z, g))
            at = ahead
        for row in range(rows):
            sums[row] += total(load(lanes, row * LANES, LANES))
        slope += total(slopes)
    return slope


@compiled
def _iterate(
    tiles: Array, n_samples: int, w: Array, contrast: int, tol: float, max_iter: int
) -> tuple[int, bool]:
    """Run the fixed-point iteration on `w` in place. Returns the count, and whether it settled."""
    rows = len(w)
    lanes, rounded = aligned_empty(rows * LANES, tiles), np.empty(rows, tiles.dtype)
    new = np.empty(rows)
    for iteration in range(max_iter):
        for row in range(rows):
            rounded[row] = w[row]
        # Turning round at each end starts on the tiles that are still in the cache.
        backwards = iteration % 2 == 0
        slopes = _sweep(tiles, -(-n_samples // WIDTH), rounded, contrast, backwards, lanes, new)
        slope = mean_slope(slopes, n_samples, contrast) * n_samples
        square = overlap = 0.0
        for row in range(rows):
            new[row] -= slope * w[row]
            square += new[row] * new[row]
            overlap += new[row] * w[row]
        if square == 0.0:
            return iteration + 1, False
        scale, sign, moved = 1 / np.sqrt(square), -1.0 if overlap < 0 else 1.0, 0.0
        for row in range(rows):
            step = new[row] * scale - sign * w[row]
            moved += step * step
            w[row] = new[row] * scale
        if moved < tol * tol:
            return iteration + 1, True
    return max_iter, False


@inlined
def _drop_direction(tiles: Array, n_samples: int, basis: Array, w: Array) -> None:
    """Reflect the data and `basis` so that `w` is their last row, and pack the other rows."""
    (rows, rank), last = basis.shape, len(basis) - 1
    found, sign = np.zeros(rank), 1.0 if w[last] >= 0 else -1.0
    for row in range(rows):
        for column in range(rank):
            found[column] += w[row] * basis[row, column]
    mirror, weights = np.empty(rows, tiles.dtype), np.empty(rows, tiles.dtype)
    for row in range(last):
        weight = w[row] / -(abs(w[last]) + 1)
        mirror[row], weights[row] = w[row], weight
        for column in range(rank):
            basis[row, column] += weight * (found[column] + sign * basis[last, column])
    mirror[last] = w[last] + sign
    for column in range(rank):
        basis[last, column] = found[column]
    for tile in range(-(-n_samples // WIDTH)):
        source, target = tile * rows * WIDTH, tile * last * WIDTH
        y = _project(tiles, source, mirror)
        for row in range(last):
            z = load(tiles, source + row * WIDTH, WIDTH)
            store(tiles, target + row * WIDTH, fma(weights[row], y, z))


@compiled
def _try_from(
    start: Array,
    tiles: Array,
    n_samples: int,
    basis: Array,
    contrast: int,
    tol: float,
    max_iter: int,
    is_last: bool,
) -> tuple[int, bool]:
    """Iterate from `start`. A result that is kept becomes the last row of `basis`."""
    w, square = np.zeros(len(basis)), 0.0
    for column in range(len(start)):
        for row in range(len(w)):
            w[row] += basis[row, column] * start[column]
    for row in range(len(w)):
        square += w[row] * w[row]
    for row in range(len(w)):
        w[row] /= np.sqrt(square)
    count, converged = _iterate(tiles, n_samples, w, contrast, tol, max_iter)
    if converged or is_last:
        _drop_direction(tiles, n_samples, basis, w)
    return count, converged


def deflate(
    tiles: Array, n_samples: int, rng: Rng, contrast: int, tol: float, max_iter: int, tries: int
) -> tuple[Array, int, bool]:
    """Find a rotation of the whitened `tiles`, one row at a time. They are used up.

    Returns it, the most iterations that a row took, and whether every row converged. This loop is
    not compiled, since handing a generator to Numba costs more than a small fit.
    """
    rank = tiles.shape[1]
    basis, most, all_converged = np.eye(rank), 0, True
    for left, start in zip(range(rank, 1, -1), standard_normal(rng, rank, rank), strict=False):
        problem = tiles, n_samples, basis[:left], contrast, tol, max_iter
        iterations, converged = _try_from(start, *problem, tries == 1)
        for attempt in range(2, 0 if converged else tries + 1):
            count, converged = _try_from(
                standard_normal(rng, 1, rank)[0], *problem, attempt == tries
            )
            iterations += count
            if converged:
                break
        most, all_converged = max(most, iterations), all_converged and converged
    return basis[::-1], most, all_converged
