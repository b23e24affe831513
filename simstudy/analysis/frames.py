"""A study's rows, summed up cell by cell."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis import stopping
from simstudy.analysis.blocks import blocks
from simstudy.analysis.current import CELL, CurrentRows
from simstudy.analysis.moments import MOMENTS, moments_of_rates
from simstudy.analysis.needs import ABSENT, CAVEATS, LACKS, MARKED, MISSING, VALUE, usable
from simstudy.analysis.values import EVERY, Selection, Values
from simstudy.model.manifest import Derived, Manifest
from simstudy.model.rows import DIAGNOSTIC, TRIAL
from simstudy.model.values import Level
from simstudy.numeric import Array
from simstudy.store.provenance import RunRecord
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
SCENARIO, METHOD, IS_RATE = "(scenario)", "(method)", "(is rate)"
UNPUBLISHED = [CAVEATS, ABSENT, MISSING, IS_RATE, LACKS]
"""The working columns of a cell that summary.csv and measures.csv leave out."""
LEFT_OUT: dict[str, Any] = dict.fromkeys(MARKED[:-1], 0) | {LACKS: None}
"""What `needs.usable` says of each cell, as it stands for one with no rows."""
_BLANK: dict[str, Any] = dict.fromkeys(MOMENTS, np.nan) | {"n_used": 0, IS_RATE: False}


def free_name(name: str, prefix: str, taken: Container[str]) -> str:
    """Return `name`, with as many prefixes as keep it from shadowing another column."""
    while name in taken:
        name = f"{prefix}_{name}"
    return name


def factor_columns(manifest: Manifest, taken: set[str] | None = None) -> dict[str, str]:
    """Each factor's column name."""
    taken = _OUR_COLUMNS | {metric.label for metric in manifest.metrics} | (taken or set())
    names = list(manifest.scenarios[0].levels)
    return {n: free_name(n, "factor", {*taken, *names}) if n in taken else n for n in names}


def _column(levels: list[Level]) -> pd.Series:
    kinds = {type(level) for level in levels}
    exact = kinds <= {int, float} or kinds == {bool}
    return pd.Series(levels if exact else [str(level) for level in levels])


