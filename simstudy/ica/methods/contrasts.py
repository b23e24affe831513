"""FastICA's nonlinearities g and their slopes, on SIMD vectors."""

from typing import Any, Literal, get_args

from simstudy.ica.kernels.compiling import inlined
from simstudy.ica.kernels.vectors import copysign, fma, maximum

Contrast = Literal["cube", "tanh", "gauss", "skew"]
CODES = {name: code for code, name in enumerate(get_args(Contrast))}
CUBE, TANH, GAUSS, SKEW = CODES.values()


@inlined
def _expm1(x: Any) -> Any:
    """exp(x) - 1 for x <= 0, to rounding error: a series at x / 64, then six doublings."""
    t = maximum(x, -40.0) * (1 / 64)
    series = fma(fma(fma(t, 1 / 362880, 1 / 40320), t, 1 / 5040), t, 1 / 720)
    series = fma(fma(fma(fma(series, t, 1 / 120), t, 1 / 24), t, 1 / 6), t, 1 / 2)
    e = fma(series * t, t, t)
    for _ in range(6):
        e = e * (e + 2.0)
    return e


@inlined
def nonlinearity(y: Any, contrast: int) -> tuple[Any, Any]:
    """g(y), and g'(y) less `mean_slope`'s constant. Both are 0 at 0, so padding adds nothing."""
    if contrast == CUBE:
        return y * y * y, y * 0.0
    if contrast == SKEW:
        return y * y, y * 0.0
    if contrast == TANH:
        e = _expm1(copysign(y + y, -1.0))
        g = copysign(e / (e + 2.0), y)
        return g, 0.0 - g * g
    e = _expm1(y * y * -0.5)
    g = fma(y, e, y)
    return g, e - y * g


@inlined
def mean_slope(summed: float, n_samples: int, contrast: int) -> float:
    """Return the mean of g'(y) from the sum of g'(y) - 1. It is 3 for `cube` and 0 for `skew`."""
    if contrast == CUBE:
        return 3.0
    if contrast == SKEW:
        return 0.0
    return 1.0 + summed / n_samples
