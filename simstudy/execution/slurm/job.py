"""What a submitted job runs. Its arguments are the folder, the submission, a role and a round.

A shard computes its rows until it is done or SLURM warns of the time limit. The round's finaliser
then submits another round if rows are missing, or else writes the report.
"""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from simstudy import patches, software
from simstudy.errors import InputError, RunError
from simstudy.execution import planning
from simstudy.execution.backends.local import local_backend
from simstudy.execution.controller import Request, compute_missing
from simstudy.execution.finishing import finish
from simstudy.execution.history import read_rows
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.slurm import commands
from simstudy.execution.slurm.chain import (
    EARLIEST_WARNING_SECONDS,
    FINALISER_TASKS,
    SHARD,
    SHORT_WAIT_SECONDS,
    Chain,
)
from simstudy.execution.slurm.commands import end_of_log
from simstudy.execution.slurm.submission import Round
from simstudy.execution.slurm.submitting import JobSpec
from simstudy.store.compaction import Compactor
from simstudy.store.folder import Folder
from simstudy.terminal import say

# Up to this many rounds in a row may add nothing, since preemption can cut a whole round off.
MOST_FRUITLESS = 3
RETRY_SECONDS, MOST_TRIES = 15.0, 120


def main(path: str, run: str, role: str, number: str) -> None:
    chain = Chain.of(Folder(path, say))
    if chain is None or chain.submission.record.run != run or chain.submission.ending():
        say("The submission has ended, or its folder is gone.")
        return
    if changes := software.differences(chain.submission.record.versions):
        problem = f"Stopped: it was submitted with {changes}. Submit it again."
        chain.submission.end(problem)
        sys.exit(problem)
    task = int(os.environ["SLURM_ARRAY_TASK_ID"])
    if role == SHARD:
        _run_shard(chain, int(number), task)
        return
    if task == FINALISER_TASKS[0]:
        with suppress(RunError):  # The spare is only a precaution.
            chain.add_spare(int(number), after=_this_task())
    _finalise(chain, pickle.loads(chain.submission.spec()), int(number))


def _this_task() -> str:
    return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)


def _is_out_of_time(chain: Chain) -> bool:
    """Ask SLURM if the time limit is near, since a preempted job may get the same signal."""
    with suppress(RunError):
        job = commands.JobId(_this_task(), chain.submission.cluster())
        left = commands.seconds_to_time_limit(job, SHORT_WAIT_SECONDS)
        return left is not None and left <= EARLIEST_WARNING_SECONDS
    return False


def _run_shard(chain: Chain, number: int, shard: int) -> None:
    submission, interrupts = chain.submission, Interrupts()

    def note_time_limit() -> None:
        if _is_out_of_time(chain):
            submission.save_shard_state(number, shard, "out of time")

    # A thread asks SLURM, so that storing the rows does not wait for the answer.
    asking = threading.Thread(target=note_time_limit)

    def on_warning(*_: object) -> None:
        interrupts.request()
        if asking.ident is None:
            asking.start()

    signal.signal(signal.SIGUSR1, on_warning)
    try:
        _compute(chain, pickle.loads(submission.spec()), shard, interrupts)
    except KeyboardInterrupt:
        say("This job is ending before its share is done. What had finished is stored.")
    except Exception:
        # A signal reaches the workers too, and what they then say is no fault of the study.
        if not interrupts.is_requested():
            submission.save_shard_state(number, shard, "error")
        raise
    else:
        if asking.is_alive():
            asking.join()
        submission.save_shard_state(number, shard, "done")
        say("This shard is done.")


def _compute(chain: Chain, spec: JobSpec, shard: int, interrupts: Interrupts) -> None:
    request = replace(
        Request(spec.study, spec.origin, spec.asked, spec.overrides, chain.folder, say),
        shard=(shard, spec.n_shards),
        submitted_by=chain.submission.record.run,
        backend=local_backend(spec.cores if spec.cores > 1 else 0),
        interrupts=interrupts,
    )
    with chain.folder.writing(is_alone=False):
        compute_missing(request)


def _finalise(chain: Chain, spec: JobSpec, number: int) -> None:
    """Review round `number` and start the next. It is safe to repeat, as the spare may have to."""
    submission = chain.submission
    if (last := submission.last_round()) is None:
        raise RunError(f"a file is missing from {chain.folder.submission}; submit again")
    following = _review(chain, spec, last) if last.number == number else last
    if following and following.number == number + 1:
        submission.save_round(following)
        _start_patiently(chain, following)
    chain.cancel_spare(number)


def _review(chain: Chain, spec: JobSpec, last: Round) -> Round | None:
    """Return the next round, or write the report and end the submission."""
    folder, submitted_by = chain.folder, chain.submission.record.run
    with folder.writing(is_alone=False):
        compactor = Compactor(folder.parts)
        compactor.offer(folder.parts.paths())
        compactor.close(is_aborted=False)
        rows = read_rows(spec.study, folder)
        folder.save_manifest(rows.manifest)
        ours = planning.runs_of(rows, [submitted_by])
        progress = sum(int(np.isin(some["run"], ours).sum()) for some in rows.stream("run"))
        # A round that has only checked cells, or discarded rows, has got on too.
        records = [rows.runs[index] for index in ours]
        progress += len({mark for run in records for mark in run["checked"]})
        progress += sum(len(run["discarded"]) for run in records)
        fruitless = 0 if progress > last.progress_before else last.fruitless_before + 1
        shards = spec.shards_with_work(rows, submitted_by)
        problem = _reason_to_stop(chain, last, fruitless, has_work=bool(shards))
        if shards and not problem:
            number = last.number + 1
            say(f"{rows.counts.n_rows:,} rows are stored. Round {number} goes on from there.")
            return Round(
                number=number, shards=shards, progress_before=progress, fruitless_before=fruitless
            )
        finish(spec.study, rows, figures=spec.figures, say=say)
        ending = problem or "The submitted jobs have finished, and written report.html."
        say(ending)
        chain.submission.end(ending)
        return None


def _reason_to_stop(chain: Chain, last: Round, fruitless: int, *, has_work: bool) -> str | None:
    shard_states = chain.submission.shard_states(last)
    examples = {state: shard for shard, state in reversed(shard_states.items())}
    if not fruitless or not (has_work or "error" in examples):
        return None
    if shard := examples.get("error"):
        why = "its jobs end with an error."
    elif shard := examples.get("out of time"):
        why = (
            "a replication is longer than the wall time. Give the cluster file a longer "
            "`walltime`, or the study a `timeout` that is minutes shorter, and submit again."
        )
    elif shard := examples.get("cut off"):
        if fruitless < MOST_FRUITLESS:
            return None
        why = (
            f"its jobs were cut off {fruitless} times in a row. They may need more `memory`, or be "
            "preempted before a replication ends."
        )
    else:
        shard = last.shards[0]
        why = "the rows that its jobs compute do not count. A file that they use may be changing."
    log = end_of_log(chain.log(last.number, SHARD, shard))
    return f"Stopped, since round {last.number} added nothing: {why}\n{log}"


def _start_patiently(chain: Chain, due: Round) -> None:
    """Submit a round, and retry if SLURM refuses it, since it took the same jobs before."""
    for tries in range(1, MOST_TRIES + 1):
        if chain.submission.ending():
            return
        try:
            chain.start(due)
            return
        except RunError as error:
            if tries == MOST_TRIES:
                raise
            say(f"Round {due.number} cannot be submitted yet: {error}")
            time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    patches.collect_garbage_rarely()
    try:
        main(*sys.argv[1:])
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
