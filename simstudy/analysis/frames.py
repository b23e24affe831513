"""A study's rows, summed up cell by cell."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from simstudy.analysis import stopping
from simstudy.analysis.blocks import blocks, values_of
from simstudy.analysis.current import CELL, CurrentRows
from simstudy.analysis.moments import MOMENTS, moments
from simstudy.errors import InputError
from simstudy.model.matching import named_levels
from simstudy.model.outline import METHODS, Outline
from simstudy.model.rows import DIAGNOSTIC, NOT_CONVERGED, TRIAL
from simstudy.model.values import Level
from simstudy.numeric import Array
from simstudy.store.sorting import Columns

STATISTICS = [*MOMENTS, "n_not_converged", "n_failed"]
ROW_COLUMNS = {"id", "method", "replication", "status", "message", "seconds", "run"}
_OUR_COLUMNS = {
    *STATISTICS,
    *ROW_COLUMNS,
    "metric",
    "baseline",
    "difference",
    "n_pairs",
    "z",
    "note",
    "statistic",
}
# Working columns have names that no factor can have.
SCENARIO, METHOD, MISSING, IS_RATE = "(scenario)", "(method)", "(missing)", "(is rate)"


def factor_columns(outline: Outline, taken: set[str] | None = None) -> dict[str, str]:
    """Each factor's column name."""
    taken = _OUR_COLUMNS | {metric.label for metric in outline.metrics} | (taken or set())
    return {
        name: f"factor_{name}" if name in taken else name for name in outline.scenarios[0].levels
    }


def _column(levels: list[Level]) -> pd.Series:
    kinds = {type(level) for level in levels}
    exact = kinds <= {int, float} or kinds == {bool}
    return pd.Series(levels if exact else [str(level) for level in levels])


