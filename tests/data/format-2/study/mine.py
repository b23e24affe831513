import math
import warnings

from simstudy import Estimate, Sample


def generate(rng, n, sd=1.0):
    return Sample(rng.normal(0.5, sd, n), 0.5)


def mean(data, rng, n):
    return Estimate(data.mean(), se=data.std(ddof=1) / n**0.5, df=n - 1, converged=data[0] > 0)


def picky(data, rng, share):
    if rng.random() < share:
        raise ValueError("not this one")
    warnings.warn("careful", stacklevel=1)
    return Estimate(data[0], lower=data.min(), upper=data.max())


def error(estimate, truth):
    return estimate.value - truth


def root(estimate, truth):
    return math.sqrt(estimate.value)


def widest(frame):
    return frame["estimate"].abs().max()
