"""Symmetric FastICA: BLAS on chunks that fit the cache, and a compiled nonlinearity."""

import numpy as np

from simstudy.ica.kernels.compiling import compiled
from simstudy.ica.kernels.vectors import aligned_empty, load, store, total, zero
from simstudy.ica.methods.contrasts import mean_slope, nonlinearity
from simstudy.numeric import Array, Rng

MAX_CHUNK, LANES = 1024, 16


def nearest_orthogonal(matrix: Array) -> Array:
    """Return the orthogonal matrix nearest to M, which is (M M')^(-1/2) M."""
    squares, axes = np.linalg.eigh(matrix @ matrix.T)
    if squares[0] > 1e-6 * squares[-1]:
        return np.asarray((axes / np.sqrt(squares)) @ (axes.T @ matrix))
    # Slower, but it does not square the condition number.
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def chunked(white: Array) -> Array:
    """Return the whitened data as (n_chunks, rank, width), padded with zeros."""
    rank, n_samples = white.shape
    n_chunks = -(-n_samples // MAX_CHUNK)
    width = LANES * -(-n_samples // (n_chunks * LANES))
    chunks = aligned_empty(n_chunks * rank * width, white).reshape(n_chunks, rank, width)
    chunks[:] = 0
    for index, chunk in enumerate(chunks):
        part = white[:, index * width : (index + 1) * width]
        chunk[:, : part.shape[1]] = part
    return chunks


@compiled
def moments(chunks: Array, n_samples: int, rotation: Array, contrast: int) -> tuple[Array, Array]:
    """The means of g(y) z' and of g'(y), where y = rotation z."""
    _, rank, width = chunks.shape
    rounded = rotation.astype(chunks.dtype)
    y = aligned_empty(rank * width, chunks).reshape(rank, width)
    sums, slopes = np.zeros((rank, rank)), np.zeros(rank)
    for index in range(len(chunks)):
        np.dot(rounded, chunks[index], y)
        for row in range(rank):
            summed = zero(chunks, LANES)
            for at in range(row * width, (row + 1) * width, LANES):
                g, slope = nonlinearity(load(y, at, LANES), contrast)
                store(y, at, g)
                summed += slope
            slopes[row] += total(summed)
        product = np.dot(y, chunks[index].T)
        for row in range(rank):
            for column in range(rank):
                sums[row, column] += product[row, column] / np.float64(n_samples)
    for row in range(rank):
        slopes[row] = mean_slope(slopes[row], n_samples, contrast)
    return sums, slopes


def rotate_together(
    white: Array, rng: Rng, contrast: int, tol: float, max_iter: int, tries: int
) -> tuple[Array, int, bool]:
    """Find a rotation of `white` (rank, n_samples). Returns it, the iterations, and success."""
    rank, n_samples = white.shape
    chunks = chunked(white)
    for attempt in range(tries):
        rotation = nearest_orthogonal(rng.standard_normal((rank, rank)))
        for iteration in range(1, max_iter + 1):
            means, slopes = moments(chunks, n_samples, rotation, contrast)
            old, rotation = rotation, nearest_orthogonal(means - slopes[:, None] * rotation)
            # For unit vectors, min |w -+ old|^2 = 2 - 2 |w'old|, but that form cancels.
            step = rotation - np.copysign(1.0, np.vecdot(rotation, old))[:, None] * old
            if np.vecdot(step, step).max() < tol * tol:
                return rotation, attempt * max_iter + iteration, True
    return rotation, tries * max_iter, False
