"""Finding the replications whose methods did not all see the same data.

A row of a user's generator has a digest of its data. If the rows of one replication have different
digests, the data do not repeat. Then only the newest run's rows count, and only if that run has
fitted every method to one draw. Otherwise none does, so that all are fitted again together. A row
with no digest, as of a crash or from release 0.2.0, is never held against the others.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from simstudy.analysis.blocks import blocks
from simstudy.model.rows import DIAGNOSTIC, DID_NOT_REPEAT, DIGEST
from simstudy.numeric import Array
from simstudy.store.sorting import Columns, SortedRows

COLUMN = DIAGNOSTIC + DIGEST
REASON = "their data do not repeat, so all methods are fitted together"
_NAMES = ["cell", "replication", "run", COLUMN]


def places_of(rows: Columns, n_methods: int) -> Array:
    """Return a number for each row that the same replication of every method shares."""
    return np.asarray(rows["cell"].astype(np.int64) // n_methods << 32 | rows["replication"])


def unpaired(rows: SortedRows, n_methods: int) -> Array:
    """Return the places at which the rows that would count have different data."""

    def in_block(scenarios: Array) -> Iterator[Array]:
        cells = (scenarios[:, None] * n_methods + np.arange(n_methods)).ravel()
        some = rows.read(cells, rows.counts[cells], _NAMES)
        places = places_of(some, n_methods)
        yield places[some[COLUMN] == DID_NOT_REPEAT]
        order = np.argsort(places, kind="stable")
        starts = np.flatnonzero(np.diff(places[order], prepend=-1))
        digests = some[COLUMN][order]
        differ = np.fmin.reduceat(digests, starts) < np.fmax.reduceat(digests, starts)
        yield places[order][starts][differ]

    counts = rows.counts.reshape(-1, n_methods).sum(axis=1)
    found = [each for scenarios, _ in blocks(counts, [COLUMN]) for each in in_block(scenarios)]
    return np.unique(np.concatenate([np.empty(0, np.int64), *found]))


def first_runs_to_count(pieces: Iterable[Columns], places: Array, n_methods: int) -> pd.Series:
    """Return for each of `places` the oldest run whose rows count. `pieces` has all stored rows."""

    def there(rows: Columns) -> pd.DataFrame:
        frame = pd.DataFrame({name: rows[name] for name in _NAMES})
        frame["place"] = places_of(rows, n_methods)
        is_current = (rows["reason"] == 0) & ~np.isnan(rows[COLUMN])
        return frame[is_current & np.isin(frame["place"], places)]

    rows = pd.concat(map(there, pieces))
    every = rows.groupby("place").agg(newest=("run", "max"), n_cells=("cell", "nunique"))
    is_newest = rows["run"].to_numpy() == every["newest"].reindex(rows["place"]).to_numpy()
    fitted = rows[is_newest & (rows[COLUMN] != DID_NOT_REPEAT)].groupby("place")
    counts = fitted[["cell", COLUMN]].nunique().reindex(every.index, fill_value=0)
    return every["newest"] + ((counts["cell"] < every["n_cells"]) | (counts[COLUMN] > 1))
