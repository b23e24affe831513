"""FastICA and the paper's metrics in plain float64 NumPy, sharing no code with the package."""

import numpy as np

CONTRASTS = {
    "cube": (lambda y: y**3, lambda y: 3 * y**2),
    "skew": (lambda y: y**2, lambda y: 2 * y),
    "tanh": (np.tanh, lambda y: 1 - np.tanh(y) ** 2),
    "gauss": (lambda y: y * np.exp(-(y**2) / 2), lambda y: (1 - y**2) * np.exp(-(y**2) / 2)),
}


def mixed(seed, n, k, draw="standard_exponential", **params):
    rng = np.random.default_rng(seed)
    sources, mixing = getattr(rng, draw)(size=(n, k), **params), rng.random((k, k))
    return sources, mixing, sources @ mixing.T


def step(w, z, contrast):
    g, slope = CONTRASTS[contrast]
    y = w @ z
    return g(y) @ z.T / z.shape[1] - slope(y).mean(axis=-1, keepdims=True) * w


def moved(new, old):
    return np.minimum(np.linalg.norm(new - old, axis=-1), np.linalg.norm(new + old, axis=-1)).max()


def deflation(z, starts, contrast="cube", tol=1e-4, max_iter=1000):
    """The rotation, the projected starts, and the most iterations that a row took."""
    found, projected, most = np.empty((0, len(z))), [], 0

    def unit(w):
        w = w - found.T @ (found @ w)
        return w / np.linalg.norm(w)

    for start in starts:
        w = unit(start)
        projected.append(w)
        for count in range(1, max_iter + 1):  # noqa: B007
            w, old = unit(step(w, z, contrast)), w
            if moved(w, old) < tol:
                break
        found, most = np.vstack([found, w]), max(most, count)
    return found, np.array(projected), most


def symmetric(z, start, contrast="cube", tol=1e-4, max_iter=1000):
    def orthogonal(w):
        left, _, right = np.linalg.svd(w)
        return left @ right

    w = orthogonal(start)
    for count in range(1, max_iter + 1):  # noqa: B007
        w, old = orthogonal(step(w, z, contrast)), w
        if moved(w, old) < tol:
            break
    return w, start, count


def correlations(sources, components):
    k = sources.shape[1]
    return abs(np.corrcoef(sources.T, components.T)[:k, k:])


def replication(rng, sources):
    """c_cross and c_max of one mixing and fit."""
    k = sources.shape[1]
    data = (sources - sources.mean(axis=0)) @ rng.random((k, k))
    z = np.linalg.svd(data, full_matrices=False)[0].T * np.sqrt(len(data))
    matrix = correlations(sources, (deflation(z, rng.standard_normal((k, k)))[0] @ z).T)
    maxima = matrix.max(axis=0)
    return (matrix.sum() - maxima.sum()) / (k * k - k), maxima.mean()
