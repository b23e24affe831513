"""The worker registry: which of a Dask cluster's workers can be reached and have our software."""

import asyncio
import os
import pkgutil
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any

from simstudy import software
from simstudy.errors import InputError, RunError, describe

REFRESH_SECONDS = 1.0
FIRST_COMPLAINT_SECONDS = 5.0
COMPLAINT_SECONDS = 300.0
ANSWER_SECONDS = 20.0
# This many failed tasks with no known cause end the run. A worker may leave before it is asked.
UNEXPLAINED_FAILURES = 3


class WorkerRegistry:
    def __init__(self, client: Any, say: Callable[[str], None], waiting_for: str) -> None:
        self._client, self._say, self._waiting_for = client, say, waiting_for
        self._threads: dict[str, int] = {}
        self._refused: dict[str, str] = {}
        self._calls: dict[str, Future[bool]] = {}
        self.unreachable: set[str] = set()
        """The workers that can reach the scheduler, but not be reached by it."""
        self._refresh_at, self._complain_at = 0.0, monotonic() + FIRST_COMPLAINT_SECONDS
        self._unexplained = 0
        self.diagnosed_at = 0.0
        self.has_served = False
        """Whether any worker has sent an update on a batch."""

    @property
    def addresses(self) -> list[str]:
        return list(self._threads)

    @property
    def usable(self) -> list[str]:
        return sorted(self._threads.keys() - self._refused.keys() - self.unreachable)

    @property
    def threads(self) -> int:
        return sum(self._threads[address] for address in self.usable)

    @property
    def has_refused(self) -> bool:
        """Whether the cluster has a worker that must get no work."""
        return len(self.usable) < len(self._threads)

    def refresh(self) -> None:
        if monotonic() < self._refresh_at:
            return
        try:
            self._threads = self._client.nthreads()
        except Exception as error:
            raise RunError(f"lost the connection to the scheduler: {describe(error)}") from error
        self._refresh_at = monotonic() + REFRESH_SECONDS
        self._call_workers()
        if self.threads:
            self._complain_at = monotonic() + FIRST_COMPLAINT_SECONDS
        elif monotonic() > self._complain_at:
            self._say(f"Waiting for {self._waiting_for}")
            self._complain_at = monotonic() + COMPLAINT_SECONDS

    def _call_workers(self) -> None:
        """Call each worker until it has answered once. An unreachable one never ends a batch."""
        self._calls = {k: call for k, call in self._calls.items() if k in self._threads}
        for address in self._threads:
            if (call := self._calls.get(address)) and not call.done():
                continue
            if call and call.result():
                self.unreachable.discard(address)
                continue
            if call and address not in self.unreachable:
                self.unreachable.add(address)
                self._say(
                    f"The worker at {address} has joined, but cannot be reached, and gets no work. "
                    "A firewall may block its port, or it may listen on the wrong interface."
                )
            loop = self._client.loop.asyncio_loop
            self._calls[address] = asyncio.run_coroutine_threadsafe(self._answers(address), loop)

    def cancel_calls(self) -> None:
        for call in self._calls.values():
            call.cancel()

    async def _answers(self, address: str) -> bool:
        with suppress(Exception):  # The worker or the scheduler may have left.
            answers = await self._client.run(
                os.getpid, workers=[address], on_error="return", asynchronous=True
            )
            return not isinstance(answers[address], OSError)
        return False

    def diagnose(self, failure: Exception) -> None:
        """Find out why a task raised, and refuse each worker whose software is the cause."""
        answers: dict[str, Any] = {}
        with suppress(OSError):  # That includes a timeout.
            # A standard function, so that a worker without simstudy answers with an error.
            answers = self._client.run(
                pkgutil.resolve_name,
                "simstudy.software:VERSIONS",
                on_error="return",
                callback_timeout=ANSWER_SECONDS,
            )
        for address, answer in answers.items():
            if address not in self._refused and (fault := _fault(answer)):
                self._refused[address] = f"the worker at {address} {fault}"
                self._say(f"Refused: {self._refused[address]}.")
        self._refresh_at, self.diagnosed_at = 0.0, monotonic()
        self.refresh()
        if self._threads and self._threads.keys() <= self._refused.keys() and not self.has_served:
            raise InputError(f"no worker can be used; {self._refused[next(iter(self._threads))]}")
        self._unexplained += not self.has_refused
        if self._unexplained >= UNEXPLAINED_FAILURES:
            raise RunError(f"the workers keep failing: {describe(failure)}") from failure


def _fault(answer: dict[str, str] | Exception) -> str | None:
    if isinstance(answer, OSError):  # An unreachable worker may still have the right software.
        return None
    if isinstance(answer, Exception):
        return f"cannot load simstudy ({describe(answer)})"
    mismatch = software.differences(answer)
    return f"has {mismatch}" if mismatch else None
