"""How many rows each cell has and should have, and how they ended.

All of it follows from a *tally*: a small table that counts the current rows by cell, by outcome,
and by the stretch of replications that they are in. Two rules decide how many rows a cell should
have. A precision run stops a scenario at a checkpoint (`stats/precision.py`). And a method is
*given up* in a scenario once its first TRIAL replications have all failed there; no later row of
that cell then counts, so that the results do not depend on how far other workers had got.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from simstudy.model.manifest import Manifest
from simstudy.model.rows import DIGEST, Columns
from simstudy.numeric import Array
from simstudy.stats.columns import cell_positions
from simstudy.stats.precision import wanted_replications
from simstudy.stats.values import CellRows

TRIAL = 20
_GROUPS = ["cell", "end", "outcome"]
_SUMS = {
    "count": "sum",
    "first": "min",  # The first of the rows' replications.
    "longest": "max",  # The seconds of the longest fit.
    "n_digests": "sum",
    "lowest_digest": "min",
    "highest_digest": "max",
}


def tally_of(rows: Columns, manifest: Manifest) -> pd.DataFrame:
    """Sum up rows that are in order of cell and replication. A stretch is named by its `end`."""
    goal, replications = manifest.replications, rows["replication"]
    ends = np.unique([TRIAL, *([goal] if isinstance(goal, int) else goal.checkpoints()), 2**31])
    groups = np.array(
        [rows["cell"], ends[ends.searchsorted(replications, "right")], rows["outcome"]]
    )
    starts = np.flatnonzero(np.diff(groups, prepend=-1).any(axis=0))
    digests = rows.get(DIGEST, np.full(len(replications), np.nan))
    sums = [
        np.diff(starts, append=len(replications)),
        replications[starts],
        np.maximum.reduceat(rows["seconds"], starts),
        np.add.reduceat(~np.isnan(digests), starts, dtype=int),
        np.fmin.reduceat(digests, starts),
        np.fmax.reduceat(digests, starts),
    ]
    columns = dict(zip([*_GROUPS, *_SUMS], [*groups[:, starts], *sums], strict=True))
    return pd.DataFrame(columns).groupby(_GROUPS, as_index=False).agg(_SUMS)


def whole_tally(pieces: Iterable[pd.DataFrame], outcomes: pd.DataFrame) -> pd.DataFrame:
    """Join tallies in order of cell and replication, and add the fields of each `Outcome`."""
    empty = pd.DataFrame(columns=[*_GROUPS, *_SUMS], dtype=int)
    tally = pd.concat([*pieces] or [empty]).groupby(_GROUPS, as_index=False).agg(_SUMS)
    return tally.sort_values(["cell", "first"], ignore_index=True).join(outcomes, on="outcome")


class RowCounts:
    """The counts of a study's rows. An array has an entry for each cell, unless it says so."""

    def __init__(self, manifest: Manifest, tally: pd.DataFrame, rows: CellRows | None) -> None:
        """`tally` is a `whole_tally`. Only a precision needs the `rows` themselves."""
        self.manifest, self.n_methods = manifest, len(manifest.methods)
        goal, is_excluded = manifest.replications, manifest.is_excluded

        def n_before(end: int, among: pd.DataFrame = tally) -> Array:
            return self.by_cell(among[among["end"] <= end])

        has_failed_trial = n_before(TRIAL, tally[tally["failed"]]) == TRIAL
        self.wanted = np.full(len(manifest.scenarios), manifest.most_replications)
        """The number of replications of each scenario, as far as the stored rows decide it."""
        self.capped: list[int] = []
        """The scenarios that reached a precision's `max` short of its target."""
        if rows and not isinstance(goal, int):
            dropped = has_failed_trial | is_excluded
            self.wanted, self.capped = wanted_replications(rows, goal, n_before, dropped)
        self.asked = np.where(is_excluded, 0, self.wanted.repeat(self.n_methods))
        """The number of rows that the study asks for."""
        self.given_up = has_failed_trial & (self.asked >= TRIAL)
        self.due = np.where(self.given_up, TRIAL, self.asked)
        """The number of rows that a finished study has, which is `asked` unless given up."""
        tally = tally[tally["end"] <= self.due[tally["cell"]]].reset_index(drop=True)
        self.tally = tally.join(cell_positions(tally["cell"].to_numpy(), self.n_methods))
        """The tally of the rows that count, with each cell's `scenario` and `method`."""
        self.stored = self.by_cell(tally)
        """The number of rows that count. They are the first of the cell's current rows."""
        self.n_rows, self.n_asked = int(self.stored.sum()), int(self.asked.sum())
        self.n_failed = int(tally.loc[tally["has_error"], "count"].sum())
        """The number of rows whose fit, or one of whose values, failed."""

    def by_cell(self, tally: pd.DataFrame) -> Array:
        """Return the number of each cell's rows in a part of the tally."""
        n_cells = len(self.manifest.is_excluded)
        return np.bincount(tally["cell"], tally["count"], n_cells).astype(int)
