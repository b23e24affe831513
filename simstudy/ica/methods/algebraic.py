"""Methods that diagonalise moment matrices: PCA, FOBI and JADE."""

import numpy as np

from simstudy.functions import builtin
from simstudy.ica.kernels.compiling import compiled
from simstudy.ica.model import Seed, Separation, checked
from simstudy.ica.whitening import rank_of, whiten
from simstudy.numeric import Array, Count, Positive

# JADE's cumulants take 8 k^4 bytes to build, 330 MB here, and one sweep over them grows as k^5.
MAX_JADE_COMPONENTS = 80


@builtin(revision=2)
@checked
def pca(
    data: Array, rng: Seed = None, *, standardise: bool = False, n_components: Count | None = None
) -> Separation:
    """Principal components, of the correlation matrix if `standardise`.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        It is not used, since the method draws nothing.
    standardise : bool
        Whether to scale each channel to unit variance first.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    rank = rank_of(data, n_components)
    centred = np.asarray(data, dtype=float) - np.mean(data, axis=0)
    scale = np.ones(centred.shape[1])
    if standardise:
        scale = np.where(np.ptp(centred, axis=0) > 0, centred.std(axis=0), np.inf)
    axes = np.linalg.svd(np.linalg.qr(centred / scale, mode="r"), full_matrices=False)[2]
    return Separation(axes[:rank] / scale)


@builtin(revision=2)
@checked
def fobi(data: Array, rng: Seed = None, *, n_components: Count | None = None) -> Separation:
    """Fourth-order blind identification. It needs sources of different kurtosis.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        It is not used, since the method draws nothing.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    white, whitening = whiten(data, n_components)
    axes = np.linalg.eigh(white * (white**2).sum(axis=0) @ white.T)[1]
    return Separation(axes.T[::-1] @ whitening)


def _check_jade(n_components: int | None, n_channels: int = 0) -> None:
    if (k := min(n_components or n_channels, n_channels)) > MAX_JADE_COMPONENTS:
        raise ValueError(
            f"JADE's memory grows as k^4, to {8 * k**4 / 1e9:,.1f} GB for {k} components, and its "
            f"time as k^5; the limit is {MAX_JADE_COMPONENTS} components"
        )


@builtin(revision=2, check=_check_jade)
@checked
def jade(
    data: Array,
    rng: Seed = None,
    *,
    tol: Positive = 1e-6,
    max_iter: Count = 200,
    n_components: Count | None = None,
) -> Separation:
    """Joint diagonalisation of the fourth-order cumulant matrices, by Jacobi rotations.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        It is not used, since the method draws nothing.
    tol : float
        It has converged when every angle of a sweep is below this.
    max_iter : int
        The most sweeps.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    white, whitening = whiten(data, n_components)
    _check_jade(None, len(white))
    rotation = np.eye(len(white))
    cumulants = _cumulant_matrices(white)
    for sweep in range(1, max_iter + 1):
        if _jacobi_sweep(cumulants, rotation, tol):
            return Separation(rotation @ whitening, True, sweep)
    return Separation(rotation @ whitening, False, max_iter)


def _cumulant_matrices(white: Array) -> Array:
    """Return a k x k cumulant matrix for each pair i <= j, weighted to stand for j, i too."""
    k, n = white.shape
    i, j = np.triu_indices(k)
    pairs = np.arange(len(i))
    moments = np.zeros((len(i), len(i)))
    for start in range(0, n, 1024):
        products = white[i, start : start + 1024] * white[j, start : start + 1024]
        moments += products @ products.T
    moments /= n
    moments[np.ix_(i == j, i == j)] -= 1
    moments[pairs, pairs] -= np.where(i == j, 2, 1)
    moments *= np.where(i == j, 1, np.sqrt(2))
    position = np.empty((k, k), dtype=int)
    position[i, j] = position[j, i] = pairs
    return np.ascontiguousarray(moments[position])


@compiled
def _turn(a: Array, b: Array, cos: float, sin: float) -> None:
    for index in range(len(a)):
        a[index], b[index] = cos * a[index] + sin * b[index], cos * b[index] - sin * a[index]


@compiled
def _jacobi_sweep(matrices: Array, rotation: Array, tol: float) -> bool:
    """Turn each plane by its best angle. Returns whether every angle was below `tol`."""
    k, settled = len(rotation), True
    for p in range(k - 1):
        for q in range(p + 1, k):
            on = off = 0.0
            for m in range(matrices.shape[2]):
                gap, cross = matrices[p, p, m] - matrices[q, q, m], 2 * matrices[p, q, m]
                on += gap * gap - cross * cross
                off += 2 * gap * cross
            angle = np.arctan2(off, on) / 4
            if abs(angle) >= tol:
                settled = False
                cos, sin = np.cos(angle), np.sin(angle)
                _turn(rotation[p], rotation[q], cos, sin)
                for other in range(k):
                    _turn(matrices[p, other], matrices[q, other], cos, sin)
                for other in range(k):
                    _turn(matrices[other, p], matrices[other, q], cos, sin)
    return settled
