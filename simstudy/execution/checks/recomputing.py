"""Computing stored rows again, and finding those that come out differently.

The check before rows are reused and `verify` both do it this way. Rows are given as a frame with
the columns ROW, `seconds`, `run`, `fit_run` and `is_estimate`. A value that differs between two new
runners as well, such as a timing, is exempt. With other software or another CPU, so is rounding.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, ROW
from simstudy.analysis.frames import METHOD, SCENARIO, Analysis
from simstudy.analysis.kept import kept_estimates
from simstudy.execution.checks.comparing import (
    HAS_FAILED,
    UNCONVERGED,
    Outcomes,
    Place,
    Prober,
    is_same,
)
from simstudy.execution.pace import BATCH_SECONDS
from simstudy.model.batch import Batch, Span, kept_for
from simstudy.model.manifest import Change
from simstudy.model.rows import (
    BY_POSITION,
    DIAGNOSTIC,
    DIGEST,
    DIGEST_COLUMN,
    FAILED,
    NOT_CONVERGED,
    VALUE,
)
from simstudy.store.provenance import RunRecord

# A step is stopped after this many times its stored seconds, and after a minute at the least.
TIMES_AS_LONG, SHORTEST_WAIT_SECONDS = 10, 60.0
QUICK_STEP_SECONDS = 3.0
# What a row costs besides its fit, which keeps a batch of very quick rows from growing too large.
ROW_SECONDS = 0.001
# With other software or another CPU, this share of a cell's SD counts as rounding.
ROUNDING = 1e-3
# For each value that differs, this many rows are computed a third time to see if it ever repeats.
TRIES_TO_REPEAT = 10
DATA, DID_NOT_END = DIGEST_COLUMN, "(did not end)"

Values = dict[str, float]


@dataclass(frozen=True)
class Mismatch:
    place: Place
    name: str
    """The value's label, or HAS_FAILED, UNCONVERGED, DATA or DID_NOT_END."""
    text: str
    may_be_rounding: bool
    """Whether it is one of a few from another CPU, whose rounding sends a chaotic fit elsewhere."""
    has_other_data: bool = False
    """Whether it is from another CPU, on which the generator gave other data."""


def places_of(rows: pd.DataFrame) -> list[Place]:
    return [(s, m, r) for s, m, r in rows[ROW].to_numpy().tolist()]


def packages_of(run: RunRecord) -> dict[str, str]:
    """Return the versions of the packages that a run's code had loaded."""
    return run.get("distributions", run.get("packages", {}))


def software_of(run: RunRecord) -> dict[str, str]:
    return run["versions"] | packages_of(run)


def changed_versions(then: Mapping[str, str], now: Mapping[str, str]) -> tuple[Change, ...]:
    return tuple(Change(n, then[n], now[n]) for n in sorted(then) if now.get(n, then[n]) != then[n])


