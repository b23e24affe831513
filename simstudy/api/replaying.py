"""One stored replication, run again in this process from the folder's copy of the study."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simstudy import terminal
from simstudy.analysis.frames import Analysis
from simstudy.errors import InputError
from simstudy.execution.opening import StoreSnapshot, open_study
from simstudy.model.batch import Batch
from simstudy.model.manifest import STUDY_FILE, Manifest
from simstudy.model.rows import BY_POSITION, VALUE, Row
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study
from simstudy.worker.process import HASH_SEED
from simstudy.worker.replication import replicator
from simstudy.worker.supervisor import Supervisor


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
    notes : list of str
        Where a fit crashed or timed out, or why this process gave another result than a runner.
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
    notes: list[str]


def replay(folder: str | Path, row_id: str, *, force: bool = False) -> Replay:
    """Run one row's replication again in this process, where a debugger can follow it.

    A stored row is first computed in a process of its own, as in a run, which gives the verdict.

    Parameters
    ----------
    folder : str or Path
        A result folder. Its copy of the study's code is run.
    row_id : str
        A value of the column `id` in `Results.replications`.
    force : bool, default False
        Whether to run it here even if it crashes or times out.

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
    history = opened.manifest().history  # This refuses a foreign folder before any code in it runs.
    # The code may open files beside its own, which stayed where they were.
    homes = {name: (opened.path / path).resolve() for name, path in history.homes.items()}
    homes = {name: path for name, path in homes.items() if path.exists()}
    study = open_study(opened.study / STUDY_FILE, homes=homes)
    scenario, method, replication = _locate(study.manifest, row_id)
    label = study.program.methods[method].label
    description = f"{label} at {study.manifest.name_of(scenario)}, replication {replication}"
    snapshot = StoreSnapshot.of(opened)
    history = opened.manifest_and_runs()[0].history
    analysis = snapshot.analysis(study.manifest.model_copy(update={"history": history}))
    status, stored = _stored_row(analysis, scenario * len(analysis.methods) + method, replication)

    outcome, equal = None, None
    notes: list[str] = []
    if status:
        with Supervisor(study.program) as supervisor:
            batch = Batch.of_one(scenario, (method,), replication)
            report = supervisor.run_whole(batch, {scenario: study.scenarios[scenario]})
        (made,) = report.rows
        numbers = made.columns()
        values = {key: float(numbers[VALUE + key][0]) for key in made.kind.values}
        outcome = Row(
            method, replication, made.kind.status, warnings=made.kind.warnings, values=values
        )
        exempt = {
            name
            for _, key, name in history.unrepeatable
            if key == study.program.methods[method].key
        }
        compared = [key for key in values if _label(study, key) not in (*exempt, BY_POSITION)]
        then = {key: stored.get(_label(study, key), np.nan) for key in compared}
        equal = _is_same(outcome, status, then)
        # Only a replication that came to its end is timed.
        if not report.timings and not force:
            notes = [report.output.strip(), "So it was not run in this process; `force` does that."]
            return Replay(description, None, None, None, outcome.status, {}, "", [], equal, notes)

    with replicator(study.program, study.scenarios[scenario], [method]) as replicate:
        trace = replicate.run(replication)
    (here,) = trace.rows
    if outcome and not _is_same(
        outcome, here.status, {k: here.values.get(k, np.nan) for k in compared}
    ):
        notes.append(
            "The status and values are a runner's. In this process they came out differently, "
            f"as they may if the code loops over a set; start with PYTHONHASHSEED={HASH_SEED}."
        )
    outcome = outcome or here
    return Replay(
        description,
        trace.data,
        trace.truth,
        trace.estimates.get(label),
        outcome.status,
        {_label(study, key): value for key, value in outcome.values.items()},
        outcome.warnings,
        trace.errors,
        equal,
        notes,
    )


def _stored_row(analysis: Analysis, cell: int, replication: int) -> tuple[str, dict[str, float]]:
    """Return the row's status, or empty text if there is none, and its values by label."""
    names = ["note", *analysis.current.values]
    row = analysis.current.rows.at(cell, np.array([replication]), names)
    if not len(row["note"]):
        return "", {}
    values = {name.removeprefix(VALUE): float(row[name][0]) for name in names[1:]}
    return analysis.current.notes["status"][row["note"][0]], values


def _label(study: Study, key: str) -> str:
    return next((metric.label for metric in study.program.metrics if metric.key == key), key)


def _is_same(row: Row, status: str, values: dict[str, float]) -> bool:
    ours = [row.values[key] for key in values]
    return row.status == status and np.array_equal(ours, [*values.values()], equal_nan=True)


def _locate(manifest: Manifest, row_id: str) -> tuple[int, int, int]:
    cell, _, number = row_id.strip().lower().partition("-")
    for scenario in range(len(manifest.scenarios)):
        for method in range(len(manifest.methods)):
            if number.isdecimal() and len(number) < 10 and manifest.cell(scenario, method) == cell:
                return scenario, method, int(number)
    raise InputError(f"no row has the id '{row_id}'; ids are in replications.parquet")
