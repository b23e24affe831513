"""The rows of some cells as a measure sees them. Frames have the cell as index, metrics across.

A missing number is NaN. Where a quantity can come from two sources, as an interval from a method's
limits or from its standard error, one source is chosen for the whole cell, from that cell's rows
alone. A replication that lacks the chosen source is missing, and the other does not stand in.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.model.manifest import METHODS, Manifest
from simstudy.model.matching import named_levels
from simstudy.model.rows import DIAGNOSTIC, NOT_CONVERGED, VALUE, Columns, Key
from simstudy.numeric import Array

USUAL_LEVEL = 0.95
_OF_EVERY_FIT = ("seconds", "converged")


class CellRows(Protocol):
    """What the statistics need of a study's rows. `store.current.CurrentRows` explains each."""

    manifest: Manifest
    n_methods: int
    keys: set[Key]
    metrics: list[str]
    terms: set[str]
    diagnostics: dict[str, bool]
    outcomes: pd.DataFrame
    is_failed: Array
    has_error: Array

    @property
    def mispaired(self) -> dict[str, list[int]]: ...

    def read(self, cells: Array, counts: Array, names: Iterable[str | Key]) -> Columns: ...


class Selection(NamedTuple):
    """Which replications a table or a figure is to use. By default, all that it can."""

    common: bool = False
    """Whether to use only the replications that every method of the scenario can use."""
    converged: bool = False
    """Whether to use only the fits that converged."""

    @property
    def words(self) -> str:
        if self.common:
            finished = "finished and converged in" if self.converged else "finished"
            return f"Only replications that every method {finished} are used."
        return "Only fits that converged are used." if self.converged else ""


EVERY = Selection()


def diagnostic_names(rows: CellRows) -> dict[str, Key]:
    """Return the key of each diagnostic, by a name that no metric or term has."""
    taken = {*_OF_EVERY_FIT, *(name for field, name in rows.keys if field == VALUE)}
    return {f"reported_{n}" if n in taken else n: (DIAGNOSTIC, n) for n in sorted(rows.diagnostics)}


def other_numbers(rows: CellRows) -> list[str]:
    """Return what can be measured besides metrics and terms, which win a clash of names."""
    of_fits = [name for name in _OF_EVERY_FIT if (VALUE, name) not in rows.keys]
    return [*of_fits, *diagnostic_names(rows)]


def half_width(se: Array, df: Array, level: float) -> Array:
    """Return half the width of the t interval from `se`, or of the normal one if `df` is NaN."""
    from scipy.special import ndtri, stdtrit

    chance = (1 + level) / 2
    places, distinct = pd.factorize(df.ravel(), use_na_sentinel=False)
    factors = np.where(np.isfinite(distinct), stdtrit(distinct, chance), ndtri(chance))
    return np.asarray(se * factors[places].reshape(df.shape))


def baseline_of(manifest: Manifest, name: str | None) -> int:
    labels = [method.label for method in manifest.methods]
    found = named_levels(manifest, METHODS, name) if name else labels[:1]
    if len(found) > 1:
        raise InputError(f"the baseline could be any of {', '.join(map(str, found))}")
    return labels.index(str(found[0]))