class Analysis:
    """A cell is a scenario and a method, and its position counts the methods first."""

    def __init__(self, current: CurrentRows) -> None:
        self.current, self.outline = current, current.outline
        outline = current.outline
        self.metrics = list(dict.fromkeys(name for names in current.metrics for name in names))
        self.methods = [method.label for method in outline.methods]
        self.given_up = stopping.given_up(current)
        self.wanted, self.capped = stopping.wanted_replications(current, self.given_up)
        ends = self.wanted.repeat(len(self.methods))
        self.given_up &= ends >= TRIAL
        ends[self.given_up] = TRIAL
        self.ends = ends
        """How many rows each cell should have."""
        self.counts = np.zeros_like(ends)
        """How many rows of each cell count. They are its first ones."""
        for some in current.rows.stream(current.rows.counts, ["cell", "replication"]):
            counted = some["cell"][some["replication"] < ends[some["cell"]]]
            self.counts += np.bincount(counted, minlength=len(ends))
        names = factor_columns(outline, {c.removeprefix(DIAGNOSTIC) for c in current.reported})
        self.columns = {factor: names[factor] for factor in outline.factors}
        self.levels = pd.DataFrame(
            {
                column: _column([scenario.levels[factor] for scenario in outline.scenarios])
                for factor, column in self.columns.items()
            },
            index=range(len(outline.scenarios)),
        )
        self._differences: dict[int, pd.DataFrame] = {}

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def n_wanted(self) -> int:
        return int(self.wanted.sum()) * len(self.methods)

    def stream(self, *names: str) -> Iterator[Columns]:
        """Yield some columns of the rows that count, in order, in pieces of bounded size."""
        return self.current.rows.stream(self.counts, names)

    def places(self, cells: Array) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(CELL, np.divmod(cells, len(self.methods)), strict=True)))

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame`, with the factors and the method's label in front of its CELL positions."""
        frame = frame.rename(columns={"scenario": SCENARIO, "method": METHOD}).reset_index(
            drop=True
        )
        front = self.levels.take(frame[SCENARIO]).reset_index(drop=True)
        front["method"] = pd.Series(self.methods).take(frame[METHOD]).reset_index(drop=True)
        return pd.concat([front, frame], axis=1)

    @cached_property
    def tally(self) -> pd.DataFrame:
        """For each CELL and note: the rows' `count`, their `first` and their `longest` seconds."""
        names = ["cell", "note", "replication", "seconds"]
        empty = self.current.rows.read(self.counts[:0], self.counts[:0], names)
        pieces = [
            pd.DataFrame(some)
            .groupby(["cell", "note"])
            .agg(count=("note", "size"), first=("replication", "min"), longest=("seconds", "max"))
            for some in chain([empty], self.stream(*names))
        ]
        joined = pd.concat(pieces).groupby(["cell", "note"])
        tally = joined.agg({"count": "sum", "first": "min", "longest": "max"}).reset_index()
        tally = tally.sort_values(["cell", "first"], ignore_index=True)
        notes = self.current.notes.take(tally["note"]).reset_index(drop=True)
        notes = notes.astype({"failed": bool, "faulty": bool})
        return pd.concat([self.places(tally["cell"].to_numpy()), tally, notes], axis=1)

    @cached_property
    def runs_used(self) -> set[tuple[str, int]]:
        """The id of each run that fitted or scored some of the rows, with their method."""
        runs, n_methods, found = self.current.runs, len(self.methods), set()
        for some in self.stream("cell", "run", "fit_run"):
            for column in (some["run"], some["fit_run"]):
                found.update(pd.unique(column * np.int64(n_methods) + some["cell"] % n_methods))
        return {(runs[pair // n_methods]["id"], int(pair % n_methods)) for pair in found}

    def _long(self, cells: Array, wide: dict[str, Array], is_shown: Array) -> pd.DataFrame:
        """Make a row for each cell and metric that `is_shown`. Arrays have the metrics across."""
        down, across = np.nonzero(is_shown)
        metrics = pd.Series(self.metrics, dtype=str).take(across).to_numpy()
        columns = {name: values[down, across] for name, values in wide.items()}
        return self.named(self.places(cells[down]).assign(metric=metrics, **columns))

    def _blank(self, names: Sequence[str]) -> dict[str, Array]:
        shape = len(self.counts), len(self.metrics)
        return {name: np.full(shape, 0 if name.startswith("n_") else np.nan) for name in names}

    def _fill(self, wide: dict[str, Array], found: dict[str, pd.DataFrame]) -> None:
        for name, frame in found.items():
            across = pd.Index(self.metrics).get_indexer(frame.columns)
            wide[name][np.ix_(frame.index, across)] = frame.to_numpy()

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The summary, with the working columns SCENARIO, METHOD, MISSING and IS_RATE."""
        rows, counts, wide = self.current.rows, self.counts, self._blank(STATISTICS)
        wide[IS_RATE] = np.ones_like(wide["n_used"], dtype=bool)
        is_unconverged = (self.current.notes["status"] == NOT_CONVERGED).to_numpy()
        for cells, metrics in blocks(counts, self.metrics):
            values = values_of(rows, cells, counts, metrics)
            has_value = values.notna()
            unconverged = is_unconverged[rows.read(cells, counts[cells], ["note"])["note"]]
            found = moments(values) | {
                "n_not_converged": has_value[unconverged].groupby(level=0).sum(),
                IS_RATE: ((values == 0) | (values == 1) | ~has_value).groupby(level=0).all(),
            }
            self._fill(wide, found)
        wide["n_failed"] = counts[:, None] - wide["n_used"]
        missing = self.wanted.repeat(len(self.methods)) - counts
        wide[MISSING] = np.broadcast_to(missing[:, None], wide["n_used"].shape)
        has_it = np.array([pd.Index(self.metrics).isin(names) for names in self.current.metrics])
        return self._long(np.arange(len(counts)), wide, np.tile(has_it, (len(self.wanted), 1)))

    @cached_property
    def summary(self) -> pd.DataFrame:
        return without_positions(self.cells).drop(columns=[MISSING, IS_RATE])

    def quantiles(self, metric: str, shares: dict[str, float]) -> pd.DataFrame:
        """Return a row for each cell that has rows, with a column for each of `shares`."""
        pieces = [pd.DataFrame(columns=list(shares), dtype=float)]
        for cells, _ in blocks(self.counts, [metric]):
            values = values_of(self.current.rows, cells, self.counts, [metric])[metric]
            groups = np.split(values.to_numpy(), np.cumsum(self.counts[cells])[:-1])
            found = [
                np.quantile(some, list(shares.values())) if len(some) else [np.nan] * len(shares)
                for some in (group[~np.isnan(group)] for group in groups)
            ]
            pieces.append(pd.DataFrame(found, columns=list(shares)))
        places = self.places(np.flatnonzero(self.counts))
        return self.named(places.join(pd.concat(pieces, ignore_index=True)))

    def differences(self, baseline: str | None = None) -> pd.DataFrame:
        """Each method minus the baseline, on the replications where both have a value."""
        labels = named_levels(self.outline, METHODS, baseline) if baseline else self.methods[:1]
        if len(labels) > 1:
            raise InputError(f"the baseline could be any of {', '.join(map(str, labels))}")
        if len(self.methods) < 2:
            raise InputError("differences need a study with at least two methods")
        if not self.metrics:
            raise InputError("there are no results yet")
        if (base := self.methods.index(str(labels[0]))) not in self._differences:
            self._differences[base] = self._paired_with(base)
        return self._differences[base]

    def _paired_with(self, base: int) -> pd.DataFrame:
        rows, n_methods, wide = self.current.rows, len(self.methods), self._blank(MOMENTS)
        every = np.arange(len(self.counts))
        base_of = every - every % n_methods + base
        counts = np.where((every != base_of) & (self.counts[base_of] > 0), self.counts, 0)

        def places(cells: Array) -> Array:
            keys = rows.read(cells, self.counts[cells], ["cell", "replication"])
            return np.asarray(base_of[keys["cell"]] << 32 | keys["replication"])

        for cells, metrics in blocks(counts, self.metrics):
            bases = np.unique(base_of[cells])
            ours, theirs = places(cells), places(bases)
            match = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
            subtracted = values_of(rows, bases, self.counts, metrics).to_numpy()[match]
            subtracted[theirs[match] != ours] = np.nan
            self._fill(wide, moments(values_of(rows, cells, counts, metrics) - subtracted))
        shown = {"difference": "mean", "sd": "sd", "mcse": "mcse", "n_pairs": "n_used"}
        long = self._long(every, {k: wide[v] for k, v in shown.items()}, wide["n_used"] > 0)
        long.insert(long.columns.get_loc("metric"), "baseline", self.methods[base])
        return long


def without_positions(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=[SCENARIO, METHOD])
