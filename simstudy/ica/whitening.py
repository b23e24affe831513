"""Whitening that drops null directions and ignores the channels' units."""

import numpy as np
from numpy.typing import DTypeLike

from simstudy.ica.compiled import compiled
from simstudy.numeric import Array

# The covariance squares the condition number. Up to this, whiteness is still good to float32.
MAX_SQUARED_CONDITION = 1e9
ROUNDING = 8 * np.finfo(float).eps
CHUNK_VALUES = 32_768


def chunks_of(data: Array) -> list[slice]:
    """Runs of samples that stay in the cache between centring and multiplying."""
    step = max(CHUNK_VALUES // data.shape[1], 256)
    return [slice(start, start + step) for start in range(0, len(data), step)]


@compiled
def _centred(data: Array, mean: Array) -> Array:
    """NumPy's broadcasting pays for each row, which is slow for a few channels."""
    result = np.empty(data.shape)
    for sample in range(data.shape[0]):
        for channel in range(data.shape[1]):
            result[sample, channel] = data[sample, channel] - mean[channel]
    return result


def mean_and_covariance(data: Array) -> tuple[Array, Array]:
    mean = np.ones(len(data)) @ data / len(data)
    covariance = np.zeros((len(mean), len(mean)))
    for chunk in chunks_of(data):
        centred = _centred(data[chunk], mean)
        covariance += centred.T @ centred
    return mean, covariance / len(data)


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
    data = np.ascontiguousarray(data, dtype=float)
    if data.ndim != 2 or len(data) < 2 or not data.size:
        raise ValueError(f"the data must be (n_samples >= 2, n_channels), not {data.shape}")
    with np.errstate(all="ignore"):
        mean, covariance = mean_and_covariance(data)
        matrix = _from_covariance(mean, covariance, min(len(data) - 1, n_components or len(data)))
    if matrix is None:
        matrix = _from_data(data)[:n_components]
    white = np.empty((len(matrix), len(data)), precision)
    for chunk in chunks_of(data):
        white[:, chunk] = matrix @ _centred(data[chunk], mean).T
    return white, matrix


@compiled
def _standardise(mean: Array, covariance: Array, sd: Array) -> bool:
    """Fill `sd` and make `covariance` a correlation matrix, if rounding and overflow allow."""
    for i in range(len(sd)):
        sd[i] = np.sqrt(covariance[i, i])
        if not max(1e-6 * abs(mean[i]), 1e-140) < sd[i] < 1e140:
            return False
    for i in range(len(sd)):
        for j in range(len(sd)):
            covariance[i, j] /= sd[i] * sd[j]
    return True


def _from_covariance(mean: Array, covariance: Array, most: int) -> Array | None:
    """The quick route, or None where it would be inaccurate."""
    sd = np.empty(len(mean))
    if not _standardise(mean, covariance, sd):
        return None
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = variances[::-1][:most], axes.T[::-1][:most]
    if variances[-1] * MAX_SQUARED_CONDITION < variances[0]:
        return None
    return np.asarray(axes / np.sqrt(variances)[:, None] / sd)


def _from_data(data: Array) -> Array:
    """The stable route, by QR. A direction is null if rounding alone could have made it."""
    if not np.isfinite(data).all():
        raise ValueError("the data holds NaN or infinite values")
    peak = np.maximum(abs(data).max(axis=0), np.finfo(float).tiny)
    centred = np.asfortranarray(data / peak)
    size = np.sqrt(np.mean(centred**2, axis=0))
    centred -= centred.mean(axis=0)
    sd = centred.std(axis=0)
    varies = sd > ROUNDING * size
    if not varies.any():
        raise ValueError("every channel is constant")
    triangle = np.linalg.qr(centred[:, varies] / sd[varies], mode="r")
    _, singular, axes = np.linalg.svd(triangle / np.sqrt(len(data)), full_matrices=False)
    kept = singular > ROUNDING * (singular[0] + abs(axes) @ (size[varies] / sd[varies]))
    kept[len(data) - 1 :] = False
    matrix = np.zeros((kept.sum(), data.shape[1]))
    matrix[:, varies] = axes[kept] / singular[kept, None] / (sd * peak)[varies]
    return matrix
