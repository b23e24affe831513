"""What a run would take, estimated from a short pilot in this process."""

import tracemalloc
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis import missing
from simstudy.api.opening import StudySource, analyse, folder_for, open_study
from simstudy.engine.replication import replicator
from simstudy.experiment import call_with
from simstudy.studyfile.study import Study

PILOT_SECONDS = 8.0
PILOT_SCENARIOS = 200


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
    notes = loaded.notes()
    folder = folder_for(loaded, out, notes.append)
    folder.refuse_if_foreign()
    analysis = analyse(folder, loaded)
    everything = range(len(loaded.scenarios))
    notes += missing.outlook(analysis, everything)
    sound = analysis.rows.loc[~analysis.rows["faulty"], "scenario"]
    stored = np.bincount(sound, minlength=len(everything))
    to_compute = analysis.wanted * len(analysis.methods) - stored
    per_replication, memory = _pilot(loaded, np.flatnonzero(to_compute).tolist(), notes)
    seconds = per_replication * to_compute / len(analysis.methods)
    if to_compute.any() and not isinstance(loaded.outline.replications, int):
        notes.append("This is up to the next checkpoint; a precision run may then go on.")
    table = analysis.levels.assign(stored=stored, to_compute=to_compute, seconds=seconds)
    return Plan(table, notes, float(seconds.sum()), memory)


def _pilot(study: Study, open_scenarios: list[int], notes: list[str]) -> tuple[Any, float]:
    """Seconds for a replication of each scenario: timed, or else its guess scaled by the timed."""
    guessed = np.array(study.costs)
    shuffled = np.random.default_rng(0).permutation(open_scenarios)[:PILOT_SCENARIOS].tolist()
    methods = range(len(study.program.methods))
    timed: dict[int, float] = {}
    failures: dict[str, None] = {}
    spent = peak = 0.0
    # Where some scenario is slow, the cheap ones first show whether there is time for it.
    order = sorted(shuffled, key=guessed.__getitem__) if guessed.max() > 1 else shuffled
    for index in order:
        scale = sum(timed.values()) / guessed[list(timed)].sum() if timed else 1.0
        if timed and spent + 2 * scale * guessed[index] > PILOT_SECONDS:
            continue
        with replicator(study.program, study.scenarios[index], methods) as replicate:
            if not timed:
                replicate.run(0)  # This one loads and compiles code.
            started, count = perf_counter(), 0
            while not count or (perf_counter() - started < 0.02 and count < 20):
                rows = replicate.run(count).rows
                failures |= dict.fromkeys(
                    e for row in rows for e in (row.message, *row.errors.values()) if e
                )
                count += 1
            spent += perf_counter() - started
            timed[index] = (perf_counter() - started) / count
    notes += [f"In the pilot, this failed: {failure}" for failure in list(failures)[:5]]
    if not timed:
        return guessed, 0.0
    with replicator(
        study.program, study.scenarios[max(timed, key=timed.__getitem__)], methods
    ) as replicate:
        tracemalloc.start()
        replicate.run(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if memory := replicate.experiment.memory:
            program = study.program
            untimed = (study.scenarios[index] for index in open_scenarios if index not in timed)
            peak = max([peak, *(call_with(memory, **program.realise(s.factors)) for s in untimed)])
    estimate = guessed * sum(timed.values()) / guessed[list(timed)].sum()
    estimate[list(timed)] = list(timed.values())
    return estimate, peak
