"""Neural learning rules that take one sample at a time: nonlinear PCA and the bigradient rule."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from simstudy.functions import builtin
from simstudy.ica.kernels.compiling import compiled
from simstudy.ica.methods.symmetric import nearest_orthogonal
from simstudy.ica.model import Seed, Separation, checked
from simstudy.ica.whitening import whiten
from simstudy.numeric import Array, Count, Positive, Rng

Tails = Literal["auto", "light", "heavy"]
Whitening = Literal["batch", "adaptive"]
# How far the rules get depends on the steps taken, so an epoch goes through few samples again.
LEAST_STEPS = 10_000
# A result has converged if its outputs correlate less, and a Newton step would turn it less.
SETTLED = 0.1


@compiled
def _times(matrix: Array, vector: Array, out: Array) -> None:
    """Put `matrix @ vector` in `out`. At these sizes a call to BLAS costs more than the product."""
    for i in range(matrix.shape[0]):
        summed = 0.0
        for j in range(matrix.shape[1]):
            summed += matrix[i, j] * vector[j]
        out[i] = summed


@compiled
def _bounded(rate: float, v: Array) -> float:
    """Return a step size with step |v|^2 below 1, so that one outlier cannot overshoot."""
    square = 0.0
    for value in v:
        square += value * value
    return rate / (1 + rate * square)


@compiled
def _add_outer(matrix: Array, step: float, left: Array, right: Array) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] += step * left[i] * right[j]


@compiled
def _nonlinear_pca_epoch(w: Array, samples: Array, heavy: Array, rate: float) -> None:
    """W += step g(y) (v - W'g(y))'."""
    g, residual = np.empty(len(w)), np.empty(len(w))
    for v in samples:
        _times(w, v, g)
        for i in range(len(w)):
            g[i] = g[i] - np.tanh(g[i]) if heavy[i] else np.tanh(g[i])
        _times(w.T, g, residual)
        for j in range(len(w)):
            residual[j] = v[j] - residual[j]
        _add_outer(w, _bounded(rate, v), g, residual)


@compiled
def _bigradient_epoch(w: Array, samples: Array, heavy: Array, rate: float, alpha: float) -> None:
    """W += step g(y) v' + alpha (I - WW') W."""
    k = len(w)
    g, overlaps, pull = np.empty(k), np.empty(k), np.empty((k, k))
    for v in samples:
        _times(w, v, g)
        for i in range(k):
            g[i] = -np.tanh(g[i]) if heavy[i] else np.tanh(g[i])
            _times(w, w[i], overlaps)
            _times(w.T, overlaps, pull[i])
        for i in range(k):
            for j in range(k):
                w[i, j] += alpha * (w[i, j] - pull[i, j])
        _add_outer(w, _bounded(rate, v), g, v)


@compiled
def _whitening_epoch(matrix: Array, samples: Array, rate: float) -> None:
    """V -= step (vv' - I) V, with v = Vx."""
    v, back = np.empty(matrix.shape[0]), np.empty(matrix.shape[1])
    for x in samples:
        _times(matrix, x, v)
        _times(matrix.T, v, back)
        step = _bounded(rate, v)
        matrix *= 1 + step
        _add_outer(matrix, -step, v, back)


def _shuffled(samples: Array, rng: Rng) -> Array:
    passes = -(-LEAST_STEPS // len(samples))
    return np.concatenate([rng.permutation(samples) for _ in range(passes)])


def _has_settled(outputs: Array) -> bool:
    """Whether the outputs are near a fixed point of symmetric FastICA, which the rules share."""
    y, identity = outputs / outputs.std(axis=1, keepdims=True), np.eye(len(outputs))
    tanh, n_samples = np.tanh(y), y.shape[1]
    turn = nearest_orthogonal(tanh @ y.T / n_samples - identity * (1 - tanh**2).mean(axis=1))
    return all(abs(abs(each) - identity).max() < SETTLED for each in (turn, y @ y.T / n_samples))


def _whitened(
    data: Array, rng: Rng, how: Whitening, rates: Array, n_components: int | None
) -> tuple[Array, Array]:
    """Return the whitened samples, in rows, and the matrix that whitens them."""
    white, matrix = whiten(data, n_components)
    if how == "batch":
        return np.ascontiguousarray(white.T), matrix
    # The rule would grow a null direction without end, so it starts inside the subspace that is
    # kept, at random and with the channels at unit variance.
    centred = np.asarray(data, dtype=float) - np.mean(data, axis=0)
    sd = np.where(matrix.any(axis=0), centred.std(axis=0), 1.0)
    axes = matrix * sd / np.linalg.norm(matrix * sd, axis=1, keepdims=True)
    start = nearest_orthogonal(rng.standard_normal((len(axes), len(axes)))) @ axes / sd
    inputs, learnt = centred @ start.T, np.eye(len(start))
    for rate in rates:
        _whitening_epoch(learnt, _shuffled(inputs, rng), rate)
    return inputs @ learnt.T, learnt @ start


def _learn(
    epoch: Callable[[Array, Array, Array, float], None],
    data: Array,
    seed: Seed,
    tails: Tails,
    whitening: Whitening,
    rates: Array,
    n_components: int | None,
) -> Separation:
    rng = np.random.default_rng(seed)
    samples, matrix = _whitened(data, rng, whitening, rates, n_components)
    w = nearest_orthogonal(rng.standard_normal((len(matrix), len(matrix))))
    heavy = np.full(len(w), tails == "heavy")
    for rate in rates:
        if tails == "auto":
            # The test is for unit variance, and the rules let the outputs' scale drift.
            y = w @ samples.T
            y /= y.std(axis=1, keepdims=True)
            tanh = np.tanh(y)
            heavy = (1 - tanh**2 - y * tanh).mean(axis=1) > 0
        epoch(w, _shuffled(samples, rng), heavy, rate)
        if not abs(w).max() < 1e6:
            raise FloatingPointError("the weights diverged; lower the rate")
    return Separation(w @ matrix, _has_settled(w @ samples.T), len(rates))


@builtin(revision=2)
@checked
def nonlinear_pca(
    data: Array,
    rng: Seed = None,
    *,
    tails: Tails = "auto",
    whitening: Whitening = "batch",
    rate: Positive = 0.01,
    epochs: Count = 20,
    n_components: Count | None = None,
) -> Separation:
    """Oja's nonlinear PCA rule, with the step rate / (1 + epoch).

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the start, and of the order of the samples.
    tails : {"auto", "light", "heavy"}
        The kind of source that the nonlinearity suits. With auto, it is chosen for each component
        once an epoch.
    whitening : {"batch", "adaptive"}
        Whether to whiten at once, or to learn that sample by sample too.
    rate : float
        The learning rate of the first epoch.
    epochs : int
        The number of epochs. Each passes over the data often enough for 10,000 steps.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    rates = rate / np.arange(1, epochs + 1)
    return _learn(_nonlinear_pca_epoch, data, rng, tails, whitening, rates, n_components)


@builtin(revision=2)
@checked
def bigradient(
    data: Array,
    rng: Seed = None,
    *,
    tails: Tails = "auto",
    whitening: Whitening = "batch",
    rate: Positive = 0.01,
    epochs: Count = 20,
    alpha: Annotated[float, Field(ge=0.5, le=1)] = 0.5,
    n_components: Count | None = None,
) -> Separation:
    """The bigradient rule: a Hebbian step, and a pull of strength alpha towards orthogonality.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the start, and of the order of the samples.
    tails : {"auto", "light", "heavy"}
        The kind of source that the nonlinearity suits. With auto, it is chosen for each component
        once an epoch.
    whitening : {"batch", "adaptive"}
        Whether to whiten at once, or to learn that sample by sample too.
    rate : float
        The learning rate of the first epoch.
    epochs : int
        The number of epochs. Each passes over the data often enough for 10,000 steps.
    alpha : float
        The strength of the pull, from 0.5 to 1.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    rates = rate / np.arange(1, epochs + 1)
    return _learn(
        partial(_bigradient_epoch, alpha=alpha), data, rng, tails, whitening, rates, n_components
    )
