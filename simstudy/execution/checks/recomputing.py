"""Computing stored rows again, and finding those that come out differently.

The check before rows are reused and `verify` both do it this way. Rows are chosen by a frame with
the columns ROW, `seconds`, `run`, `fit_run` and `is_estimate`; see `sampling`. A number that also
differs between two new runners, such as a timing, is exempt. With other software or another CPU, so
is rounding.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from simstudy.execution.checks.comparing import (
    HAS_FAILED,
    STATUS,
    UNCONVERGED,
    CheckedRow,
    CheckedRows,
    Checker,
    Place,
    differing,
    stored_rows,
    unrepeatable,
)
from simstudy.model.batch import Check, Span
from simstudy.model.manifest import Change, Manifest
from simstudy.model.rows import DIGEST, VALUE, KeptEstimates, Key, label_of
from simstudy.stats.columns import CELL
from simstudy.store.current import CurrentRows
from simstudy.store.kept import kept_estimates, spans_of
from simstudy.store.provenance import RunRecord

# A step is stopped after this many times its stored seconds, and after a minute at the least.
TIMES_AS_LONG, SHORTEST_WAIT_SECONDS = 10, 60.0
# In the quick sample a step is stopped this soon, so that a slow one cannot use up the budget.
QUICK_STEP_SECONDS = 3.0
# What a row costs besides its fit, which keeps a batch of very quick rows from growing too large.
ROW_SECONDS = 0.001
# With other software or another CPU, this share of a cell's SD counts as rounding.
ROUNDING = 1e-3
# For each number that differs, this many rows are computed a third time to see if it ever repeats.
TRIES_TO_REPEAT = 10
DID_NOT_END = (STATUS, "did not end")
ROW = [*CELL, "replication"]


@dataclass(frozen=True)
class Mismatch:
    """A number of a stored row that has come out differently."""

    place: Place
    key: Key
    """The number's key, or HAS_FAILED, UNCONVERGED, DIGEST or DID_NOT_END."""
    text: str
    may_be_rounding: bool
    """Whether the row is one of a few from another CPU, whose rounding can change a chaotic fit."""
    has_other_data: bool = False
    """Whether the row is from another CPU, on which the generator gave other data."""


def places_of(rows: pd.DataFrame) -> list[Place]:
    return [(s, m, r) for s, m, r in rows[ROW].to_numpy().tolist()]


def packages_of(run: RunRecord) -> dict[str, str]:
    """Return the versions of the packages that a run's code had loaded."""
    return run["distributions"] or run["packages"]


def software_of(run: RunRecord) -> dict[str, str]:
    return run["versions"] | packages_of(run)


def changed_versions(then: Mapping[str, str], now: Mapping[str, str]) -> tuple[Change, ...]:
    return tuple(Change(n, then[n], now[n]) for n in sorted(then) if now.get(n, then[n]) != then[n])


