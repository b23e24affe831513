"""What a back end is. One starts only when there is work for it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from simstudy.errors import RunError
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.pace import Pace
from simstudy.execution.probes import Probes
from simstudy.execution.queue import Queue
from simstudy.model.batch import Batch
from simstudy.model.values import Scenario
from simstudy.usercode.program import Program
from simstudy.worker.updates import BatchUpdate


@dataclass
class Run:
    """What a back end needs of the run that it serves."""

    program: Program
    scenarios: list[Scenario]
    queue: Queue | Probes
    """Probes take the queue's place for a while, between two drains."""
    pace: Pace
    """The pace of the study's own rows."""
    interrupts: Interrupts
    say: Callable[[str], None]
    tick: Callable[[], None]
    """A back end calls this often while it waits."""
    logs: Path
    keep_output: Callable[[str], None]
    worker_jobs: Sequence[str] = ()
    """The ids that a batch system has given to the back end's jobs."""

    @property
    def most_tasks(self) -> int:
        """How many workers it could keep busy, with its rows or with the probes at hand."""
        return max(self.pace.rows_left, self.queue.pace.rows_left, 1)

    def scenarios_of(self, batch: Batch) -> dict[int, Scenario]:
        return {span.scenario: self.scenarios[span.scenario] for span in batch.spans}

    def receive(self, batch: Batch, update: BatchUpdate) -> bool:
        """Take in a report. Returns whether the batch is still wanted; if not, stop it."""
        if update.output and not batch.is_probe:
            self.keep_output(update.output)
        is_wanted = self.queue.receive(batch, update)
        if update.problem:
            raise RunError(update.problem)
        return is_wanted


Backend = Callable[[Run], AbstractContextManager[Callable[[], None]]]
"""Starts workers, and yields a function that computes until the queue is drained."""
