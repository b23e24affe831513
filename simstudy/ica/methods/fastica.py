"""FastICA: ours, and scikit-learn's as its peer."""

import warnings
from typing import Literal

import numpy as np

from simstudy.errors import require_extra
from simstudy.experiment import builtin
from simstudy.ica.methods.contrasts import CODES, Contrast
from simstudy.ica.methods.deflation import deflate
from simstudy.ica.methods.symmetric import rotate_together
from simstudy.ica.model import Seed, Separation, checked
from simstudy.ica.whitening import whiten
from simstudy.numeric import Array, Count, Positive

Algorithm = Literal["deflation", "symmetric"]
# Rounding in float32 moves an iterate by about 1e-7, which a tighter tolerance would notice.
TIGHTEST_FLOAT32_TOL = 1e-5


@builtin(revision=1)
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

    `data` is (n_samples, n_channels). A vector has converged when min |w -+ w_old| < `tol`.
    """
    precision = np.float32 if tol >= TIGHTEST_FLOAT32_TOL else np.float64
    white, whitening = whiten(data, n_components, precision)
    search = deflate if algorithm == "deflation" else rotate_together
    settings = (CODES[contrast], tol, max_iter, tries)
    rotation, n_iter, converged = search(white, np.random.default_rng(rng), *settings)
    return Separation(rotation @ whitening, converged, n_iter)


@builtin(revision=1, check=lambda: require_extra("sklearn", "sklearn"))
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
    """scikit-learn's FastICA, with the parameters and defaults of `fastica`."""
    require_extra("sklearn", "sklearn")
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    # scikit-learn would blow a null direction up into a component, so it is told the rank.
    rank = len(whiten(data, n_components, np.float32)[1])
    peer = FastICA(
        rank,
        algorithm="parallel" if algorithm == "symmetric" else "deflation",
        fun={"cube": "cube", "tanh": "logcosh", "gauss": "exp"}[contrast],
        tol=tol**2 / 2,  # It stops on 1 - |cos|.
        max_iter=max_iter,
        w_init=np.random.default_rng(rng).standard_normal((rank, rank)),
    )
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        peer.fit(data)
    # Its deflation never warns, so the iteration count is all there is to go by.
    return Separation(peer.components_, peer.n_iter_ < max_iter, peer.n_iter_)
