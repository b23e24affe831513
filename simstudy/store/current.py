"""The two questions that the store answers of a study: its counts, and the rows of whole cells.

Both go by the *current* rows: those that were made as the study would make them now, with one row
for each cell and replication. `count_rows` reads no values and keeps no rows. `CurrentRows` reads
the parts once into a temporary file, from which any cell can then be read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.model.manifest import Manifest
from simstudy.model.rows import DIAGNOSTIC, Columns, Key, terms_among
from simstudy.numeric import Array
from simstudy.store.buckets import CellFile
from simstudy.store.counts import RowCounts, tally_of, whole_tally
from simstudy.store.migrations.reporting import assumed_keys, assumed_levels
from simstudy.store.provenance import RunRecord
from simstudy.store.reading import COLUMN_TYPES, STALE_TYPES, RowReader
from simstudy.store.snapshot import StoreSnapshot


def count_rows(snapshot: StoreSnapshot, manifest: Manifest) -> RowCounts:
    if not isinstance(manifest.replications, int):  # Only the values tell where a precision is met.
        return CurrentRows(snapshot, manifest).counts
    reader = RowReader(snapshot, manifest)
    pieces = [tally_of(rows, manifest) for rows, _ in reader.buckets(keys=())]
    return RowCounts(manifest, whole_tally(pieces, reader.outcomes), None)


class CurrentRows:
    """A study's current rows by cell. `reading.COLUMN_TYPES` lists the columns that they have."""

    def __init__(
        self, snapshot: StoreSnapshot, manifest: Manifest, scenario: int | None = None
    ) -> None:
        """Read the rows of the study in `manifest`, or only those of one `scenario`."""
        self.snapshot, self.runs, self.manifest = snapshot, snapshot.runs, manifest
        self.n_methods, n_cells = len(manifest.methods), len(manifest.is_excluded)
        reader = RowReader(snapshot, manifest, scenario)
        self.validator, self.unpaired_runs = reader.validator, reader.unpaired_runs
        self.stored_keys, assumed = list(reader.keys), assumed_keys(manifest, reader.keys)
        """The keys of the rows' stored numbers, with a metric's label as its name."""
        self.keys = {*self.stored_keys, *assumed}
        self.terms = set(terms_among(self.keys))
        self.diagnostics: dict[str, bool] = {}
        """The diagnostics that some row has, and whether each has only whole numbers."""
        self._rows = CellFile(COLUMN_TYPES | dict.fromkeys(self.keys, np.float64), n_cells)
        self.stale = CellFile(STALE_TYPES, n_cells)
        """The best stale row of each cell and replication that has no current one."""
        pieces = []
        for rows, stale in reader.buckets(reader.keys):
            rows |= {key: assumed_levels(manifest, rows, key[1]) for key in assumed}
            self._rows.append(rows)
            self.stale.append(stale)
            self._note_diagnostics(rows)
            pieces.append(tally_of(rows, manifest))
        self.outcomes = reader.outcomes
        """A row for each `Outcome`, at the position that a row's column `outcome` gives."""
        self.is_failed = self.outcomes["failed"].to_numpy()
        self.has_error = self.outcomes["has_error"].to_numpy()
        self._tally = whole_tally(pieces, self.outcomes)
        self.metrics_of = self._metrics_of_methods()
        """The labels of each method's metrics and terms."""
        self.metrics = list(dict.fromkeys(name for names in self.metrics_of for name in names))

    @cached_property
    def counts(self) -> RowCounts:
        return RowCounts(self.manifest, self._tally, self)

    def read(self, cells: Array, counts: Array, names: Iterable[str | Key]) -> Columns:
        """Return the columns `names` of the first `counts` rows of each of `cells`."""
        return self._rows.read(cells, counts, names)

    def at(self, cell: int, replications: Array, names: Iterable[str | Key]) -> Columns:
        """Return the columns `names` of those of a cell's `replications` that are there."""
        return self._rows.at(cell, replications, names)

    def stream(self, *names: str | Key) -> Iterator[Columns]:
        """Yield some columns of all the rows that count, in order, in pieces of bounded size."""
        return self._rows.stream(self.counts.stored, names)

    @cached_property
    def mispaired(self) -> dict[str, list[int]]:
        """By term, the scenarios where it was matched to several entries of an unnamed truth."""
        found, tally = defaultdict(list), self._tally[self._tally["terms_by_position"].astype(bool)]
        for scenario, orders in tally.groupby(tally["cell"] // self.n_methods)["terms_by_position"]:
            places = {(term, at) for order in set(orders) for at, term in enumerate(order)}
            for term, count in Counter(term for term, _ in places).items():
                if count > 1:
                    found[term].append(scenario)
        return dict(sorted(found.items()))

    @cached_property
    def constant_scenarios(self) -> list[int]:
        """The scenarios in which some method's replications all have the same data and truth."""
        sums = {"n_digests": "sum", "lowest_digest": "min", "highest_digest": "max"}
        cells = self._tally.groupby("cell").agg(sums)
        is_constant = (cells["n_digests"] > 1) & (cells["lowest_digest"] == cells["highest_digest"])
        is_constant &= self.counts.stored[cells.index] > 1
        return sorted({int(cell) // self.n_methods for cell in cells.index[is_constant]})

    @cached_property
    def runs_used(self) -> set[tuple[str, str]]:
        """The id of each run that fitted or scored some of the rows, with their method's key."""
        n_methods, found = self.n_methods, set()
        for some in self.stream("cell", "run", "fit_run"):
            for column in (some["run"], some["fit_run"]):
                found.update(pd.unique(column * np.int64(n_methods) + some["cell"] % n_methods))
        pairs = (divmod(int(number), n_methods) for number in found)
        return {(self.runs[run]["id"], self.manifest.methods[method].key) for run, method in pairs}

    @property
    def records_used(self) -> list[RunRecord]:
        used = {run for run, _ in self.runs_used}
        return [run for run in self.runs if run["id"] in used]

    def _metrics_of_methods(self) -> list[list[str]]:
        """List what each method returns. One with no results is taken to be like the others."""
        returned: list[dict[str, None]] = [{} for _ in range(self.n_methods)]
        methods = self._tally["cell"] % self.n_methods
        for method, outcome in dict.fromkeys(zip(methods, self._tally["outcome"], strict=True)):
            returned[method] |= dict.fromkeys(self.outcomes["names"][outcome])
        stated = dict.fromkeys(metric.label for metric in self.manifest.metrics)
        every = dict.fromkeys(name for names in returned for name in names)
        return [list(stated | (names or every)) for names in returned]

    def _note_diagnostics(self, rows: Columns) -> None:
        for name in (name for field, name in self.keys if field == DIAGNOSTIC):
            column = rows[DIAGNOSTIC, name]
            if len(values := column[~np.isnan(column)]):
                is_whole = bool(((values == values.round()) & (abs(values) < 2**63)).all())
                self.diagnostics[name] = self.diagnostics.get(name, True) and is_whole
