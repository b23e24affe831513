"""A run's progress: a bar on a terminal, and a plain line now and then anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from simstudy.terminal import duration

TIMED_SECONDS = 0.2
FIRST_LINE_SECONDS = 10.0
LONGEST_SILENCE_SECONDS = 300.0


class ProgressMeter:
    """Shows the share done and the time left."""

    def __init__(self, *, quiet: bool) -> None:
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        console = Console(stderr=True, force_jupyter=False)
        self._has_bar = sys.stderr.isatty() and not quiet
        self._bar = Progress(
            *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
        )
        self._task = self._bar.add_task("starting", total=1)
        self._quiet = quiet
        self._started, self._is_timed = monotonic(), False
        self._line_at = FIRST_LINE_SECONDS
        self.seconds_left: float | None = None
        self.seconds_in_all: float | None = None

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._has_bar:
            self._bar.start()
        try:
            yield
        finally:
            if self._has_bar:
                with suppress(OSError):
                    self._bar.stop()

    def update(
        self, rows_done: int, rows_left: int, seconds_done: float, seconds_left: float
    ) -> None:
        if seconds_done < TIMED_SECONDS:
            return
        if not self._is_timed:
            # Queueing and compiling say nothing of the speed, so the clock starts with this work.
            self._started, self._is_timed = max(self._started, monotonic() - seconds_done), True
        elapsed = monotonic() - self._started
        # The cost of what is left is an estimate, and may be far too low while few rows are timed.
        assignment = min(
            seconds_done / (seconds_done + seconds_left), rows_done / (rows_done + rows_left)
        )
        self.seconds_left = seconds_left * max(elapsed, 1) / seconds_done
        self.seconds_in_all = elapsed + self.seconds_left
        left = duration(self.seconds_left)
        text = f"{rows_done:,} of {rows_done + rows_left:,} rows, about {left} left"
        self._bar.update(self._task, completed=assignment, description=text)
        if elapsed > self._line_at and not (self._has_bar or self._quiet):
            self._line_at = elapsed + min(elapsed / 2 + FIRST_LINE_SECONDS, LONGEST_SILENCE_SECONDS)
            with suppress(OSError):
                print(f"{assignment:.0%} done: {text}", file=sys.stderr, flush=True)
