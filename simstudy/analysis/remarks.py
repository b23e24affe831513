"""What a reader must know before trusting a mean: missing, failed and unconverged fits."""

import re

import numpy as np
import pandas as pd

from simstudy.analysis import stopping
from simstudy.analysis.frames import ABSENT, Analysis
from simstudy.analysis.measuring import ESTIMATE, MEASURE, measured, one_measure
from simstudy.model.outline import Outline, StoredPrecision
from simstudy.model.rows import CAVEAT, NOT_CONVERGED, TRIAL

SHOWN = 5
_ONLY_RUN_COMPUTES = (
    "For a result folder DIR, `simstudy run DIR/study/study.yaml --out DIR` computes it"
)
_NUMBER = re.compile(r"(?<![\w.])[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _first(lines: list[str], kind: str) -> list[str]:
    if len(lines) <= SHOWN:
        return lines
    return [*lines[:SHOWN], f"... and {len(lines) - SHOWN:,} more {kind}."]


def _by_text(tally: pd.DataFrame, outline: Outline, column: str, form: str) -> list[str]:
    """Messages that differ only in their numbers count as one, and the first is shown."""
    tally = tally[tally[column] != ""]
    shapes = tally[column].map(_shape)
    examples = tally.groupby(shapes)[[column, "scenario", "method", "first"]].first()
    counts = tally.groupby(shapes)["count"].sum().sort_values(ascending=False, kind="stable")
    lines = []
    for shape, count in counts.head(SHOWN).items():
        text, *place = examples.loc[shape]
        lines.append(f"{form.format(count, text)} (such as row {outline.row_id(*place)})")
    more = len(counts) - SHOWN
    return [*lines, f"... and {more:,} more messages."] if more > 0 else lines


def _shape(text: str) -> str:
    # An array's printed form also differs in its spaces, and in where it is cut off.
    numberless = re.sub(r"\[[][#\s,.e+-]*", "[", _NUMBER.sub("#", text))
    return "; ".join(dict.fromkeys(numberless.split("; ")))


def _absent(analysis: Analysis) -> list[str]:
    absent = analysis.marks(analysis.metrics)[ABSENT] * analysis.is_shown(analysis.metrics)
    by_method = absent.reshape(len(analysis.wanted), len(analysis.methods), -1).sum(axis=0)
    lines = [
        f"{analysis.methods[method]} returned no {analysis.metrics[metric]} in "
        f"{by_method[method, metric]:,} replications, which are left out of it."
        for method, metric in zip(*np.nonzero(by_method), strict=True)
    ]
    return _first(lines, "such values")


def _without_truth(analysis: Analysis) -> list[str]:
    """Where the other terms have one, its name is likely spelt otherwise."""
    if len(terms := analysis.terms) < 2:
        return []
    judged = set(measured(analysis, "bias", terms)["metric"])
    estimated = set(analysis.cells.query("n_used > 0")["metric"])
    lacking = [term for term in terms if term in estimated - judged]
    line = f"The truth names no {', '.join(lacking[:SHOWN])}, so that has no bias or coverage."
    return [line] if judged and lacking else []


def _unmeasured(analysis: Analysis) -> list[str]:
    if not (measures := analysis.outline.measures):
        return []
    frame, lines = measured(analysis), []
    for measure in measures:
        estimates = frame.loc[(frame[MEASURE] == measure.label) & (frame["n_used"] > 0), ESTIMATE]
        found = analysis.derived.measures.values()
        problems = (each.problem for each in found if each.problem.startswith(f"{measure.label}: "))
        if estimates.empty:
            lines.append(f"There is no {measure.label}, since no method returns what it needs.")
        elif measure.own and (blank := estimates.isna().sum()):
            why = next(problems, _ONLY_RUN_COMPUTES)
            lines.append(f"{measure.label} has no value in {blank:,} cells. {why}.")
    return lines


def compares_on_common(analysis: Analysis) -> bool:
    """Whether some method's numbers leave out replications that another's hold."""
    return len(analysis.methods) > 1 and bool(
        analysis.metrics and (analysis.n_failed or _absent(analysis))
    )


def _unrepeatable(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    positions = {method.key: index for index, method in enumerate(outline.methods)}
    found = (
        f"{name} of {analysis.methods[positions[key]]}"
        for run, key, name in outline.history.unrepeatable
        if (run, positions.get(key)) in analysis.runs_used
    )
    return list(dict.fromkeys(found))


def partial(analysis: Analysis) -> str | None:
    if (have := analysis.n_rows) == analysis.n_wanted:
        return None
    at_least = "" if isinstance(analysis.outline.replications, int) else "at least "
    return f"Partial results: {have:,} of {at_least}{analysis.n_wanted:,} rows."


def first_failure(analysis: Analysis) -> str:
    first = analysis.tally.loc[analysis.tally["faulty"], "error"].iloc[0]
    return f"{analysis.n_failed:,} of {analysis.n_rows:,} rows failed. The first says: {first}"


def failures(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    return _by_text(analysis.tally, outline, "error", "{:,} failed: {}") + _first(
        [
            f"Gave up on {analysis.methods[method]} at {outline.name_of(scenario)}: "
            f"its first {TRIAL} replications all failed."
            for scenario, method in analysis.places(np.flatnonzero(analysis.given_up)).to_numpy()
        ],
        "given up",
    )


def remarks(analysis: Analysis) -> list[str]:
    tally, outline, lines = analysis.tally, analysis.outline, failures(analysis)
    if analysis.metrics:
        lines += _absent(analysis) + _without_truth(analysis) + _unmeasured(analysis)
    if unconverged := tally.loc[tally["status"] == NOT_CONVERGED, "count"].sum():
        lines.append(
            f"{unconverged:,} of {analysis.n_rows:,} fits did not converge. "
            "Their last iterates count in the means."
        )
    lines += _by_text(analysis.tally, outline, "caveat", "{:,} fits {}")
    texts = (
        tally["warnings"]
        .astype(str)
        .str.replace(f"{CAVEAT}[^;]*(; )?", "", regex=True)
        .str.strip("; ")
    )
    lines += _by_text(tally.assign(warnings=texts), outline, "warnings", "{:,} warned: {}")
    if unrepeatable := _unrepeatable(analysis):
        lines.append(
            f"These come out differently each time, so a rerun cannot repeat them: "
            f"{', '.join(unrepeatable)}."
        )
    if isinstance(goal := outline.replications, StoredPrecision):
        lines += [
            f"Reached the maximum of {goal.max:,} replications short of the precision asked for: "
            f"{outline.name_of(scenario)}."
            for scenario in analysis.capped
        ]
        named = stopping.targets(analysis.current, goal).items()
        unmet = [
            name
            for name, (measure, numbers, _) in named
            if name and one_measure(analysis, measure, numbers).empty
        ]
        lines += [
            f"No method returned '{name}', so its precision was not met." for name in sorted(unmet)
        ]
    return lines