class Recomputation:
    """Computes stored rows again, and compares them with what is stored."""

    def __init__(
        self, checker: Checker, versions: Mapping[str, str], *, with_diagnostics: bool = False
    ) -> None:
        """`versions` are those of this process's software. The runners add their packages'."""
        self._checker, self._versions = checker, dict(versions)
        self._with_diagnostics = with_diagnostics
        self.computed: CheckedRows = {}
        """The recomputed rows. Their results include the digest, and diagnostics if asked for."""
        self._unfinished: set[Place] = set()
        """The rows that crashed, or took far longer than they had."""
        self.unrepeatable: set[tuple[int, Key]] = set()
        """The numbers that differ every time, each as a method's position and a key."""

    @property
    def versions(self) -> dict[str, str]:
        return self._versions | self._checker.packages

    def compute_some(self, rows: pd.DataFrame, seconds: float) -> None:
        """Compute the first of `rows`, for about this long."""
        rows = self._lacking(rows[rows["seconds"].cumsum() <= seconds])
        if spans := [Span.of_one(s, (m,), r) for s, m, r in places_of(rows)]:
            found = self._checker.in_order(spans, Check(QUICK_STEP_SECONDS), 2 * seconds)
            self.computed |= self._compared(found)

    def compute_all(self, rows: pd.DataFrame, *, each_may_crash: bool = False) -> None:
        """Compute `rows`. A method's first crash or hang stops it, unless `each_may_crash`."""
        found, cut_off = self._compute(rows := self._lacking(rows), drops=not each_may_crash)
        self.computed |= found
        stopped = set() if each_may_crash else {method for _, method, _ in cut_off}
        # A row that keeps losing its worker does not come back at all.
        lost = (p for p in places_of(rows) if p not in found and p[1] not in stopped)
        self._unfinished.update(cut_off, lost)

    def try_to_repeat(self, rows: pd.DataFrame) -> None:
        """Compute `rows` once more, and add the numbers that differ to `unrepeatable`."""
        again, _ = self._compute(rows, has_fake_clock=True)
        self.unrepeatable |= unrepeatable(self.computed, again)

    def mismatches(self, stored: CurrentRows, rows: pd.DataFrame) -> list[Mismatch]:
        """Compare those of `rows` that have been computed with what is `stored` of them."""
        tried = self.computed.keys() | self._unfinished
        rows = rows.loc[[place in tried for place in places_of(rows)]].drop_duplicates(ROW)
        spans = _spans(rows[~rows["is_estimate"]])
        then = self._compared(dict(each for span in spans for each in stored_rows(stored, span)))
        then |= self._scored(stored, rows[rows["is_estimate"]])
        runs, methods = stored.runs, stored.manifest.methods
        known, spread = set(stored.manifest.history.unrepeatable), cache(partial(_spread, stored))
        found: dict[Place, list[Key]] = {}
        from_elsewhere: list[Place] = []
        for (run, fit_run), group in rows.groupby(["run", "fit_run"]):
            made_by = runs[run], runs[fit_run]
            cpus = [{worker["cpu"] for worker in each["workers"]} for each in made_by]
            is_same_cpu = len(self._checker.cpus) == 1 and cpus == [self._checker.cpus] * 2
            upgrades = (changed_versions(software_of(each), self.versions) for each in made_by)
            is_exact = is_same_cpu and not any(upgrades)
            for place in (place for place in places_of(group) if place in then):
                keys = self._differing(place, then[place], spread, is_exact=is_exact)
                made = runs[run]["id"], methods[place[1]].key
                found[place] = [key for key in keys if (*made, key) not in known]
                from_elsewhere += [] if is_same_cpu else [place]
        self._find_unrepeatable(rows, found)
        found = {p: [k for k in found[p] if (p[1], k) not in self.unrepeatable] for p in found}
        n_checked = Counter(method for _, method, _ in from_elsewhere)
        n_differing = Counter(place[1] for place in from_elsewhere if found[place])
        doubtful = {p for p in from_elsewhere if 2 * n_differing[p[1]] <= n_checked[p[1]]}
        other_data = {p for p in from_elsewhere if _has_other_data(then[p], self.computed.get(p))}
        describe = partial(_describe, stored.manifest, then, self.computed)
        return [
            Mismatch(place, key, describe(place, key), place in doubtful, place in other_data)
            for place, keys in found.items()
            for key in keys
        ]

    def _lacking(self, rows: pd.DataFrame) -> pd.DataFrame:
        places = places_of(rows)
        return rows.loc[[p not in self.computed and p not in self._unfinished for p in places]]

    def _compared(self, rows: CheckedRows) -> CheckedRows:
        """Count each row's digest among its results, and its diagnostics if those are asked for."""
        for row in rows.values():
            asked = (key for key in row.others if key == DIGEST or self._with_diagnostics)
            row.results.update({key: row.others[key] for key in asked})
        return rows

    def _compute(
        self,
        rows: pd.DataFrame,
        kept: KeptEstimates | None = None,
        *,
        drops: bool = True,
        has_fake_clock: bool = False,
    ) -> tuple[CheckedRows, set[Place]]:
        if rows.empty:
            return {}, set()
        longest = max(SHORTEST_WAIT_SECONDS, TIMES_AS_LONG * float(rows["seconds"].max()))
        costs = (rows.groupby("scenario")["seconds"].mean() + ROW_SECONDS).to_dict()
        spans = spans_of(kept) if kept else _spans(rows)
        check = Check(longest, has_fake_clock=has_fake_clock)
        found, cut_off = self._checker.in_any_order(spans, costs, check, kept, drops_methods=drops)
        return self._compared(found), cut_off

    def _scored(self, stored: CurrentRows, rows: pd.DataFrame) -> CheckedRows:
        """Score the kept estimates of `rows`, whose stored values may be of other metrics."""
        found: CheckedRows = {}
        for kept in kept_estimates(stored, _spans(rows)):
            for place, row in self._compute(rows, kept)[0].items():
                # A score on other data says nothing about the code.
                digest = row.others.get(DIGEST)
                if digest in (None, kept[place[0]][place[1:]].digest) and not row.has_failed:
                    found[place] = row
        return found

    def _differing(
        self, place: Place, then: CheckedRow, spread: Callable[..., float], *, is_exact: bool
    ) -> Iterator[Key]:
        """Yield the key of each number that differs. Unless `is_exact`, rounding is allowed for."""
        if (now := self.computed.get(place)) is None:
            yield from [] if then.has_failed else [DID_NOT_END]
            return
        for key in differing(then.results, now.results):
            a, b = then.results.get(key, math.nan), now.results.get(key, math.nan)
            # A stored row may lack a digest or a diagnostic, and a digest allows for no rounding.
            if (key in now.others and math.isnan(a)) or (key == DIGEST and not is_exact):
                continue
            rounding = 0 if is_exact else ROUNDING * spread(*place[:2], key) + 1e-6 * abs(a)
            if not abs(a - b) <= rounding < math.inf:
                yield key

    def _find_unrepeatable(self, rows: pd.DataFrame, found: dict[Place, list[Key]]) -> None:
        tries, chosen = Counter[tuple[int, Key]](), set[Place]()
        for place in (place for place in found if place in self.computed):
            for number in {(place[1], key) for key in found[place]} - self.unrepeatable:
                tries[number] += 1
                chosen.update([place] if tries[number] <= TRIES_TO_REPEAT else [])
        self.try_to_repeat(rows.loc[[place in chosen for place in places_of(rows)]])


