"""One stored replication, run again in this process from the folder's copy of the study."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simstudy import terminal
from simstudy.api import findings_in, open_study
from simstudy.engine.replication import replicator
from simstudy.errors import InputError
from simstudy.row import VALUE
from simstudy.store.folder import Folder
from simstudy.study.model import STUDY_FILE
from simstudy.study.outline import Outline


@dataclass(frozen=True)
class Replay:
    description: str
    data: Any = field(repr=False)
    truth: Any = field(repr=False)
    estimate: Any = field(repr=False)
    status: str
    values: dict[str, float]
    warnings: str
    errors: list[BaseException]
    """With their tracebacks; `raise replay.errors[0]` starts a post-mortem."""
    equals_stored: bool | None
    """Whether the status and values have the stored row's bits. None if there is no such row."""


def replay(folder: str | Path, row_id: str) -> Replay:
    """Run the replication with this `id` again. Unlike `load`, this runs the study's code."""
    opened = Folder(folder, terminal.say)
    opened.outline()  # Refuses a folder that is not ours before any code in it runs.
    study = open_study(opened.study / STUDY_FILE)
    scenario, method, replication = _locate(study.outline, row_id)
    with replicator(study.job, study.scenarios[scenario], [method]) as replicate:
        trace = replicate.run(replication)
    (row,) = trace.rows
    labels = {metric.key: metric.label for metric in study.job.metrics}
    values = {labels.get(key, key): value for key, value in row.values.items()}

    rows = findings_in(opened, study).current.rows
    is_it = (rows["scenario"] == scenario) & (rows["method"] == method)
    equal = None
    for stored in rows[is_it & (rows["replication"] == replication)].to_dict("records"):
        then = [stored.get(VALUE + name, np.nan) for name in values]
        equal = stored["status"] == row.status and np.array_equal(
            then, [*values.values()], equal_nan=True
        )
    label = study.job.methods[method].label
    return Replay(
        f"{label} at {study.outline.name_of(scenario)}, replication {replication}",
        trace.sample.data if trace.sample else None,
        trace.sample.truth if trace.sample else None,
        trace.estimates.get(label),
        row.status,
        values,
        row.warnings,
        trace.errors,
        equal,
    )


def _locate(outline: Outline, row_id: str) -> tuple[int, int, int]:
    cell, _, number = row_id.strip().lower().partition("-")
    for scenario in range(len(outline.scenarios)):
        for method in range(len(outline.methods)):
            if number.isdecimal() and len(number) < 10 and outline.cell(scenario, method) == cell:
                return scenario, method, int(number)
    raise InputError(f"no row has the id '{row_id}'; ids are in replications.parquet")
