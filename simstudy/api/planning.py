"""What a run would take, estimated from a short pilot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.execution.history import read_rows
from simstudy.execution.overrides import edits_to_keep, plan_with_offers
from simstudy.execution.ownership import folder_for
from simstudy.execution.pilot import pilot
from simstudy.model import limits
from simstudy.model.manifest import Derived
from simstudy.store.current import CurrentRows
from simstudy.studyfile.loader import StudySource, open_study

# benchmarks/scale.py checks these figures on real folders. The first is the memory of the
# libraries, and of the pieces of rows that are read at once.
BASE_BYTES = 600e6
BYTES_FOR_A_ROW_OF_A_CELL = 50
BYTES_FOR_A_LINE_OF_THE_SUMMARY = 2000
# A row is both in the store and in replications.parquet.
DISK_BYTES_FOR_A_ROW, DISK_BYTES_FOR_A_NUMBER = 28, 16
REPORT_BYTES = 3e6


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
    rows, everything = read_rows(loaded, folder), Assignment.of(manifest := loaded.manifest)
    if declared := edits_to_keep(loaded, rows, is_asked=False):
        kept = [*rows.manifest.history.kept, *declared]
        rows = CurrentRows(rows.snapshot, rows.manifest.with_history(kept=kept))
    notes += plan_with_offers(loaded, rows, everything)
    counts = planning.assigned_counts(rows, everything)
    stored, to_compute = counts.sound + counts.timed_out, counts.to_compute
    sample = pilot(loaded, np.flatnonzero(to_compute).tolist(), notes)
    seconds = sample.seconds * to_compute / rows.n_methods
    for some in planning.stale_rows(rows):
        saved = some["seconds"] * some["can_be_scored"]
        np.subtract.at(seconds, some["cell"] // rows.n_methods, saved)
    seconds = seconds.clip(min=0)
    width = max(sample.width, *map(len, rows.metrics_of))
    limits.check_size(manifest.most_rows, width)
    if to_compute.any() and not isinstance(manifest.replications, int):
        notes.append("This is up to the next checkpoint; a precision run may then go on.")
    table = Analysis(rows, Derived()).levels
    table = table.assign(stored=stored, to_compute=to_compute, seconds=seconds)
    memory = BASE_BYTES + manifest.most_replications * BYTES_FOR_A_ROW_OF_A_CELL
    memory += len(manifest.is_excluded) * width * BYTES_FOR_A_LINE_OF_THE_SUMMARY
    row_bytes = DISK_BYTES_FOR_A_ROW + width * DISK_BYTES_FOR_A_NUMBER + sample.estimate_bytes
    disk = max(REPORT_BYTES + manifest.most_rows * row_bytes, folder.size())
    return Plan(table, notes, float(seconds.sum()), sample.memory, memory, disk)
