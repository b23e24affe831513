"""The ICA experiment: draw sources, mix them, and add noise."""

from typing import Annotated, Any

from pydantic import Field

from simstudy.errors import FactorError
from simstudy.experiment import BoundFunction, Experiment, Sample, builtin, named
from simstudy.ica.dependence import Dependence, check_correlation, dependent_sources
from simstudy.ica.drawing import draw
from simstudy.ica.kernels.products import product
from simstudy.ica.methods.algebraic import fobi, jade, pca
from simstudy.ica.methods.fastica import fastica, sklearn_fastica
from simstudy.ica.methods.infomax import infomax
from simstudy.ica.methods.learning import bigradient, nonlinear_pca
from simstudy.ica.metrics import METRICS
from simstudy.ica.mixing import MIXINGS
from simstudy.ica.model import Truth, as_separation
from simstudy.ica.sources import SOURCES
from simstudy.numeric import Finite, NonNegative, Rng, drawn

AtLeastTwo = Annotated[int, Field(ge=2)]


@builtin(revision=2)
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
) -> Sample:
    """Sources, mixed into channels, with normal noise as a share of each channel's SD."""
    sources = dependent_sources(rng, source, (n_samples, n_components), correlation, dependence)
    shape = (n_channels or n_components, n_components)
    matrix = drawn(mixing, rng, shape, shape=shape)
    data = product(sources, matrix.T)
    if noise:
        data += noise * data.std(axis=0) * rng.standard_normal(data.shape)
    return Sample(data, Truth(sources, matrix, data, noiseless=not noise))


def _check(n_components: int, n_channels: int, correlation: float, dependence: Dependence) -> None:
    if n_channels < n_components:
        raise FactorError("n_channels", f"({n_channels}) is below n_components ({n_components})")
    check_correlation(correlation, dependence, n_components)


def _cost(n_samples: int, n_channels: int) -> float:
    return 3e-4 + (n_samples + 200) * n_channels * (2e-8 + 5e-10 * n_channels)


def _memory(n_samples: int, n_channels: int) -> int:
    """Sources, data, whitened data, a working copy or two, and a few square matrices."""
    return 8 * n_channels * (5 * n_samples + 8 * n_channels)


METHODS = named(fastica, pca, fobi, jade, infomax, nonlinear_pca, bigradient, sklearn_fastica)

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
        "method": "Method",
        "c_cross": "C_cross",
        "c_max": "C_max",
        "amari": "Amari index",
        "mdi": "minimum distance index",
        "mse": "squared error",
        "ise": "ISE of the recovered data",
        "ise(of=mixed)": "ISE of the mixed data",
        "ise(of=generated)": "ISE of the generated data",
    },
)
