"""What a reader must know before trusting a mean: missing, failed and unconverged fits."""

import pandas as pd

from simstudy.analysis.frames import Analysis, ids
from simstudy.analysis.stopping import given_up
from simstudy.model.outline import StoredPrecision
from simstudy.model.rows import NOT_CONVERGED, TRIAL

SHOWN = 5


def _first(lines: list[str], kind: str) -> list[str]:
    if len(lines) <= SHOWN:
        return lines
    return [*lines[:SHOWN], f"... and {len(lines) - SHOWN:,} more {kind}."]


def _by_text(rows: pd.DataFrame, column: str, verb: str) -> list[str]:
    rows = rows[rows[column] != ""]
    examples = rows.drop_duplicates(column)
    example_of = dict(zip(examples[column], ids(examples), strict=True))
    counts = rows[column].value_counts()
    lines = [
        f"{n:,} {verb}: {text} (such as row {example_of[text]})" for text, n in counts.items() if n
    ]
    return _first(lines, "messages")


def _unrepeatable(analysis: Analysis) -> list[str]:
    rows, outline = analysis.rows, analysis.outline
    positions = {method.key: index for index, method in enumerate(outline.methods)}
    found = (
        f"{name} of {analysis.methods[positions[key]]}"
        for run, key, name in outline.history.unrepeatable
        if key in positions and ((rows["run"] == run) & (rows["method"] == positions[key])).any()
    )
    return list(dict.fromkeys(found))


def partial(analysis: Analysis) -> str | None:
    if (have := len(analysis.rows)) == analysis.n_wanted:
        return None
    at_least = "" if isinstance(analysis.outline.replications, int) else "at least "
    return f"Partial results: {have:,} of {at_least}{analysis.n_wanted:,} rows."


def remarks(analysis: Analysis) -> list[str]:
    rows, outline = analysis.rows, analysis.outline
    lines = _by_text(rows, "error", "failed")
    lines += _first(
        [
            f"Gave up on {analysis.methods[method]} at {outline.name_of(scenario)}: "
            f"its first {TRIAL} replications all failed."
            for scenario, method in given_up(rows)
        ],
        "given up",
    )
    if unconverged := int((rows["status"] == NOT_CONVERGED).sum()):
        lines.append(
            f"{unconverged:,} of {len(rows):,} fits did not converge. "
            "Their last iterates count in the means."
        )
    lines += _by_text(rows, "warnings", "warned")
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
