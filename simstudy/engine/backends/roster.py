"""A Dask cluster's workers: how many threads can be used, and which workers are refused."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from simstudy import software
from simstudy.errors import InputError, RunError, describe

REFRESH_SECONDS = 1.0
FIRST_COMPLAINT_SECONDS = 5.0
COMPLAINT_SECONDS = 300.0
ANSWER_SECONDS = 20.0
# A worker that fails a task may be gone before it can be asked why.
UNEXPLAINED_FAILURES = 3


class Roster:
    def __init__(self, client: Any, say: Callable[[str], None], waiting_for: str) -> None:
        self._client, self._say, self._waiting_for = client, say, waiting_for
        self._threads: dict[str, int] = {}
        self._refused: dict[str, str] = {}
        self._refresh_at, self._complain_at = 0.0, monotonic() + FIRST_COMPLAINT_SECONDS
        self._unexplained = 0
        self.looked_at = 0.0
        self.has_served = False
        """Whether any worker has reported on a batch."""

    @property
    def usable(self) -> list[str]:
        return [address for address in self._threads if address not in self._refused]

    @property
    def threads(self) -> int:
        return sum(self._threads[address] for address in self.usable)

    @property
    def has_refused(self) -> bool:
        """Whether a worker is there that must get no work."""
        return not self._refused.keys().isdisjoint(self._threads)

    def refresh(self) -> None:
        if monotonic() < self._refresh_at:
            return
        try:
            self._threads = self._client.nthreads()
        except Exception as error:
            raise RunError(f"lost the connection to the scheduler: {describe(error)}") from error
        self._refresh_at = monotonic() + REFRESH_SECONDS
        if self.threads:
            self._complain_at = monotonic() + FIRST_COMPLAINT_SECONDS
        elif monotonic() > self._complain_at:
            self._say(f"Waiting for {self._waiting_for}")
            self._complain_at = monotonic() + COMPLAINT_SECONDS

    def look_into(self, failure: Exception) -> None:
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
        self._refresh_at, self.looked_at = 0.0, monotonic()
        self.refresh()
        if self._threads and not self.threads and not self.has_served:
            raise InputError(f"no worker can be used; {self._refused[next(iter(self._threads))]}")
        self._unexplained += not self.has_refused
        if self._unexplained >= UNEXPLAINED_FAILURES:
            raise RunError(f"the workers keep failing: {describe(failure)}") from failure


def _fault(answer: dict[str, str] | Exception) -> str | None:
    if isinstance(answer, OSError):  # It could not be reached, which says nothing of its software.
        return None
    if isinstance(answer, Exception):
        return f"cannot load simstudy ({describe(answer)})"
    mismatch = software.differences(answer)
    return f"has {mismatch}" if mismatch else None
