"""From uniform draws to the paper's distributions, in place.

NumPy's exp, log and tan are picked by the CPU, and its samplers call the C library's. So these have
Taylor series of their own, which are right to a few units in the last place.
"""

from math import factorial, pi, sqrt

import numpy as np

from simstudy.ica.kernels.compiling import compiled, inlined
from simstudy.ica.kernels.vectors import fma
from simstudy.numeric import Array

# Moves a draw from [0, 1) to the middle of its step, so that it is never at either end.
_HALF_STEP = 2.0**-54
# The second is what float64 leaves out of the first.
_LN2, _LN2_REST = 0.6931471805599453, 2.3190468138462996e-17
_SQRT_HALF_BITS = int(np.float64(sqrt(0.5)).view(np.int64))
# Adding this rounds a number to a whole one, which is then in the low bits. SIMD has no cast.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ATANH = tuple(2 / n for n in range(21, 0, -2))
_SINE = tuple((-1) ** (n // 2) / factorial(n) for n in range(21, 0, -2))
_EXP = tuple(1 / factorial(n) for n in range(13, -1, -1))


@inlined
def _bits(x: float) -> int:
    return np.float64(x).view(np.int64)  # type: ignore[return-value]


@inlined
def _with_bits(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = fma(value, x, coefficient)
    return value


@inlined
def _log(x: float) -> float:
    """Return log x. For x = m 2^e with m near 1, log m = 2 atanh((m - 1) / (m + 1))."""
    exponent = (_bits(x) - _SQRT_HALF_BITS) >> 52
    m = _with_bits(_bits(x) - (exponent << 52))
    s = (m - 1) / (m + 1)
    return (_with_bits(_ROUNDER_BITS + exponent) - _ROUNDER) * _LN2 + s * _polynomial(_ATANH, s * s)


@inlined
def _exp(x: float) -> float:
    x = min(max(x, -800.0), 800.0)
    shifted = x * (1 / _LN2) + _ROUNDER
    whole, exponent = shifted - _ROUNDER, _bits(shifted) - _ROUNDER_BITS
    near_one = _polynomial(_EXP, fma(whole, -_LN2_REST, fma(whole, -_LN2, x)))
    # In two steps, the result can overflow and underflow as it should.
    half = exponent >> 1
    return near_one * _with_bits((half + 1023) << 52) * _with_bits((exponent - half + 1023) << 52)


@inlined
def _sine_and_cosine(u: float) -> tuple[float, float]:
    """Return the sine and cosine of pi (u - 1/2), each accurate near its own zero."""
    centred = (u - 0.5) + _HALF_STEP
    angle, complement = pi * centred, pi * (0.5 - abs(centred))
    sine = angle * _polynomial(_SINE, angle * angle)
    return sine, complement * _polynomial(_SINE, complement * complement)


@compiled
def into_t1(draws: Array) -> None:
    for i in range(len(draws)):
        sine, cosine = _sine_and_cosine(draws[i])
        draws[i] = sine / cosine


@compiled
def into_t2(draws: Array) -> None:
    for i in range(len(draws)):
        centred = (draws[i] - 0.5) + _HALF_STEP
        tails = (draws[i] + _HALF_STEP) * ((1 - draws[i]) - _HALF_STEP)
        draws[i] = centred * np.sqrt(2 / tails)


@compiled
def into_exponential(draws: Array) -> None:
    for i in range(len(draws)):
        draws[i] = 0.0 - _log(1 - draws[i])


@compiled
def into_normal(first: Array, second: Array) -> None:
    """Box and Muller's transform. Doubling the angle makes it go all the way round."""
    for i in range(len(first)):
        radius = np.sqrt(0.0 - 2 * _log(1 - first[i]))
        sine, cosine = _sine_and_cosine(second[i])
        first[i] = radius * (2 * sine * cosine)
        second[i] = radius * ((cosine - sine) * (cosine + sine))


@compiled
def into_exp(draws: Array) -> None:
    for i in range(len(draws)):
        draws[i] = _exp(draws[i])


def standard_normal(rng: np.random.Generator, n_rows: int, n_columns: int) -> Array:
    count = n_rows * n_columns
    half = -(-count // 2)
    draws = rng.random(2 * half)
    into_normal(draws[:half], draws[half:])
    return draws[:count].reshape(n_rows, n_columns)
