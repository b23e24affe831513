"""Choosing the stored rows of a user's code that a check computes again."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL
from simstudy.analysis.frames import Analysis
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.store.sorting import Columns

MOST_CANDIDATES, MOST_OF_A_CELL = 30_000, 30
_NAMES = ["replication", "seconds", "run", "fit_run", "edits"]


def _of_users(analysis: Analysis, rows: Columns, is_chosen: np.ndarray) -> pd.DataFrame:
    # An edit can also reach the rows of a built-in, through a file that it is given.
    is_chosen = is_chosen & (
        analysis.current.judge.has_user_code[rows["cell"]] | (rows["edits"] > 0)
    )
    places = analysis.places(rows["cell"][is_chosen])
    return places.assign(**{name: rows[name][is_chosen] for name in _NAMES})


def reusable_rows(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """Yield the sound rows that come from a user's code."""
    if analysis.current.judge.has_user_code.any() or analysis.manifest.history.kept:
        for rows in analysis.stream("cell", "note", *_NAMES):
            is_sound = ~analysis.current.is_faulty[rows["note"]]
            yield _of_users(analysis, rows, is_sound).assign(is_estimate=False)


def _reusable_estimates(analysis: Analysis) -> Iterator[pd.DataFrame]:
    for rows in planning.stale_rows(analysis, Assignment.of(analysis.manifest)):
        yield _of_users(analysis, rows, rows["can_be_scored"]).assign(is_estimate=True)


def reusable(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """Yield the rows and kept estimates that a run would reuse, in pieces that are not empty."""
    return filter(len, chain(reusable_rows(analysis), _reusable_estimates(analysis)))


def sample_of(analysis: Analysis) -> pd.DataFrame:
    """Return some of the `reusable` rows.

    Runs and methods take turns, and then scenarios, cheapest first.
    """
    sample = pd.DataFrame()
    for rows in reusable(analysis):
        sample = pd.concat([sample, rows], ignore_index=True) if len(sample) else rows
        sample = sample.groupby(["run", *CELL]).tail(MOST_OF_A_CELL).sort_values("seconds")
        for group in (["run", *CELL], ["run", "method"]):
            turn = sample.groupby(group).cumcount().to_numpy()
            sample = sample.take(np.argsort(turn, kind="stable"))
        sample = sample.head(MOST_CANDIDATES)
    return sample
