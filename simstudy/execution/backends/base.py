"""The interface of a back end, which is a function of the type `Backend`.

To drain `RunContext.queue`, a back end calls its `take` for each batch, has a `Supervisor` of the
study's `Program` run that, and gives every update to `RunContext.receive`. If a worker is gone, it
calls the queue's `lose`. While it waits it calls `tick` and `interrupts.check`. All those calls
must come from the driver's thread. `local.on_one_runner` is the shortest example.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from simstudy.errors import RunError
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.queue import Queue
from simstudy.model.batch import Batch
from simstudy.model.values import Scenario
from simstudy.studyfile.study import Study
from simstudy.terminal import Say
from simstudy.worker.messages import BatchUpdate

Backend = Callable[["RunContext"], AbstractContextManager[Callable[[], None]]]
"""A function whose context manager starts workers, and yields the function that drains."""


@dataclass
class RunContext:
    """A run as its back ends see it. Each back end starts when it is first given work."""

    study: Study
    interrupts: Interrupts
    say: Say
    logs: Path
    """The folder for the logs of a back end's jobs."""
    rows_left: Callable[[], int]
    """A function that returns how many rows the whole run still has to compute."""
    tick: Callable[[], None] = lambda: None
    """The function that a back end must call often while it waits."""
    keep_output: Callable[[str], None] = lambda _: None
    """The function that is given whatever the study's code prints."""
    worker_jobs: Sequence[str] = ()
    """The ids that a batch system has given to a back end's jobs."""
    workers: ExitStack = field(default_factory=ExitStack)
    """The back ends that have been started. Closing it stops them."""
    queue: Queue = field(init=False)
    """The queue that is being drained: the run's own, or that of a check."""
    _started: dict[Backend, Callable[[], None]] = field(default_factory=dict)

    def drain(self, queue: Queue, backend: Backend) -> None:
        """Compute all of `queue` on a back end, which stays up for the next call."""
        self.queue = queue
        if backend not in self._started:
            self._started[backend] = self.workers.enter_context(backend(self))
        self._started[backend]()

    @property
    def most_workers(self) -> int:
        """The number of workers that the run could keep busy."""
        return max(self.rows_left(), self.queue.pace.rows_left, 1)

    def scenarios_of(self, batch: Batch) -> dict[int, Scenario]:
        return {span.scenario: self.study.scenarios[span.scenario] for span in batch.spans}

    def receive(self, batch: Batch, update: BatchUpdate) -> bool:
        """Take in an update. Returns whether the batch is still wanted; if not, stop it."""
        if update.output and not batch.check:
            self.keep_output(update.output)
        is_wanted = self.queue.receive(batch, update)
        if update.problem:
            raise RunError(update.problem)
        return is_wanted
