"""Denoising by projection on leading components, in the data's space or in a kernel's."""

from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from simstudy.denoising.model import Denoised, Points
from simstudy.functions import Function, builtin
from simstudy.numeric import Array, Count, NonNegative, Positive, Rng

# The kernel matrix and its eigenvectors take about 32 n^2 bytes, and n^3 operations.
MAX_KERNEL_POINTS = 10_000


@builtin(revision=1)
def untreated(data: Points, rng: Rng | None = None) -> Denoised:
    """The noisy points as they are."""
    return Denoised(data.noisy)


@builtin(revision=1)
def pca(data: Points, rng: Rng | None = None, *, n_components: Count) -> Denoised:
    """Projection on the leading principal components.

    Parameters
    ----------
    data : Points
        The points to learn from, and those to clean.
    rng : numpy.random.Generator, optional
        It is not used, since the method draws nothing.
    n_components : int
        The number of components to keep.

    Returns
    -------
    Denoised
        The cleaned points.
    """
    mean = data.train.mean(axis=0)
    axes = np.linalg.svd(data.train - mean, full_matrices=False)[2][:n_components]
    return Denoised(
        mean + (data.noisy - mean) @ axes.T @ axes, scores=lambda x: (x - mean) @ axes.T
    )


def _check_size(n_train: int, n_test: int) -> None:
    if max(n_train, n_test) > MAX_KERNEL_POINTS:
        raise ValueError(
            f"its memory grows as the square of the points; the limit is {MAX_KERNEL_POINTS:,}"
        )


@builtin(revision=1, check=_check_size)
def kernel_pca(
    data: Points,
    rng: Rng | None = None,
    *,
    n_components: Count,
    kernel: Literal["gaussian", "polynomial"] = "gaussian",
    width: Positive = 1.0,
    degree: Count = 2,
    offset: NonNegative = 0.0,
    tol: Positive = 1e-5,
    max_iter: Count = 500,
) -> Denoised:
    """Projection in a kernel's feature space, and the pre-image by Mika's fixed-point iteration.

    Parameters
    ----------
    data : Points
        The points to learn from, and those to clean.
    rng : numpy.random.Generator, optional
        It is not used, since the method draws nothing.
    n_components : int
        The number of components to keep.
    kernel : {"gaussian", "polynomial"}
        The kernel, exp(-|x - y|^2 / c) or (x'y + offset)^degree.
    width : float
        The Gaussian kernel's c, as a multiple of the mean squared distance between points.
    degree, offset : int, float
        The polynomial kernel's constants.
    tol : float
        A pre-image has converged when its step is below this share of a typical distance.
    max_iter : int
        The most iterations for a pre-image.

    Returns
    -------
    Denoised
        The cleaned points.
    """
    train = data.train
    # At width 1, the mean squared distance between two training points.
    scale = width * 2 * train.var(axis=0).sum()

    def similarity(x: Array) -> Array:
        if kernel == "gaussian":
            return np.asarray(np.exp(-cdist(x, train, "sqeuclidean") / scale))
        return np.asarray((x @ train.T + offset) ** degree)

    def improve(z: Array, weights: Array) -> Array:
        if kernel == "gaussian":
            pulls = weights * similarity(z)
            return np.asarray(pulls @ train / pulls.sum(axis=1, keepdims=True))
        ratios = (z @ train.T + offset) / (np.vecdot(z, z)[:, None] + offset)
        # Undamped, the length of z overshoots by the factor degree - 1 at each step.
        return np.asarray(z + (weights * ratios ** (degree - 1) @ train - z) / degree)

    coefficients, scores = _components(similarity, train, n_components)
    weights = scores(data.noisy) @ coefficients.T
    weights += (1 - weights.sum(axis=1, keepdims=True)) / len(train)  # The features' mean.
    points, moving = data.noisy.copy(), np.arange(len(data.noisy))
    stuck = False
    for iteration in range(1, max_iter + 1):  # noqa: B007
        with np.errstate(all="ignore"):
            new = improve(points[moving], weights[moving])
            steps = np.linalg.norm(new - points[moving], axis=1)
        sound = np.isfinite(steps)
        stuck |= not sound.all()
        points[moving[sound]] = new[sound]
        moving = moving[sound & (steps > tol * np.sqrt(scale / width))]
        if not len(moving):
            break
    return Denoised(points, not (stuck or len(moving)), iteration, scores)


def _components(similarity: Function, train: Array, count: int) -> tuple[Array, Function]:
    """Return the unit axes as coefficients of the centred features, and the map to scores."""
    gram = similarity(train)
    means = gram.mean(axis=0)

    def centred(values: Array) -> Array:
        return np.asarray(values - means - values.mean(axis=1, keepdims=True) + means.mean())

    variances, axes = np.linalg.eigh(centred(gram))
    kept = np.flatnonzero(variances > 1e-12 * variances[-1])[::-1][:count]
    coefficients = axes[:, kept] / np.sqrt(variances[kept])
    return coefficients, lambda x: centred(similarity(x)) @ coefficients