class Recomputation:
    def __init__(self, prober: Prober, versions: Mapping[str, str]) -> None:
        """`versions` are this process's, which those of the runners' packages are added to."""
        self._prober, self._versions = prober, dict(versions)
        self.outcomes: Outcomes = {}
        self.unfinished: set[Place] = set()
        """The rows that crashed, or took far longer than they had."""
        self.unrepeatable: set[tuple[int, str]] = set()
        """The values that differ every time, as a method's position and the value's label."""

    @property
    def versions(self) -> dict[str, str]:
        return self._versions | self._prober.packages

    def _lacking(self, rows: pd.DataFrame) -> pd.DataFrame:
        places = places_of(rows)
        return rows.loc[[p not in self.outcomes and p not in self.unfinished for p in places]]

    def compute_some(self, rows: pd.DataFrame, seconds: float) -> None:
        """Compute the first of `rows`, for about this long."""
        rows = self._lacking(rows[rows["seconds"].cumsum() <= seconds])
        if spans := [Span(s, (m,), np.array([r])) for s, m, r in places_of(rows)]:
            self.outcomes |= self._prober.compute([Batch(spans, 2 * seconds)], QUICK_STEP_SECONDS)

    def compute_all(self, rows: pd.DataFrame, *, each_may_crash: bool = False) -> None:
        """Compute `rows`. A method is given up at its first that does not end, unless each may."""
        while len(rows := self._lacking(rows)):
            batches, seconds = _batches(rows), rows["seconds"].sum()
            self.outcomes |= self._prober.compute(batches, _wait(rows), seconds, is_fresh=False)
            # A batch ends at its first row that does not.
            stuck = [next((p for p in _places(b) if p not in self.outcomes), None) for b in batches]
            self.unfinished.update(filter(None, stuck))
            if not each_may_crash:
                rows = rows[~rows["method"].isin([method for _, method, _ in self.unfinished])]

    def mismatches(self, analysis: Analysis, rows: pd.DataFrame) -> list[Mismatch]:
        """Compare those of `rows` that have been computed with what is stored of them."""
        tried = self.outcomes.keys() | self.unfinished
        rows = rows.loc[[place in tried for place in places_of(rows)]].drop_duplicates(ROW)
        stored = _stored_values(analysis, rows[~rows["is_estimate"]], self._prober.diagnostics)
        stored |= self._scored_values(analysis, rows[rows["is_estimate"]])
        runs, methods = analysis.current.runs, analysis.manifest.methods
        known = set(analysis.manifest.history.unrepeatable)
        found: dict[Place, dict[str, str]] = {}
        from_elsewhere: list[Place] = []
        for (run, fit_run), group in rows.groupby(["run", "fit_run"]):
            made_by = runs[run], runs[fit_run]
            cpus = [{worker["cpu"] for worker in each.get("workers", ())} for each in made_by]
            is_same_cpu = len(self._prober.cpus) == 1 and cpus == [self._prober.cpus] * 2
            upgrades = (changed_versions(software_of(each), self.versions) for each in made_by)
            is_exact = is_same_cpu and not any(upgrades)
            for place in (place for place in places_of(group) if place in stored):
                now = self.outcomes[place].values if place in self.outcomes else None
                found[place] = {
                    name: self._describe(analysis, place, name, stored[place])
                    for name in _differing(analysis, place, stored[place], now, is_exact=is_exact)
                    if (runs[run]["id"], methods[place[1]].key, name) not in known
                }
                from_elsewhere += [] if is_same_cpu else [place]
        self._find_unrepeatable(rows, found)
        found = {
            place: {n: text for n, text in texts.items() if (place[1], n) not in self.unrepeatable}
            for place, texts in found.items()
        }
        checked = Counter(method for _, method, _ in from_elsewhere)
        differing = Counter(place[1] for place in from_elsewhere if found[place])
        doubtful = {p for p in from_elsewhere if 2 * differing[p[1]] <= checked[p[1]]}
        other_data = {p for p in from_elsewhere if self._has_other_data(p, stored[p])}
        return [
            Mismatch(place, name, text, place in doubtful, place in other_data)
            for place, texts in found.items()
            for name, text in texts.items()
        ]

    def _has_other_data(self, place: Place, stored: Values) -> bool:
        now = self.outcomes[place].values if place in self.outcomes else {}
        return abs(stored.get(DATA, math.nan) - now.get(DATA, math.nan)) > 0

    def _find_unrepeatable(self, rows: pd.DataFrame, found: dict[Place, dict[str, str]]) -> None:
        tries, chosen = Counter[tuple[int, str]](), set[Place]()
        for place in (place for place in found if place in self.outcomes):
            for value in {(place[1], name) for name in found[place]} - self.unrepeatable:
                tries[value] += 1
                chosen.update([place] if tries[value] <= TRIES_TO_REPEAT else [])
        if chosen:
            self.try_to_repeat(rows.loc[[place in chosen for place in places_of(rows)]])

    def try_to_repeat(self, rows: pd.DataFrame) -> None:
        """Compute `rows` once more, and add the values that differ to `unrepeatable`."""
        self.unrepeatable |= self._prober.unrepeatable(
            _batches(rows), self.outcomes, _wait(rows), rows["seconds"].sum()
        )

    def _scored_values(self, analysis: Analysis, rows: pd.DataFrame) -> dict[Place, Values]:
        """Score kept estimates, since their rows may have no metric that the study still has."""
        spans, found = list(_spans(rows)), dict[Place, Values]()
        for kept in kept_estimates(analysis.current, spans) if spans else ():
            batch = Batch([span for span in spans if kept_for([span], kept)], math.inf, kept=kept)
            scored = self._prober.compute([batch], _wait(rows), is_fresh=False)
            for place, outcome in scored.items():
                # A score on other data says nothing about the code.
                digest = outcome.evidence.get(DIGEST)
                is_same_data = digest is None or digest == kept[place[0]][place[1:]].digest
                if is_same_data and not outcome.values[HAS_FAILED]:
                    found[place] = outcome.values
        return found

    def _describe(self, analysis: Analysis, place: Place, name: str, stored: Values) -> str:
        manifest, (scenario, method, _) = analysis.manifest, place
        where = f"{analysis.methods[method]} at {manifest.name_of(scenario)}"
        title = f"row {manifest.row_id(*place)} ({where})"
        if name == DID_NOT_END:
            return f"{title} now crashes, or takes far longer"
        outcome = self.outcomes[place]
        then, now = stored.get(name, math.nan), outcome.values.get(name, math.nan)
        if name == HAS_FAILED:
            return f"{title} now fails: {outcome.message}" if now else f"{title} no longer fails"
        changes = {
            DATA: "its data are no longer the same",
            UNCONVERGED: "it had converged, and now does not" if now else "it converges only now",
        }
        change = f"{name.removeprefix(DIAGNOSTIC)} was {then:.10g}, and is now {now:.10g}"
        return f"{title}: {changes.get(name, change)}"


