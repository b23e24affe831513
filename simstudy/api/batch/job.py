"""What a submitted job runs. Its arguments are the folder, the submission, a role and a round."""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress

from simstudy import patches, software
from simstudy.api.batch.chain import (
    CLOSING_TASKS,
    EARLIEST_WARNING_SECONDS,
    SHARD,
    SHORT_WAIT_SECONDS,
    Chain,
)
from simstudy.api.batch.closing import close
from simstudy.api.batch.order import Order
from simstudy.api.filling import Request, fill
from simstudy.engine import slurm
from simstudy.engine.backends.choice import choose
from simstudy.engine.interrupts import Interrupts
from simstudy.errors import InputError, RunError
from simstudy.report.terminal import say
from simstudy.store.folder import Folder


def main(path: str, run: str, role: str, number: str) -> None:
    chain = Chain.of(Folder(path, say))
    if chain is None or chain.submission.terms.run != run or chain.submission.ending():
        say("The submission has ended, or its folder is gone.")
        return
    if changes := software.differences(chain.submission.terms.versions):
        problem = f"Stopped: it was submitted with {changes}. Submit it again."
        chain.submission.end(problem)
        sys.exit(problem)
    task = int(os.environ["SLURM_ARRAY_TASK_ID"])
    if role == SHARD:
        _run_shard(chain, int(number), task)
        return
    if task == CLOSING_TASKS[0]:
        with suppress(RunError):  # The spare is only a precaution.
            chain.add_spare(int(number), after=_this_task())
    close(chain, pickle.loads(chain.submission.order()), int(number))


def _this_task() -> str:
    return "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)


def _is_out_of_time(chain: Chain) -> bool:
    """Ask SLURM, since a site may send the time limit's signal also to a job that it preempts."""
    with suppress(RunError):
        job = slurm.JobId(_this_task(), chain.submission.cluster())
        left = slurm.seconds_to_time_limit(job, SHORT_WAIT_SECONDS)
        return left is not None and left <= EARLIEST_WARNING_SECONDS
    return False


def _run_shard(chain: Chain, number: int, shard: int) -> None:
    submission, interrupts = chain.submission, Interrupts()

    def note_time_limit() -> None:
        if _is_out_of_time(chain):
            submission.save_outcome(number, shard, "out of time")

    # A thread asks SLURM, so that storing the rows does not wait for the answer.
    asking = threading.Thread(target=note_time_limit)

    def on_warning(*_: object) -> None:
        interrupts.request()
        if asking.ident is None:
            asking.start()

    signal.signal(signal.SIGUSR1, on_warning)
    try:
        _compute(chain, pickle.loads(submission.order()), shard, interrupts)
    except KeyboardInterrupt:
        say("This job is ending before its share is done. What had finished is stored.")
    except Exception:
        # A signal reaches the workers too, and what they then say is no fault of the study.
        if not interrupts.is_requested():
            submission.save_outcome(number, shard, "error")
        raise
    else:
        if asking.is_alive():
            asking.join()
        submission.save_outcome(number, shard, "done")
        say("This shard is done.")


def _compute(chain: Chain, order: Order, shard: int, interrupts: Interrupts) -> None:
    study = order.study
    request = Request(
        study,
        order.origin,
        order.asked.dealt(study.outline, study.costs, (shard, order.n_shards)),
        f"{shard}/{order.n_shards}",
        chain.folder,
        choose(order.cores if order.cores > 1 else 0, None, None, None),
        is_local=True,
        overrides=order.overrides,
        interrupts=interrupts,
        say=say,
        quiet=False,
        submitted_by=chain.submission.terms.run,
    )
    with chain.folder.writing(is_alone=False):
        fill(request)


if __name__ == "__main__":
    patches.collect_garbage_rarely()
    try:
        main(*sys.argv[1:])
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
