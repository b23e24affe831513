"""The long table: a measure of each cell and metric, computed in blocks that fit in memory.

A block holds whole cells, and each sum runs through one cell in order. So no bit of a result
depends on how the study was cut into blocks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.model.manifest import StoredMeasure
from simstudy.numeric import Array
from simstudy.stats.columns import (
    ESTIMATE,
    IS_RATE,
    IS_SETTLED,
    LACKS,
    LOWER,
    MARKED,
    MEASURE,
    OF_MEANS,
    UPPER,
    cell_positions,
)
from simstudy.stats.measures import evaluate
from simstudy.stats.needs import HAS_VALUE, usable
from simstudy.stats.uncertainty import Measured
from simstudy.stats.values import EVERY, CellRows, Selection, Values

ROWS_AT_ONCE = 250_000
NUMBERS_AT_ONCE = 1_000_000
MEAN = StoredMeasure(label="mean", name="mean", params={})
OwnMeasured = Callable[[Values], Measured]
_BLANK: dict[str, Any] = {
    **dict.fromkeys([ESTIMATE, "mcse", LOWER, UPPER], np.nan),
    "n_used": 0,
    **dict.fromkeys([IS_RATE, IS_SETTLED], False),
    **dict.fromkeys(OF_MEANS, np.nan),
    **dict.fromkeys(MARKED[:-1], 0),
    LACKS: None,
}
"""The long table's columns, as they are for a cell with no rows."""


def blocks(counts: Array, metrics: Sequence[str]) -> Iterator[tuple[Array, list[str]]]:
    """Yield some cells and some metrics at a time. `counts` has the rows of each cell."""
    cells = np.flatnonzero(counts)
    block_of = (np.cumsum(counts[cells]) - 1) // ROWS_AT_ONCE
    for block in np.split(cells, np.flatnonzero(np.diff(block_of)) + 1) if len(cells) else []:
        step = max(NUMBERS_AT_ONCE // counts[block].sum(), 1)
        for start in range(0, len(metrics), step):
            yield block, list(metrics[start : start + step])


def by_cell(
    rows: CellRows,
    counts: Array,
    metrics: Sequence[str],
    blank: Mapping[str, Any],
    compute: Callable[[Values], Mapping[str, Any]],
    selection: Selection = EVERY,
) -> pd.DataFrame:
    """Return a row for every cell and each of `metrics`, with CELL, "metric" and `blank`'s columns.

    `compute` is given each block of the first `counts` rows of the cells. It returns arrays with
    the cells down and the metrics across, by column. What it does not give keeps its `blank` value.
    """
    shape, positions = (len(counts), len(metrics)), pd.Index(metrics)
    wide = {name: np.full(shape, value) for name, value in blank.items()}
    for cells, some in blocks(counts, metrics) if blank else ():
        found = compute(Values(rows, counts, cells, some, selection))
        for name in wide.keys() & found.keys():
            wide[name][np.ix_(cells, positions.get_indexer(some))] = np.asarray(found[name])
    cells, across = np.indices(shape).reshape(2, -1)
    columns = {"metric": pd.Series(metrics, dtype=str).take(across).to_numpy()}
    columns |= {name: numbers.ravel() for name, numbers in wide.items()}
    return cell_positions(cells, rows.n_methods).join(pd.DataFrame(columns))


def long_table(
    rows: CellRows,
    counts: Array,
    measure: StoredMeasure,
    metrics: Sequence[str],
    selection: Selection = EVERY,
    own: OwnMeasured | None = None,
) -> pd.DataFrame:
    """Return one measure's part of the long table. `own` gives the values of a user's measure."""

    def compute(values: Values) -> dict[str, Any]:
        if own:
            used, left_out = usable(values, [HAS_VALUE], {})
            found = own(used)
        else:
            found, left_out = evaluate(measure, values)
        return found.columns() | left_out

    table = by_cell(rows, counts, metrics, _BLANK, compute, selection)
    table.insert(table.columns.get_loc("metric") + 1, MEASURE, measure.label)
    if "seconds" not in rows.metrics:  # The time of a fit cannot be negative.
        table.loc[(table["metric"] == "seconds") & (table[LOWER] < 0), LOWER] = 0.0
    return table
