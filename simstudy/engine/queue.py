"""What is left to compute, handed out in batches of about a second."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from simstudy.engine.batch import Outcome
from simstudy.model.batch import Batch
from simstudy.model.rows import FAILED, TRIAL, Row, is_given_up

BATCH_SECONDS = 1.0
SHORTEST_BATCH_SECONDS = 0.05
MAX_BATCH_ROWS = 20_000
# About what a batch costs the driver.
TASK_SECONDS = 0.005
SUSPECT_PIECES = 16
FATAL_DEATHS = 2


class Queue:
    """Scenarios take turns, so that each is timed early and a partial run covers the grid."""

    def __init__(self, costs: Sequence[float], deliver: Callable[[int, list[Row]], None]) -> None:
        self._deliver = deliver
        self._guessed = np.maximum(np.array(costs, dtype=float), 1e-6)
        self._measured = np.full(len(costs), np.nan)
        self._left = np.zeros(len(costs), dtype=int)
        self._ready: deque[Batch] = deque()
        self._suspects: deque[Batch] = deque()
        self._held: dict[int, list[Batch]] = defaultdict(list)
        self._proven: set[tuple[int, int]] = set()
        self._failures: Counter[tuple[int, int]] = Counter()
        self.rows_done = 0
        self.seconds_done = 0.0

    def add(self, work: Iterable[Batch], proven: Iterable[tuple[int, int]]) -> None:
        """`proven` are the scenarios and methods that have a fit which did not fail."""
        self._proven.update(proven)
        for batch in sorted(work, key=lambda batch: self._guessed[batch.scenario]):
            self._left[batch.scenario] += batch.n_rows
            on_trial = batch.replications < TRIAL
            if all((batch.scenario, method) in self._proven for method in batch.methods):
                self._ready.append(batch)
                continue
            if on_trial.any():
                self._ready.append(replace(batch, replications=batch.replications[on_trial]))
            if not on_trial.all():
                rest = replace(batch, replications=batch.replications[~on_trial])
                self._held[batch.scenario].append(rest)
        for index in list(self._held):
            self._release(index)

    @property
    def rows_left(self) -> int:
        return int(self._left.sum())

    @property
    def seconds_left(self) -> float:
        return float(self._left @ self._seconds_per_row())

    def _seconds_per_row(self) -> np.ndarray:
        timed = ~np.isnan(self._measured)
        scale = self._measured[timed].sum() / self._guessed[timed].sum() if timed.any() else 1.0
        return np.where(timed, self._measured, self._guessed * scale)

    def take(self, workers: int, *, idle: bool = True) -> Batch | None:
        """A suspect goes only to an `idle` worker, so that a death there has one cause."""
        if self._suspects:
            return self._suspects.popleft() if idle else None
        if not self._ready:
            return None
        work = self._ready.popleft()
        per_row = self._seconds_per_row()
        left = self._left @ per_row
        # With many workers, batches grow so that the driver is busy half the time at most.
        longest = max(BATCH_SECONDS, 2 * workers * TASK_SECONDS)
        # They shrink towards the end, so that the workers finish together, but not below the
        # length at which handing out the rest takes as long as one of them.
        shortest = max(np.sqrt(left * TASK_SECONDS), SHORTEST_BATCH_SECONDS)
        seconds = min(longest, max(left / (4 * workers), shortest))
        rows = min(seconds / per_row[work.scenario], MAX_BATCH_ROWS)
        size = max(int(rows / len(work.methods)), 1)
        self._put_back(work, size)
        return replace(work, replications=work.replications[:size], time_limit=2 * longest)

    def _put_back(self, batch: Batch, start: int) -> None:
        if start < len(batch.replications):
            self._ready.append(replace(batch, replications=batch.replications[start:], deaths=None))

    def finish(self, batch: Batch, outcome: Outcome) -> None:
        self._deliver(batch.scenario, outcome.rows)
        self._put_back(batch, len(outcome.rows) // len(batch.methods))
        self._left[batch.scenario] -= len(outcome.rows)
        self.rows_done += len(outcome.rows)
        self.seconds_done += outcome.seconds
        if outcome.typical and outcome.rows:
            self._measured[batch.scenario] = max(outcome.seconds / len(outcome.rows), 1e-6)
        for row in outcome.rows:
            if row.status != FAILED:
                self._proven.add((batch.scenario, row.method))
            elif row.replication < TRIAL:
                self._failures[batch.scenario, row.method] += 1
        self._release(batch.scenario)

    def _release(self, index: int) -> None:
        """Let held work go once each of its methods has succeeded or been given up."""
        for batch in self._held.pop(index, []):
            going_on = tuple(m for m in batch.methods if (index, m) in self._proven)
            others = set(batch.methods) - set(going_on)
            if not all(is_given_up(self._failures[index, method], 0) for method in others):
                self._held[index].append(batch)
                continue
            self._left[index] -= len(others) * len(batch.replications)
            if going_on:
                self._ready.append(replace(batch, methods=going_on))

    def lose(self, batch: Batch) -> None:
        """The batch's worker is gone. Narrow down whether one of its fits is the cause."""
        if len(batch.replications) > 1:
            pieces = np.array_split(
                batch.replications, min(len(batch.replications), SUSPECT_PIECES)
            )
            self._suspects += (replace(batch, replications=piece, deaths=0) for piece in pieces)
        elif len(batch.methods) > 1:
            self._suspects += (replace(batch, methods=(one,), deaths=0) for one in batch.methods)
        elif (deaths := 0 if batch.deaths is None else batch.deaths + 1) < FATAL_DEATHS:
            self._suspects.append(replace(batch, deaths=deaths))
        else:
            problem = "its worker died each time it ran: a crash, or out of memory or wall time"
            row = Row(batch.methods[0], int(batch.replications[0]), FAILED, problem)
            self.finish(batch, Outcome([row], typical=False))
