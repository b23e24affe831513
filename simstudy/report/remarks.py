"""What a reader must know before trusting a mean: missing, failed and unconverged fits."""

import re
from collections.abc import Iterator

import numpy as np

from simstudy.analysis.analysis import Analysis
from simstudy.analysis.measuring import measured
from simstudy.model.manifest import StoredPrecision
from simstudy.model.rows import NOT_CONVERGED, label_of
from simstudy.report import gaps
from simstudy.stats import precision
from simstudy.stats.columns import ABSENT
from simstudy.store.counts import TRIAL, RowCounts

SHOWN = 5
MOST_GAPS = 20
_NUMBER = re.compile(r"(?<![\w.])[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _first(lines: list[str], kind: str, most: int = SHOWN) -> list[str]:
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"... and {len(lines) - most:,} more {kind}."]


def _by_text(row_counts: RowCounts, column: str, form: str) -> list[str]:
    """Count the rows by the text in a column of the tally, and write each count in `form`.

    Texts that differ only in their numbers count as one, and the first is shown.
    """
    tally, manifest = row_counts.tally[row_counts.tally[column] != ""], row_counts.manifest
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
    """Whether some method's numbers leave out replications that another method's numbers use."""
    if len(analysis.methods) < 2 or not analysis.metrics:
        return False
    frame = measured(analysis)
    return bool(analysis.counts.n_failed or frame.loc[frame["n_used"] > 0, ABSENT].any())


def _gaps(analysis: Analysis) -> Iterator[str]:
    yield from gaps.blank_cells(analysis)
    yield from gaps.constant_data(analysis.rows)
    for find, kind in (
        (gaps.never_returned, "such methods"),
        (gaps.absent_values, "such values"),
        (gaps.absent_fields, "such values"),
        (gaps.truth_problems, "such terms"),
        (gaps.other_levels, "such measures"),
        (gaps.unmeasured, "such measures"),
        (gaps.contradictions, "contradictions"),
    ):
        yield from _first(list(find(analysis)), kind, MOST_GAPS)


def _unrepeatable(analysis: Analysis) -> list[str]:
    labels = {method.key: method.label for method in analysis.manifest.methods}
    found = (
        f"{label_of(key)} of {labels[method]}"
        for run, method, key in analysis.manifest.history.unrepeatable
        if (run, method) in analysis.rows.runs_used
    )
    return list(dict.fromkeys(found))


def _overruled(analysis: Analysis) -> list[str]:
    labels = {method.key: method.label for method in analysis.manifest.methods}
    examples = {
        labels[method]: example
        for run, method, example in analysis.manifest.history.overruled
        if (run, method) in analysis.rows.runs_used
    }
    return [
        f"--keep was used to keep rows of {method} that no longer came out the same, such as {row}."
        for method, row in examples.items()
    ]


def partial(counts: RowCounts) -> str | None:
    if counts.n_rows == counts.n_asked:
        return None
    at_least = "" if isinstance(counts.manifest.replications, int) else "at least "
    return f"Partial results: {counts.n_rows:,} of {at_least}{counts.n_asked:,} rows."


def first_failure(counts: RowCounts) -> Iterator[str]:
    for first in counts.tally.loc[counts.tally["has_error"], "error"].head(1):
        yield f"{counts.n_failed:,} of {counts.n_rows:,} rows failed. The first says: {first}"


def failures(counts: RowCounts) -> list[str]:
    """Return lines on the commonest kinds of error, and on the first cells that were given up."""
    manifest = counts.manifest
    cells = (divmod(cell, counts.n_methods) for cell in np.flatnonzero(counts.given_up).tolist())
    given_up = [
        f"Gave up on {manifest.methods[method].label} at {manifest.name_of(scenario)}: "
        f"its first {TRIAL} replications all failed."
        for scenario, method in cells
    ]
    return _by_text(counts, "error", "{:,} failed: {}") + _first(given_up, "given up")


def remarks(analysis: Analysis) -> list[str]:
    """Return all the remarks but that on partial results."""
    counts, manifest = analysis.counts, analysis.manifest
    tally, lines = counts.tally, failures(counts)
    if analysis.metrics:
        lines += _gaps(analysis)
    if unconverged := tally.loc[tally["status"] == NOT_CONVERGED, "count"].sum():
        lines.append(
            f"{unconverged:,} of {analysis.counts.n_rows:,} fits did not converge. "
            "Their last iterates count in the means, unless a table is given converged=True."
        )
    lines += _by_text(counts, "caveat", "{:,} fits {}")
    lines += _by_text(counts, "warnings", "{:,} warned: {}")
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
            for scenario in counts.capped
        ]
        named = precision.targets(analysis.rows, goal).items()
        unmet = [
            name
            for name, (measure, numbers, _) in named
            if name and not analysis.table(measure, numbers)["n_used"].any()
        ]
        lines += [
            f"No method returned '{name}', so its precision was not met." for name in sorted(unmet)
        ]
    return lines
