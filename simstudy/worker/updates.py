"""What a supervisor learns of a batch from its runner's messages, and passes on."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from simstudy.model.batch import Step
from simstudy.model.rows import Row, RowKind, Rows
from simstudy.model.usage import Usage
from simstudy.worker import messages

# Between two looks at a runner, more time than this means that the machine or job was suspended.
LONGEST_TICK_SECONDS = 0.5
# A step's clock stands while it imports or compiles code, but for no longer than this.
LOADING_SECONDS = 120.0

_Gathered = tuple["array[float]", list[bytes]]
"""The numbers and the estimates of some rows of one kind."""


@dataclass(frozen=True)
class BatchUpdate:
    """What has become of a batch since the last report on it."""

    rows: list[Rows] = field(default_factory=list)
    timings: list[tuple[int, int, float]] = field(default_factory=list)
    """Each has a scenario, a number of its rows, and the seconds that they took."""
    output: str = ""
    running: Step | None = None
    running_seconds: float = 0.0
    is_last: bool = False
    problem: str | None = None
    """Why no runner can do this work. It is no fault of any one row."""
    usage: Usage = field(default_factory=Usage)
    """All that this supervisor's runners have used so far."""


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
        """The request's result and its error, once it is done."""
        self._step_seconds = self._loading_seconds = 0.0
        self._is_loading, self._ticked_at = False, monotonic()

    @property
    def seconds(self) -> float:
        """How long the step has run."""
        return self._step_seconds + max(self._loading_seconds - LOADING_SECONDS, 0)

    def take_in(self, received: list[messages.Message]) -> None:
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
            if message[0] == messages.STEP:
                step = message
            elif message[0] == messages.TIMED:
                self._timings.append(message[1:])
                step = self.step = None
            elif message[0] == messages.LOADING:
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
