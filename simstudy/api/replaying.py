"""One stored replication, run again in this process from the folder's copy of the study."""

import operator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simstudy import terminal
from simstudy.errors import InputError
from simstudy.execution.checks.comparing import (
    STATUS,
    CheckedRow,
    differing,
    run_alone,
    stored_rows,
)
from simstudy.model.batch import Check, Span
from simstudy.model.manifest import STUDY_FILE, Manifest
from simstudy.model.rows import label_of
from simstudy.store.current import CurrentRows
from simstudy.store.folder import Folder
from simstudy.store.snapshot import StoreSnapshot
from simstudy.studyfile.loader import open_study
from simstudy.worker.process import HASH_SEED
from simstudy.worker.replication import replicator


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
    history = opened.manifest_and_runs()[0].history  # This refuses a folder that is not ours.
    # The code may open files beside its own, which stayed where they were.
    homes = {name: (opened.path / path).resolve() for name, path in history.homes.items()}
    homes = {name: path for name, path in homes.items() if path.exists()}
    study = open_study(opened.study / STUDY_FILE, homes=homes)
    manifest = study.manifest.model_copy(update={"history": history})
    place = scenario, method, replication = _locate(manifest, row_id)
    label = manifest.methods[method].label
    description = f"{label} at {manifest.name_of(scenario)}, replication {replication}"
    exempt = {key for _, each, key in history.unrepeatable if each == manifest.methods[method].key}

    def have_same_bits(first: CheckedRow, second: CheckedRow) -> bool:
        keys = differing(first.results, second.results, operator.eq)
        return first.status == second.status and exempt.issuperset(keys)

    stored = CurrentRows(StoreSnapshot.of(opened), manifest, scenario)
    then = dict(stored_rows(stored, Span.of_one(scenario, (method,), replication))).get(place)
    there, equal, notes = None, None, list[str]()
    if then:
        there, crash_output = run_alone(study, place, Check())
        equal = have_same_bits(then, there)
        if crash_output is not None and not force:
            notes = [crash_output, "So it was not run in this process; `force` does that."]
            return Replay(description, None, None, None, there.status, {}, "", [], equal, notes)

    with replicator(study.program, study.scenarios[scenario], [method]) as replicate:
        made = replicate.run(replication)
    here = CheckedRow.of(manifest, made.rows[0], made.rows[0].numbers)
    if there and not have_same_bits(there, here):
        notes.append(
            "The status and values are a runner's. In this process they came out differently, "
            f"as they may if the code loops over a set; start with PYTHONHASHSEED={HASH_SEED}."
        )
    row = there or here
    values = {label_of(key): number for key, number in row.results.items() if key[0] != STATUS}
    sample = made.data, made.truth, made.estimates.get(label)
    return Replay(description, *sample, row.status, values, row.warnings, made.errors, equal, notes)


def _locate(manifest: Manifest, row_id: str) -> tuple[int, int, int]:
    cell, _, number = row_id.strip().lower().partition("-")
    for scenario in range(len(manifest.scenarios)):
        for method in range(len(manifest.methods)):
            if number.isdecimal() and len(number) < 10 and manifest.cell(scenario, method) == cell:
                return scenario, method, int(number)
    raise InputError(f"no row has the id '{row_id}'; ids are in replications.parquet")
