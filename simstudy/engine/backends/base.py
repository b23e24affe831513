"""What a back end is. One starts only when there is work for it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from simstudy.engine.interrupts import Interrupts
from simstudy.engine.queue import Queue
from simstudy.model.values import Scenario
from simstudy.usercode.program import Program


@dataclass(frozen=True)
class Run:
    """What a back end needs of the run that it serves."""

    program: Program
    scenarios: list[Scenario]
    queue: Queue
    interrupts: Interrupts
    say: Callable[[str], None]
    tick: Callable[[], None]
    """To be called often while waiting."""
    logs: Path


Backend = Callable[[Run], AbstractContextManager[Callable[[], None]]]
"""Starts workers, and yields a function that computes until the queue is empty."""
