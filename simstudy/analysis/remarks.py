"""What a reader must know before trusting a mean: missing, failed and unconverged fits."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.analysis import gaps, stopping, theory
from simstudy.analysis.frames import Analysis
from simstudy.analysis.measuring import measured, one_measure
from simstudy.analysis.needs import ABSENT
from simstudy.model.manifest import Manifest, StoredPrecision
from simstudy.model.rows import CAVEAT, NOT_CONVERGED, TRIAL

SHOWN = 5
MOST_GAPS = 20
_NUMBER = re.compile(r"(?<![\w.])[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _first(lines: list[str], kind: str, most: int = SHOWN) -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"... and {len(lines) - most:,} more {kind}."]


def _by_text(tally: pd.DataFrame, manifest: Manifest, column: str, form: str) -> list[str]:
    """Messages that differ only in their numbers count as one, and the first is shown."""
    tally = tally[tally[column] != ""]
    shapes = tally[column].map(_shape)
    examples = tally.groupby(shapes)[[column, "scenario", "method", "first"]].first()
    counts = tally.groupby(shapes)["count"].sum().sort_values(ascending=False, kind="stable")
    lines = []
    for shape, count in counts.head(SHOWN).items():
        text, *place = examples.loc[shape]
        lines.append(f"{form.format(count, text)} (such as row {manifest.row_id(*place)})")
    more = len(counts) - SHOWN
    return [*lines, f"... and {more:,} more messages."] if more > 0 else lines


def _shape(text: str) -> str:
    # An array's printed form also differs in its spaces, and in where it is cut off.
    numberless = re.sub(r"\[[][#\s,.e+-]*", "[", _NUMBER.sub("#", text))
    return "; ".join(dict.fromkeys(numberless.split("; ")))


def compares_on_common(analysis: Analysis) -> bool:
    """Whether some method's numbers leave out replications that another's hold."""
    if len(analysis.methods) < 2 or not analysis.metrics:
        return False
    frame = measured(analysis)
    return bool(analysis.n_failed or frame.loc[frame["n_used"] > 0, ABSENT].any())


def _gaps(analysis: Analysis) -> Iterator[str]:
    yield from gaps.blank_cells(analysis)
    for find, kind in (
        (gaps.constant_data, ""),
        (gaps.never_returned, "such methods"),
        (gaps.absent_values, "such values"),
        (gaps.absent_fields, "such values"),
        (gaps.truth_problems, "such terms"),
        (gaps.other_levels, "such measures"),
        (gaps.unmeasured, "such measures"),
        (theory.contradictions, "contradictions"),
    ):
        yield from _first(list(find(analysis)), kind, MOST_GAPS)


def _unrepeatable(analysis: Analysis) -> list[str]:
    manifest = analysis.manifest
    positions = {method.key: index for index, method in enumerate(manifest.methods)}
    found = (
        f"{name} of {analysis.methods[positions[key]]}"
        for run, key, name in manifest.history.unrepeatable
        if (run, positions.get(key)) in analysis.runs_used
    )
    return list(dict.fromkeys(found))


def _overruled(analysis: Analysis) -> list[str]:
    positions = {method.key: index for index, method in enumerate(analysis.manifest.methods)}
    examples = {
        analysis.methods[positions[key]]: example
        for run, key, example in analysis.manifest.history.overruled
        if (run, positions.get(key)) in analysis.runs_used
    }
    return [
        f"--keep was used to keep rows of {method} that no longer came out the same, such as {row}."
        for method, row in examples.items()
    ]


def partial(analysis: Analysis) -> str | None:
    if (have := analysis.n_rows) == analysis.n_wanted:
        return None
    at_least = "" if isinstance(analysis.manifest.replications, int) else "at least "
    return f"Partial results: {have:,} of {at_least}{analysis.n_wanted:,} rows."


def first_failure(analysis: Analysis) -> str:
    first = analysis.tally.loc[analysis.tally["faulty"], "error"].iloc[0]
    return f"{analysis.n_failed:,} of {analysis.n_rows:,} rows failed. The first says: {first}"


def failures(analysis: Analysis) -> list[str]:
    manifest = analysis.manifest
    return _by_text(analysis.tally, manifest, "error", "{:,} failed: {}") + _first(
        [
            f"Gave up on {analysis.methods[method]} at {manifest.name_of(scenario)}: "
            f"its first {TRIAL} replications all failed."
            for scenario, method in analysis.places(np.flatnonzero(analysis.given_up)).to_numpy()
        ],
        "given up",
    )


def remarks(analysis: Analysis) -> list[str]:
    tally, manifest, lines = analysis.tally, analysis.manifest, failures(analysis)
    if analysis.metrics:
        lines += _gaps(analysis)
    if unconverged := tally.loc[tally["status"] == NOT_CONVERGED, "count"].sum():
        lines.append(
            f"{unconverged:,} of {analysis.n_rows:,} fits did not converge. "
            "Their last iterates count in the means, unless a table is given converged=True."
        )
    lines += _by_text(analysis.tally, manifest, "caveat", "{:,} fits {}")
    texts = (
        tally["warnings"]
        .astype(str)
        .str.replace(f"{CAVEAT}[^;]*(; )?", "", regex=True)
        .str.strip("; ")
    )
    lines += _by_text(tally.assign(warnings=texts), manifest, "warnings", "{:,} warned: {}")
    lines += _overruled(analysis)
    if unrepeatable := _unrepeatable(analysis):
        lines.append(
            f"These come out differently each time, so a rerun cannot repeat them: "
            f"{', '.join(unrepeatable)}."
        )
    if isinstance(goal := manifest.replications, StoredPrecision):
        lines += [
            f"Reached the maximum of {goal.max:,} replications short of the precision asked for: "
            f"{manifest.name_of(scenario)}."
            for scenario in analysis.capped
        ]
        named = stopping.targets(analysis.current, goal).items()
        unmet = [
            name
            for name, (measure, numbers, _) in named
            if name and not one_measure(analysis, measure, numbers)["n_used"].any()
        ]
        lines += [
            f"No method returned '{name}', so its precision was not met." for name in sorted(unmet)
        ]
    return lines
