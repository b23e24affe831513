"""Keeping a Dask cluster's workers fed, while they join and leave.

Each batch is pinned to a worker. So a worker with other versions gets no work, few results wait
uncollected, and it is known what a lost worker was running.
"""

import asyncio
import pickle
import pkgutil
import queue
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from time import monotonic
from typing import Any
from uuid import uuid4

from distributed import KilledWorker

from simstudy import software
from simstudy.engine.backends.base import Run
from simstudy.engine.batch import run_batch
from simstudy.errors import InputError, RunError, describe
from simstudy.model.batch import Batch
from simstudy.patches import keep_freed_memory

BATCHES_PER_WORKER = 2
POLL_SECONDS = 0.25
PATIENCE_SECONDS = 5.0
LOOPBACK_HTTP = "127.0.0.1:0"
OWN_CLUSTER_CONFIG = {
    # A user's function may hold the GIL for long, and its worker is not dead for that.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


@dataclass
class _Worker:
    address: str
    program: Any = None
    """The Dask future of its copy of the program, once its versions have been checked."""
    refusal: str | None = None
    tasks: dict[Future[Any], Batch | None] = field(default_factory=dict)
    """None stands for the check of its versions."""
    futures: set[Any] = field(default_factory=set)
    """The Dask futures that are still held on it."""


def _receive(payload: bytes, is_ours: bool) -> Any:
    if is_ours:
        keep_freed_memory()
    return pickle.loads(payload)


class Pool:
    def __init__(
        self,
        run: Run,
        client: Any,
        *,
        is_ours: bool,
        waiting_for: str,
        tend: Callable[[], None] = lambda: None,
    ) -> None:
        self._run, self._client, self._is_ours = run, client, is_ours
        self._waiting_for, self._tend = waiting_for, tend
        self._workers: dict[str, _Worker] = {}
        self._finished: queue.SimpleQueue[tuple[_Worker, Future[Any]]] = queue.SimpleQueue()
        self._polled_at = 0.0
        self._complain_at = monotonic() + PATIENCE_SECONDS
        self._any_admitted = False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # Not pinned, which also wakes an adaptive cluster that has no workers.
            self._payload = self._submit(None, bytes, pickle.dumps(run.program))

    def __enter__(self) -> Callable[[], None]:
        return self.drain

    def __exit__(self, *_: Any) -> None:
        for worker in self._workers.values():
            for task, batch in worker.tasks.items():
                if batch and task.done() and not task.cancelled() and not task.exception():
                    self._run.queue.finish(batch, task.result())
            self._forget(worker)
        self._payload.release()

    def drain(self) -> None:
        while self._run.queue.rows_left:
            self._run.interrupts.check()
            if monotonic() - self._polled_at > POLL_SECONDS:
                self._poll()
                for _ in range(BATCHES_PER_WORKER):
                    for worker in self._workers.values():
                        self._feed(worker)
            try:
                worker, task = self._finished.get(timeout=POLL_SECONDS)
            except queue.Empty:
                pass
            else:
                self._collect(worker, task)
            self._run.tick()

    def _submit(self, worker: _Worker | None, function: Any, *arguments: Any) -> Any:
        pinned = [worker.address] if worker else None
        key = f"simstudy-{uuid4().hex}"
        future = self._client.submit(function, *arguments, key=key, workers=pinned)
        if worker:
            worker.futures.add(future)
        return future

    def _start(self, worker: _Worker, batch: Batch | None, function: Any, *arguments: Any) -> None:
        future = self._submit(worker, function, *arguments)

        # On the client's event loop, since waiting for a result that died with its worker blocks.
        async def fetch() -> Any:
            try:
                return await self._client.gather(future, asynchronous=True)
            finally:
                worker.futures.discard(future)
                future.release()

        task = asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)
        worker.tasks[task] = batch
        task.add_done_callback(lambda task: self._finished.put((worker, task)))

    def _feed(self, worker: _Worker) -> None:
        busy = list(worker.tasks.values())
        has_suspect = any(batch and batch.deaths is not None for batch in busy)
        if worker.program is None or has_suspect or len(busy) >= BATCHES_PER_WORKER:
            return
        if batch := self._run.queue.take(len(self._workers), idle=not busy):
            scenario = self._run.scenarios[batch.scenario]
            self._start(worker, batch, run_batch, worker.program, scenario, batch)

    def _poll(self) -> None:
        self._tend()
        try:
            present = self._client.nthreads()
        except Exception as error:
            raise RunError(f"lost the connection to the scheduler: {describe(error)}") from error
        self._polled_at = monotonic()
        for address in self._workers.keys() - present.keys():
            self._lose(self._workers[address])
        for address in present.keys() - self._workers.keys():
            worker = self._workers[address] = _Worker(address)
            # A standard function, so that a worker without simstudy answers with an error.
            self._start(worker, None, pkgutil.resolve_name, "simstudy.software:VERSIONS")
        refusals = [worker.refusal for worker in self._workers.values()]
        if refusals and all(refusals) and not self._any_admitted:
            raise InputError(f"no worker can be used; {refusals[0]}")
        if not all(refusals):
            self._complain_at = monotonic() + PATIENCE_SECONDS
        elif monotonic() > self._complain_at:
            self._run.say(f"Waiting for {self._waiting_for}")
            self._complain_at = monotonic() + 60 * PATIENCE_SECONDS

    def _collect(self, worker: _Worker, task: Future[Any]) -> None:
        if task not in worker.tasks:
            return
        batch = worker.tasks[task]
        try:
            result = task.result()
        except (KilledWorker, CancelledError):
            self._lose(worker)
            return
        except Exception as error:
            if batch:
                raise RunError(
                    f"the worker at {worker.address} failed: {describe(error)}"
                ) from error
            self._refuse(worker, f"cannot load simstudy ({describe(error)})")
        else:
            if batch:
                self._run.queue.finish(batch, result)
            elif mismatch := software.differences(result):
                self._refuse(worker, f"has {mismatch}")
            else:
                worker.program = self._submit(worker, _receive, self._payload, self._is_ours)
                self._any_admitted = True
        del worker.tasks[task]
        self._feed(worker)

    def _refuse(self, worker: _Worker, reason: str) -> None:
        worker.refusal = f"the worker at {worker.address} {reason}"
        self._run.say(f"Refused: {worker.refusal}.")

    def _lose(self, worker: _Worker) -> None:
        for batch in filter(None, worker.tasks.values()):
            self._run.queue.lose(batch)
        self._forget(self._workers.pop(worker.address))

    def _forget(self, worker: _Worker) -> None:
        worker.tasks.clear()
        # This also ends the waits for them. Cancelling those would make Dask log tracebacks.
        for future in worker.futures.copy():
            future.release()
