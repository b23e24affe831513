"""A study's long table, computed on demand from its stored rows and labelled with its factors."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from simstudy.analysis.own_measures import stored_measure
from simstudy.model.manifest import Derived, Manifest, StoredMeasure
from simstudy.model.values import Level
from simstudy.numeric import Array
from simstudy.stats.columns import (
    IS_RETURNED,
    LACKS,
    MEASURE,
    METHOD,
    MISSING,
    SCENARIO,
    factor_columns,
)
from simstudy.stats.needs import RETURNED
from simstudy.stats.table import MEAN, by_cell, long_table
from simstudy.stats.values import EVERY, Selection, Values
from simstudy.store.current import CurrentRows
from simstudy.store.folder import Folder
from simstudy.store.provenance import RunRecord
from simstudy.store.snapshot import StoreSnapshot

T = TypeVar("T")


def _column(levels: list[Level]) -> pd.Series:
    """Return a factor's levels as numbers or truth values if all are such, and else as text."""
    kinds = {type(level) for level in levels}
    exact = kinds <= {int, float} or kinds == {bool}
    return pd.Series(levels if exact else [str(level) for level in levels])


class Analysis:
    """All that a report is made from. Its frames have the factors, "method" and "metric" first."""

    def __init__(self, rows: CurrentRows, derived: Derived) -> None:
        self.rows, self.derived = rows, derived
        self.manifest, self.counts, self.metrics = rows.manifest, rows.counts, rows.metrics
        self.methods = self.manifest.method_labels
        self.terms = [name for name in self.metrics if name in rows.terms]
        """The names in `metrics` that are terms of an `Estimate`."""
        names = factor_columns(self.manifest, set(rows.diagnostics))
        self.columns = {factor: names[factor] for factor in self.manifest.factors}
        """The column of each factor that the grid names."""
        scenarios = self.manifest.scenarios
        levels = {c: _column([s.levels[f] for s in scenarios]) for f, c in self.columns.items()}
        self.levels = pd.DataFrame(levels, index=range(len(scenarios)))
        """The factors' levels, with a row for each scenario."""
        self._remembered: dict[object, Any] = {}

    @property
    def caveats(self) -> str:
        """The first few caveats on the fits, as words that follow "fits that"."""
        return ", or ".join([text for text in self.counts.tally["caveat"].unique() if text][:3])

    def remembered(self, key: object, compute: Callable[[], T]) -> T:
        """Return the result that is known by `key`, and compute it only the first time."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return cast(T, self._remembered[key])

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put the factors and the method's label in front of a frame that has CELL positions."""
        frame = frame.rename(columns={"scenario": SCENARIO, "method": METHOD})
        frame = frame.reset_index(drop=True)
        front = self.levels.take(frame[SCENARIO]).reset_index(drop=True)
        front["method"] = pd.Series(self.methods).take(frame[METHOD]).reset_index(drop=True)
        return pd.concat([front, frame], axis=1)

    def by_cell(
        self,
        metrics: Sequence[str],
        blank: Mapping[str, Any],
        compute: Callable[[Values], Mapping[str, Any]],
        selection: Selection = EVERY,
    ) -> pd.DataFrame:
        """Return `table.by_cell` of the rows that count, `named`."""
        return self.named(
            by_cell(self.rows, self.counts.stored, metrics, blank, compute, selection)
        )

    def is_returned(self, metrics: Sequence[str]) -> Array:
        """Say which cells, down, have each of `metrics`, across.

        A cell with no results goes by its method's other cells. All have "seconds" and the like.
        """
        names, tally, n_cells = pd.Index(metrics), self.counts.tally, len(self.counts.stored)
        returned = np.zeros((n_cells, len(metrics)), dtype=bool)
        for labels, cells in tally.groupby("names")["cell"]:
            returned[cells] |= names.isin(labels)
        usual = np.array([names.isin(labels) for labels in self.rows.metrics_of])
        is_blank = self.counts.by_cell(tally[~tally["failed"]]) == 0
        returned[is_blank] = np.tile(usual, (len(self.levels), 1))[is_blank]
        returned |= ~names.isin(self.metrics)
        return np.asarray(returned & ~self.manifest.is_excluded[:, None])

    def table(
        self, measure: StoredMeasure, metrics: Sequence[str], selection: Selection = EVERY
    ) -> pd.DataFrame:
        """Return the long table of one measure, for each cell that the study does not exclude."""

        def compute() -> pd.DataFrame:
            own = partial(stored_measure, self.rows, self.levels, self.derived, measure)
            counts, n_metrics = self.counts, len(metrics)
            table = long_table(
                self.rows, counts.stored, measure, metrics, selection, own if measure.own else None
            )
            table[MISSING] = (counts.asked - counts.stored).repeat(n_metrics)
            table[IS_RETURNED] = self.is_returned(metrics).ravel()
            table[LACKS] = np.where(table[IS_RETURNED], table[LACKS], np.array(RETURNED))
            return self.named(table[~self.manifest.is_excluded.repeat(n_metrics)])

        return self.remembered((measure.model_dump_json(), tuple(metrics), selection), compute)

    @cached_property
    def means(self) -> pd.DataFrame:
        """The long table of the mean of each metric that a cell returns, with no MEASURE."""
        table = self.table(MEAN, self.metrics)
        return table[table[IS_RETURNED]].drop(columns=MEASURE).reset_index(drop=True)


def open_analysis(folder: Folder, manifest: Manifest, runs: Sequence[RunRecord]) -> Analysis:
    """Read a folder's rows, as `Folder.manifest_and_runs` described it at some earlier time."""
    snapshot = StoreSnapshot.of(folder).without_later_runs(runs)
    return Analysis(CurrentRows(snapshot, manifest), folder.derived())