def _spans(rows: pd.DataFrame) -> Iterator[Span]:
    for (scenario, method), group in rows.groupby(CELL):
        yield Span(int(scenario), (int(method),), np.unique(group["replication"]))


def _has_other_data(then: CheckedRow, now: CheckedRow | None) -> bool:
    digests = [row.others.get(DIGEST, math.nan) if row else math.nan for row in (then, now)]
    return abs(digests[0] - digests[1]) > 0


def _spread(stored: CurrentRows, scenario: int, method: int, key: Key) -> float:
    """Return the SD of a cell's values of a metric or term, and 0 for any other number."""
    if key[0] != VALUE or key not in stored.keys:
        return 0.0
    cells = np.array([scenario * stored.n_methods + method])
    values = pd.Series(stored.read(cells, stored.counts.stored[cells], [key])[key])
    return float(np.nan_to_num(values.std()))


def _describe(
    manifest: Manifest, then: CheckedRows, now: CheckedRows, place: Place, key: Key
) -> str:
    where = f"{manifest.methods[place[1]].label} at {manifest.name_of(place[0])}"
    title = f"row {manifest.row_id(*place)} ({where})"
    if key == DID_NOT_END:
        return f"{title} now crashes, or takes far longer"
    a, b = (rows[place].results.get(key, math.nan) for rows in (then, now))
    if key == HAS_FAILED:
        return f"{title} now fails: {now[place].message}" if b else f"{title} no longer fails"
    changes = {
        DIGEST: "its data are no longer the same",
        UNCONVERGED: "it had converged, and now does not" if b else "it converges only now",
    }
    return f"{title}: {changes.get(key, f'{label_of(key)} was {a:.10g}, and is now {b:.10g}')}"
