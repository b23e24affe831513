"""What a runner sends to its supervisor, and the updates that the supervisor makes of that.

A runner announces each step before it begins, with the rows finished since its last message. So if
it hangs or dies, the supervisor knows where, and has all that was finished.
"""

import struct
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from simstudy.model.batch import Step
from simstudy.model.rows import Row, RowKind, Rows
from simstudy.model.usage import Usage, UsageEvent

SentRow = tuple[int | tuple[object, ...], tuple[float, ...], bytes | None]
"""A row as `Row.split` gives it, and its estimate. A kind that was sent before is a position."""
Message = tuple[list[SentRow], list[UsageEvent], tuple[Any, ...]]
"""The finished rows, the new usage events, and a tuple that starts with one of the codes below."""

# The codes, each with what follows it in the tuple.
STEP = 0  # The fields of the Step that is beginning.
TIMED = 1  # A scenario, the rows just made of it, and the seconds that they took.
LOADING = 2  # Whether code is now being imported or compiled.
DONE = 3  # The request's result, and the text of its error or None.

# A message goes marshalled, behind its LENGTH. Later versions of marshal are slower.
MARSHAL_VERSION = 2
LENGTH = struct.Struct("<I")
# Messages begin after this, since a site's start-up code may print into the pipe first.
GREETING = b"simstudy runner\n"
# This ends what the code has printed during a request, which goes through a pipe of its own.
END_OF_OUTPUT = b"\0simstudy\0"


# Between two looks at a runner, more time than this means that the machine or job was suspended.
LONGEST_TICK_SECONDS = 0.5
# A step's clock stands while it imports or compiles code, but for no longer than this.
LOADING_SECONDS = 120.0

_Gathered = tuple["array[float]", list[bytes]]
"""The numbers and the estimates of some rows of one `RowKind`."""


@dataclass(frozen=True)
class BatchUpdate:
    """What has become of a batch since the last update on it."""

    rows: list[Rows] = field(default_factory=list)
    timings: list[tuple[int, int, float]] = field(default_factory=list)
    """Triples of a scenario, a number of its rows, and the seconds that those took."""
    output: str = ""
    running: Step | None = None
    running_seconds: float = 0.0
    is_last: bool = False
    problem: str | None = None
    """Why no runner can do this work, if that is so. Such a problem ends the run."""
    usage: Usage = field(default_factory=Usage)
    """All the files and packages that this supervisor's runners have used so far."""


class UpdateCollector:
    """Gathers a runner's rows into columns, and times the step that it is at."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._rows: dict[Any, _Gathered] = defaultdict(lambda: (array("d"), []))
        self._timings: list[Any] = []
        self.restart()

    def restart(self) -> None:
        """Get ready for another request."""
        self._sent: list[_Gathered] = []
        self.step: Step | None = None
        self.answer: tuple[Any, str | None] | None = None
        """The request's result and the text of its error, once the request is done."""
        self._step_seconds = self._loading_seconds = 0.0
        self._is_loading, self._ticked_at = False, monotonic()

    @property
    def seconds(self) -> float:
        """How long the runner's present step has run, without the time spent loading code."""
        return self._step_seconds + max(self._loading_seconds - LOADING_SECONDS, 0)

    def take_in(self, received: list[Message]) -> None:
        now = monotonic()
        tick, self._ticked_at = min(now - self._ticked_at, LONGEST_TICK_SECONDS), now
        if self._is_loading:
            self._loading_seconds += tick
        else:
            self._step_seconds += tick
        step = None
        for rows, used, message in received:
            for event in used:
                self._usage.add(event)
            for kind, numbers, estimate in rows:
                if not isinstance(kind, int):
                    self._sent.append(self._rows[kind])
                    kind = -1
                self._sent[kind][0].extend(numbers)
                if estimate is not None:
                    self._sent[kind][1].append(estimate)
            if message[0] == STEP:
                step = message
            elif message[0] == TIMED:
                self._timings.append(message[1:])
                step = self.step = None
            elif message[0] == LOADING:
                self._is_loading = message[1]
            else:
                self.answer = message[1:]
        if step:
            self.step, self._step_seconds, self._loading_seconds = Step(*step[1:]), 0.0, 0.0

    def add(self, row: Row, scenario: int) -> None:
        """Add a row that the supervisor has made in the runner's place."""
        kind, numbers = row.split(scenario)
        self._rows[kind][0].extend(numbers)

    def update(
        self, output: str, *, is_last: bool = False, problem: str | None = None
    ) -> BatchUpdate:
        rows = []
        for fields, (numbers, estimates) in self._rows.items():
            if numbers:
                kind = RowKind(*fields)
                width = 2 + len(kind.keys)
                rows.append(Rows(kind, np.array(numbers).reshape(-1, width), estimates[:]))
                del numbers[:], estimates[:]
        timings, self._timings = self._timings, []
        return BatchUpdate(
            rows, timings, output, self.step, self.seconds, is_last, problem, self._usage
        )
