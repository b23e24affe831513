"""Sources: each is `f(rng, size, **params)`, returning (n_samples, n_components)."""

from collections import ChainMap
from collections.abc import Mapping

from simstudy.functions import Function, named
from simstudy.ica.sources import bach_jordan, combined, dependent, distributions, files, signals
from simstudy.ica.sources.from_scipy import ScipyDistributions

_OURS = named(
    distributions.t,
    distributions.exponential,
    distributions.lognormal,
    distributions.normal,
    distributions.uniform,
    distributions.laplace,
    distributions.weibull,
    combined.mixture,
    combined.each,
    combined.any_of,
    bach_jordan.bach_jordan,
    dependent.ar,
    dependent.multivariate_t,
    signals.chirp,
    signals.sawtooth,
    signals.sine,
    signals.square,
    signals.brownian,
    files.csv,
    files.images,
)
SOURCES: Mapping[str, Function] = ChainMap(_OURS, ScipyDistributions())  # type: ignore[arg-type]
