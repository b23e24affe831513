"""Messages for a terminal."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

Say = Callable[[str], None]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Replace the control characters by which text could steer a terminal."""
    return _CONTROL.sub("\ufffd", text)


def duration(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 10 else str(timedelta(seconds=round(min(seconds, 1e12))))


def say(text: str) -> None:
    # A closed terminal, or a closed pipe as after `| head`, is no reason to stop a run.
    with suppress(OSError):
        # A script's output may be in a code page that lacks some letters.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def voice(*, quiet: bool) -> Say:
    return (lambda _: None) if quiet else say
