"""The rows of some cells as a measure sees them. Frames have the cell as index, metrics across."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.analysis.current import CurrentRows
from simstudy.errors import InputError
from simstudy.model.matching import named_levels
from simstudy.model.outline import METHODS, Outline
from simstudy.model.rows import DIAGNOSTIC, NOT_CONVERGED, VALUE, field_key
from simstudy.numeric import Array

USUAL_LEVEL = 0.95
_OF_INTERVALS = ("coverage", "bias_eliminated_coverage", "interval_width")


def other_numbers(current: CurrentRows) -> list[str]:
    """Return what can be measured besides the metrics and terms. One of those wins."""
    reported = sorted(name.removeprefix(DIAGNOSTIC) for name in current.reported)
    names = dict.fromkeys(["seconds", "converged", *reported])
    return [name for name in names if VALUE + name not in current.values]


def baseline_of(outline: Outline, name: str | None) -> int:
    labels = [method.label for method in outline.methods]
    found = named_levels(outline, METHODS, name) if name else labels[:1]
    if len(found) > 1:
        raise InputError(f"the baseline could be any of {', '.join(map(str, found))}")
    return labels.index(str(found[0]))


def _own_level(outline: Outline) -> float:
    """Return the level of the study's first measure of intervals."""
    first = next((each for each in outline.measures if each.name in _OF_INTERVALS), None)
    return float(first.params.get("level", USUAL_LEVEL)) if first else USUAL_LEVEL


class Values:
    def __init__(
        self,
        current: CurrentRows,
        counts: Array,
        cells: Array,
        metrics: Sequence[str],
        *,
        is_common: bool = False,
    ) -> None:
        """It has the first `counts[cell]` rows of each of `cells`.

        With `is_common`, a replication is blank unless every method of its scenario finished it.
        """
        self._current, self._counts, self._is_common = current, counts, is_common
        self.cells, self.metrics = cells, list(metrics)
        self._n_methods = len(current.outline.methods)
        self._index = pd.Index(cells.repeat(counts[cells]))

    def column(self, name: str) -> Array:
        return self._current.rows.read(self.cells, self._counts[self.cells], [name])[name]

    def _frame(self, columns: list[Array]) -> pd.DataFrame:
        return pd.DataFrame(np.array(columns).T, self._index, self.metrics, copy=False)

    def _numbers(self, metric: str) -> Array:
        current = self._current
        if VALUE + metric in current.values:
            return self.column(VALUE + metric)
        if metric not in ("seconds", "converged"):
            return self.column(DIAGNOSTIC + metric)
        notes = self.column("note")
        has_converged = (current.notes["status"] != NOT_CONVERGED).to_numpy(float)
        numbers = self.column("seconds") if metric == "seconds" else has_converged[notes]
        return np.where(current.is_failed[notes], np.nan, numbers)

    @cached_property
    def estimate(self) -> pd.DataFrame:
        """A metric's values, or a term's estimates."""
        frame = self._frame(list(map(self._numbers, self.metrics)))
        return frame.where(self._finished_by_all()) if self._is_common else frame

    def field(self, name: str) -> pd.DataFrame:
        keys = [VALUE + field_key(name, metric) for metric in self.metrics]
        blank = np.full(len(self._index), np.nan)
        columns = [self.column(key) if key in self._current.values else blank for key in keys]
        return self._frame(columns).where(self.estimate.notna().to_numpy())

    @cached_property
    def truth(self) -> pd.DataFrame:
        return self.field("truth")

    @cached_property
    def se(self) -> pd.DataFrame:
        return self.field("se")

    @property
    def error(self) -> pd.DataFrame:
        return self.estimate - self.truth.to_numpy()

    @property
    def departure(self) -> pd.DataFrame:
        """The error, or the estimate where there is no truth. Its spread is the estimator's."""
        return self.estimate - self.truth.fillna(0).to_numpy()

    def for_rows(self, of_cells: pd.DataFrame) -> Array:
        return np.asarray(of_cells.to_numpy()[of_cells.index.get_indexer(self._index)])

    def half_width(self, level: float) -> pd.DataFrame:
        """Return that of the normal or t interval from `se`."""
        from scipy.special import ndtri, stdtrit

        df, chance = self.field("df").to_numpy(), (1 + level) / 2
        distinct, places = np.unique(df, return_inverse=True)
        factors = np.where(np.isfinite(distinct), stdtrit(distinct, chance), ndtri(chance))
        return self.se * factors[places].reshape(df.shape)

    def interval(self, level: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A method's own interval serves at one level alone, and the others come from `se`."""
        own, half = (self.field("lower"), self.field("upper")), self.half_width(level).to_numpy()
        is_own = own[0].notna().to_numpy() & (level == _own_level(self._current.outline))
        if level != USUAL_LEVEL and is_own.any():
            usual = self.half_width(USUAL_LEVEL).to_numpy()
            reaches = (abs(end.to_numpy() - self.estimate.to_numpy()) for end in own)
            is_own &= ~np.all([np.isclose(reach, usual, 1e-3, 0) for reach in reaches], axis=0)
        lower, upper = self.estimate - half, self.estimate + half
        return own[0].where(is_own, lower), own[1].where(is_own, upper)

    def _places(self, cells: Array) -> Array:
        """Return a number for each row that the same replication of every method shares."""
        keys = self._current.rows.read(cells, self._counts[cells], ["cell", "replication"])
        return np.asarray(
            keys["cell"].astype(np.int64) // self._n_methods << 32 | keys["replication"]
        )

    def of_baseline(self, name: str | None, what: str) -> pd.DataFrame:
        """Return the attribute `what` of another method, on the same replications."""
        base = baseline_of(self._current.outline, name)
        bases = np.unique(self.cells - self.cells % self._n_methods + base)
        if not len(bases := bases[self._counts[bases] > 0]):
            return self.estimate * np.nan
        ours, theirs = self._places(self.cells), self._places(bases)
        match = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
        numbers = getattr(Values(self._current, self._counts, bases, self.metrics), what).to_numpy()
        aligned = np.where((theirs[match] == ours)[:, None], numbers[match], np.nan)
        return pd.DataFrame(aligned, self._index, self.metrics)

    def _finished_by_all(self) -> Array:
        """A method that never has a metric's value does not count, or nothing would be left."""
        scenarios, ours = np.unique(self.cells // self._n_methods), self._places(self.cells)
        is_finished = np.ones((len(ours), len(self.metrics)), dtype=bool)
        for method in range(self._n_methods):
            cells = scenarios * self._n_methods + method
            if not len(cells := cells[self._counts[cells] > 0]):
                continue
            other = Values(self._current, self._counts, cells, self.metrics)
            theirs = self._places(cells)
            is_faulty = self._current.is_faulty[other.column("note")]
            is_sound = other.estimate.notna() & ~is_faulty[:, None]
            its_cells = self._index - self._index % self._n_methods + method
            takes_part = is_sound.groupby(level=0).any().reindex(its_cells, fill_value=False)
            match = np.searchsorted(theirs, ours).clip(max=len(theirs) - 1)
            has_it = is_sound.to_numpy()[match] & (theirs[match] == ours)[:, None]
            is_finished &= has_it | ~takes_part.to_numpy()
        return is_finished
