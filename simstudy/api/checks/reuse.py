"""Computing a few stored rows again, to see that they are still what the code gives."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, ROW
from simstudy.analysis.frames import METHOD, SCENARIO, Analysis
from simstudy.analysis.kept import kept_estimates
from simstudy.api.checks.probing import HAS_FAILED, UNCONVERGED, Outcome, Place, Prober, is_same
from simstudy.model.batch import Batch, Span, kept_for
from simstudy.model.rows import BY_POSITION, DIGEST, NOT_CONVERGED, VALUE
from simstudy.store.provenance import RunRecord

BUDGET_SECONDS = 0.4
MOST_ROWS = 300
LONGEST_STEP_SECONDS = 3.0
# Each method is checked even if it is slow, up to this long.
LONGEST_FIT_SECONDS = 600.0
# With other software or another CPU, this share of a cell's SD counts as rounding.
ROUNDING = 1e-3

Values = dict[str, float]


@dataclass(frozen=True)
class Mismatch:
    runs: tuple[str, str]
    """The one that scored the row, and the one that fitted it."""
    method: int
    name: str
    text: str


@dataclass
class Verdict:
    unchecked: list[int]
    """The methods of which no row was computed again."""
    mismatches: list[Mismatch] = field(default_factory=list)
    unrepeatable: list[tuple[str, str, str]] = field(default_factory=list)


def changed_packages(run: RunRecord, now: Mapping[str, str]) -> str:
    then = run["versions"] | run.get("packages", {})
    changed = (name for name in sorted(then.keys() & now.keys()) if then[name] != now[name])
    return ", ".join(f"{name} changed from {then[name]} to {now[name]}" for name in changed)


def check_reuse(
    analysis: Analysis,
    sample: pd.DataFrame,
    prober: Prober,
    now: RunRecord,
) -> Verdict:
    quick = sample[sample["seconds"].cumsum() <= BUDGET_SECONDS].head(MOST_ROWS)
    batches = [Batch(_spans(quick), 2 * BUDGET_SECONDS)] if len(quick) else []
    longest, seconds = LONGEST_STEP_SECONDS, 0.0
    outcomes = prober.compute(batches, longest) if batches else {}
    # The budget is spent on the quick methods, so each of the others gets a row of its own.
    left = sample[~sample["method"].isin([method for _, method, _ in outcomes])]
    left = left[left["seconds"] <= LONGEST_FIT_SECONDS].drop_duplicates("method")
    if len(left):
        slow = [Batch([span], math.inf) for span in _spans(left)]
        longest, seconds = max(60.0, 10 * left["seconds"].max()), left["seconds"].sum()
        outcomes |= prober.compute(slow, longest, seconds)
        batches += slow
    checked = sample[[tuple(place) in outcomes for place in sample[ROW].to_numpy().tolist()]]
    stored = _stored_values(analysis, checked[~checked["is_estimate"]])
    stored |= _scored_values(analysis, checked[checked["is_estimate"]], prober, longest)
    versions, mismatches = now["versions"] | prober.packages, []
    for (run, fit_run), rows in checked.groupby(["run", "fit_run"]):
        made_by = analysis.current.runs[run], analysis.current.runs[fit_run]
        cpus = [{worker["cpu"] for worker in each.get("workers", ())} for each in made_by]
        is_same_cpu = len(prober.cpus) == 1 and cpus == [prober.cpus] * 2
        is_exact = is_same_cpu and not any(changed_packages(each, versions) for each in made_by)
        places = [(s, m, r) for s, m, r in rows[ROW].to_numpy().tolist() if (s, m, r) in stored]
        found = {
            p: _compare(analysis, p, stored[p], outcomes[p], is_exact=is_exact) for p in places
        }
        mismatches += _mismatches((made_by[0]["id"], made_by[1]["id"]), found, is_same_cpu)
    keys = [method.key for method in analysis.outline.methods]
    known = set(analysis.outline.history.unrepeatable)
    mismatches = [m for m in mismatches if (m.runs[0], keys[m.method], m.name) not in known]
    unrepeatable = prober.unrepeatable(batches, outcomes, longest, seconds) if mismatches else set()
    return Verdict(
        sorted(set(sample["method"]) - {method for _, method, _ in outcomes}),
        [each for each in mismatches if (each.method, each.name) not in unrepeatable],
        sorted(
            {
                (m.runs[0], keys[m.method], m.name)
                for m in mismatches
                if (m.method, m.name) in unrepeatable
            }
        ),
    )


def _spans(rows: pd.DataFrame) -> list[Span]:
    return [Span(s, (m,), np.array([r])) for s, m, r in rows[ROW].to_numpy().tolist()]


def _stored_values(analysis: Analysis, rows: pd.DataFrame) -> dict[Place, Values]:
    found = {}
    labels = sorted(name.removeprefix(VALUE) for name in analysis.current.values)
    names = ["replication", "note", *(VALUE + label for label in labels)]
    statuses = analysis.current.notes["status"]
    for (scenario, method), group in rows.groupby(CELL):
        cell = scenario * len(analysis.methods) + method
        columns = analysis.current.rows.at(cell, group["replication"].to_numpy(), names)
        for replication, note, *values in zip(
            *(columns[name].tolist() for name in names), strict=True
        ):
            found[scenario, method, replication] = dict(zip(labels, values, strict=True)) | {
                UNCONVERGED: float(statuses[note] == NOT_CONVERGED)
            }
    return found


def _scored_values(
    analysis: Analysis, rows: pd.DataFrame, prober: Prober, longest_step: float
) -> dict[Place, Values]:
    """Score kept estimates, since their rows may have no metric that the study still has."""
    if rows.empty:
        return {}
    spans, found = _spans(rows), dict[Place, Values]()
    for kept in kept_estimates(analysis.current, spans):
        batch = Batch([span for span in spans if kept_for([span], kept)], math.inf, kept=kept)
        for place, outcome in prober.compute([batch], longest_step, is_fresh=False).items():
            # A score on other data says nothing about the code.
            digest = outcome.evidence.get(DIGEST)
            is_same_data = digest is None or digest == kept[place[0]][place[1:]].digest
            if is_same_data and not outcome.values[HAS_FAILED]:
                found[place] = {k: v for k, v in outcome.values.items() if k != HAS_FAILED}
    return found


def _mismatches(
    runs: tuple[str, str], found: dict[Place, dict[str, str]], is_same_cpu: bool
) -> list[Mismatch]:
    by_method: dict[int, list[dict[str, str]]] = defaultdict(list)
    for (_, method, _), texts in found.items():
        by_method[method].append(texts)
    # Another CPU's rounding sends a few chaotic fits somewhere else altogether.
    return [
        Mismatch(runs, method, name, text)
        for method, rows in by_method.items()
        if is_same_cpu or 2 * sum(map(bool, rows)) > len(rows)
        for texts in rows
        for name, text in texts.items()
    ]


def _compare(
    analysis: Analysis, place: Place, stored: Values, outcome: Outcome, *, is_exact: bool
) -> dict[str, str]:
    """Return a line on each value that differs, by its name."""
    scenario, method, _ = place
    outline = analysis.outline
    title = (
        f"row {outline.row_id(*place)} ({analysis.methods[method]} at {outline.name_of(scenario)})"
    )
    if outcome.values[HAS_FAILED]:
        return {HAS_FAILED: f"{title} now fails: {outcome.message}"}
    found = {}
    for name in dict.fromkeys([*stored, *outcome.values.keys() - {HAS_FAILED}]):
        if name == BY_POSITION:  # It is no result, and rows of format 2 lack it.
            continue
        then, now = stored.get(name, math.nan), outcome.values.get(name, math.nan)
        if is_same(then, now) or (
            not is_exact and is_same(then, now, _rounding(analysis, place, name, then))
        ):
            continue
        change = f"{name} was {then:.10g}, and is now {now:.10g}"
        if name == UNCONVERGED:
            change = "it had converged, and now does not" if now else "it converges only now"
        found[name] = f"{title}: {change}"
    return found


def _rounding(analysis: Analysis, place: Place, name: str, value: float) -> float:
    cells = analysis.cells
    is_it = (cells[SCENARIO] == place[0]) & (cells[METHOD] == place[1])
    spread = cells.loc[is_it & (cells["metric"] == name), "sd"].sum()
    return float(ROUNDING * spread + 1e-6 * abs(np.nan_to_num(value)))
