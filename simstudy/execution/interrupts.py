"""Ctrl-C, SIGTERM and SIGHUP, put off until a moment when stopping loses nothing.

The handler only notes the request, and the run's loops call `check`. A second signal stops at once.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from simstudy.patches import STOP_SIGNALS

# A signal often arrives twice, for the process and for its group. Within this time it is one.
ECHO_SECONDS = 2.0


class Interrupts:
    def __init__(self) -> None:
        self._requested_at: float | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        signals = list(STOP_SIGNALS) if in_main_thread else []
        # Under nohup, a closed terminal is meant to stop nothing.
        signals = [
            s for s in signals if (s.name, signal.getsignal(s)) != ("SIGHUP", signal.SIG_IGN)
        ]
        previous = {number: signal.signal(number, self._handle) for number in signals}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, *_: Any) -> None:
        if self._requested_at is not None and monotonic() - self._requested_at > ECHO_SECONDS:
            raise KeyboardInterrupt
        self.request()

    def request(self) -> None:
        self._requested_at = self._requested_at or monotonic()

    def is_requested(self) -> bool:
        return self._requested_at is not None

    def check(self) -> None:
        if self.is_requested():
            raise KeyboardInterrupt
