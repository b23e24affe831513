"""Computing a few stored rows again, to see that they are still what the code gives."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, ROW
from simstudy.analysis.frames import METHOD, SCENARIO, Analysis
from simstudy.api.checks.probing import HAS_FAILED, Outcome, Outcomes, Prober, is_same
from simstudy.model.batch import Batch, Span
from simstudy.model.rows import VALUE
from simstudy.store.provenance import RunRecord

BUDGET_SECONDS = 0.4
MOST_ROWS, MOST_OF_A_CELL = 300, 30
LONGEST_STEP_SECONDS = 3.0
# Before rows are added, each method is checked even if it is slow, up to this long.
LONGEST_FIT_SECONDS = 600.0
# With other software or another CPU, this share of a cell's SD counts as rounding.
ROUNDING = 1e-3


@dataclass(frozen=True)
class Mismatch:
    run: int
    method: int
    name: str
    text: str


@dataclass
class Verdict:
    n_checked: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    unrepeatable: list[tuple[int, str, str]] = field(default_factory=list)


def reusable_rows(analysis: Analysis) -> pd.DataFrame:
    """Return the sound rows that come from a user's code."""
    outline, rows = analysis.outline, analysis.rows
    is_users = np.array([each.has_user_code for each in outline.scenarios])[rows["scenario"]]
    is_users |= np.array([each.has_user_code for each in outline.methods])[rows["method"]]
    is_users |= any(metric.has_user_code for metric in outline.metrics)
    return rows[is_users & ~rows["faulty"]]


def changed_packages(run: RunRecord, now: Mapping[str, str]) -> str:
    then = run["versions"] | run.get("packages", {})
    changed = (name for name in sorted(then.keys() & now.keys()) if then[name] != now[name])
    return ", ".join(f"{name} changed from {then[name]} to {now[name]}" for name in changed)


def check_reuse(
    analysis: Analysis,
    prober: Prober,
    runs: Sequence[RunRecord],
    now: RunRecord,
    *,
    is_adding: bool,
) -> Verdict:
    sample = _sample(reusable_rows(analysis))
    quick = sample[sample["seconds"].cumsum() <= BUDGET_SECONDS].head(MOST_ROWS)
    batches = [Batch(_spans(quick), 2 * BUDGET_SECONDS)] if len(quick) else []
    longest, seconds = LONGEST_STEP_SECONDS, 0.0
    outcomes = prober.compute(batches, longest) if batches else {}
    if is_adding:
        left = sample[~sample["method"].isin([method for _, method, _ in outcomes])]
        left = left[left["seconds"] <= LONGEST_FIT_SECONDS].drop_duplicates("method")
        if len(left):
            slow = [Batch([span], math.inf) for span in _spans(left)]
            longest, seconds = max(60.0, 10 * left["seconds"].max()), left["seconds"].sum()
            outcomes |= prober.compute(slow, longest, seconds)
            batches += slow
    records, versions = {run["run"]: run for run in runs}, now["versions"] | prober.packages
    mismatches = []
    for run, rows in sample.groupby("run"):
        then = records.get(run)
        is_same_cpu = bool(
            then and then.get("is_local") and now["is_local"] and then["cpu"] == now["cpu"]
        )
        is_exact = bool(then and is_same_cpu and not changed_packages(then, versions))
        mismatches += _mismatches(
            analysis, rows, outcomes, is_exact=is_exact, is_same_cpu=is_same_cpu
        )
    keys = [method.key for method in analysis.outline.methods]
    known = set(analysis.outline.history.unrepeatable)
    mismatches = [
        each for each in mismatches if (each.run, keys[each.method], each.name) not in known
    ]
    unrepeatable = prober.unrepeatable(batches, outcomes, longest, seconds) if mismatches else set()
    return Verdict(
        len(outcomes),
        [each for each in mismatches if (each.method, each.name) not in unrepeatable],
        sorted(
            {
                (m.run, keys[m.method], m.name)
                for m in mismatches
                if (m.method, m.name) in unrepeatable
            }
        ),
    )


def _sample(rows: pd.DataFrame) -> pd.DataFrame:
    """Order some rows so that runs and methods take turns, and then scenarios, cheapest first."""
    sample = rows.groupby(["run", *CELL]).tail(MOST_OF_A_CELL).sort_values("seconds")
    for group in (["run", *CELL], ["run", "method"]):
        turn = sample.groupby(group).cumcount().to_numpy()
        sample = sample.take(np.argsort(turn, kind="stable"))
    return sample.head(100 * MOST_ROWS)


def _spans(rows: pd.DataFrame) -> list[Span]:
    return [Span(s, (m,), np.array([r])) for s, m, r in rows[ROW].to_numpy().tolist()]


def _mismatches(
    analysis: Analysis, rows: pd.DataFrame, outcomes: Outcomes, *, is_exact: bool, is_same_cpu: bool
) -> list[Mismatch]:
    checked = (
        rows[pd.MultiIndex.from_frame(rows[ROW]).isin(list(outcomes))] if outcomes else rows[:0]
    )
    by_method: dict[int, list[list[Mismatch]]] = defaultdict(list)
    for row in checked.to_dict("records"):
        outcome = outcomes[row["scenario"], row["method"], row["replication"]]
        by_method[row["method"]].append(_compare(analysis, row, outcome, is_exact=is_exact))
    # Another CPU's rounding sends a few chaotic fits somewhere else altogether.
    return [
        mismatch
        for found in by_method.values()
        if is_same_cpu or 2 * sum(map(bool, found)) > len(found)
        for mismatches in found
        for mismatch in mismatches
    ]


def _compare(
    analysis: Analysis, row: dict[str, Any], outcome: Outcome, *, is_exact: bool
) -> list[Mismatch]:
    scenario, method, replication = (row[name] for name in ROW)
    outline = analysis.outline
    title = (
        f"row {outline.row_id(scenario, method, replication)} "
        f"({analysis.methods[method]} at {outline.name_of(scenario)})"
    )
    if outcome.values[HAS_FAILED]:
        return [Mismatch(row["run"], method, HAS_FAILED, f"{title} now fails: {outcome.message}")]
    found = []
    for name in dict.fromkeys([*analysis.metrics, *outcome.values.keys() - {HAS_FAILED}]):
        then, now = row.get(VALUE + name, math.nan), outcome.values.get(name, math.nan)
        if is_same(then, now) or (
            not is_exact and is_same(then, now, _rounding(analysis, row, name))
        ):
            continue
        text = f"{title}: {name} was {then:.10g}, and is now {now:.10g}"
        found.append(Mismatch(row["run"], method, name, text))
    return found


def _rounding(analysis: Analysis, row: dict[str, Any], name: str) -> float:
    cells = analysis.cells
    is_it = (cells[SCENARIO] == row["scenario"]) & (cells[METHOD] == row["method"])
    spread = cells.loc[is_it & (cells["metric"] == name), "sd"].sum()
    return float(ROUNDING * spread + 1e-6 * abs(np.nan_to_num(row.get(VALUE + name, 0.0))))
