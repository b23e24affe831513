import math
import warnings
from types import SimpleNamespace

import simstudy


def generate(rng, n, sd=1.0):
    return simstudy.Sample(rng.normal(0.5, sd, n), 0.5)


def mean(data, rng):
    return SimpleNamespace(value=data.mean(), converged=data[0] > 0, diagnostics={"n_iter": 3})


def picky(data, rng, share):
    if rng.random() < share:
        raise ValueError("not this one")
    warnings.warn("careful", stacklevel=1)
    return SimpleNamespace(value=data[0])


def error(estimate, truth):
    return estimate.value - truth


def root(estimate, truth):
    return math.sqrt(estimate.value)
