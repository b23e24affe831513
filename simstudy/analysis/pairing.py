"""Finding the replications whose methods did not all see the same data.

A row of a user's generator has a digest of its data. If the rows of one replication have different
digests, the data do not repeat. Then only the newest run's rows count, and only if that run has
fitted every method to one draw. Otherwise none does, so that all are fitted again together. A row
with no digest, as of a crash or from release 0.2.0, is never held against the others.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from simstudy.analysis.blocks import blocks
from simstudy.model.rows import DID_NOT_REPEAT, DIGEST_COLUMN
from simstudy.numeric import Array
from simstudy.store.sorting import Columns, SortedRows

REASON = "their data do not repeat, so all methods are fitted together"
_NAMES = ["cell", "replication", "run", DIGEST_COLUMN]


def places_of(rows: Columns, n_methods: int) -> Array:
    """Return a number for each row that the same replication of every method shares."""
    return np.asarray(rows["cell"].astype(np.int64) // n_methods << 32 | rows["replication"])


def unpaired(rows: SortedRows, ends: Array, n_methods: int) -> Array:
    """Return the places at which the rows that would count have different data.

    `ends` has a bound on each cell's replications. Only one method's rows are in memory at a time.
    """
    sizes, found = ends.reshape(-1, n_methods).max(axis=1), [np.empty(0, np.int64)]
    starts = np.cumsum(sizes) - sizes
    for scenarios, _ in blocks(sizes, [DIGEST_COLUMN]):
        seen = np.full(sizes[scenarios].sum(), np.nan)
        for cells in (scenarios * n_methods + method for method in range(n_methods)):
            some = rows.read(cells, rows.counts[cells], ["cell", "replication", DIGEST_COLUMN])
            at = starts[some["cell"] // n_methods] - starts[scenarios[0]] + some["replication"]
            differs = (some[DIGEST_COLUMN] == DID_NOT_REPEAT) | (
                abs(some[DIGEST_COLUMN] - seen[at]) > 0
            )
            seen[at] = np.fmax(seen[at], some[DIGEST_COLUMN])
            found.append(places_of(some, n_methods)[differs])
    return np.unique(np.concatenate(found))


def first_runs_to_count(pieces: Iterable[Columns], places: Array, n_methods: int) -> pd.Series:
    """Return for each of `places` the oldest run whose rows count. `pieces` has all stored rows."""

    def there(rows: Columns) -> pd.DataFrame:
        frame = pd.DataFrame({name: rows[name] for name in _NAMES})
        frame["place"] = places_of(rows, n_methods)
        is_current = (rows["reason"] == 0) & ~np.isnan(rows[DIGEST_COLUMN])
        return frame[is_current & np.isin(frame["place"], places)]

    rows = pd.concat(map(there, pieces))
    every = rows.groupby("place").agg(newest=("run", "max"), n_cells=("cell", "nunique"))
    is_newest = rows["run"].to_numpy() == every["newest"].reindex(rows["place"]).to_numpy()
    fitted = rows[is_newest & (rows[DIGEST_COLUMN] != DID_NOT_REPEAT)].groupby("place")
    counts = fitted[["cell", DIGEST_COLUMN]].nunique().reindex(every.index, fill_value=0)
    return every["newest"] + ((counts["cell"] < every["n_cells"]) | (counts[DIGEST_COLUMN] > 1))
