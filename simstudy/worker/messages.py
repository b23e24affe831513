"""A runner's messages to its supervisor. Each goes with the rows finished since the last one."""

import struct
from typing import Any

from simstudy.model.usage import UsageEvent

SentRow = tuple[int | tuple[object, ...], tuple[float, ...], bytes | None]
"""A packed row. A kind that this request has sent before goes as its place among those."""
Message = tuple[list[SentRow], list[UsageEvent], tuple[Any, ...]]
"""Rows, news of what the code used, and a message. It goes marshalled, behind its length."""

# The first item of a message says what the others are.
STEP = 0  # The fields of the Step that is beginning.
TIMED = 1  # A scenario, the rows just made of it, and the seconds that they took.
LOADING = 2  # Whether code is now being imported or compiled.
DONE = 3  # The request's result, and the text of its error or None.

# Later versions spend time on finding repeated objects and interning texts.
MARSHAL_VERSION = 2
LENGTH = struct.Struct("<I")
# A site's start-up code may print before the runner has taken its pipes for itself.
GREETING = b"simstudy runner\n"
# It follows a request's last output, which travels by another pipe than the messages.
END_OF_OUTPUT = b"\0simstudy\0"
