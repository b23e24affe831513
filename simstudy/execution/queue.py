"""The work queue, which hands out batches of about a second and takes in what becomes of them.

A back end calls `take` for a batch, `receive` with each update on it, and `lose` if its worker is
gone. A batch is *in flight* until its last update, and what it leaves undone goes back into the
`backlog`. A row that `stragglers` finds stuck is stopped and put off until all else is done. The
queue reads no clock, since every time that it needs comes with an update.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from simstudy.execution.backlog import PUT_OFF, READY, Backlog
from simstudy.execution.pace import Pace, longest_batch
from simstudy.execution.progress import RunLog
from simstudy.execution.stragglers import StragglerDetector
from simstudy.model.batch import SETTING_UP, Batch, Cell, Check, Span, Step, kept_for
from simstudy.model.rows import FAILURES, KeptEstimates, Rows
from simstudy.model.usage import Usage
from simstudy.worker.messages import BatchUpdate

MAX_BATCH_ROWS = 20_000
# After this many lost workers a replication runs by itself, is named, and is left for another run.
ALONE_AFTER, NAMED_AFTER, DROPPED_AFTER = 2, 3, 6


class InFlightBatch:
    """A batch that has been handed out, with the rows that it has yet to deliver."""

    def __init__(self, batch: Batch, priority: int) -> None:
        self.priority = priority
        """The priority that the batch's work had in the backlog."""
        self.running: Step | None = None
        """The step that has outlasted the batch's time limit, if one has."""
        self.running_seconds = 0.0
        self._open: dict[int, list[tuple[Span, NDArray[np.bool_]]]] = defaultdict(list)
        for span in batch.spans:
            self._open[span.scenario].append((span, span.everything()))

    def acknowledge(self, rows: Rows) -> Rows:
        """Return those of `rows` that were still to come. Dask may run a batch twice."""
        is_new = np.zeros(len(rows), dtype=bool)
        for span, mask in self._open[rows.kind.scenario]:
            if rows.kind.method in span.methods:
                line = mask[span.methods.index(rows.kind.method)]
                is_new |= np.isin(rows.replications, span.replications[line])
                line &= ~np.isin(span.replications, rows.replications)
        return Rows(rows.kind, rows.numbers[is_new], list(compress(rows.estimates, is_new)))

    def take_back(self, kept: Step | None = None) -> Iterator[Span]:
        """Yield the undelivered rows and stop expecting them, except the replication at `kept`."""
        for scenario, spans in self._open.items():
            for span, mask in spans:
                given = mask.copy()
                if kept and kept.scenario == scenario and kept.methods[0] in span.methods:
                    given[:, span.replications == kept.replication] = False
                mask &= ~given
                yield from span.parts(given)


