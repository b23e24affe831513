"""The ICA experiment: draw sources, mix them, and add noise."""

from typing import Annotated, Any

from pydantic import Field

from simstudy.errors import FactorError
from simstudy.experiment import Experiment, Sample
from simstudy.functions import BoundFunction, builtin, named
from simstudy.ica.dependence import Dependence, check_correlation, dependent_sources
from simstudy.ica.drawing import draw
from simstudy.ica.kernels.products import product
from simstudy.ica.methods.algebraic import fobi, jade, pca
from simstudy.ica.methods.fastica import fastica, sklearn_fastica
from simstudy.ica.methods.infomax import infomax
from simstudy.ica.methods.learning import bigradient, nonlinear_pca
from simstudy.ica.methods.picard import picard
from simstudy.ica.metrics import METRICS
from simstudy.ica.mixing import MIXINGS
from simstudy.ica.model import Truth, as_separation, missed_sources
from simstudy.ica.sources import SOURCES
from simstudy.ica.theory import of_scaled_mdi
from simstudy.numeric import Finite, NonNegative, Proportion, Rng, drawn

AtLeastTwo = Annotated[int, Field(ge=2)]


def _is_whole(count: float) -> bool:
    return abs(count - round(count)) < 1e-9


def _n_outliers(rng: Rng, expected: float) -> int:
    """Round the `expected` count up or down at random, so that the share holds on average."""
    return round(expected) if _is_whole(expected) else int(expected + rng.random())


def _conditions(n_samples: int, outliers: float = 0.0) -> dict[str, str]:
    """Add to the cache key where outliers are counted at random, so that only those rows change."""
    return {} if _is_whole(outliers * n_samples) else {"the rounding of outliers": "at random"}


@builtin(revision=2, conditions=_conditions)
def generate(
    rng: Rng,
    source: BoundFunction,
    n_samples: AtLeastTwo,
    n_components: AtLeastTwo,
    correlation: Finite = 0.0,
    dependence: Dependence = "linear",
    mixing: Any = "uniform",
    n_channels: AtLeastTwo | None = None,
    noise: NonNegative = 0.0,
    outliers: Proportion = 0.0,
    outlier_size: NonNegative = 5.0,
) -> Sample:
    """Sources, mixed into channels, with noise and outliers in units of each channel's SD."""
    sources = dependent_sources(rng, source, (n_samples, n_components), correlation, dependence)
    shape = (n_channels or n_components, n_components)
    matrix = drawn(mixing, rng, shape, shape=shape)
    data = product(sources, matrix.T)
    if not (noise or outliers):
        return Sample(data, Truth(sources, matrix, data, noiseless=True))
    sd = data.std(axis=0)
    if noise:
        data += noise * sd * rng.standard_normal(data.shape)
    samples = rng.choice(n_samples, _n_outliers(rng, outliers * n_samples), replace=False)
    channels, signs = rng.integers(shape[0], size=len(samples)), rng.choice([-1, 1], len(samples))
    data[samples, channels] += outlier_size * signs * sd[channels]
    return Sample(data, Truth(sources, matrix, data))


def _check(n_components: int, n_channels: int, correlation: float, dependence: Dependence) -> None:
    if n_channels < n_components:
        raise FactorError("n_channels", f"({n_channels}) is below n_components ({n_components})")
    check_correlation(correlation, dependence, n_components)


def _cost(n_samples: int, n_channels: int) -> float:
    return 3e-4 + (n_samples + 200) * n_channels * (2e-8 + 5e-10 * n_channels)


def _memory(n_samples: int, n_channels: int) -> int:
    """Return the bytes of the sources, data, whitened data, working copies and square matrices."""
    return 8 * n_channels * (5 * n_samples + 8 * n_channels)


METHODS = named(
    fastica, pca, fobi, jade, infomax, nonlinear_pca, bigradient, sklearn_fastica, picard
)

ICA = Experiment(
    generate,
    components={"source": SOURCES, "mixing": MIXINGS, "method": METHODS, "metric": METRICS},
    methods=["fastica"],
    metrics=["c_cross", "c_max"],
    follows={"n_channels": "n_components"},
    check=_check,
    cost=_cost,
    memory=_memory,
    accept=as_separation,
    caveat=missed_sources,
    theory={"scaled_mdi": of_scaled_mdi},
    draw=draw,
    layout=["n_samples", "n_components"],
    titles={
        "source": "Source",
        "n_samples": "Sample size",
        "n_components": "Components",
        "n_channels": "Channels",
        "correlation": "Correlation",
        "dependence": "Dependence",
        "mixing": "Mixing",
        "noise": "Noise, as a share of the SD",
        "outliers": "Share of outliers",
        "outlier_size": "Size of outliers, in SDs",
        "method": "Method",
        "metric": "Metric",
        "c_cross": "C_cross",
        "c_max": "C_max",
        "amari": "Amari index",
        "mdi": "minimum distance index",
        "scaled_mdi": "n (k \u2212 1) MDI\u00b2",
        "mse": "squared error",
        "ise": "ISE of the recovered data",
        "ise(of=mixed)": "ISE of the mixed data",
        "ise(of=generated)": "ISE of the generated data",
    },
)
