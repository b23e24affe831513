"""FastICA by deflation, compiled. An iteration is bound by memory traffic, hence the layout.

The whitened data is a flat array of tiles, each holding WIDTH samples of every row, small enough to
stay in the first-level cache between its two uses. After each component a Householder reflection
turns that direction into the last row, which is dropped: the data shrinks, and no later iterate
needs projecting.
"""

from typing import Any

import numpy as np

from simstudy.ica.compiled import (
    LANES,
    aligned_zeros,
    compiled,
    fma,
    inlined,
    load,
    store,
    total,
    zero,
)
from simstudy.ica.methods.contrasts import mean_slope, nonlinearity
from simstudy.numeric import Array, Rng

# Two tiles of 100 rows must fit the first-level cache; at twice the width, the speed halves.
WIDTH = 2 * LANES
# Each lane adds up this many tiles in the data's precision before float64 takes over.
TILES_PER_SUM = 128


@inlined
def _row(tiles: Array, at: int) -> Any:
    return load(tiles, at), load(tiles, at + LANES)


@inlined
def _add_scaled(y: Any, weight: float, z: Any) -> Any:
    return fma(weight, z[0], y[0]), fma(weight, z[1], y[1])


@inlined
def _project(tiles: Array, at: int, w: Array) -> Any:
    y = zero(tiles), zero(tiles)
    for row in range(len(w)):
        y = _add_scaled(y, w[row], _row(tiles, at + row * WIDTH))
    return y


@compiled
def _tiled(white: Array) -> Array:
    rows, n_samples = white.shape
    n_tiles = -(-n_samples // WIDTH)
    tiles = aligned_zeros(n_tiles * rows * WIDTH, white)
    for tile in range(n_tiles):
        count = min(WIDTH, n_samples - tile * WIDTH)
        for row in range(rows):
            source, at = row * n_samples + tile * WIDTH, (tile * rows + row) * WIDTH
            for i in range(0, count - LANES + 1, LANES):
                store(tiles, at + i, load(white, source + i))
            for i in range(count - count % LANES, count):
                tiles[at + i] = white[row, tile * WIDTH + i]
    return tiles


@compiled
def _sweep(
    tiles: Array, n_tiles: int, w: Array, contrast: int, backwards: bool, lanes: Array, sums: Array
) -> float:
    """Put the sum of z g(w'z) in `sums`, and return that of the slopes."""
    rows = len(w)
    step = -rows * WIDTH if backwards else rows * WIDTH
    at = (n_tiles - 1) * rows * WIDTH if backwards else 0
    sums[:] = 0.0
    slope = 0.0
    slopes = zero(tiles)
    y = _project(tiles, at, w)
    for done in range(1, n_tiles + 1):
        g0, s0 = nonlinearity(y[0], contrast)
        g1, s1 = nonlinearity(y[1], contrast)
        slopes += s0 + s1
        # The next tile is projected in the same loop, so that fetching it overlaps the arithmetic.
        ahead = at + step if done < n_tiles else at
        y = zero(tiles), zero(tiles)
        for row in range(rows):
            y = _add_scaled(y, w[row], _row(tiles, ahead + row * WIDTH))
            z = _row(tiles, at + row * WIDTH)
            store(lanes, row * LANES, fma(z[1], g1, fma(z[0], g0, load(lanes, row * LANES))))
        at = ahead
        if done % TILES_PER_SUM == 0 or done == n_tiles:
            for row in range(rows):
                sums[row] += total(load(lanes, row * LANES))
                store(lanes, row * LANES, zero(tiles))
            slope += total(slopes)
            slopes = zero(tiles)
    return slope


@compiled
def _iterate(
    tiles: Array, n_samples: int, w: Array, contrast: int, tol: float, max_iter: int
) -> tuple[int, bool]:
    """Run the fixed-point iteration on `w` in place. Returns the count, and whether it settled."""
    rows = len(w)
    lanes, rounded, new = aligned_zeros(rows * LANES, tiles), w.astype(tiles.dtype), np.empty(rows)
    for iteration in range(max_iter):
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
        scale, sign, moved = 1 / np.sqrt(square), np.sign(overlap) or 1.0, 0.0
        for row in range(rows):
            moved += (new[row] * scale - sign * w[row]) ** 2
            w[row] = rounded[row] = new[row] * scale
        if moved < tol * tol:
            return iteration + 1, True
    return max_iter, False


@compiled
def _drop_direction(tiles: Array, n_samples: int, basis: Array, w: Array) -> None:
    """Reflect the data and `basis` so that `w` is their last row, and pack the other rows."""
    rows = len(w)
    mirror = w.copy()
    mirror[-1] += 1.0 if w[-1] >= 0 else -1.0
    scaled = mirror / -abs(mirror[-1])
    along = np.dot(mirror, basis)
    for row in range(rows - 1):
        for column in range(len(along)):
            basis[row, column] += scaled[row] * along[column]
    direction, weights = mirror.astype(tiles.dtype), scaled.astype(tiles.dtype)
    for tile in range(-(-n_samples // WIDTH)):
        source, target = tile * rows * WIDTH, tile * (rows - 1) * WIDTH
        y = _project(tiles, source, direction)
        for row in range(rows - 1):
            z = _add_scaled(_row(tiles, source + row * WIDTH), weights[row], y)
            store(tiles, target + row * WIDTH, z[0])
            store(tiles, target + row * WIDTH + LANES, z[1])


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
    w = np.dot(basis, start)
    w /= np.sqrt(np.dot(w, w))
    count, converged = _iterate(tiles, n_samples, w, contrast, tol, max_iter)
    if converged or is_last:
        found = np.dot(w, basis)
        _drop_direction(tiles, n_samples, basis, w)
        for column in range(len(found)):
            basis[-1, column] = found[column]
    return count, converged


def deflate(
    white: Array, rng: Rng, contrast: int, tol: float, max_iter: int, tries: int
) -> tuple[Array, int, bool]:
    """Find a rotation of `white` (rank, n_samples), one row at a time.

    Returns it, the most iterations that a row took, and whether every row converged. This loop is
    not compiled, since handing a generator to Numba costs more than a small fit.
    """
    rank, n_samples = white.shape
    tiles, basis = _tiled(white), np.eye(rank)
    most, all_converged = 0, True
    for left in range(rank, 1, -1):
        problem, iterations = (tiles, n_samples, basis[:left], contrast, tol, max_iter), 0
        for attempt in range(1, tries + 1):
            start = rng.standard_normal((rank,))
            count, converged = _try_from(start, *problem, attempt == tries)
            iterations += count
            if converged:
                break
        most, all_converged = max(most, iterations), all_converged and converged
    return basis[::-1].copy(), most, all_converged
