"""Keeping a Dask cluster busy with a bounded window of batches, collected as they complete.

Each batch is one task. Its updates and its result arrive on Dask's threads, which leave callbacks
for the driver's thread, so the queue needs no lock.
"""

import asyncio
import operator
import pickle
import pkgutil
import queue
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any
from uuid import uuid4

import dask.config
from distributed import KilledWorker

from simstudy import software
from simstudy.errors import InputError, RunError
from simstudy.execution.backends import dask_task
from simstudy.execution.backends.base import RunContext
from simstudy.execution.backends.registry import WorkerRegistry
from simstudy.model.batch import Batch

# One batch runs while the next waits at its worker, so the worker never waits for the driver.
BATCHES_PER_THREAD = 2
# An adaptive cluster grows only while each thread has five seconds of work waiting.
BATCHES_PER_FOREIGN_THREAD = 8
WAIT_SECONDS = 0.1
LAST_UPDATE_SECONDS = 3.0


@dataclass
class _Submitted:
    batch: Batch
    future: Any
    allowed: list[str] | None
    at: float = field(default_factory=monotonic)
    attempt: str | None = None
    """An id of the task's present attempt, which changes if Dask restarts it on another worker."""


class Pool:
    def __init__(
        self,
        run: RunContext,
        client: Any,
        *,
        is_ours: bool,
        waiting_for: str,
        tend: Callable[[], None] = lambda: None,
    ) -> None:
        self._run, self._client, self._tend = run, client, tend
        self._registry = WorkerRegistry(client, run.say, waiting_for)
        self._per_thread = BATCHES_PER_THREAD if is_ours else BATCHES_PER_FOREIGN_THREAD
        self._id = f"simstudy-{uuid4().hex}"
        self._submitted: dict[str, _Submitted] = {}
        self._callbacks: queue.Queue[Callable[[], None]] = queue.Queue()
        """The callbacks that Dask's threads leave for the driver's thread."""

    def __enter__(self) -> Callable[[], None]:
        self._client.set_metadata(self._id, pickle.dumps(self._run.study.program))
        self._client.subscribe_topic(
            self._id, lambda event: self._callbacks.put(partial(self._on_event, *event[1]))
        )
        return self.drain

    def __exit__(self, *_: object) -> None:
        """Collect the rows that are finished, without waiting long for a worker that is silent."""
        deadline = monotonic() + LAST_UPDATE_SECONDS
        self._registry.cancel_calls()
        try:
            if self._client.status == "running":
                ending = self._in_background(self._end_run())
                while self._submitted and self._registry.threads and monotonic() < deadline:
                    with suppress(RunError, InputError):
                        self._run_callback()
                wait([ending], max(deadline - monotonic(), 0))
        finally:
            for key in list(self._submitted):
                self._withdraw(key)
        with suppress(Exception):  # The scheduler may be gone.
            self._client.unsubscribe_topic(self._id)
            self._client.sync(
                self._client.scheduler.set_metadata,
                keys=[self._id],
                value=None,
                callback_timeout=LAST_UPDATE_SECONDS,
            )

    async def _end_run(self) -> None:
        with suppress(Exception):
            await self._client.run(
                dask_task.end_run, self._id, on_error="ignore", asynchronous=True
            )

    def drain(self) -> None:
        while not self._run.queue.is_drained:
            self._run.interrupts.check()
            self._tend()
            self._registry.refresh()
            self._top_up()
            self._run_callback()
            self._run.tick()

    def _top_up(self) -> None:
        registry = self._registry
        allowed = registry.usable if registry.has_refused else None
        # A batch that is kept from refused workers would wait for ever if the others left.
        for key, submitted in list(self._submitted.items()):
            if submitted.allowed and set(submitted.allowed).isdisjoint(registry.usable):
                self._run.queue.lose(self._withdraw(key))
            elif registry.unreachable.intersection(submitted.allowed or registry.addresses):
                self._run.queue.put_back(self._withdraw(key))
        # With no worker, the batches that wait make an adaptive cluster start one.
        threads = registry.threads if registry.has_refused else max(registry.threads, 1)
        while len(self._submitted) < self._per_thread * threads:
            if (batch := self._run.queue.take(threads)) is None:
                return
            self._submit(batch, allowed)

    def _in_background(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._client.loop.asyncio_loop)

    def _submit(self, batch: Batch, allowed: list[str] | None) -> None:
        key = f"simstudy-{uuid4().hex}"
        work = pickle.dumps((batch, self._run.scenarios_of(batch)))
        # The task names only standard functions, so a worker without simstudy can read and fail it.
        compute = (pkgutil.resolve_name, f"{dask_task.__name__}:compute")
        graph = {key: (operator.call, compute, self._id, software.VERSIONS, work)}
        # Kept estimates make a batch large, but each is sent only once.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            future = self._client.get(graph, key, sync=False, workers=allowed)
        self._submitted[key] = _Submitted(batch, future, allowed)

        # Waiting for a result that died with its worker blocks, so it is left to the event loop.
        async def fetch() -> Any:
            return await self._client.gather(future, asynchronous=True)

        self._in_background(fetch()).add_done_callback(
            lambda fetched: self._callbacks.put(partial(self._collect, key, fetched))
        )

    def _run_callback(self) -> None:
        with suppress(queue.Empty):
            self._callbacks.get(timeout=WAIT_SECONDS)()

    def _on_event(self, key: str, attempt: str, update: bytes) -> None:
        """Take in an update on a batch that is still running."""
        if (submitted := self._submitted.get(key)) is None:
            return
        self._registry.has_served = True
        if submitted.attempt not in (None, attempt):
            self._run.queue.lose(self._withdraw(key))
        elif self._run.receive(submitted.batch, pickle.loads(update)):
            submitted.attempt = attempt
        else:
            self._withdraw(key)

    def _collect(self, key: str, fetched: Future[bytes]) -> None:
        if key not in self._submitted:
            return
        submitted_at = self._submitted[key].at
        batch = self._withdraw(key)
        try:
            update = pickle.loads(fetched.result())
        except (KilledWorker, CancelledError):
            self._run.queue.lose(batch)
        except Exception as error:
            self._run.queue.put_back(batch)
            # The batches that were submitted with this one have likely failed for the same reason.
            if submitted_at > self._registry.diagnosed_at:
                self._registry.diagnose(error)
        else:
            self._registry.has_served = True
            self._run.receive(batch, update)

    def _withdraw(self, key: str) -> Batch:
        """Release a task, which also stops it. Cancelling would make Dask log tracebacks."""
        submitted = self._submitted.pop(key)
        submitted.future.release()
        return submitted.batch
