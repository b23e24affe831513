"""Ctrl-C and SIGTERM, taken at a moment when stopping loses nothing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

# One stop often arrives twice, sent to the process and to its group.
ECHO_SECONDS = 2.0


class Interrupts:
    def __init__(self) -> None:
        self._requested_at: float | None = None
        self._at_once = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._handle) for number in signals}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, *_: Any) -> None:
        if self._requested_at is None:
            self._requested_at = monotonic()
            if self._at_once:
                raise KeyboardInterrupt
        elif monotonic() - self._requested_at > ECHO_SECONDS:
            raise KeyboardInterrupt

    def check(self) -> None:
        if self._requested_at is not None:
            raise KeyboardInterrupt

    @contextmanager
    def cutting_short(self) -> Iterator[None]:
        """A signal ends this block at once. It is still pending for the next `check`."""
        self._at_once = True
        try:
            yield
        except KeyboardInterrupt:
            self._requested_at = self._requested_at or monotonic()
        finally:
            self._at_once = False