class Analysis:
    """A cell is a scenario and a method, and its position counts the methods first."""

    def __init__(self, current: CurrentRows, derived: Derived) -> None:
        self.current, self.manifest, self.derived = current, current.manifest, derived
        manifest = current.manifest
        self.metrics = list(dict.fromkeys(name for names in current.metrics for name in names))
        self.methods = [method.label for method in manifest.methods]
        self.given_up = stopping.given_up(current)
        dropped = self.given_up | current.is_excluded
        self.wanted, self.capped = stopping.wanted_replications(current, dropped)
        self.asked = np.where(current.is_excluded, 0, self.wanted.repeat(len(self.methods)))
        """How many rows the study asks of each cell."""
        ends = self.asked.copy()
        self.given_up &= ends >= TRIAL
        ends[self.given_up] = TRIAL
        self.ends = ends
        """How many rows each cell should have."""
        self.counts = np.zeros_like(ends)
        """How many rows of each cell count. They are its first ones."""
        for some in current.rows.stream(current.rows.counts, ["cell", "replication"]):
            counted = some["cell"][some["replication"] < ends[some["cell"]]]
            self.counts += np.bincount(counted, minlength=len(ends))
        names = factor_columns(manifest, {c.removeprefix(DIAGNOSTIC) for c in current.reported})
        self.columns = {factor: names[factor] for factor in manifest.factors}
        self.levels = pd.DataFrame(
            {
                column: _column([scenario.levels[factor] for scenario in manifest.scenarios])
                for factor, column in self.columns.items()
            },
            index=range(len(manifest.scenarios)),
        )
        self.remembered: dict[object, pd.DataFrame] = {}
        """The frames that have been worked out from the rows, by what was asked for."""

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def n_wanted(self) -> int:
        return int(self.asked.sum())

    @property
    def terms(self) -> list[str]:
        """Those of the metrics that are an `Estimate`'s."""
        return [name for name in self.metrics if name in self.current.terms]

    @property
    def n_failed(self) -> int:
        """The rows whose fit, or one of whose values, failed."""
        return int(self.tally.loc[self.tally["faulty"], "count"].sum())

    @property
    def caveats(self) -> str:
        """What the fits with a caveat did."""
        return ", or ".join([text for text in self.tally["caveat"].unique() if text][:3])

    def values(self, cells: Array, metrics: Sequence[str], selection: Selection = EVERY) -> Values:
        return Values(self.current, self.counts, cells, metrics, selection)

    def stream(self, *names: str) -> Iterator[Columns]:
        """Yield some columns of the rows that count, in order, in pieces of bounded size."""
        return self.current.rows.stream(self.counts, names)

    def places(self, cells: Array) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(CELL, np.divmod(cells, len(self.methods)), strict=True)))

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame`, with the factors and the method's label in front of its CELL positions."""
        frame = frame.rename(columns={"scenario": SCENARIO, "method": METHOD})
        frame = frame.reset_index(drop=True)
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

    @property
    def records_used(self) -> list[RunRecord]:
        used = {run for run, _ in self.runs_used}
        return [run for run in self.current.runs if run["id"] in used]

    def long(self, metrics: Sequence[str], wide: dict[str, Array], is_shown: Array) -> pd.DataFrame:
        """Make a row for each cell and metric that `is_shown`. Arrays have the metrics across."""
        down, across = np.nonzero(is_shown)
        names = pd.Series(metrics, dtype=str).take(across).to_numpy()
        columns = {name: values[down, across] for name, values in wide.items()}
        return self.named(self.places(down).assign(metric=names, **columns))

    def gathered(
        self,
        metrics: Sequence[str],
        blank: Mapping[str, Any],
        compute: Callable[[Values], Mapping[str, Any]],
        selection: Selection = EVERY,
    ) -> dict[str, Array]:
        """Call `compute` block by block. `blank` has the names to keep, with their defaults."""
        shape, positions = (len(self.counts), len(metrics)), pd.Index(metrics)
        wide = {name: np.full(shape, value) for name, value in blank.items()}
        for cells, some in blocks(self.counts, metrics):
            found = compute(self.values(cells, some, selection))
            for name in wide:
                wide[name][np.ix_(cells, positions.get_indexer(some))] = np.asarray(found[name])
        return wide

    def is_shown(self, metrics: Sequence[str]) -> Array:
        """Say which cells have each metric. One with no results goes by its method's others."""
        names, returned = pd.Index(metrics), np.zeros((len(self.counts), len(metrics)), dtype=bool)
        for labels, cells in self.tally.groupby("metrics")["cell"]:
            returned[cells] |= names.isin(labels)
        usual = np.array([names.isin(labels) for labels in self.current.metrics])
        is_blank = ~np.isin(np.arange(len(self.counts)), self.tally.query("not failed")["cell"])
        returned[is_blank] = np.tile(usual, (len(self.wanted), 1))[is_blank]
        return np.asarray(
            (returned | ~names.isin(self.metrics)) & ~self.current.is_excluded[:, None]
        )

    def missing(self, metrics: Sequence[str]) -> dict[str, Array]:
        """Return MISSING, the count of each cell's rows that have yet to be computed."""
        return {MISSING: (self.asked - self.counts)[:, None].repeat(len(metrics), axis=1)}

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The summary, with the working columns SCENARIO, METHOD, IS_RATE, LACKS and MARKED."""

        def compute(values: Values) -> dict[str, Any]:
            found, left_out = moments_of_rates(values.estimate), usable(values, [VALUE], {})[1]
            median = values.estimate.groupby(level=0).median()
            return found | left_out | {"median": median, IS_RATE: found["is_rate"]}

        wide = self.gathered(self.metrics, _BLANK | LEFT_OUT, compute) | self.missing(self.metrics)
        return self.long(self.metrics, wide, self.is_shown(self.metrics))

    @cached_property
    def summary(self) -> pd.DataFrame:
        return without_positions(self.cells).drop(columns=UNPUBLISHED)

    def quantiles(
        self, metric: str, shares: dict[str, float], selection: Selection
    ) -> pd.DataFrame:
        """Return a row for each cell that has rows, with a column for each of `shares`."""
        pieces = [pd.DataFrame(columns=list(shares), dtype=float)]
        for cells, _ in blocks(self.counts, [metric]):
            values = usable(self.values(cells, [metric], selection), [VALUE], {})[0].estimate[
                metric
            ]
            groups = np.split(values.to_numpy(), np.cumsum(self.counts[cells])[:-1])
            found = [
                np.quantile(some, list(shares.values())) if len(some) else [np.nan] * len(shares)
                for some in (group[~np.isnan(group)] for group in groups)
            ]
            pieces.append(pd.DataFrame(found, columns=list(shares)))
        places = self.places(np.flatnonzero(self.counts))
        return self.named(places.join(pd.concat(pieces, ignore_index=True)))


def exported(frame: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """Give working columns their public `names`. A factor that has one of them gives way."""
    clashes = (name for name in names.values() if name in frame and name not in names)
    taken = {name: free_name(name, "factor", frame.columns) for name in clashes}
    return without_positions(frame).rename(columns=taken | dict(names))


def without_positions(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=[SCENARIO, METHOD])
