"""Our own distributions, each with a quantile function, and its scipy.stats twin for theory."""

import numpy as np
from scipy import special

from simstudy.functions import builtin
from simstudy.ica.kernels import draws
from simstudy.ica.laws import frozen
from simstudy.numeric import Array, Finite, Positive, Rng, Size


@builtin(revision=2, quantile=lambda u, df: special.stdtrit(df, u), law=lambda df: frozen("t", df))
def t(rng: Rng, size: Size, df: Positive) -> Array:
    """Student's t."""
    if df not in (1, 2):
        return rng.standard_t(df, size)
    # The paper's two cases have closed-form quantiles, which draw several times faster.
    values = rng.random(size)
    (draws.into_t1 if df == 1 else draws.into_t2)(values.reshape(-1))
    return values


@builtin(
    revision=2,
    quantile=lambda u, rate: -np.log1p(-u) / rate,
    law=lambda rate: frozen("expon", scale=1 / rate),
)
def exponential(rng: Rng, size: Size, rate: Positive = 1.0) -> Array:
    """Exponential, with mean 1 / rate."""
    values = rng.random(size)
    draws.into_exponential(values.reshape(-1))
    return values if rate == 1 else values / rate


@builtin(
    revision=2,
    quantile=lambda u, mean, sd: mean + sd * special.ndtri(u),
    law=lambda mean, sd: frozen("norm", mean, sd),
)
def normal(rng: Rng, size: Size, mean: Finite = 0.0, sd: Positive = 1.0) -> Array:
    """Normal."""
    values = draws.standard_normal(rng, *size)
    return values if (mean, sd) == (0, 1) else mean + sd * values


@builtin(
    revision=2,
    quantile=lambda u, mu, sigma: np.exp(mu + sigma * special.ndtri(u)),
    law=lambda mu, sigma: frozen("lognorm", sigma, scale=np.exp(mu)),
)
def lognormal(rng: Rng, size: Size, mu: Finite = 0.0, sigma: Positive = 1.0) -> Array:
    """The exponential of a normal with mean mu and SD sigma."""
    values = normal(rng, size, mu, sigma)
    draws.into_exp(values.reshape(-1))
    return values


def _check_ends(low: float, high: float) -> None:
    if low >= high:
        raise ValueError("low must be below high")


@builtin(
    revision=2,
    quantile=lambda u, low, high: low + (high - low) * u,
    check=_check_ends,
    law=lambda low, high: frozen("uniform", low, high - low),
)
def uniform(rng: Rng, size: Size, low: Finite = 0.0, high: Finite = 1.0) -> Array:
    """Uniform."""
    # NumPy's own rounds this once or twice, as its compiler chose.
    return low + (high - low) * rng.random(size)


def _laplace_quantile(u: Array, loc: float, scale: float) -> Array:
    return np.asarray(loc - scale * np.sign(u - 0.5) * np.log(2 * np.minimum(u, 1 - u)))


@builtin(
    revision=1, quantile=_laplace_quantile, law=lambda loc, scale: frozen("laplace", loc, scale)
)
def laplace(rng: Rng, size: Size, loc: Finite = 0.0, scale: Positive = 1.0) -> Array:
    """Laplace, or double exponential."""
    return rng.laplace(loc, scale, size)


@builtin(
    revision=1,
    quantile=lambda u, shape, scale: scale * (-np.log1p(-u)) ** (1 / shape),
    law=lambda shape, scale: frozen("weibull_min", shape, scale=scale),
)
def weibull(rng: Rng, size: Size, shape: Positive, scale: Positive = 1.0) -> Array:
    """Weibull."""
    return scale * rng.weibull(shape, size)
