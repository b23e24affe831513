"""Choosing the stored rows of a user's code that a check computes again.

Rows are given as frames with the CELL positions, the columns _NAMES, and `is_estimate`. That is
true of a stale row whose kept estimate would be scored, and false of a current row.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from simstudy.execution import planning
from simstudy.model.rows import Columns
from simstudy.numeric import Array
from simstudy.stats.columns import CELL, cell_positions
from simstudy.store.current import CurrentRows

MOST_CANDIDATES, MOST_OF_A_CELL = 30_000, 30
_NAMES = ["replication", "seconds", "run", "fit_run", "edits"]


def _of_users(rows: CurrentRows, some: Columns, is_chosen: Array) -> pd.DataFrame:
    # An edit can also reach the rows of a built-in, through a file that it is given.
    is_chosen = is_chosen & (rows.validator.has_user_code[some["cell"]] | (some["edits"] > 0))
    places = cell_positions(some["cell"][is_chosen], rows.n_methods)
    return places.assign(**{name: some[name][is_chosen] for name in _NAMES})


def reusable_rows(rows: CurrentRows) -> Iterator[pd.DataFrame]:
    """Yield the current rows that come from a user's code and have no error."""
    if rows.validator.has_user_code.any() or rows.manifest.history.kept:
        for some in rows.stream("cell", "outcome", *_NAMES):
            yield _of_users(rows, some, ~rows.has_error[some["outcome"]]).assign(is_estimate=False)


def reusable(rows: CurrentRows) -> Iterator[pd.DataFrame]:
    """Yield the rows and kept estimates that a run would reuse, in pieces that are not empty."""
    estimates = (
        _of_users(rows, some, some["can_be_scored"]).assign(is_estimate=True)
        for some in planning.stale_rows(rows)
    )
    return filter(len, chain(reusable_rows(rows), estimates))


def sample_of(rows: CurrentRows) -> pd.DataFrame:
    """Return some of the `reusable` rows, ordered so that any first few are a fair sample.

    Runs and methods take turns, and then scenarios, cheapest first.
    """
    sample = pd.DataFrame()
    for some in reusable(rows):
        sample = pd.concat([sample, some], ignore_index=True) if len(sample) else some
        sample = sample.groupby(["run", *CELL]).tail(MOST_OF_A_CELL).sort_values("seconds")
        for group in (["run", *CELL], ["run", "method"]):
            turn = sample.groupby(group).cumcount().to_numpy()
            sample = sample.take(np.argsort(turn, kind="stable"))
        sample = sample.head(MOST_CANDIDATES)
    return sample
