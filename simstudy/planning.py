"""What a run would take, estimated from a short pilot in this process."""

import tracemalloc
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis import missing
from simstudy.api import StudySource, findings_in, folder_for, open_study
from simstudy.engine.replication import replicator
from simstudy.study.model import Study
from simstudy.study.program import call_with

PILOT_SECONDS = 8.0
PILOT_SCENARIOS = 200


@dataclass(frozen=True)
class Plan:
    scenarios: pd.DataFrame = field(repr=False)
    """The factors, with `stored` and `to_compute` rows, and the `seconds` those should take."""
    notes: list[str]
    seconds: float
    """On one core."""
    memory: float
    """Bytes that the largest replication allocates."""


def plan(study: StudySource, out: str | Path | None = None, **overrides: Any) -> Plan:
    """Check `study`, and estimate from a short pilot what running it would take. Writes nothing."""
    loaded = open_study(study, **overrides)
    notes = loaded.notes()
    folder = folder_for(loaded, out, notes.append)
    folder.refuse_if_foreign()
    findings = findings_in(folder, loaded)
    everything = range(len(loaded.scenarios))
    notes += missing.outlook(findings, everything)
    sound = findings.rows.loc[~findings.rows["faulty"], "scenario"]
    stored = np.bincount(sound, minlength=len(everything))
    to_compute = findings.wanted * len(findings.methods) - stored
    per_replication, memory = _pilot(loaded, np.flatnonzero(to_compute).tolist(), notes)
    seconds = per_replication * to_compute / len(findings.methods)
    if to_compute.any() and not isinstance(loaded.outline.replications, int):
        notes.append("This is up to the next checkpoint; a precision run may then go on.")
    table = findings.levels.assign(stored=stored, to_compute=to_compute, seconds=seconds)
    return Plan(table, notes, float(seconds.sum()), memory)


def _pilot(study: Study, open_scenarios: list[int], notes: list[str]) -> tuple[Any, float]:
    """Seconds for a replication of each scenario: timed, or else its guess scaled by the timed."""
    guessed = np.array(study.costs)
    shuffled = np.random.default_rng(0).permutation(open_scenarios)[:PILOT_SCENARIOS].tolist()
    methods = range(len(study.job.methods))
    timed: dict[int, float] = {}
    failures: dict[str, None] = {}
    spent = peak = 0.0
    # Where some scenario is slow, the cheap ones first show whether there is time for it.
    order = sorted(shuffled, key=guessed.__getitem__) if guessed.max() > 1 else shuffled
    for index in order:
        scale = sum(timed.values()) / guessed[list(timed)].sum() if timed else 1.0
        if timed and spent + 2 * scale * guessed[index] > PILOT_SECONDS:
            continue
        with replicator(study.job, study.scenarios[index], methods) as replicate:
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
        study.job, study.scenarios[max(timed, key=timed.__getitem__)], methods
    ) as replicate:
        tracemalloc.start()
        replicate.run(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if memory := replicate.experiment.memory:
            program = study.job.program
            untimed = (study.scenarios[index] for index in open_scenarios if index not in timed)
            peak = max([peak, *(call_with(memory, **program.realise(s.factors)) for s in untimed)])
    estimate = guessed * sum(timed.values()) / guessed[list(timed)].sum()
    estimate[list(timed)] = list(timed.values())
    return estimate, peak
