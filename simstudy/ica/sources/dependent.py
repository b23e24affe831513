"""Sources that break ICA's assumptions: over time, or among themselves."""

from math import ceil, log, sqrt
from typing import Annotated

import numpy as np
from pydantic import Field

from simstudy.functions import BoundFunction, builtin
from simstudy.ica.kernels.compiling import compiled
from simstudy.numeric import Array, Positive, Rng, Size, drawn

# A series has a burn-in, after which this share of its starting value is left.
FORGOTTEN = 1e-8


@compiled
def _accumulate(values: Array, phi: float) -> None:
    for time in range(1, len(values)):
        for column in range(values.shape[1]):
            values[time, column] += phi * values[time - 1, column]


@builtin(revision=1)
def ar(
    rng: Rng,
    size: Size,
    phi: Annotated[float, Field(ge=-0.9999, le=0.9999)],
    of: BoundFunction | None = None,
) -> Array:
    """A stationary AR(1) series, as variable as its innovations, which are normal or from `of`."""
    early = ceil(log(FORGOTTEN) / log(abs(phi))) if phi else 0
    longer = (early + size[0], size[1])
    innovations = drawn(of, rng, longer, shape=longer) if of else rng.standard_normal(longer)
    series = innovations * sqrt(1 - phi * phi)
    _accumulate(series, float(phi))
    return series[early:]


@builtin(revision=1)
def multivariate_t(rng: Rng, size: Size, df: Positive) -> Array:
    """Columns that are each t, and uncorrelated, but share one scale and so are dependent."""
    return np.asarray(rng.standard_normal(size) / np.sqrt(rng.chisquare(df, (size[0], 1)) / df))
