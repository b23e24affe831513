"""One batch after another, with no Dask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from simstudy.engine.backends.base import Run
from simstudy.engine.batch import run_batch


@contextmanager
def in_process(run: Run) -> Iterator[Callable[[], None]]:
    def drain() -> None:
        while batch := run.queue.take(workers=1):
            scenario = run.scenarios[batch.scenario]
            run.queue.finish(batch, run_batch(run.program, scenario, batch, run.interrupts))
            run.interrupts.check()
            run.tick()

    yield drain
