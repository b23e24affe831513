import numpy as np

from simstudy.ica import whiten


def amuse(data, rng, n_components, lag=1):
    """Separates signals by their autocorrelation at one lag."""
    white, whitening = whiten(data, n_components)
    lagged = white[:, lag:] @ white[:, :-lag].T
    return np.linalg.eigh(lagged + lagged.T).eigenvectors.T @ whitening


def worst_match(separation, truth):
    """The best absolute correlation of the source that is recovered worst."""
    return abs(truth.correlations(separation)).max(axis=1).min()
