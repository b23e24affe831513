"""Picard, from its authors' package, as a peer."""

import warnings

import numpy as np

from simstudy.errors import require_extra
from simstudy.functions import builtin
from simstudy.ica.methods.symmetric import nearest_orthogonal
from simstudy.ica.model import Seed, Separation, checked
from simstudy.ica.whitening import whiten
from simstudy.numeric import Array, Count, Positive


@builtin(revision=1, check=lambda: require_extra("picard", "picard"))
@checked
def picard(
    data: Array,
    rng: Seed = None,
    *,
    ortho: bool = True,
    tol: Positive = 1e-7,
    max_iter: Count = 500,
    n_components: Count | None = None,
) -> Separation:
    """Ablin, Cardoso and Gramfort's Picard, extended to light tails, from a random start.

    Parameters
    ----------
    data : array of shape (n_samples, n_channels)
        The mixed signals, with a sample in each row.
    rng : numpy.random.Generator or int, optional
        The generator or seed of the start.
    ortho : bool
        Whether to keep the components uncorrelated, as FastICA does. If not, it is like Infomax.
    tol : float
        It has converged when no entry of the gradient is above this.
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
    require_extra("picard", "picard")
    from picard import picard as peer

    white, whitening = whiten(data, n_components)
    if len(white) == 1:
        return Separation(whitening)
    start = nearest_orthogonal(np.random.default_rng(rng).standard_normal((len(white), len(white))))
    settings = {"ortho": ortho, "extended": True, "tol": tol, "max_iter": max_iter}
    # The package tells of a failure to converge only by a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, unmixing, _, n_iter = peer(
            white, whiten=False, w_init=start, return_n_iter=True, **settings
        )
    converged = not any("did not converge" in str(each.message) for each in caught)
    return Separation(unmixing @ whitening, converged, n_iter)
