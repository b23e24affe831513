"""The queue on a simulated clock, with workers that behave as supervised runners do."""

import heapq
import math
from collections import Counter
from itertools import count

import numpy as np
import pytest

from simstudy.execution.queue import DROPPED_AFTER, NAMED_AFTER, Queue
from simstudy.model.batch import FITTING, Span, Step
from simstudy.model.rows import FAILED, OK, RowKind, Rows
from simstudy.store.counts import TRIAL
from simstudy.worker.messages import BatchUpdate


class Simulation:
    """`cost(scenario, method, replication)` gives a fit's seconds."""

    def __init__(self, cost, shape, workers=1, guess=1e-3, fails=None, wall_time=math.inf):
        self.cost, self.shape, self.workers, self.wall_time = cost, shape, workers, wall_time
        self.fails = fails or (lambda *_: False)
        self.now, self.batches, self.news, self.done, self.longest = 0.0, [], [], {}, {}
        self.queue = Queue([guess] * shape[0], self.deliver, self, puts_off=True, trial_end=TRIAL)

    def deliver(self, rows, usage):
        cell = rows.kind.scenario, rows.kind.method
        for replication in rows.replications.tolist():
            assert (*cell, replication) not in self.done
            self.done[*cell, replication] = self.now
        if rows.kind.status == OK:
            self.longest[cell] = max(self.longest.get(cell, 0), rows.seconds.max())

    def put_off(self, step, seconds):
        self.news.append(("put off", step.scenario, *step.methods, step.replication))

    def waiting_for(self, step, seconds):
        self.news.append(("waiting", step.scenario, *step.methods, step.replication))

    def cut_off(self, span, times, seconds, *, is_dropped):
        self.news.append(("cut off", span.scenario, *span.replications.tolist(), times, is_dropped))

    def missing(self):
        scenarios, methods, replications = self.shape
        for scenario in range(scenarios):
            whole = Span(scenario, tuple(range(methods)), np.arange(replications))
            lacking = [
                [(scenario, m, r) not in self.done for r in range(replications)]
                for m in whole.methods
            ]
            yield from whole.parts(np.array(lacking))

    def reports(self, batch):
        """Each report with its time from the batch's start. None stands for a lost worker."""
        clock, due, rows, timings = 0.0, batch.time_limit, [], []
        for span in batch.spans:
            for replication in span.replications.tolist():
                for method in span.methods:
                    row = span.scenario, method, replication
                    seconds = self.cost(*row)
                    while clock + seconds > due:
                        if due > self.wall_time:
                            yield self.wall_time, None
                        step = Step(span.scenario, (method,), replication, FITTING)
                        yield due, BatchUpdate(rows, timings, "", step, due - clock)
                        due, rows, timings = due + batch.time_limit, [], []
                    clock += seconds
                    kind = RowKind(*row[:2], FAILED if self.fails(*row) else OK)
                    rows.append(Rows(kind, np.array([[replication, seconds]])))
                    timings.append((span.scenario, 1, seconds))
                if clock > batch.time_limit:
                    yield clock, BatchUpdate(rows, timings, is_last=True)
        yield clock, BatchUpdate(rows, timings, is_last=True)

    def run(self, until=math.inf, lose=lambda: False):
        events, order = [], count()

        def schedule(batch, start, reports):
            delay, report = next(reports)
            heapq.heappush(events, (start + delay, next(order), batch, start, reports, report))

        while self.now < until:
            if self.queue.is_drained:
                self.queue.refill(self.missing(), self.longest)
                if self.queue.is_drained:
                    break
            while len(events) < self.workers and (batch := self.queue.take(self.workers)):
                self.batches.append(batch)
                schedule(batch, self.now, self.reports(batch))
            self.now, _, batch, start, reports, report = heapq.heappop(events)
            if report is None or lose():
                self.queue.lose(batch)
            elif self.queue.receive(batch, report):
                schedule(batch, start, reports)
        return self

    def said(self, kind):
        return [tuple(rest) for first, *rest in self.news if first == kind]


