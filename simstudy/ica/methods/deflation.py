"""FastICA by deflation, compiled. An iteration is bound by memory traffic, hence the layout.

The whitened data is an array of tiles, each holding WIDTH samples of every row, small enough to
stay in the first-level cache between its two uses. After each component a Householder reflection
turns that direction into the last row, which is dropped: the data shrinks, and no later iterate
needs projecting. That is done in the next component's first sweep, which saves a pass.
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
    item,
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
def _reflect(tiles: Array, source: int, target: int, along: Any, mirror: Array, w: Array) -> Any:
    """Move a tile, reflected and without its last row. Returns its projection on `w`."""
    y = zero(tiles, WIDTH)
    for row in range(len(w)):
        z = fma(mirror[1, row], along, load(tiles, source + row * WIDTH, WIDTH))
        store(tiles, target + row * WIDTH, z)
        y = fma(w[row], z, y)
    return y


@inlined
def _sweep(
    tiles: Array,
    n_tiles: int,
    w: Array,
    contrast: int,
    backwards: bool,
    lanes: Array,
    sums: Array,
    mirror: Array,
    reflects: bool,
) -> float:
    """Put the sum of z g(w'z) in `sums`, and return that of the slopes.

    If it `reflects`, the tiles come with one more row, and it must go forwards.
    """
    rows = len(w)
    leading = mirror[0, : rows + 1] if reflects else w
    step = -rows * WIDTH if backwards else len(leading) * WIDTH
    at = (n_tiles - 1) * rows * WIDTH if backwards else 0
    slope = 0.0
    for row in range(rows):
        sums[row] = 0.0
    y = _project(tiles, at, leading)
    for first in range(0, n_tiles, TILES_PER_SUM):
        slopes = zero(tiles, WIDTH)
        for row in range(rows):
            store(lanes, row * LANES, zero(tiles, LANES))
        for tile in range(first, min(first + TILES_PER_SUM, n_tiles)):
            here = tile * rows * WIDTH if reflects else at
            if reflects:
                y = _reflect(tiles, at, here, y, mirror, w)
            g, steepness = nonlinearity(y, contrast)
            slopes += steepness
            # The next tile is projected in the same loop, so that fetching overlaps arithmetic.
            ahead = at + step if tile + 1 < n_tiles else at
            y = zero(tiles, WIDTH)
            for row in range(rows):
                y = fma(leading[row], load(tiles, ahead + row * WIDTH, WIDTH), y)
                z = load(tiles, here + row * WIDTH, WIDTH)
                store(lanes, row * LANES, add_products(load(lanes, row * LANES, LANES), z, g))
            if reflects:
                y = fma(leading[rows], load(tiles, ahead + rows * WIDTH, WIDTH), y)
            at = ahead
        for row in range(rows):
            sums[row] += total(load(lanes, row * LANES, LANES))
        slope += total(slopes)
    return slope


@compiled
def _iterate(
    tiles: Array,
    n_samples: int,
    w: Array,
    contrast: int,
    tol: float,
    max_iter: int,
    mirror: Array,
    reflects: bool,
) -> tuple[int, bool]:
    """Run the fixed-point iteration on `w` in place. Returns the count, and whether it settled."""
    rows, n_tiles = len(w), -(-n_samples // WIDTH)
    lanes, rounded = aligned_empty(rows * LANES, tiles), np.empty(rows, tiles.dtype)
    new = np.empty(rows)
    for iteration in range(max_iter):
        for row in range(rows):
            rounded[row] = w[row]
        # Turning round at each end starts on the tiles that are still in the cache.
        backwards, is_due = (iteration % 2 == 0) != reflects, reflects and iteration == 0
        slopes = _sweep(tiles, n_tiles, rounded, contrast, backwards, lanes, new, mirror, is_due)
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
def _drop_direction(basis: Array, w: Array, mirror: Array) -> None:
    """Reflect `basis` so that `w` is its last row. `mirror` gets the axis, and each row's share."""
    (rows, rank), last = basis.shape, len(basis) - 1
    found, sign = np.zeros(rank), 1.0 if w[last] >= 0 else -1.0
    for row in range(rows):
        for column in range(rank):
            found[column] += w[row] * basis[row, column]
    for row in range(last):
        weight = w[row] / -(abs(w[last]) + 1)
        mirror[0, row], mirror[1, row] = w[row], weight
        for column in range(rank):
            basis[row, column] += weight * (found[column] + sign * basis[last, column])
    mirror[0, last] = w[last] + sign
    for column in range(rank):
        basis[last, column] = found[column]


@inlined
def _projected(start: Array, basis: Array) -> Array:
    """Return `start` in the coordinates of `basis`, at unit length."""
    (rows, rank), square = basis.shape, 0.0
    w = np.empty(rows)
    # Four rows at a time, since one sum alone waits for each addition.
    for row in range(0, rows, 4):
        b, c, d = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
        s0 = s1 = s2 = s3 = 0.0
        for column in range(rank):
            s0 += item(basis, row * rank + column) * start[column]
            s1 += item(basis, b * rank + column) * start[column]
            s2 += item(basis, c * rank + column) * start[column]
            s3 += item(basis, d * rank + column) * start[column]
        w[row], w[b], w[c], w[d] = s0, s1, s2, s3
    for row in range(rows):
        square += w[row] * w[row]
    for row in range(rows):
        w[row] /= np.sqrt(square)
    return w


@compiled
def _try_from(
    starts: Array,
    basis: Array,
    tiles: Array,
    n_samples: int,
    contrast: int,
    tol: float,
    max_iter: int,
    mirror: Array,
    reflects: bool,
    is_last: bool,
) -> tuple[int, int, int]:
    """Find a row from each of `starts`, until one fails to converge, and put them at `basis`'s end.

    Returns how many converged, the most iterations of those, and the iterations of the other.
    """
    most = 0
    for index in range(len(starts)):
        left, is_due = basis[: len(basis) - index], reflects or index > 0
        w = _projected(starts[index], left)
        count, converged = _iterate(tiles, n_samples, w, contrast, tol, max_iter, mirror, is_due)
        if converged or is_last:
            _drop_direction(left, w, mirror)
        if not converged:
            return index, most, count
        most = max(most, count)
    return len(starts), most, 0


def deflate(
    tiles: Array, n_samples: int, rng: Rng, contrast: int, tol: float, max_iter: int, tries: int
) -> tuple[Array, int, bool]:
    """Find a rotation of the whitened `tiles`, one row at a time. They are used up.

    Returns it, the most iterations that a row took, and whether every row converged. This loop is
    not compiled, since handing a generator to Numba costs more than a small fit.
    """
    left = rank = tiles.shape[1]
    basis, starts, most, all_converged = np.eye(rank), standard_normal(rng, rank, rank), 0, True
    problem = tiles, n_samples, contrast, tol, max_iter, np.empty((2, rank), tiles.dtype)
    while left > 1:
        firsts = starts[rank - left : rank - 1]
        n_found, longest, spent = _try_from(firsts, basis[:left], *problem, left < rank, tries == 1)
        if (left := left - n_found) > 1:
            converged = 0
            for attempt in range(2, tries + 1):
                again = standard_normal(rng, 1, rank)
                converged, *counts = _try_from(
                    again, basis[:left], *problem, False, attempt == tries
                )
                spent += sum(counts)
                if converged:
                    break
            left, all_converged = left - 1, all_converged and bool(converged)
        most = max(most, longest, spent)
    return basis[::-1], most, all_converged
