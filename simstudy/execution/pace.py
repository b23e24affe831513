"""How long rows take, from guesses and then from timings, and so how long a batch should be."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

BATCH_SECONDS = 1.0
SHORTEST_BATCH_SECONDS = 0.05
# About the time that the driver spends on handing out and taking in one batch.
TASK_SECONDS = 0.007


class Pace:
    """The rows that are done and left in each scenario, and the seconds that those take."""

    def __init__(self, costs: Sequence[float]) -> None:
        """`costs` are guesses at each scenario's seconds, which serve until it has been timed."""
        self._guessed = np.maximum(np.array(costs, dtype=float), 1e-6)
        self._measured = np.full(len(costs), np.nan)
        self.left = np.zeros(len(costs), dtype=int)
        self.done = np.zeros(len(costs), dtype=int)
        self.compute_seconds = 0.0

    def record(self, scenario: int, rows: int, seconds: float) -> None:
        self._measured[scenario] = max(seconds / rows, 1e-6)
        self.compute_seconds += seconds

    def record_unfinished(self, scenario: int, seconds: float) -> None:
        """Take a row that is still running as a sign that the scenario is slow."""
        self._measured[scenario] = np.fmax(self._measured[scenario], seconds)

    def seconds_per_row(self) -> NDArray[np.float64]:
        timed = ~np.isnan(self._measured)
        scale = self._measured[timed].sum() / self._guessed[timed].sum() if timed.any() else 1.0
        return np.where(timed, self._measured, self._guessed * scale)

    @property
    def rows_done(self) -> int:
        return int(self.done.sum())

    @property
    def rows_left(self) -> int:
        return int(self.left.sum())

    @property
    def seconds_done(self) -> float:
        return float(self.done @ self.seconds_per_row())

    @property
    def seconds_left(self) -> float:
        return float(self.left @ self.seconds_per_row())

    def batch_seconds(self, workers: int) -> float:
        # Batches shrink towards the end, so that the workers finish together, but not below the
        # length at which handing out the rest takes as long as one of them.
        left = self.seconds_left
        shortest = max(math.sqrt(left * TASK_SECONDS), SHORTEST_BATCH_SECONDS)
        return min(longest_batch(workers), max(left / (4 * workers), shortest))


def longest_batch(workers: int) -> float:
    """Return a batch's most seconds. With many workers it grows, so the driver keeps up."""
    return max(BATCH_SECONDS, 2 * workers * TASK_SECONDS)
