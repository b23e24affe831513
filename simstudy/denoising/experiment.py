"""The denoising experiment: learn from one set of points, and clean a noisy held-out one.

A data set is `f(rng, size)`, which returns `size` points in rows, and a noise is `f(rng, clean)`.
"""

from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from simstudy.denoising.autoencoder import autoencoder
from simstudy.denoising.drawing import draw
from simstudy.denoising.model import Denoised, Points, as_denoised
from simstudy.denoising.projections import kernel_pca, pca, untreated
from simstudy.errors import require_extra
from simstudy.experiment import Experiment, Sample
from simstudy.functions import BoundFunction, builtin, named
from simstudy.numeric import Array, Count, NonNegative, Proportion, Rng, drawn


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


@builtin(revision=1)
def generate(
    rng: Rng,
    dataset: BoundFunction,
    n_components: Count = 1,
    noise: Any = "gaussian",
    n_train: Annotated[int, Field(ge=2)] = 300,
    n_test: Count = 100,
    training: Literal["clean", "noisy"] = "clean",
) -> Sample:
    """Clean points, split into a training and a held-out set. `n_components` is for the methods."""
    clean = drawn(dataset, rng, n_train + n_test, shape=(n_train + n_test, None))
    noisy = drawn(noise, rng, clean.copy(), shape=clean.shape)
    train = (clean if training == "clean" else noisy)[:n_train]
    return Sample(Points(train, noisy[n_train:]), clean[n_train:])


@builtin(revision=1)
def mse(denoised: Denoised, clean: Array) -> float:
    """The mean squared error of a coordinate, on the held-out points."""
    return float(np.mean((denoised.points - clean) ** 2))


DENOISING = Experiment(
    generate,
    components={
        "dataset": named(parabola, digits),
        "noise": named(gaussian, speckle),
        "method": named(untreated, pca, kernel_pca, autoencoder),
        "metric": named(mse),
    },
    methods=["untreated", "pca", "kernel_pca", "autoencoder"],
    metrics=["mse"],
    cost=lambda n_train: 1e-3 * n_train,
    memory=lambda n_train, n_test: 8 * 64 * 6 * (n_train + n_test),
    accept=as_denoised,
    draw=draw,
    layout=["n_components"],
    titles={"n_components": "Components", "method": "Method", "mse": "squared error"},
)
