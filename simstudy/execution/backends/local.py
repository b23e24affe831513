"""Back ends on this machine: one runner with no Dask, and the default, which starts with that."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from time import monotonic

from simstudy.execution.backends.base import Backend, RunContext
from simstudy.model.batch import Batch
from simstudy.worker.supervisor import Stop, Supervisor

UPDATE_SECONDS = 0.2
# Less work than this is not worth starting Dask, which takes half as long to start and stop.
WORTH_WORKERS_SECONDS = 5.0
# Until a row is timed or this long has passed, the time left is only the experiment's guess.
FIRST_LOOK_SECONDS = 2.0
# A guess of more than this starts Dask at once.
SURELY_LONG_SECONDS = 120.0


@contextmanager
def on_one_runner(run: RunContext, until: Stop = lambda: False) -> Iterator[Callable[[], None]]:
    """Compute in one runner that the driver supervises. Draining ends once `until` is true."""
    with Supervisor(run.study.program) as supervisor:
        yield partial(_drain, run, supervisor, until)


def _drain(run: RunContext, supervisor: Supervisor, until: Stop) -> None:
    while not until() and (batch := run.queue.take(workers=1)):
        _compute(run, supervisor, batch, until)
        run.interrupts.check()


def _compute(run: RunContext, supervisor: Supervisor, batch: Batch, until: Stop) -> None:
    is_wanted = True

    def stop() -> bool:
        return not is_wanted or run.interrupts.is_requested() or until()

    for update in supervisor.run(batch, run.scenarios_of(batch), UPDATE_SECONDS, stop):
        is_wanted = run.receive(batch, update)
        run.tick()


@contextmanager
def on_this_machine(run: RunContext) -> Iterator[Callable[[], None]]:
    """Begin on one runner, and move to a Dask worker for each core if the work is long enough."""
    started = monotonic()

    def is_worth_workers() -> bool:
        pace = run.queue.pace
        has_looked = pace.compute_seconds > 0 or monotonic() - started > FIRST_LOOK_SECONDS
        limit = WORTH_WORKERS_SECONDS if has_looked else SURELY_LONG_SECONDS
        return pace.rows_left > 1 and pace.seconds_left > limit

    with ExitStack() as stack:
        alone = stack.enter_context(on_one_runner(run, until=is_worth_workers))
        together: Callable[[], None] | None = None

        def drain() -> None:
            nonlocal together, started
            if together is None:
                started = monotonic()
                alone()
                if run.queue.is_drained:
                    return
                stack.close()
                together = stack.enter_context(_on_local_cluster(None, run))
            together()

        yield drain


def _on_local_cluster(
    workers: int | None, run: RunContext
) -> AbstractContextManager[Callable[[], None]]:
    from simstudy.execution.backends.clusters import on_local_cluster  # Dask takes a while to load.

    return on_local_cluster(workers, run)


def local_backend(workers: int | None) -> Backend:
    """Return the back end for a number of workers on this machine, or for None the default."""
    if workers is None:
        return on_this_machine
    return partial(_on_local_cluster, workers) if workers else on_one_runner