class Values:
    """Some metrics of some cells. A frame has a row for each replication, indexed by its cell."""

    def __init__(
        self,
        rows: CellRows,
        counts: Array,
        cells: Array,
        metrics: Sequence[str],
        selection: Selection = EVERY,
    ) -> None:
        """Take the first `counts[cell]` rows of each of `cells`.

        `selection` leaves no row out by itself. `needs.usable` says which rows are selected.
        """
        self._rows, self._counts = rows, counts
        self.cells, self.metrics, self.selection = cells, list(metrics), selection
        self.n_methods = rows.n_methods
        self._index, self._sizes = pd.Index(cells.repeat(counts[cells])), counts[cells]
        self._remembered: dict[object, Array] = {}
        self._is_kept: Array | None = None

    def only(self, is_kept: Array) -> "Values":
        """Return the same rows, with every number blank where `is_kept` is false."""
        restricted = copy(self)
        restricted._is_kept = None if is_kept.all() else is_kept
        return restricted

    @property
    def n_kept(self) -> Array:
        """The number of each cell's rows that `only` has kept, for each metric."""
        every = np.ones((len(self._index), len(self.metrics)), bool)
        return self.counted(every if self._is_kept is None else self._is_kept)

    def column(self, name: str | Key) -> Array:
        return self._rows.read(self.cells, self._sizes, [name])[name]

    def _once(self, key: object, compute: Callable[[], Array]) -> Array:
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def _frame(self, numbers: Array) -> pd.DataFrame:
        kept = numbers if self._is_kept is None else np.where(self._is_kept, numbers, np.nan)
        return pd.DataFrame(kept, self._index, self.metrics, copy=False)

    def _numbers(self, metric: str) -> Array:
        rows = self._rows
        if (VALUE, metric) in rows.keys:
            return self.column((VALUE, metric))
        if metric not in _OF_EVERY_FIT:
            key = diagnostic_names(rows).get(metric)
            return self.column(key) if key else np.full(len(self._index), np.nan)
        has_converged = (rows.outcomes["status"] != NOT_CONVERGED).to_numpy(float)
        numbers = self.column("seconds") if metric == "seconds" else has_converged[self._outcomes]
        return np.where(rows.is_failed[self._outcomes], np.nan, numbers)

    @property
    def _outcomes(self) -> Array:
        return self._once("outcome", lambda: self.column("outcome"))

    @property
    def _estimate(self) -> Array:
        return self._once("estimate", lambda: np.array(list(map(self._numbers, self.metrics))).T)

    def _field(self, name: str) -> Array:
        def read() -> Array:
            numbers = np.full((len(self.metrics), len(self._index)), np.nan)
            for line, metric in zip(numbers, self.metrics, strict=True):
                if (key := (name, metric)) in self._rows.keys:
                    line[:] = self.column(key)
                if name == "truth" and (scenarios := self._rows.mispaired.get(metric)):
                    line[np.isin(self._index // self.n_methods, scenarios)] = np.nan
            return numbers.T

        return self._once(name, read)

    def counted(self, holds: Array) -> Array:
        """Return for how many rows of each cell something holds."""
        return np.add.reduceat(holds, np.cumsum(self._sizes) - self._sizes, dtype=np.int64)

    def anywhere_in_cell(self, holds: Array) -> Array:
        """Say of each row whether something holds for any row of its cell."""
        return np.asarray((self.counted(holds) > 0).repeat(self._sizes, axis=0))

    def for_rows(self, of_cells: pd.DataFrame) -> Array:
        return np.asarray(of_cells.to_numpy().repeat(self._sizes, axis=0))

    @property
    def estimate(self) -> pd.DataFrame:
        """A metric's values, or a term's estimates."""
        return self._frame(self._estimate)

    def field(self, name: str) -> pd.DataFrame:
        return self._frame(self._field(name))

    @property
    def truth(self) -> pd.DataFrame:
        return self.field("truth")

    @property
    def se(self) -> pd.DataFrame:
        return self.field("se")

    @property
    def error(self) -> pd.DataFrame:
        return self._frame(self._estimate - self._field("truth"))

    @property
    def origin(self) -> pd.DataFrame:
        """The point that spreads are taken around: the truth, or 0 in a cell that has none."""
        truth = self._field("truth")
        return self._frame(np.where(self.anywhere_in_cell(~np.isnan(truth)), truth, 0.0))

    @property
    def departure(self) -> pd.DataFrame:
        """The estimate less the `origin`, which has the estimator's spread if the truth varies."""
        return self.estimate - self.origin.to_numpy()

    def _half_width(self, level: float) -> Array:
        return half_width(self._field("se"), self._field("df"), level)

    @property
    def limits_level(self) -> Array:
        """The level of each row's own limits, or NaN where it lacks one of the two."""
        limits, stated = [self._field("lower"), self._field("upper")], self._field("level")
        levels = np.where(np.isnan(stated), USUAL_LEVEL, stated)
        return np.where(np.isnan(limits[0]) | np.isnan(limits[1]), np.nan, levels)

    def has_limits_at(self, level: float) -> Array:
        """Say which rows have their own limits at `level`, allowing for single precision."""
        return self._once(("at", level), lambda: abs(self.limits_level - level) < 1e-7)

    def _limits_at(self, level: float) -> Array:
        ends = np.array([self._field("lower"), self._field("upper")])
        return np.where(self.has_limits_at(level), ends, np.nan)

    def interval(self, level: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return a method's own limits if they have this level, and else those from `se`."""

        def compute() -> Array:
            reach = self._half_width(level)
            is_own = self.anywhere_in_cell(self.has_limits_at(level))
            from_se = np.array([self._estimate - reach, self._estimate + reach])
            return np.where(is_own, self._limits_at(level), from_se) if is_own.any() else from_se

        lower, upper = self._once(("interval", level), compute)
        return self._frame(lower), self._frame(upper)

    def rejects(self, alpha: float, null: float | None) -> pd.DataFrame:
        """Return 1 where a test rejects, by the first that a cell has of p-values, `se` and limits.

        A p-value is the method's own test, and so serves only where no `null` is asked for.
        """

        def compute() -> Array:
            point, (lower, upper) = null or 0.0, self._limits_at(1 - alpha)
            # Each margin is positive where its test rejects.
            margins = [
                abs(self._estimate - point) - self._half_width(1 - alpha),
                np.maximum(lower - point, point - upper),
            ]
            if null is None:
                margins.insert(0, np.nextafter(alpha, 1) - self._field("p_value"))
            chosen = margins.pop()
            for margin in reversed(margins):
                chosen = np.where(self.anywhere_in_cell(~np.isnan(margin)), margin, chosen)
            return np.where(np.isnan(chosen), np.nan, chosen > 0)

        return self._frame(self._once(("rejects", alpha, null), compute))

    @cached_property
    def is_unconverged(self) -> Array:
        """Whether each number did not converge: as stated for its term, or else as its row."""
        of_row = (self._rows.outcomes["status"] == NOT_CONVERGED).to_numpy(bool)[self._outcomes]
        if not of_row.any():
            return np.zeros((len(of_row), len(self.metrics)), bool)
        stated = self._field("converged")
        return np.asarray(np.where(np.isnan(stated), of_row[:, None], stated == 0))

    @cached_property
    def is_failed(self) -> Array:
        """Whether each number failed, by itself or with its row."""
        present, index = np.unique(self._outcomes, return_inverse=True)
        of_outcomes = np.zeros((len(present), len(self.metrics)), bool)
        for at in np.flatnonzero(self._rows.has_error[present]):
            outcome = self._rows.outcomes.iloc[present[at]]
            of_outcomes[at] = outcome["fails_all"] or np.isin(self.metrics, outcome["blanks"])
        return np.asarray(of_outcomes[index])

    @property
    def has_caveat(self) -> Array:
        return np.asarray(
            (self._rows.outcomes["caveat"] != "").to_numpy(bool)[self._outcomes, None]
        )

    def of_method(self, method: int, compute: Callable[["Values"], Array]) -> Array:
        """Return what `compute` gives for another method on the same replications, or else NaN."""
        cells = np.unique(self.cells - self.cells % self.n_methods + method)
        if not len(cells := cells[self._counts[cells] > 0]):
            return np.full((len(self._index), len(self.metrics)), np.nan)
        other = Values(self._rows, self._counts, cells, self.metrics, self.selection)
        ours, theirs = self._draws, other._draws
        match = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
        return np.where((theirs[match] == ours)[:, None], compute(other)[match], np.nan)

    def of_baseline(self, name: str | None, what: str) -> pd.DataFrame:
        """Return the attribute `what` of the baseline, where its fit is selected."""

        def compute(other: Values) -> Array:
            is_left_out = other.is_unconverged & self.selection.converged
            return np.where(is_left_out, np.nan, getattr(other, what).to_numpy())

        base = baseline_of(self._rows.manifest, name)
        return self._frame(self._once((what, base), lambda: self.of_method(base, compute)))

    @property
    def _draws(self) -> Array:
        """A number for each row that the same replication of every method shares."""
        scenarios = self._index.to_numpy(np.int64) // self.n_methods
        return self._once("place", lambda: scenarios << 32 | self.column("replication"))
