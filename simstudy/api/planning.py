"""What a run would take, estimated from a short pilot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis import missing
from simstudy.api.opening import StudySource, analyse, folder_for, open_study
from simstudy.api.ownership import origin_of, refuse_other_study
from simstudy.api.pilot import pilot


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
    """

    scenarios: pd.DataFrame = field(repr=False)
    notes: list[str]
    seconds: float
    memory: float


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
    notes: list[str] = []
    folder = folder_for(loaded, out, notes.append)
    folder.refuse_if_foreign()
    refuse_other_study(loaded, origin_of(loaded, folder, is_default_folder=out is None), folder)
    analysis = analyse(folder, loaded)
    everything = range(len(loaded.scenarios))
    notes += missing.outlook(analysis, everything)
    sound = analysis.rows.loc[
        ~analysis.rows["faulty"] | missing.would_time_out_again(analysis), "scenario"
    ]
    stored = np.bincount(sound, minlength=len(everything))
    to_compute = analysis.wanted * len(analysis.methods) - stored
    per_replication, memory = pilot(loaded, np.flatnonzero(to_compute).tolist(), notes)
    seconds = per_replication * to_compute / len(analysis.methods)
    if to_compute.any() and not isinstance(loaded.outline.replications, int):
        notes.append("This is up to the next checkpoint; a precision run may then go on.")
    table = analysis.levels.assign(stored=stored, to_compute=to_compute, seconds=seconds)
    return Plan(table, notes, float(seconds.sum()), memory)
