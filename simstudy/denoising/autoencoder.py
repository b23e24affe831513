"""The five-layer autoencoder: input, tanh, linear bottleneck, tanh, linear output."""

from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

from simstudy.denoising.model import Denoised, Points
from simstudy.functions import builtin
from simstudy.numeric import Array, Count, NonNegative, Positive, Rng

_TANH_LAYERS = (0, 2)


def _layers(flat: Array, widths: list[int]) -> list[Array]:
    """Return views of `flat` as each layer's weights, with its biases as the last row."""
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
    pieces = np.split(flat, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _activations(layers: list[Array], x: Array) -> list[Array]:
    values = [x]
    for index, layer in enumerate(layers):
        summed = values[-1] @ layer[:-1] + layer[-1]
        values.append(np.tanh(summed) if index in _TANH_LAYERS else summed)
    return values


def loss_and_gradient(
    flat: Array, widths: list[int], x: Array, decay: float
) -> tuple[float, Array]:
    """Half the mean squared distance from input to output, plus the weight decay."""
    layers, gradient = _layers(flat, widths), decay * flat
    values = _activations(layers, x)
    error = (values[-1] - x) / len(x)
    loss = (np.vdot(error, error) * len(x) + decay * flat @ flat) / 2
    for index, slot in reversed(list(enumerate(_layers(gradient, widths)))):
        if index in _TANH_LAYERS:
            error = error * (1 - values[index + 1] ** 2)
        slot[:-1] += values[index].T @ error
        slot[-1] += error.sum(axis=0)
        error = error @ layers[index][:-1].T
    return float(loss), gradient


@builtin(revision=1)
def autoencoder(
    data: Points,
    rng: Rng | int | None = None,
    *,
    n_components: Count,
    hidden: Count = 32,
    decay: NonNegative = 3e-4,
    tol: Positive = 1e-6,
    max_iter: Count = 3000,
) -> Denoised:
    """A network with `n_components` bottleneck units, trained by L-BFGS to reproduce its input.

    Parameters
    ----------
    data : Points
        The points to learn from, and those to clean.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the starting weights.
    n_components : int
        The units of the bottleneck.
    hidden : int
        The units of each tanh layer.
    decay : float
        The penalty on the squared weights.
    tol : float
        Training stops when the loss falls by less than this in a step.
    max_iter : int
        The most iterations.

    Returns
    -------
    Denoised
        The cleaned points.
    """
    mean, scale = data.train.mean(axis=0), np.sqrt(data.train.var(axis=0).sum())
    widths = [len(mean), hidden, n_components, hidden, len(mean)]
    start = np.random.default_rng(rng).standard_normal(
        sum((a + 1) * b for a, b in pairwise(widths))
    )
    for layer in _layers(start, widths):
        layer /= np.sqrt(len(layer))
    fit = minimize(
        loss_and_gradient,
        start,
        (widths, (data.train - mean) / scale, decay),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": max_iter, "ftol": tol, "gtol": 0},
    )

    def through(x: Array) -> list[Array]:
        return _activations(_layers(fit.x, widths), (x - mean) / scale)

    return Denoised(
        mean + scale * through(data.noisy)[-1], fit.success, fit.nit, lambda x: through(x)[2]
    )
