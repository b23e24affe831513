"""Ctrl-C in a command, outside the computing of rows, which has a handler of its own."""

import os
import signal
from contextlib import suppress
from types import FrameType

INTERRUPTED = 130
INTERRUPTED_MESSAGE = "Interrupted. What had finished is stored; type the same command to go on."


def exit_quietly_at_ctrl_c() -> None:
    """Have Ctrl-C end the process at once during an import, and raise as usual elsewhere.

    A library that is being imported may print a KeyboardInterrupt, swallow it, or turn it into an
    ImportError. Ending at once loses nothing, since a result folder outlasts a kill at any moment.
    """
    # A shell has a background command ignore the signal.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle)


def _handle(_: int, frame: FrameType | None) -> None:
    while frame:
        if str(frame.f_globals.get("__name__")).startswith("importlib"):
            with suppress(OSError):
                os.write(2, f"{INTERRUPTED_MESSAGE}\n".encode())
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
