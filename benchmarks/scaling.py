"""The whole `paper` study on one and on two workers, and a simulated schedule for many."""

import heapq
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
from common import compute_seconds, keep_freed_memory, print_machine, watched_run

import simstudy
from simstudy.execution import queue
from simstudy.execution.backends.pool import BATCHES_PER_THREAD
from simstudy.model.batch import Span
from simstudy.model.rows import OK, RowKind, Rows
from simstudy.store.counts import TRIAL
from simstudy.studyfile.loader import open_study
from simstudy.worker.messages import BatchUpdate
from simstudy.worker.replication import replicator


def replication_seconds(study, out):
    """Each fit's stored time, plus its scenario's time for drawing and scoring."""
    fits = simstudy.load(out).replications["seconds"].to_numpy().reshape(len(study.scenarios), -1)
    rest = []
    for scenario in study.scenarios:
        with replicator(study.program, scenario, [0]) as replicate:
            replicate.run(0)
            started = time.perf_counter()
            fitting = sum(replicate.run(number).rows[0].seconds for number in range(5))
            rest.append((time.perf_counter() - started - fitting) / 5)
    return fits + np.array(rest)[:, None]


def driver_seconds_a_batch(folder):
    """CPU time of the driver and its scheduler, from runs in batches of one row."""
    study = {"grid": {"source": "uniform", "n_samples": 100, "n_components": 2}}
    usual, queue.MAX_BATCH_ROWS = queue.MAX_BATCH_ROWS, 1
    spent = []
    for index, rows in enumerate((100, 100, 2100)):
        started = time.process_time()
        simstudy.run(
            study, folder / f"{index}", replications=rows, workers=2, figures=False, quiet=True
        )
        spent.append(time.process_time() - started)
    queue.MAX_BATCH_ROWS = usual
    return (spent[2] - spent[1]) / 2000


def simulate(study, seconds, workers, driver_cost):
    """The real queue on a simulated clock, with a driver that serves one batch at a time."""
    work = queue.Queue(study.costs, lambda *_: None, trial_end=TRIAL)
    numbers = np.arange(seconds.shape[1])
    work.refill((Span(index, (0,), numbers) for index in range(len(seconds))), {})
    slots, free_at = list(range(workers)) * BATCHES_PER_THREAD, [0.0] * workers
    running, order, now, batches = [], count(), 0.0, 0
    while not work.is_drained:
        while slots and (batch := work.take(workers)):
            worker, now, batches = slots.pop(), now + driver_cost, batches + 1
            report = finished(batch, seconds)
            free_at[worker] = max(free_at[worker], now) + sum(t for _, _, t in report.timings)
            heapq.heappush(running, (free_at[worker], next(order), worker, batch, report))
        ended, _, worker, batch, report = heapq.heappop(running)
        now = max(now, ended)
        work.receive(batch, report)
        slots.append(worker)
    return now, batches


def finished(batch, seconds):
    report = BatchUpdate(is_last=True)
    for span in batch.spans:
        times = seconds[span.scenario, span.replications]
        kind = RowKind(span.scenario, 0, OK)
        report.rows.append(Rows(kind, np.column_stack([span.replications, times])))
        report.timings.append((span.scenario, len(times), times.sum()))
    return report


def main(folder):
    print_machine()
    walls = {}
    for workers in (1, 2):
        out = folder / f"workers-{workers}"
        walls[workers], _, worker_peak = watched_run("paper", out, "--workers", workers)
        serial = walls[workers] - compute_seconds(out) / workers
        print(
            f"{workers} workers: {walls[workers]:.0f} s, {serial / walls[workers]:.1%} of it "
            f"({serial:.0f} s) outside drawing, fitting and scoring; "
            f"the peak memory of a worker with its children is {worker_peak / 1e6:.0f} MB"
        )
    print(f"Two workers are {walls[1] / walls[2]:.2f} times as fast as one")
    keep_freed_memory()
    study = open_study("paper")
    seconds, cost = replication_seconds(study, folder / "workers-1"), driver_seconds_a_batch(folder)
    print(f"A batch costs the driver {cost * 1e3:.1f} ms; the longest fit, {seconds.max():.1f} s")
    for workers in (2, 64, 1000):
        span, batches = simulate(study, seconds, workers, cost)
        print(
            f"Simulated, {workers} workers: {span:.1f} s of computing, {seconds.sum() / span:.0f} "
            f"times one worker; the driver is busy {batches * cost / span:.0%} of it"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
