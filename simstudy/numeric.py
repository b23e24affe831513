"""Arrays and parameter types shared by our experiments. Studies are held to the bounds."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from simstudy.errors import describe
from simstudy.functions import BoundFunction

Array = NDArray[Any]
Rng = np.random.Generator
Size = tuple[int, int]

Count = Annotated[int, Field(ge=1, lt=2**62)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Proportion = Annotated[float, Field(ge=0, le=1)]


def drawn(source: BoundFunction, *arguments: Any, shape: tuple[int, int | None]) -> Array:
    """Call a function that makes an array, and name it if the array is not what it should be.

    None in `shape` allows any number of columns.
    """
    try:
        values = np.asarray(source(*arguments))
    except Exception as error:
        raise ValueError(f"{source.label} raised {describe(error)}") from error
    fits = values.ndim == 2 and shape in (values.shape, (len(values), None))
    if not fits or values.dtype.kind not in "biuf":
        got = f"shape {values.shape}" if values.dtype.kind in "biuf" else f"{values.dtype} values"
        raise ValueError(f"{source.label} returned {got}, not real numbers of shape {shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{source.label} returned NaN or infinite values")
    return np.ascontiguousarray(values, dtype=float)
