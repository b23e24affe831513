"""The default: one runner at once, and a worker for each core if the work is worth their start."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from time import monotonic

from simstudy.execution.backends.base import Backend, Run
from simstudy.execution.backends.single import on_one_runner

# Dask takes about half of this to start and stop.
WORTH_WORKERS_SECONDS = 5.0
# Until then the estimate rests on a guess.
FIRST_LOOK_SECONDS = 2.0
# A guess this long needs no look.
SURELY_LONG_SECONDS = 120.0


@contextmanager
def on_this_machine(run: Run) -> Iterator[Callable[[], None]]:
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
                from simstudy.execution.backends.local import on_local_cluster

                stack.close()
                together = stack.enter_context(on_local_cluster(None, run))
            together()

        yield drain


def local_backend(workers: int | None) -> Backend:
    """Return the back end for a number of workers on this machine, or for None the default."""
    if not workers:
        return on_this_machine if workers is None else on_one_runner
    from simstudy.execution.backends.local import on_local_cluster  # Dask takes a while to load.

    return partial(on_local_cluster, workers)
