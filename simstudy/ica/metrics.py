"""ICA metrics: each is `f(separation, truth) -> float`. docs/methods.md has the formulas."""

from math import fsum
from typing import Literal

import numpy as np

from simstudy.functions import builtin, named
from simstudy.ica.model import Separation, Truth
from simstudy.numeric import Array, Positive

_KERNEL_BLOCK_VALUES = 2**18


@builtin(revision=2)
def c_max(separation: Separation, truth: Truth) -> float:
    """The mean, over components, of the largest absolute correlation with a source.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.

    Returns
    -------
    float
        A value from 0 to 1, where 1 is perfect.
    """
    maxima = abs(truth.correlations(separation)).max(axis=0)
    return fsum(maxima.tolist()) / len(maxima)


@builtin(revision=2)
def c_cross(separation: Separation, truth: Truth) -> float:
    """The mean of all absolute correlations but each component's largest.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.

    Returns
    -------
    float
        A value from 0 to 1, where 0 is perfect.
    """
    matrix = abs(truth.correlations(separation))
    k, n_found = matrix.shape
    matrix[matrix.argmax(axis=0), np.arange(n_found)] = 0
    return float(fsum(matrix.sum(axis=0).tolist()) / ((k - 1) * n_found))


def _best_match(scores: Array) -> tuple[Array, Array]:
    from scipy.optimize import linear_sum_assignment  # Slow to load, and the paper does without.

    rows, columns = linear_sum_assignment(scores, maximize=True)
    return rows, columns


def _refuse_surplus(separation: Separation, truth: Truth) -> None:
    """Refuse more components than sources, since picking the best would reward guessing."""
    if separation.n_found > (k := truth.sources.shape[1]):
        raise ValueError(
            f"it has {separation.n_found} components for {k} sources; keep at most {k}"
        )


def _gains(separation: Separation, truth: Truth, standardise: bool) -> Array:
    _refuse_surplus(separation, truth)
    gains = abs(separation.unmixing @ truth.mixing)
    return np.asarray(gains * truth.source_sd if standardise else gains)


def _shares(gains: Array) -> Array:
    """Return the squared gains, scaled so that each component's sum to 1."""
    squares = gains**2
    return np.asarray(squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300))


@builtin(revision=2)
def mdi(separation: Separation, truth: Truth, standardise: bool = True) -> float:
    """The minimum distance index, from 0 (perfect) to 1. A missing component matches nothing.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.
    standardise : bool
        Whether to take the sources at unit variance. If not, it is the index of R's package JADE.

    Returns
    -------
    float
        The index.
    """
    shares = _shares(_gains(separation, truth, standardise))
    k = shares.shape[1]
    return float(np.sqrt(np.clip((k - shares[_best_match(shares)].sum()) / (k - 1), 0, 1)))


@builtin(revision=2)
def scaled_mdi(separation: Separation, truth: Truth) -> float:
    """n (k - 1) mdi^2, whose mean has a known limit for several methods.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.

    Returns
    -------
    float
        A value from 0 up, where 0 is perfect.
    """
    n, k = truth.sources.shape
    return float(n * (k - 1) * mdi(separation, truth) ** 2)


@builtin(revision=2)
def amari(separation: Separation, truth: Truth, standardise: bool = True) -> float:
    """Amari's index over 2k(k - 1), from 0 (perfect) to 1. A missing component is an even blend.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.
    standardise : bool
        Whether to take the sources at unit variance. If not, it is the index of R's package JADE.

    Returns
    -------
    float
        The index.
    """
    found = _gains(separation, truth, standardise)
    found = np.sqrt(_shares(found)) if standardise else found
    k = found.shape[1]
    gains = np.full((k, k), np.sqrt(np.mean(found**2)))
    gains[: len(found)] = found
    spill = sum((gains.sum(axis) / gains.max(axis) - 1).sum() for axis in (0, 1))
    return float(spill / (2 * k * (k - 1)))


@builtin(revision=2)
def mse(separation: Separation, truth: Truth) -> float:
    """Squared error on unit-variance sources, with order, sign and scale fitted; 1 if not found.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.

    Returns
    -------
    float
        A value from 0 to 1, where 0 is perfect.
    """
    _refuse_surplus(separation, truth)
    explained = truth.correlations(separation) ** 2
    return float(1 - explained[_best_match(explained)].sum() / len(explained))


@builtin(revision=2)
def ise(
    separation: Separation,
    truth: Truth,
    of: Literal["recovered", "mixed", "generated"] = "recovered",
    bandwidth: Positive | None = None,
) -> float:
    """Dependence: the integrated squared gap between a pair's density and its margins' product.

    Parameters
    ----------
    separation : Separation
        What a method found.
    truth : Truth
        The replication's sources and mixing.
    of : {"recovered", "mixed", "generated"}
        Whether to measure the components, the channels or the sources.
    bandwidth : float, optional
        The kernel's width on standardised columns; by default, n^(-1/6).

    Returns
    -------
    float
        The mean over pairs, which is near 0 for independent columns.
    """
    columns = {"generated": truth.sources, "mixed": truth.data}.get(of)
    columns = separation.transform(truth.data) if columns is None else columns
    n, k = columns.shape
    if k < 2:
        raise ValueError("ise needs two components, and one was found")
    width = bandwidth or n ** (-1 / 6)
    # Two Gaussian kernels of width h convolve to exp(-d^2 / 4h^2) / (2h sqrt(pi)).
    points = np.ascontiguousarray((columns / columns.std(axis=0)).T / (2 * width))
    joint, margins = np.zeros((k, k)), np.zeros((k, n))
    step = max(int(np.sqrt(_KERNEL_BLOCK_VALUES / k)), 16)
    for i in range(0, n, step):
        for j in range(0, n, step):
            kernel = np.exp(-((points[:, i : i + step, None] - points[:, None, j : j + step]) ** 2))
            joint += kernel.reshape(k, -1) @ kernel.reshape(k, -1).T / n**2
            margins[:, i : i + step] += kernel.sum(axis=2) / n
    means = margins.mean(axis=1)
    pairs = joint - 2 * margins @ margins.T / n + np.outer(means, means)
    return float(pairs[np.triu_indices(k, 1)].mean() / (4 * np.pi * width**2))


METRICS = named(c_cross, c_max, amari, mdi, scaled_mdi, mse, ise)
