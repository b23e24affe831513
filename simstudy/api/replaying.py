"""One stored replication, run again in this process from the folder's copy of the study."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.api.opening import analyse, open_study
from simstudy.engine.replication import replicator
from simstudy.errors import InputError
from simstudy.model.outline import Outline
from simstudy.model.rows import VALUE
from simstudy.report import terminal
from simstudy.store.folder import STUDY_FILE, Folder


@dataclass(frozen=True)
class Replay:
    """One replication run again, as `replay` returns it.

    Attributes
    ----------
    description : str
        The method, scenario and replication.
    data, truth : object
        What the experiment drew, or None if that failed.
    estimate : object
        What the method returned, or None if it failed.
    status : str
        The row's status, such as "ok" or "failed".
    values : dict
        The value of each metric.
    warnings : str
        What the code warned of.
    errors : list of exceptions
        They keep their tracebacks, so `raise replay.errors[0]` starts a post-mortem.
    equals_stored : bool or None
        Whether the status and values have the stored row's bits, or None if no such row is stored.
    """

    description: str
    data: Any = field(repr=False)
    truth: Any = field(repr=False)
    estimate: Any = field(repr=False)
    status: str
    values: dict[str, float]
    warnings: str
    errors: list[BaseException]
    equals_stored: bool | None


def replay(folder: str | Path, row_id: str) -> Replay:
    """Run one row's replication again in this process, where a debugger can follow it.

    Parameters
    ----------
    folder : str or Path
        A result folder. Its copy of the study's code is run.
    row_id : str
        A value of the column `id` in `Results.replications`.

    Returns
    -------
    Replay
        The data, the estimate, any errors, and whether the outcome equals the stored row.

    Examples
    --------
    >>> import simstudy
    >>> grid = {"source": "uniform", "n_samples": [100, 1000], "n_components": 2}
    >>> results = simstudy.run({"grid": grid}, "out", replications=5, figures=False, quiet=True)
    >>> again = simstudy.replay("out", results.replications["id"][0])
    >>> again.data.shape, again.equals_stored
    ((100, 2), True)
    """
    opened = Folder(folder, terminal.say)
    opened.outline()  # Refuses a folder that is not ours before any code in it runs.
    study = open_study(opened.study / STUDY_FILE)
    scenario, method, replication = _locate(study.outline, row_id)
    with replicator(study.program, study.scenarios[scenario], [method]) as replicate:
        trace = replicate.run(replication)
    (row,) = trace.rows
    labels = {metric.key: metric.label for metric in study.program.metrics}
    values = {labels.get(key, key): value for key, value in row.values.items()}

    rows = analyse(opened, study).current.rows
    is_it = (rows["scenario"] == scenario) & (rows["method"] == method)
    equal = None
    for stored in rows[is_it & (rows["replication"] == replication)].to_dict("records"):
        then = [stored.get(VALUE + name, np.nan) for name in values]
        equal = stored["status"] == row.status and np.array_equal(
            then, [*values.values()], equal_nan=True
        )
    label = study.program.methods[method].label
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
