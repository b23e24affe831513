"""The denoising experiment: learn from one set of points, and clean a noisy held-out one."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from simstudy.denoising.autoencoder import autoencoder
from simstudy.denoising.data import digits, gaussian, parabola, speckle
from simstudy.denoising.drawing import draw
from simstudy.denoising.model import Denoised, Points, as_denoised
from simstudy.denoising.projections import kernel_pca, pca, untreated
from simstudy.experiment import Experiment, Sample
from simstudy.functions import BoundFunction, builtin, named
from simstudy.numeric import Array, Count, Rng, drawn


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
