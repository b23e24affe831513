"""Batches that are computed to be looked at, and not to be stored."""

from collections import Counter, deque
from collections.abc import Sequence

from simstudy.execution.pace import Pace
from simstudy.model.batch import Batch
from simstudy.model.rows import Rows
from simstudy.worker.updates import BatchUpdate

MAX_LOSSES = 2


class Probes:
    """It stands in for the queue. A probe that hangs or keeps losing its worker just ends early."""

    def __init__(self, batches: Sequence[Batch], longest_step: float, seconds: float) -> None:
        """`seconds` is what they should take together."""
        self._waiting, self._longest_step = deque(batches), longest_step
        self._out: set[Batch] = set()
        self._losses: Counter[Batch] = Counter()
        self.rows: dict[Batch, list[Rows]] = {batch: [] for batch in batches}
        self.packages: dict[str, str] = {}
        self.cpus: set[str] = set()
        self.pace = Pace([1.0])
        self.pace.left[0] = len(batches)
        self.pace.record(0, max(len(batches), 1), seconds)

    @property
    def is_drained(self) -> bool:
        return not self._waiting and not self._out

    def take(self, workers: int) -> Batch | None:
        if not self._waiting or len(self._out) >= workers:
            return None
        self._out.add(batch := self._waiting.popleft())
        return batch

    def receive(self, batch: Batch, update: BatchUpdate) -> bool:
        if batch in self._out:
            self.rows[batch] += update.rows
            self.packages |= update.usage.packages | update.usage.distributions
            if machine := update.usage.machine:
                self.cpus.add(machine["cpu"])
        if update.is_last or update.running_seconds > self._longest_step:
            self._out.discard(batch)
        return batch in self._out

    def put_back(self, batch: Batch) -> None:
        self._out.discard(batch)
        self._waiting.append(batch)
        self.rows[batch] = []

    def lose(self, batch: Batch) -> None:
        self._losses[batch] += 1
        self._out.discard(batch)
        if self._losses[batch] <= MAX_LOSSES:
            self.put_back(batch)