def _wait(rows: pd.DataFrame) -> float:
    return float(max(SHORTEST_WAIT_SECONDS, TIMES_AS_LONG * rows["seconds"].max()))


def _spans(rows: pd.DataFrame) -> Iterator[Span]:
    for (scenario, method), group in rows.groupby(CELL):
        yield Span(int(scenario), (int(method),), np.unique(group["replication"]))


def _batches(rows: pd.DataFrame) -> list[Batch]:
    """Cut the rows into batches of about a second, so that several workers can share them."""
    rows = rows.sort_values(ROW)
    numbers = (rows["seconds"] + ROW_SECONDS).cumsum().to_numpy() // BATCH_SECONDS
    return [Batch(list(_spans(some)), math.inf) for _, some in rows.groupby(numbers)]


def _places(batch: Batch) -> Iterator[Place]:
    for span in batch.spans:
        yield from ((span.scenario, span.methods[0], r) for r in span.replications.tolist())


def _stored_values(
    analysis: Analysis, rows: pd.DataFrame, diagnostics: list[str]
) -> dict[Place, Values]:
    current, found = analysis.current, {}
    labels = {name: name.removeprefix(VALUE) for name in sorted(current.values)}
    labels |= {n: n for n in current.inventory.numbers & {DIAGNOSTIC + d for d in diagnostics}}
    names, statuses = ["replication", "note", *labels], current.notes["status"].tolist()
    for span in _spans(rows):
        scenario, (method,) = span.scenario, span.methods
        cell = scenario * len(analysis.methods) + method
        columns = current.rows.at(cell, span.replications, names)
        for replication, note, *values in zip(*(columns[n].tolist() for n in names), strict=True):
            found[scenario, method, replication] = dict(
                zip(labels.values(), values, strict=True)
            ) | {
                UNCONVERGED: float(statuses[note] == NOT_CONVERGED),
                HAS_FAILED: float(statuses[note] == FAILED),
            }
    return found


def _differing(
    analysis: Analysis, place: Place, stored: Values, now: Values | None, *, is_exact: bool
) -> Iterator[str]:
    """Yield the name of each value that differs. `now` is None if the row did not end."""
    if now is None:
        yield from [] if stored[HAS_FAILED] else [DID_NOT_END]
        return
    for name in [HAS_FAILED] if stored[HAS_FAILED] or now[HAS_FAILED] else stored | now:
        a, b = stored.get(name, math.nan), now.get(name, math.nan)
        # Rows of an earlier release lack some of these, and a digest allows for no rounding.
        is_optional = name == BY_POSITION or name.startswith(DIAGNOSTIC)
        if is_same(a, b) or (is_optional and math.isnan(a)) or (name == DATA and not is_exact):
            continue
        if is_exact or not is_same(a, b, _rounding(analysis, place, name, a)):
            yield name


def _rounding(analysis: Analysis, place: Place, name: str, value: float) -> float:
    cells = analysis.cells
    is_it = (cells[SCENARIO] == place[0]) & (cells[METHOD] == place[1])
    spread = cells.loc[is_it & (cells["metric"] == name), "sd"].sum()
    return float(ROUNDING * spread + 1e-6 * abs(np.nan_to_num(value)))
