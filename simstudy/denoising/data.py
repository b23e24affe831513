"""Data sets, each `f(rng, size)` with `size` points in rows, and noises, each `f(rng, clean)`."""

from functools import cache

import numpy as np

from simstudy.errors import require_extra
from simstudy.functions import builtin
from simstudy.numeric import Array, NonNegative, Proportion, Rng


@builtin(revision=1)
def parabola(rng: Rng, size: int, scatter: NonNegative = 0.2) -> Array:
    """x uniform on [-1, 1], and x^2 plus a normal whose SD is `scatter`."""
    x = rng.uniform(-1, 1, size)
    return np.column_stack([x, x**2 + scatter * rng.standard_normal(size)])


@cache
def _all_digits() -> Array:
    require_extra("sklearn", "sklearn")
    from sklearn.datasets import load_digits

    return np.asarray(load_digits().data / 8 - 1)


def _check_digits(n_train: int, n_test: int) -> None:
    if n_train + n_test > (count := len(_all_digits())):
        raise ValueError(f"there are {count:,} digits, fewer than n_train and n_test together")


@builtin(revision=1, check=_check_digits)
def digits(rng: Rng, size: int) -> Array:
    """scikit-learn's 8 x 8 handwritten digits, scaled to [-1, 1] and drawn without replacement."""
    return rng.choice(_all_digits(), size, replace=False)


@builtin(revision=1)
def gaussian(rng: Rng, clean: Array, sd: NonNegative = 0.5) -> Array:
    """Adds a normal to every coordinate."""
    return np.asarray(clean + sd * rng.standard_normal(clean.shape))


@builtin(revision=1)
def speckle(rng: Rng, clean: Array, share: Proportion = 0.2) -> Array:
    """Sets this share of the coordinates to -1 or 1."""
    return np.where(rng.random(clean.shape) < share, rng.choice([-1.0, 1.0], clean.shape), clean)
