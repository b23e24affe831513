"""FastICA: ours, and scikit-learn's as its peer."""

import warnings
from typing import Literal

import numpy as np

from simstudy.errors import require_extra
from simstudy.functions import builtin
from simstudy.ica.kernels.products import product
from simstudy.ica.methods.contrasts import CODES, Contrast
from simstudy.ica.methods.deflation import deflate
from simstudy.ica.methods.symmetric import rotate_together
from simstudy.ica.model import Seed, Separation, checked
from simstudy.ica.whitening import rank_of, whiten, whitening_of
from simstudy.numeric import Array, Count, Positive

Algorithm = Literal["deflation", "symmetric"]
# Rounding in float32 moves an iterate by about 1e-7, which a tighter tolerance would notice.
TIGHTEST_FLOAT32_TOL = 1e-5


@builtin(revision=2)
@checked
def fastica(
    data: Array,
    rng: Seed = None,
    *,
    algorithm: Algorithm = "deflation",
    contrast: Contrast = "cube",
    tol: Positive = 1e-4,
    max_iter: Count = 1000,
    tries: Count = 6,
    n_components: Count | None = None,
) -> Separation:
    """FastICA, by default with the settings that reproduce the paper.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the random starts.
    algorithm : {"deflation", "symmetric"}
        Whether to find the vectors one at a time, or all together.
    contrast : {"cube", "tanh", "gauss", "skew"}
        The nonlinearity g(y): y^3, tanh y, y exp(-y^2 / 2) or y^2. On heavy tails, tanh and gauss
        do better than cube.
    tol : float
        A vector has converged when an iteration moves it by less than this, apart from its sign.
    max_iter : int
        The most iterations from one start.
    tries : int
        The most starts. After the last, the iterate is kept and `converged` is false.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.ica import fastica
    >>> rng = np.random.default_rng(0)
    >>> sources = rng.laplace(size=(5000, 2))
    >>> data = sources @ rng.random((2, 3))
    >>> fit = fastica(data, rng, contrast="tanh")
    >>> fit.unmixing.shape, fit.converged
    ((2, 3), True)
    >>> correlations = np.corrcoef(sources.T, fit.transform(data).T)[:2, 2:]
    >>> abs(correlations).max(axis=1).round(2)
    array([1., 1.])
    """
    precision = np.float32 if tol >= TIGHTEST_FLOAT32_TOL else np.float64
    rng, settings = np.random.default_rng(rng), (CODES[contrast], tol, max_iter, tries)
    if algorithm == "symmetric":
        white, matrix = whiten(data, n_components, precision)
        rotation, n_iter, converged = rotate_together(white, rng, *settings)
        return Separation(rotation @ matrix, converged, n_iter)
    # The starts favour no direction, so any whitening will do unless axes are to be left out.
    found = whitening_of(data, n_components)
    if n_components and n_components < len(found.matrix):
        found = found.leading(n_components)
    rotation, n_iter, converged = deflate(found.tiles(precision), len(found.data), rng, *settings)
    return Separation(product(rotation, found.matrix), converged, n_iter)


@builtin(revision=2, check=lambda: require_extra("sklearn", "sklearn"))
@checked
def sklearn_fastica(
    data: Array,
    rng: Seed = None,
    *,
    algorithm: Algorithm = "deflation",
    contrast: Literal["cube", "tanh", "gauss"] = "cube",
    tol: Positive = 1e-4,
    max_iter: Count = 1000,
    n_components: Count | None = None,
) -> Separation:
    """scikit-learn's FastICA, with the parameters and defaults of `fastica`.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the random starts.
    algorithm : {"deflation", "symmetric"}
        Whether to find the vectors one at a time, or all together.
    contrast : {"cube", "tanh", "gauss"}
        The nonlinearity, as in `fastica`.
    tol : float
        A vector has converged when an iteration moves it by less than this, apart from its sign.
    max_iter : int
        The most iterations. A fit that needs them all counts as not converged.
    n_components : int, optional
        The most components to find; by default, the rank of the data.

    Returns
    -------
    Separation
        The `unmixing` matrix (n_found, n_channels), `converged` and `n_iter`. Its `transform` gives
        the components.
    """
    require_extra("sklearn", "sklearn")
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    # scikit-learn would blow a null direction up into a component, so it is told the rank.
    rank = rank_of(data, n_components)
    peer = FastICA(
        rank,
        algorithm="parallel" if algorithm == "symmetric" else "deflation",
        fun={"cube": "cube", "tanh": "logcosh", "gauss": "exp"}[contrast],
        tol=tol**2 / 2,  # scikit-learn's tolerance is on 1 - |cos|.
        max_iter=max_iter,
        w_init=np.random.default_rng(rng).standard_normal((rank, rank)),
    )
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        peer.fit(data)
    # scikit-learn's deflation never warns, so only the count of iterations shows a failure.
    return Separation(peer.components_, peer.n_iter_ < max_iter, peer.n_iter_)
