"""Making sources depend on each other. docs/extending.md says what each construction keeps."""

from typing import Literal

import numpy as np
from scipy import special

from simstudy.errors import FactorError
from simstudy.functions import BoundFunction
from simstudy.ica.kernels.products import mean_and_covariance, plain, product
from simstudy.numeric import Array, Rng, Size, drawn

Dependence = Literal["linear", "blend", "copula"]


def check_correlation(correlation: float, dependence: Dependence, k: int) -> None:
    lowest = 0 if dependence == "blend" else -1 / (k - 1)
    if not lowest <= correlation <= 1:
        raise FactorError(
            "correlation",
            f"{correlation:g} is impossible for {k} sources with {dependence} "
            f"dependence; the range is {lowest:.6g} to 1",
        )


def equicorrelation_factor(correlation: float, k: int) -> Array:
    """Return the Cholesky factor of an equicorrelation matrix, even where that is singular."""
    factor = np.zeros((k, k))
    explained = 0.0
    for j in range(k):
        if (left := 1 - explained) < 1e-14:
            break
        factor[j, j] = np.sqrt(left)
        factor[j + 1 :, j] = below = (correlation - explained) / factor[j, j]
        explained += below * below
    return factor


def dependent_sources(
    rng: Rng, source: BoundFunction, size: Size, correlation: float, dependence: Dependence
) -> Array:
    if correlation and dependence == "copula":
        return _copula(rng, source, size, correlation)
    sources = drawn(source, rng, size, shape=size)
    if not correlation:
        return sources
    if dependence == "linear":
        weights = equicorrelation_factor(correlation, size[1])
    else:
        weights = np.eye(size[1]) * (1 - correlation)
        weights[:, 0] = [1, *[correlation] * (size[1] - 1)]
    # Columns of one distribution need no scaling, and under heavy tails their SDs would add noise.
    if not source.hook("law"):
        sd = np.sqrt(mean_and_covariance(plain(sources))[1].diagonal())
        weights *= sd[:, None] / np.where(sd > 0, sd, np.inf)
    return product(sources, weights.T)


def _copula(rng: Rng, source: BoundFunction, size: Size, correlation: float) -> Array:
    scores = rng.standard_normal(size) @ equicorrelation_factor(correlation, size[1]).T
    quantile = source.hook("quantile")
    if quantile and (values := quantile(special.ndtr(scores))) is not None:
        return np.ascontiguousarray(values, dtype=float)
    # With no quantile function, a sample of the source is put in the order of the normal scores.
    ordered = np.sort(drawn(source, rng, size, shape=size), axis=0)
    if correlation == 1:
        ordered[:] = ordered[:, :1]
    return np.take_along_axis(ordered, scores.argsort(axis=0).argsort(axis=0), axis=0)
