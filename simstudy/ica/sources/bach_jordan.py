"""The 18 densities of Bach and Jordan, J. Mach. Learn. Res. 3 (2002), with their own parameters."""

from typing import Literal, get_args

import numpy as np

from simstudy.functions import builtin
from simstudy.ica.laws import Law, frozen
from simstudy.numeric import Array, Rng, Size

Density = Literal[
    "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r"
]
_DEGREES = {"a": 3, "d": 5}
_PLAIN = {"b": "laplace", "c": "uniform", "e": "expon"}
# The weights, means and SDs of each mixture's parts, which are normal, but Laplace in f.
_MIXTURES = {
    "f": ([1, 1], [-1, 1], [0.5] * 2),
    "g": ([1, 1], [-0.5, 0.5], [0.15] * 2),
    "h": ([1, 1], [-0.5, 0.5], [0.4] * 2),
    "i": ([1, 1], [-0.5, 0.5], [0.5] * 2),
    "j": ([1, 3], [-0.5, 0.5], [0.15] * 2),
    "k": ([1, 2], [-0.7, 0.5], [0.4] * 2),
    "l": ([1, 2], [-0.7, 0.5], [0.5] * 2),
    "m": ([1, 2, 2, 1], [-1, -0.33, 0.33, 1], [0.16] * 4),
    "n": ([1, 2, 2, 1], [-1, -0.2, 0.2, 1], [0.2, 0.3, 0.3, 0.2]),
    "o": ([1, 2, 2, 1], [-0.7, -0.2, 0.2, 0.7], [0.2, 0.3, 0.3, 0.2]),
    "p": ([1, 1, 2, 1], [-1, 0.3, -0.3, 1.1], [0.2] * 4),
    "q": ([1, 3, 2, 0.5], [-1, -0.2, 0.3, 1], [0.2, 0.3, 0.2, 0.2]),
    "r": ([1, 2, 2, 1], [-0.8, -0.2, 0.2, 0.5], [0.22, 0.3, 0.3, 0.2]),
}
_LAPLACE_SCALE = 0.5**0.5


def _standard_parts(density: str) -> tuple[Array, Array, Array]:
    weights, means, sds = (np.array(each, dtype=float) for each in _MIXTURES[density])
    weights /= weights.sum()
    means -= weights @ means
    sd = np.sqrt(weights @ (means**2 + sds**2))
    return weights, means / sd, sds / sd


def _drawn(rng: Rng, size: Size, density: str) -> Array:
    if df := _DEGREES.get(density):
        return np.asarray(rng.standard_t(df, size) * np.sqrt((df - 2) / df))
    if density == "b":
        return rng.laplace(0, _LAPLACE_SCALE, size)
    if density == "c":
        return rng.uniform(-(3**0.5), 3**0.5, size)
    if density == "e":
        return rng.standard_exponential(size) - 1
    weights, means, sds = _standard_parts(density)
    parts = rng.choice(len(weights), size, p=weights)
    noise = _drawn(rng, size, "b") if density == "f" else rng.standard_normal(size)
    return np.asarray(means[parts] + sds[parts] * noise)


def _laws(count: int, density: str) -> list[Law] | None:
    if density == "any":
        return None
    if df := _DEGREES.get(density):
        return [Law([frozen("t", df, scale=np.sqrt((df - 2) / df))])] * count
    if plain := _PLAIN.get(density):
        mean, sd = frozen(plain).mean(), frozen(plain).std()
        return [Law([frozen(plain, -mean / sd, 1 / sd)])] * count
    weights, means, sds = _standard_parts(density)
    kind, scales = ("laplace", sds * _LAPLACE_SCALE) if density == "f" else ("norm", sds)
    parts = [frozen(kind, *pair) for pair in zip(means, scales, strict=True)]
    return [Law(parts, weights.tolist())] * count


@builtin(revision=1, laws=_laws)
def bach_jordan(rng: Rng, size: Size, density: Density | Literal["any"]) -> Array:
    """One of Bach and Jordan's densities a to r, at unit variance. `any` picks for each column."""
    if density != "any":
        return _drawn(rng, size, density)
    picks = rng.choice(get_args(Density), size[1])
    return np.hstack([_drawn(rng, (size[0], 1), str(pick)) for pick in picks])
