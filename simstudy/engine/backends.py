"""Choosing where batches run. A back end starts only when there is work for it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from simstudy.engine.batch import keep_freed_memory, run_batch
from simstudy.engine.interrupts import Interrupts
from simstudy.engine.queue import Queue
from simstudy.errors import InputError
from simstudy.study.model import Job

MAX_WORKERS = 1024


@dataclass(frozen=True)
class Run:
    """What a back end needs of the run that it serves."""

    job: Job
    queue: Queue
    interrupts: Interrupts
    say: Callable[[str], None]
    tick: Callable[[], None]
    """To be called often while waiting."""
    logs: Path


Backend = Callable[[Run], AbstractContextManager[Callable[[], None]]]
"""Starts workers, and yields a function that computes until the queue is empty."""


def choose(
    workers: int | None, client: Any, scheduler: str | Path | None, cluster: str | Path | None
) -> Backend:
    if sum(option is not None for option in (workers, client, scheduler, cluster)) > 1:
        raise InputError("give only one of workers, scheduler, cluster and client")
    if workers is not None and workers not in range(MAX_WORKERS + 1):
        raise InputError(f"workers must be a whole number from 0 to {MAX_WORKERS}, not {workers}")
    if workers == 0:
        return in_process
    # Imported here, since Dask takes a while to load and `--workers 0` does without it.
    from simstudy.engine import clients, jobqueue

    if cluster is not None:
        return partial(jobqueue.on_batch_system, jobqueue.read_cluster_file(Path(cluster)))
    if scheduler is not None:
        return partial(clients.on_scheduler, clients.contact_for(str(scheduler)))
    if client is not None:
        return partial(clients.on_client, client)
    return partial(clients.on_local_cluster, workers)


@contextmanager
def in_process(run: Run) -> Iterator[Callable[[], None]]:
    def drain() -> None:
        while batch := run.queue.take(workers=1):
            run.queue.finish(batch, run_batch(run.job, batch, run.interrupts))
            run.interrupts.check()
            run.tick()

    keep_freed_memory()
    yield drain
