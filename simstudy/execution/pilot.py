"""Timing a few replications, to estimate what a whole study takes."""

from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import numpy as np

from simstudy.errors import RunError
from simstudy.functions import call_with
from simstudy.model.batch import STAGE_WORDS, Batch, Span
from simstudy.model.rows import DIGEST
from simstudy.numeric import Array
from simstudy.studyfile.study import Study
from simstudy.worker import tasks
from simstudy.worker.messages import BatchUpdate
from simstudy.worker.supervisor import Supervisor

PILOT_SECONDS = 8.0
PILOT_SCENARIOS = 200
SCENARIO_SECONDS = 0.02
SCENARIO_REPLICATIONS = 20
LONGEST_STEP_SECONDS = 60.0
SHOWN_FAILURES = 5


@dataclass(frozen=True)
class Pilot:
    seconds: Array
    """The seconds of one replication of each scenario."""
    memory: float
    """The bytes that the largest replication allocates."""
    width: int
    """The most numbers that a row had."""
    estimate_bytes: float
    """The mean size of a row's kept estimate."""


def pilot(study: Study, open_scenarios: list[int], notes: list[str]) -> Pilot:
    """Time some `open_scenarios`, scale the guesses of the rest, and add any problem to `notes`."""
    guessed = np.array(study.costs)
    shuffled = np.random.default_rng(0).permutation(open_scenarios)[:PILOT_SCENARIOS].tolist()
    # Where some scenario is slow, the cheap ones first show whether there is time for it.
    order = sorted(shuffled, key=guessed.__getitem__) if guessed.max() > 1 else shuffled
    timed: dict[int, float] = {}
    failures: dict[str, None] = {}
    spent = peak = 0.0
    width, kept = 0, list[float]()
    with Supervisor(study.program) as supervisor:
        for index in order:
            scale = sum(timed.values()) / guessed[list(timed)].sum() if timed else 0.0
            if spent + 2 * scale * guessed[index] > PILOT_SECONDS:
                continue
            started, update = monotonic(), _sample(supervisor, study, index)
            for kind in (rows.kind for rows in update.rows):
                failures |= dict.fromkeys(filter(None, [kind.message, *dict(kind.errors).values()]))
                width = max(width, len({*kind.keys} - {DIGEST}))
            if n_rows := sum(map(len, update.rows)):
                kept.append(sum(len(e) for rows in update.rows for e in rows.estimates) / n_rows)
            for _, count, seconds in update.timings:
                timed[index], spent = seconds / count * len(study.program.methods), spent + seconds
            if not update.timings:
                spent += monotonic() - started
            if update.running:
                timed[index] = update.running_seconds
                notes.append(
                    f"The pilot was stopped at {study.manifest.name_of(index)}, where "
                    f"{STAGE_WORDS[update.running.stage]} took over {LONGEST_STEP_SECONDS:g} s. "
                    "The study may take far longer than estimated."
                )
        notes += [f"In the pilot, this failed: {text}" for text in list(failures)[:SHOWN_FAILURES]]
        if not timed:
            return Pilot(guessed, 0.0, width, 0.0)
        slowest = max(timed, key=timed.__getitem__)
        if timed[slowest] < LONGEST_STEP_SECONDS:
            with suppress(RunError):
                scenario, methods = study.scenarios[slowest], study.manifest.methods_of(slowest)
                peak = supervisor.call(
                    tasks.peak_memory, scenario, methods, limit=2 * LONGEST_STEP_SECONDS
                )
    estimate = guessed * sum(timed.values()) / guessed[list(timed)].sum()
    estimate[list(timed)] = list(timed.values())
    untimed = [index for index in open_scenarios if index not in timed]
    memory = max([peak, *_stated_memory(study, untimed)])
    return Pilot(estimate, memory, width, sum(kept) / max(len(kept), 1))


def _sample(supervisor: Supervisor, study: Study, index: int) -> BatchUpdate:
    methods = study.manifest.methods_of(index)
    batch = Batch([Span(index, methods, np.arange(SCENARIO_REPLICATIONS))], SCENARIO_SECONDS)
    return supervisor.run_whole(batch, {index: study.scenarios[index]}, LONGEST_STEP_SECONDS)


def _stated_memory(study: Study, scenarios: list[int]) -> list[float]:
    program = study.program
    with program.code.active():
        if (memory := program.experiment.memory) is None:
            return []
        return [call_with(memory, **program.realise(study.scenarios[i].factors)) for i in scenarios]
