"""One runner, supervised by the driver itself, with no Dask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from simstudy.execution.backends.base import Run
from simstudy.model.batch import Batch
from simstudy.worker.supervisor import Stop, Supervisor

REPORT_SECONDS = 0.2


@contextmanager
def on_one_runner(run: Run, until: Stop = lambda: False) -> Iterator[Callable[[], None]]:
    """Draining ends early once `until` returns true."""
    with Supervisor(run.study.program) as supervisor:
        yield partial(_drain, run, supervisor, until)


def _drain(run: Run, supervisor: Supervisor, until: Stop) -> None:
    while not until() and (batch := run.queue.take(workers=1)):
        _compute(run, supervisor, batch, until)
        run.interrupts.check()


def _compute(run: Run, supervisor: Supervisor, batch: Batch, until: Stop) -> None:
    is_wanted = True

    def stop() -> bool:
        return not is_wanted or run.interrupts.is_requested() or until()

    for update in supervisor.run(batch, run.scenarios_of(batch), REPORT_SECONDS, stop):
        is_wanted = run.receive(batch, update)
        run.tick()