@pytest.mark.parametrize("seed", range(20))
def test_each_row_comes_once_whatever_is_lost_or_slow(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5), rng.integers(1, 4), rng.integers(1, 50)
    costs = rng.lognormal(-3, 3, shape).clip(max=300)
    simulation = Simulation(lambda *row: costs[row], shape, workers=int(rng.integers(1, 6)))
    simulation.run(lose=lambda: rng.random() < 0.002)
    assert len(simulation.done) == costs.size == simulation.queue.pace.rows_done


@pytest.mark.parametrize("workers", [1, 4, 64])
def test_workers_finish_together_though_costs_differ_and_were_guessed_wrongly(workers):
    costs = np.geomspace(0.001, 2, 12)
    simulation = Simulation(lambda s, *_: costs[s], (12, 1, 1000), workers).run()
    assert simulation.now < 1.05 * costs.sum() * 1000 / workers + 8


def test_cheap_scenarios_share_batches():
    simulation = Simulation(lambda *_: 1e-4, (500, 1, 10)).run()
    assert len(simulation.batches) < 50


def test_two_long_replications_go_to_two_workers():
    assert Simulation(lambda *_: 25, (1, 1, 2), workers=2).run().now <= 25 + 4


def test_a_method_gets_only_its_trial_until_it_succeeds():
    simulation = Simulation(lambda *_: 0.01, (1, 2, 100), fails=lambda s, m, r: m == 0).run()
    assert Counter(method for _, method, _ in simulation.done) == {0: 20, 1: 100}


@pytest.mark.parametrize("workers", [1, 3])
def test_stuck_fits_are_named_and_hold_up_nothing(workers):
    stuck = {(0, 1, 0), (1, 1, 30), (1, 0, 31)}
    simulation = Simulation(lambda *row: math.inf if row in stuck else 0.1, (2, 2, 50), workers)
    simulation.run(until=3600)
    assert len(simulation.done) == 200 - 3
    assert max(simulation.done.values()) < 3 * 64 + 20
    assert {*simulation.said("put off"), *simulation.said("waiting")} == stuck


def test_a_slow_fit_is_put_off_once_and_then_left_to_finish():
    simulation = Simulation(lambda s, m, r: 5000 if r == 3 else 1, (1, 1, 40)).run()
    assert simulation.said("put off") == simulation.said("waiting") == [(0, 0, 3)]
    assert max(simulation.done, key=simulation.done.get) == (0, 0, 3)


@pytest.mark.parametrize("hangs", [lambda s, m: m == 0, lambda s, m: (s, m) == (1, 0)])
def test_a_method_that_always_hangs_costs_the_others_one_minute(hangs):
    simulation = Simulation(lambda s, m, r: math.inf if hangs(s, m) else 0.01, (5, 2, 50))
    simulation.run(until=70)
    sound = sum(not hangs(s, m) for s in range(5) for m in range(2))
    assert len(simulation.done) == 50 * sound


@pytest.mark.parametrize("workers", [1, 10])
def test_a_study_of_slow_fits_loses_little_to_suspicion(workers):
    simulation = Simulation(lambda *_: 600, (4, 1, 25), workers).run()
    assert len(simulation.said("put off")) <= 2
    assert simulation.now <= 100 * 600 / workers + 2 * 600


def test_the_only_fit_is_left_to_run_at_once():
    simulation = Simulation(lambda *_: 500, (1, 1, 1)).run()
    assert (simulation.now, simulation.news) == (500, [("waiting", 0, 0, 0)])


def test_a_replication_longer_than_the_wall_time_is_named_and_left():
    simulation = Simulation(
        lambda s, m, r: 40 if r == 7 else 0.1, (1, 1, 30), 2, wall_time=30
    ).run()
    assert simulation.said("cut off") == [(0, 7, NAMED_AFTER, False), (0, 7, DROPPED_AFTER, True)]
    assert set(simulation.done) == {(0, 0, r) for r in range(30) if r != 7}
