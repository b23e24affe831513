"""Two 95% confidence intervals for a normal mean."""

import numpy as np
from scipy import special


def generate(rng, n, mu=0.0):
    return rng.normal(mu, 1, n)


def t_interval(data, rng, n, mu):
    return scores(data, special.stdtrit(n - 1, 0.975), mu)


def z_interval(data, rng, mu):
    return scores(data, special.ndtri(0.975), mu)


def scores(data, quantile, mu):
    mean, half_width = data.mean(), quantile * data.std(ddof=1) / np.sqrt(len(data))
    return {
        "error": mean - mu,
        "squared_error": (mean - mu) ** 2,
        "covers": abs(mean - mu) <= half_width,
        "rejects": abs(mean) > half_width,
    }
