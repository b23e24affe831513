"""The unit of work: what analysis finds missing, and what the engine computes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Batch:
    """Replications of one scenario, for some methods. Both are positions in the study."""

    scenario: int
    methods: tuple[int, ...]
    replications: NDArray[np.intp]
    time_limit: float = 0.0
    """It returns what it has after this long, so that a wrong guess at its cost does no harm."""
    deaths: int | None = None
    """Set once a worker was lost with it: how many have died since, running just this."""

    @property
    def n_rows(self) -> int:
        return len(self.methods) * len(self.replications)
