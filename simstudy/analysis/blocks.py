"""Going through a study's values in pieces that hold whole cells, and fit in memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from simstudy.numeric import Array

ROWS_AT_ONCE = 250_000
NUMBERS_AT_ONCE = 1_000_000


def blocks(counts: Array, metrics: Sequence[str]) -> Iterator[tuple[Array, list[str]]]:
    """Yield some cells and some metrics at a time. `counts` has the rows of each cell."""
    cells = np.flatnonzero(counts)
    block_of = (np.cumsum(counts[cells]) - 1) // ROWS_AT_ONCE
    for block in np.split(cells, np.flatnonzero(np.diff(block_of)) + 1) if len(cells) else []:
        step = max(NUMBERS_AT_ONCE // counts[block].sum(), 1)
        for start in range(0, len(metrics), step):
            yield block, list(metrics[start : start + step])
