"""Extended Infomax: maximum likelihood by the natural gradient, on the whole sample at once."""

import numpy as np

from simstudy.functions import builtin
from simstudy.ica.methods.symmetric import nearest_orthogonal
from simstudy.ica.model import Seed, Separation, checked
from simstudy.ica.whitening import whiten
from simstudy.numeric import Array, Count, Positive

_HALVINGS = 30


def _loss(unmixing: Array, y: Array, signs: Array) -> float:
    """Minus the log-likelihood, for densities proportional to exp(-y^2 / 2) / cosh(y)^sign."""
    size = abs(y)
    log_cosh = (size + np.log1p(np.exp(-2 * size))).mean(axis=1)
    return float(
        np.vdot(y, y) / (2 * y.shape[1]) + signs @ log_cosh - np.linalg.slogdet(unmixing)[1]
    )


@builtin(revision=2)
@checked
def infomax(
    data: Array,
    rng: Seed = None,
    *,
    tol: Positive = 1e-6,
    max_iter: Count = 2000,
    n_components: Count | None = None,
) -> Separation:
    """Natural-gradient Infomax, extended to sub-Gaussian sources.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the random starts.
    tol : float
        It has converged when every entry of the gradient is below this.
    max_iter : int
        The most iterations.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    white, whitening = whiten(data, n_components)
    k, n = white.shape
    unmixing = nearest_orthogonal(np.random.default_rng(rng).standard_normal((k, k)))
    y = unmixing @ white
    step, signs, loss, last = 0.5, np.zeros(k), np.inf, np.zeros((k, k))
    for iteration in range(max_iter):
        tanh = np.tanh(y)
        cross, covariance = tanh @ y.T / n, y @ y.T / n
        peaked = (1 - np.vecdot(tanh, tanh) / n) * covariance.diagonal() >= cross.diagonal()
        old_signs, signs = signs, np.where(peaked, 1.0, -1.0)
        gradient = np.eye(k) - signs[:, None] * cross - covariance
        if abs(gradient).max() < tol:
            return Separation(unmixing @ whitening, True, iteration)
        if (signs != old_signs).any():
            loss, step = _loss(unmixing, y, signs), 0.5
        else:
            # Barzilai and Borwein's step length; a fixed one takes many times the iterations.
            change = last - gradient
            curvature = np.vdot(last, change)
            step *= curvature / np.vdot(change, change) if curvature > 0 else 2
        for _ in range(_HALVINGS):
            trial = unmixing + step * gradient @ unmixing
            y = trial @ white
            if (trial_loss := _loss(trial, y, signs)) <= loss:
                break
            step /= 2
        else:
            return Separation(unmixing @ whitening, False, iteration)
        unmixing, loss, last = trial, trial_loss, gradient
    return Separation(unmixing @ whitening, False, max_iter)
