"""What a run would take, estimated from a short pilot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.execution.opening import StoreSnapshot, StudySource, open_study
from simstudy.execution.overrides import edits_to_keep, outlook
from simstudy.execution.ownership import folder_for
from simstudy.execution.pilot import pilot
from simstudy.model import limits
from simstudy.model.manifest import Manifest


@dataclass(frozen=True)
class Plan:
    """What running a study would take, as `plan` returns it.

    Attributes
    ----------
    scenarios : DataFrame
        The factors, with the rows `stored` and `to_compute`, and the `seconds` those should take.
    notes : list of str
        What would be reused and redone, and what failed in the pilot.
    seconds : float
        The estimated time on one core.
    memory : float
        The bytes that the largest replication allocates.
    driver_memory : float
        The bytes that `run` or `report` needs to sum the finished study up.
    disk : float
        The bytes of its result folder. With a precision, both are for its `max`.
    """

    scenarios: pd.DataFrame = field(repr=False)
    notes: list[str]
    seconds: float
    memory: float
    driver_memory: float
    disk: float


def plan(
    study: StudySource,
    out: str | Path | None = None,
    *,
    replications: int | Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Plan:
    """Check a study, and estimate from a short pilot what running it would take.

    It runs the study's code for a few seconds, and writes nothing.

    Parameters
    ----------
    study : str, Path or dict
        A YAML file, the name of a bundled study such as "quick", or a dict with a study file's
        keys: `grid`, `replications`, `seed`, `experiment`, `methods`, `metrics` and so on. In a
        dict, a function may stand wherever a name can.
    out : str or Path, optional
        The result folder. By default it is results/<the study's name>.
    replications : int or dict, optional
        A count, or a precision such as {"mcse": 0.001}, in place of the study's.
    seed : int, optional
        A seed in place of the study's.

    Returns
    -------
    Plan
        The scenarios, what is stored of each, and the time and memory needed.

    Examples
    --------
    >>> import simstudy
    >>> grid = {"source": "uniform", "n_samples": [100, 1000], "n_components": 2}
    >>> simstudy.plan({"grid": grid}, replications=500).scenarios["to_compute"].tolist()
    [500, 500]
    """
    loaded = open_study(study, replications=replications, seed=seed)
    notes = list(loaded.notes)
    folder, _ = folder_for(loaded, out, notes.append)
    snapshot, assignment = StoreSnapshot.of(folder), Assignment.of(loaded.manifest)
    analysis = snapshot.analysis(snapshot.manifest_of(loaded))
    if declared := edits_to_keep(loaded, analysis, is_asked=False):
        kept = [*analysis.manifest.history.kept, *declared]
        analysis = snapshot.analysis(analysis.manifest.with_history(kept=kept))
    notes += outlook(loaded, folder, analysis, assignment)
    stands = planning.standing(analysis, assignment)
    stored, to_compute = stands.sound + stands.timed_out, stands.to_compute
    sample = pilot(loaded, np.flatnonzero(to_compute).tolist(), notes)
    seconds = sample.seconds * to_compute / len(analysis.methods)
    for rows in planning.stale_rows(analysis, assignment):
        saved = rows["seconds"] * rows["can_be_scored"]
        np.subtract.at(seconds, rows["cell"] // len(analysis.methods), saved)
    seconds = seconds.clip(min=0)
    width = max(sample.width, *map(len, analysis.current.metrics))
    limits.check_size(loaded.manifest.most_rows, width)
    if to_compute.any() and not isinstance(loaded.manifest.replications, int):
        notes.append("This is up to the next checkpoint; a precision run may then go on.")
    table = analysis.levels.assign(stored=stored, to_compute=to_compute, seconds=seconds)
    return Plan(
        table,
        notes,
        float(seconds.sum()),
        sample.memory,
        _driver_memory(loaded.manifest, width),
        max(_disk(loaded.manifest, width, sample.estimate_bytes), folder.size()),
    )


# The libraries, and the pieces of rows that are in memory at once.
BASE_BYTES = 600e6
BYTES_FOR_A_ROW_OF_A_CELL = 50
BYTES_FOR_A_LINE_OF_THE_SUMMARY = 2000
# A row is both in the store and in replications.parquet.
DISK_BYTES_FOR_A_ROW, DISK_BYTES_FOR_A_NUMBER = 28, 16
REPORT_BYTES = 3e6


def _driver_memory(manifest: Manifest, width: int) -> float:
    n_cells = len(manifest.scenarios) * len(manifest.methods)
    largest_cell = manifest.most_replications * BYTES_FOR_A_ROW_OF_A_CELL
    return BASE_BYTES + largest_cell + n_cells * width * BYTES_FOR_A_LINE_OF_THE_SUMMARY


def _disk(manifest: Manifest, width: int, estimate_bytes: float) -> float:
    row = DISK_BYTES_FOR_A_ROW + width * DISK_BYTES_FOR_A_NUMBER + estimate_bytes
    return REPORT_BYTES + manifest.most_rows * row