class Queue:
    def __init__(
        self,
        costs: Sequence[float],
        deliver: Callable[[Rows, Usage], None],
        log: RunLog | None = None,
        *,
        puts_off: bool = False,
        has_rounds: bool = False,
        trial_end: int = 2**31,
        check: Check | None = None,
    ) -> None:
        """Make an empty queue, which gives each finished row to `deliver` exactly once.

        `costs` are guesses at the seconds of a row of each scenario. `puts_off` says whether
        stragglers are put off, and `has_rounds` whether more work may follow a drained queue, as in
        a precision run. Replications from `trial_end` on wait for a success of their scenario and
        method. With `check`, all batches are checks.
        """
        self.pace, self._stragglers = Pace(costs), StragglerDetector()
        self._backlog = Backlog(self._stragglers.is_doubtful, trial_end)
        self._kept: KeptEstimates = {}
        self._deliver, self._log, self._check = deliver, log, check
        self._puts_off, self._has_rounds = puts_off, has_rounds
        self._in_flight: dict[Batch, InFlightBatch] = {}
        self._in_order: Batch | None = None
        self._last_priority = READY
        self._losses: Counter[object] = Counter()
        self._awaited: set[Step] = set()

    def run_in_order(self, spans: Sequence[Span], time_limit: float) -> None:
        """Have one runner compute `spans` in this order. What it leaves undone is dropped."""
        self._in_order = Batch(spans, time_limit, check=self._check)

    def drop(self, method: int) -> None:
        """Hand out no more work of a method."""
        self._backlog.dropped.add(method)
        self._backlog.sort_again()

    def refill(
        self,
        missing: Iterable[Span],
        longest: Mapping[Cell, float],
        kept: KeptEstimates | None = None,
    ) -> None:
        """Start a round. `longest` has the seconds of the longest success of each cell with one.

        Where work may follow, doubtful and put-off work waits for a round that has nothing else.
        Rows with an estimate in `kept` are only scored.
        """
        self._kept = kept or {}
        self._backlog.proven.update(longest)
        self._stragglers.record(longest)
        per_row = self.pace.seconds_per_row()
        spans = sorted(missing, key=lambda span: per_row[span.scenario])
        self.pace.left[:] = 0
        for span in spans:
            self.pace.left[span.scenario] += span.n_rows
        self._backlog.refill(spans)
        is_ready = bool(self._backlog.waiting[READY])
        self._last_priority = READY if self._has_rounds and is_ready else PUT_OFF

    @property
    def is_drained(self) -> bool:
        """Whether all the work of this round has been delivered or dropped."""
        waits = self._in_order or any(self._backlog.waiting[: self._last_priority + 1])
        return not (waits or self._in_flight)

    @property
    def longest_running(self) -> tuple[Step, float] | None:
        """The longest step that has outlasted its batch's time limit, and its seconds."""
        steps = [(c.running, c.running_seconds) for c in self._in_flight.values() if c.running]
        return max(steps, key=lambda pair: pair[1], default=None)

    def take(self, workers: int) -> Batch | None:
        """Return the next batch for one of `workers`, or None if there is none just now."""
        if self._in_order and not self._in_flight:
            self._in_flight[self._in_order] = InFlightBatch(self._in_order, READY)
            return self._in_order
        waiting, time_limit = self._backlog.waiting, 2 * longest_batch(workers)
        priority = next((each for each in range(self._last_priority + 1) if waiting[each]), None)
        if priority is None:
            return None
        if priority == READY:
            spans = self._fill(self.pace.batch_seconds(workers))
        elif len(self._in_flight) < workers and self._nothing_comes_before(priority):
            # A row that may never end goes alone to an idle worker, so nothing waits behind it.
            spans = [self._backlog.take(priority, 1)]
        else:
            return None
        batch = Batch(spans, time_limit, kept_for(spans, self._kept), self._check)
        self._in_flight[batch] = InFlightBatch(batch, priority)
        return batch

    def _nothing_comes_before(self, priority: int) -> bool:
        """Whether no batch in flight may still put back work that comes before `priority`."""
        earlier = [each for each in self._in_flight.values() if each.priority < priority]
        if earlier and priority == PUT_OFF and self._backlog.has_held:
            return False
        return all(in_flight.running for in_flight in earlier)

    def _fill(self, seconds: float) -> list[Span]:
        per_row, ready = self.pace.seconds_per_row(), self._backlog.waiting[READY]
        spans: list[Span] = []
        rows = MAX_BATCH_ROWS
        while ready:
            cost = per_row[ready[0].scenario]
            most = min(seconds / cost, rows)
            if spans and most < len(ready[0].methods):
                break
            spans.append(self._backlog.take(READY, most))
            seconds, rows = seconds - cost * spans[-1].n_rows, rows - spans[-1].n_rows
        return spans

    def receive(self, batch: Batch, update: BatchUpdate) -> bool:
        """Take in an update. Returns whether the batch is still wanted; if not, stop it."""
        if (in_flight := self._in_flight.get(batch)) is None:
            return False
        for scenario, count, seconds in update.timings:
            self.pace.record(scenario, count, seconds)
            self._stragglers.record_whole_rows(scenario, seconds / count)
        for rows in filter(len, map(in_flight.acknowledge, update.rows)):
            self._accept(rows, update.usage)
        if batch is self._in_order:
            if update.is_last:
                self._in_order, self._in_flight = None, {}
            return not update.is_last
        step, seconds = update.running, update.running_seconds
        if update.is_last or (step and self._put_off_if_stuck(in_flight, step, seconds)):
            self.put_back(batch)
            return False
        in_flight.running = None
        if step and seconds >= batch.time_limit / 2:
            self.pace.record_unfinished(step.scenario, seconds)
        if step and seconds >= batch.time_limit:
            # The runner will begin no other replication, so other workers may have them.
            in_flight.running, in_flight.running_seconds = step, seconds
            for span in in_flight.take_back(kept=step):
                self._backlog.add(span)
        return True

    def _accept(self, rows: Rows, usage: Usage) -> None:
        scenario = rows.kind.scenario
        cell = scenario, rows.kind.method
        self._deliver(rows, usage)
        self.pace.left[scenario] -= len(rows)
        self.pace.done[scenario] += len(rows)
        was_doubtful = self._stragglers.is_doubtful(cell)
        self._stragglers.record({cell: float(rows.seconds.max())})
        if was_doubtful:
            self._backlog.sort_again()
        if rows.kind.status not in FAILURES:
            self._backlog.proven.add(cell)

    def put_back(self, batch: Batch) -> None:
        """End a batch, and return the rows that it has not delivered to the backlog."""
        in_flight = self._in_flight.pop(batch)
        for span in () if batch is self._in_order else in_flight.take_back():
            self._backlog.add(span)
        for scenario in {span.scenario for span in batch.spans}:
            self._backlog.release(scenario)

    def _put_off_if_stuck(self, in_flight: InFlightBatch, step: Step, seconds: float) -> bool:
        if not (self._puts_off and self._log) or seconds < self._stragglers.limit(step):
            return False
        # Every runner needs the setup, which is meant for what is costly.
        is_final = in_flight.priority == PUT_OFF or step.stage == SETTING_UP
        if is_final or not (self._has_rounds or self._anything_waits(in_flight, step)):
            if step not in self._awaited:
                self._awaited.add(step)
                self._log.waiting_for(step, seconds)
            return False
        self._log.put_off(step, seconds)
        self._stragglers.record_straggler(step)
        self._backlog.set_priority(Span.of_one(*step[:3]), PUT_OFF)
        self._backlog.sort_again()
        return True

    def _anything_waits(self, in_flight: InFlightBatch, step: Step) -> bool:
        """Whether any row is left that is neither put off nor running."""
        others = (each.running for each in self._in_flight.values() if each is not in_flight)
        running = sum(len(each.methods) for each in [step, *others] if each)
        put_off = sum(span.n_rows for span in self._backlog.waiting[PUT_OFF])
        return self.pace.rows_left > running + put_off

    def lose(self, batch: Batch) -> None:
        """End a batch whose worker is gone. Its rows are tried again, and do not fail."""
        if (in_flight := self._in_flight.pop(batch, None)) is None:
            return
        if batch is self._in_order:
            self._losses[batch] += 1
            self._in_order = batch if self._losses[batch] < NAMED_AFTER else None
            return
        for span in in_flight.take_back():
            for replication in span.replications.tolist():
                self._losses[span.scenario, replication] += 1
                if (times := self._losses[span.scenario, replication]) < ALONE_AFTER:
                    continue
                one = replace(span, replications=np.array([replication]))
                is_dropped = times >= DROPPED_AFTER
                self._backlog.set_priority(one, None if is_dropped else PUT_OFF)
                if self._log and (times == NAMED_AFTER or is_dropped):
                    self._log.cut_off(one, times, in_flight.running_seconds, is_dropped=is_dropped)
            self._backlog.add(span)
