"""Array and parameter types shared by our experiments. Studies are checked against the bounds."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

Array = NDArray[Any]
Rng = np.random.Generator
Size = tuple[int, int]

Count = Annotated[int, Field(ge=1, lt=2**62)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
