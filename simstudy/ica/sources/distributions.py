"""Our own distributions. Each has a quantile function, for the copula."""

import numpy as np
from scipy import special

from simstudy.experiment import builtin
from simstudy.ica.compiled import compiled
from simstudy.numeric import Array, Finite, Positive, Rng, Size

# Moves a draw from [0, 1) to the middle of its step, so that it is never at either end.
_HALF_STEP = 2.0**-54
# Numba's samplers give NumPy's values, up to three times faster, but cost more to call.
_COMPILED_FROM = 4096


@compiled
def _standard_normal(rng: Rng, size: Size) -> Array:
    return rng.standard_normal(size)


@compiled
def _standard_exponential(rng: Rng, size: Size) -> Array:
    return rng.standard_exponential(size)


@compiled
def _into_t2(uniforms: Array) -> None:
    for i in range(len(uniforms)):
        centred = (uniforms[i] - 0.5) + _HALF_STEP
        tails = (uniforms[i] + _HALF_STEP) * ((1 - uniforms[i]) - _HALF_STEP)
        uniforms[i] = centred * np.sqrt(2 / tails)


@builtin(revision=1, quantile=lambda u, df: special.stdtrit(df, u))
def t(rng: Rng, size: Size, df: Positive) -> Array:
    """Student's t."""
    if df not in (1, 2):
        return rng.standard_t(df, size)
    # The paper's two cases have closed-form quantiles, which draw several times faster.
    draws = rng.random(size)
    if df == 2:
        _into_t2(draws.reshape(-1))
        return draws
    draws -= 0.5
    draws *= np.pi
    return np.tan(draws, out=draws)


@builtin(revision=1, quantile=lambda u, rate: -np.log1p(-u) / rate)
def exponential(rng: Rng, size: Size, rate: Positive = 1.0) -> Array:
    """Exponential, with mean 1 / rate."""
    is_large = size[0] * size[1] >= _COMPILED_FROM
    draws = _standard_exponential(rng, size) if is_large else rng.standard_exponential(size)
    return draws if rate == 1 else draws / rate


@builtin(revision=1, quantile=lambda u, mean, sd: mean + sd * special.ndtri(u))
def normal(rng: Rng, size: Size, mean: Finite = 0.0, sd: Positive = 1.0) -> Array:
    """Normal."""
    is_large = size[0] * size[1] >= _COMPILED_FROM
    draws = _standard_normal(rng, size) if is_large else rng.standard_normal(size)
    return draws if (mean, sd) == (0, 1) else mean + sd * draws


@builtin(revision=1, quantile=lambda u, mu, sigma: np.exp(mu + sigma * special.ndtri(u)))
def lognormal(rng: Rng, size: Size, mu: Finite = 0.0, sigma: Positive = 1.0) -> Array:
    """The exponential of a normal with mean mu and SD sigma."""
    draws = normal(rng, size, mu, sigma)
    return np.exp(draws, out=draws)


def _check_ends(low: float, high: float) -> None:
    if low >= high:
        raise ValueError("low must be below high")


@builtin(revision=1, quantile=lambda u, low, high: low + (high - low) * u, check=_check_ends)
def uniform(rng: Rng, size: Size, low: Finite = 0.0, high: Finite = 1.0) -> Array:
    """Uniform."""
    return rng.uniform(low, high, size)


def _laplace_quantile(u: Array, loc: float, scale: float) -> Array:
    return np.asarray(loc - scale * np.sign(u - 0.5) * np.log(2 * np.minimum(u, 1 - u)))


@builtin(revision=1, quantile=_laplace_quantile)
def laplace(rng: Rng, size: Size, loc: Finite = 0.0, scale: Positive = 1.0) -> Array:
    """Laplace, or double exponential."""
    return rng.laplace(loc, scale, size)


@builtin(revision=1, quantile=lambda u, shape, scale: scale * (-np.log1p(-u)) ** (1 / shape))
def weibull(rng: Rng, size: Size, shape: Positive, scale: Positive = 1.0) -> Array:
    """Weibull."""
    return scale * rng.weibull(shape, size)
