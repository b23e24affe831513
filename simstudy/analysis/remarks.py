"""What a reader must know before trusting a mean: missing, failed and unconverged fits."""

import numpy as np

from simstudy.analysis.frames import Analysis
from simstudy.model.outline import StoredPrecision
from simstudy.model.rows import NOT_CONVERGED, TRIAL

SHOWN = 5


def _first(lines: list[str], kind: str) -> list[str]:
    if len(lines) <= SHOWN:
        return lines
    return [*lines[:SHOWN], f"... and {len(lines) - SHOWN:,} more {kind}."]


def _by_text(analysis: Analysis, column: str, verb: str) -> list[str]:
    tally = analysis.tally[analysis.tally[column] != ""]
    examples = tally.drop_duplicates(column).set_index(column)[["scenario", "method", "first"]]
    counts = tally.groupby(column)["count"].sum().sort_values(ascending=False, kind="stable")
    lines = [
        f"{count:,} {verb}: {text} (such as row {analysis.outline.row_id(*examples.loc[text])})"
        for text, count in counts.head(SHOWN).items()
    ]
    more = len(counts) - SHOWN
    return [*lines, f"... and {more:,} more messages."] if more > 0 else lines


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


def failures(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    return _by_text(analysis, "error", "failed") + _first(
        [
            f"Gave up on {analysis.methods[method]} at {outline.name_of(scenario)}: "
            f"its first {TRIAL} replications all failed."
            for scenario, method in analysis.places(np.flatnonzero(analysis.given_up)).to_numpy()
        ],
        "given up",
    )


def remarks(analysis: Analysis) -> list[str]:
    tally, outline, lines = analysis.tally, analysis.outline, failures(analysis)
    if unconverged := tally.loc[tally["status"] == NOT_CONVERGED, "count"].sum():
        lines.append(
            f"{unconverged:,} of {analysis.n_rows:,} fits did not converge. "
            "Their last iterates count in the means."
        )
    lines += _by_text(analysis, "warnings", "warned")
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
        unmet = set(goal.mcse if isinstance(goal.mcse, dict) else ()) - set(analysis.metrics)
        lines += [
            f"No method returned '{name}', so its precision was not met." for name in sorted(unmet)
        ]
    return lines
