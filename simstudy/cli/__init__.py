"""The command line. `commands` parses, calls the API and prints; `catalog` lists the built-ins."""

import os
import signal
from contextlib import suppress
from types import FrameType

INTERRUPTED = 130
INTERRUPTED_MESSAGE = "Interrupted. What had finished is stored; type the same command to go on."


def main(arguments: list[str] | None = None) -> None:
    """Run a command. The imports come after the handler for Ctrl-C, since they take a while."""
    # A shell has a background command ignore the signal.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_ctrl_c)
    try:
        from simstudy import patches
        from simstudy.cli.commands import app

        patches.prepare_output()
        patches.collect_garbage_rarely()
        app(arguments, prog_name="simstudy")
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None


def _handle_ctrl_c(_: int, frame: FrameType | None) -> None:
    """End the process at once during an import, and raise KeyboardInterrupt as usual elsewhere.

    A library that is being imported may print a KeyboardInterrupt, swallow it, or turn it into an
    ImportError. Ending at once loses nothing, since a result folder outlasts a kill at any moment.
    """
    while frame:
        if str(frame.f_globals.get("__name__")).startswith("importlib"):
            with suppress(OSError):
                os.write(2, f"{INTERRUPTED_MESSAGE}\n".encode())
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
