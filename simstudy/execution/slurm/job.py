"""What a submitted job runs. Its arguments are the folder, the submission, a role and a round."""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from simstudy import patches, software
from simstudy.errors import InputError, RunError
from simstudy.execution.backends.automatic import local_backend
from simstudy.execution.controller import Request, compute_missing
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.slurm import commands
from simstudy.execution.slurm.chain import (
    EARLIEST_WARNING_SECONDS,
    FINALISER_TASKS,
    SHARD,
    SHORT_WAIT_SECONDS,
    Chain,
)
from simstudy.execution.slurm.finaliser import finalise
from simstudy.execution.slurm.submitting import JobSpec
from simstudy.store.folder import Folder
from simstudy.terminal import say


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
    finalise(chain, pickle.loads(chain.submission.spec()), int(number))


def _this_task() -> str:
    return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)


def _is_out_of_time(chain: Chain) -> bool:
    """Ask SLURM, since a site may send the time limit's signal also to a job that it preempts."""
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


if __name__ == "__main__":
    patches.collect_garbage_rarely()
    try:
        main(*sys.argv[1:])
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
