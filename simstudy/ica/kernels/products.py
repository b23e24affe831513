"""Matrix products in float64, in place of BLAS, which picks its order of summing by the CPU."""

from typing import Any

import numpy as np

from simstudy.ica.kernels.compiling import compiled, inlined
from simstudy.ica.kernels.vectors import aligned_empty, fma, item, load, store, zero
from simstudy.numeric import Array

# A block of sums this size just fits AVX2's registers.
ROWS, LANES = 6, 8
# Two tiles of 100 rows must fit the first-level cache.
TILE_WIDTH = 32
# A covariance adds up this many samples at a time, and then adds up those sums.
CHUNK = 128


@inlined
def _padded(count: int, step: int) -> int:
    return -(-count // step) * step


@inlined
def _block(
    a: Array, a_at: int, row_step: int, a_step: int, b: Array, b_at: int, b_step: int, depth: int
) -> Any:
    """Return ROWS x LANES entries of a product. Each is one running sum of `depth` terms."""
    s0 = s1 = s2 = s3 = s4 = s5 = zero(b, LANES)
    for index in range(depth):
        at, lanes = a_at + index * a_step, load(b, b_at + index * b_step, LANES)
        s0 = fma(item(a, at), lanes, s0)
        s1 = fma(item(a, at + row_step), lanes, s1)
        s2 = fma(item(a, at + 2 * row_step), lanes, s2)
        s3 = fma(item(a, at + 3 * row_step), lanes, s3)
        s4 = fma(item(a, at + 4 * row_step), lanes, s4)
        s5 = fma(item(a, at + 5 * row_step), lanes, s5)
    return s0, s1, s2, s3, s4, s5


@inlined
def _put(block: Any, count: int, out: Array, at: int, step: int) -> None:
    """Store the first `count` rows of a block."""
    for row in range(ROWS):
        if row < count:
            store(out, at + row * step, block[row])


@inlined
def _cleared(size: int, like: Array) -> Array:
    array = aligned_empty(size, like)
    for index in range(size):
        array[index] = 0.0
    return array


@inlined
def _with_rows_padded(matrix: Array, first: int) -> Array:
    """Return the rows from `first` on, and then zeros up to a whole block."""
    width = matrix.shape[1]
    padded = _cleared(_padded(len(matrix) - first, ROWS) * width, matrix)
    for index in range((len(matrix) - first) * width):
        padded[index] = item(matrix, first * width + index)
    return padded


@compiled
def _product(a: Array, b: Array) -> Array:
    (n_rows, depth), width = a.shape, b.shape[1]
    panels = _cleared(_padded(width, LANES) * depth, a)
    for index in range(depth):
        for column in range(width):
            panels[(column // LANES * depth + index) * LANES + column % LANES] = b[index, column]
    whole = n_rows - n_rows % ROWS
    rest, out = _with_rows_padded(a, whole), np.empty(n_rows * width + LANES)
    flat = a.reshape(-1)
    for row in range(0, n_rows, ROWS):
        source, at = (flat, row * depth) if row < whole else (rest, 0)
        # The last panel spills into the next row, so it goes first and is overwritten there.
        for column in range(_padded(width, LANES) - LANES, -1, -LANES):
            block = _block(source, at, depth, 1, panels, column * depth, LANES, depth)
            _put(block, n_rows - row, out, row * width + column, width)
    return out[: n_rows * width].reshape(n_rows, width)


def plain(array: Array) -> Array:
    """Return the one type of array that the kernels take, so that none is compiled twice."""
    array = np.ascontiguousarray(array, dtype=float)
    return array if array.flags.writeable and array.flags.aligned else array.copy()


def product(a: Array, b: Array) -> Array:
    a, b = plain(a), plain(b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != len(b):
        raise ValueError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    return _product(a, b)


@inlined
def _mean(data: Array) -> Array:
    """Return the columns' means, summed from the first sample so that a constant's is exact."""
    n_samples, width = data.shape
    mean = _cleared(width, data)
    for sample in range(n_samples):
        for column in range(width):
            mean[column] += data[sample, column] - data[0, column]
    for column in range(width):
        mean[column] = data[0, column] + mean[column] / n_samples
    return mean


@compiled
def mean_and_covariance(data: Array) -> tuple[Array, Array]:
    """Return both moments of a `plain` array with a sample in each row. The divisor is n."""
    (n_samples, width), mean = data.shape, _mean(data)
    step = _padded(width, LANES)
    centred, sums = _cleared(CHUNK * step + ROWS, data), _cleared((width + ROWS) * step, data)
    for first in range(0, n_samples, CHUNK):
        count = min(CHUNK, n_samples - first)
        for sample in range(count):
            for column in range(width):
                value = item(data, (first + sample) * width + column) - mean[column]
                store(centred, sample * step + column, value)
        for row in range(0, width, ROWS):
            for column in range(0, min(row + ROWS, width), LANES):
                block = _block(centred, row, 1, step, centred, column, step, count)
                for index in range(ROWS):
                    at = (row + index) * step + column
                    store(sums, at, load(sums, at, LANES) + block[index])
    covariance = np.empty((width, width))
    for row in range(width):
        for column in range(row + 1):
            covariance[row, column] = covariance[column, row] = (
                sums[row * step + column] / n_samples
            )
    return mean, covariance


@compiled
def tiled_product(matrix: Array, data: Array, mean: Array, like: Array) -> Array:
    """Return `matrix` times each centred sample, as (n_tiles, n_rows, TILE_WIDTH) of `like`'s type.

    The last tile is filled up with zeros. A lower triangular matrix takes half the time.
    """
    (n_rows, width), n_samples = matrix.shape, len(data)
    weights, depths = _with_rows_padded(matrix, 0), np.zeros(n_rows // ROWS + 1, np.int64)
    for row in range(n_rows):
        for column in range(depths[row // ROWS], width):
            if matrix[row, column] != 0:
                depths[row // ROWS] = column + 1
    n_tiles = -(-n_samples // TILE_WIDTH)
    tiles = aligned_empty(n_tiles * n_rows * TILE_WIDTH, like)
    across = _cleared(width * LANES, data)
    flat = data.reshape(-1)
    for first in range(0, n_tiles * TILE_WIDTH, LANES):
        for lane in range(LANES):
            # A sample that is not there is the mean, and so gives zeros.
            source, start = (
                (flat, (first + lane) * width) if first + lane < n_samples else (mean, 0)
            )
            for column in range(width):
                store(across, column * LANES + lane, item(source, start + column) - mean[column])
        at = first // TILE_WIDTH * n_rows * TILE_WIDTH + first % TILE_WIDTH
        for row in range(0, n_rows, ROWS):
            block = _block(weights, row * width, width, 1, across, 0, LANES, depths[row // ROWS])
            _put(block, n_rows - row, tiles, at + row * TILE_WIDTH, TILE_WIDTH)
    return tiles.reshape(n_tiles, n_rows, TILE_WIDTH)
