"""What a run tells the user while it computes: its progress, and any trouble with a row."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from simstudy.model.batch import STAGE_WORDS, Span, Step
from simstudy.model.manifest import Manifest
from simstudy.terminal import Say, duration

MAX_LOG_BYTES = 2**20
TIMED_SECONDS = 0.2
FIRST_LINE_SECONDS = 10.0
LONGEST_SILENCE_SECONDS = 300.0


class ProgressMeter:
    """Shows the share done and the time left: as a bar on a terminal, and elsewhere as lines."""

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
        share = min(
            seconds_done / (seconds_done + seconds_left), rows_done / (rows_done + rows_left)
        )
        self.seconds_left = seconds_left * max(elapsed, 1) / seconds_done
        self.seconds_in_all = elapsed + self.seconds_left
        left = duration(self.seconds_left)
        text = f"{rows_done:,} of {rows_done + rows_left:,} rows, about {left} left"
        self._bar.update(self._task, completed=share, description=text)
        if elapsed > self._line_at and not (self._has_bar or self._quiet):
            self._line_at = elapsed + min(elapsed / 2 + FIRST_LINE_SECONDS, LONGEST_SILENCE_SECONDS)
            with suppress(OSError):
                print(f"{share:.0%} done: {text}", file=sys.stderr, flush=True)


class RunLog:
    """Tells the user of rows that are slow or cut off, and logs what the study's code prints."""

    def __init__(self, manifest: Manifest, log: Path, say: Say) -> None:
        self._manifest, self._log, self._say = manifest, log, say
        self._has_named_log = False

    def keep_output(self, text: str) -> None:
        """Add `text` to the log file. A full one becomes the one earlier log that is kept."""
        with suppress(OSError):  # No row may depend on the log.
            self._log.parent.mkdir(exist_ok=True)
            if self._log.exists() and self._log.stat().st_size > MAX_LOG_BYTES:
                self._log.replace(self._log.with_suffix(".earlier.log"))
            with self._log.open("ab") as file:
                file.write(text.encode(errors="backslashreplace"))
        if not self._has_named_log:
            self._has_named_log = True
            self._say(f"What the study's code prints goes to {self._log}.")

    def _row(self, scenario: int, method: int, replication: int) -> str:
        manifest = self._manifest
        return (
            f"Row {manifest.row_id(scenario, method, replication)} "
            f"({manifest.methods[method].label} at {manifest.name_of(scenario)}, "
            f"replication {replication})"
        )

    def _slow(self, step: Step, seconds: float) -> str:
        row = self._row(step.scenario, step.methods[0], step.replication)
        return f"{row} may be stuck: {STAGE_WORDS[step.stage]} has taken {duration(seconds)}."

    def put_off(self, step: Step, seconds: float) -> None:
        self._say(f"{self._slow(step, seconds)} It is put off until all else is done.")

    def waiting_for(self, step: Step, seconds: float) -> None:
        self._say(
            f"{self._slow(step, seconds)} It is left to run. What has finished is stored; "
            "to end such fits, give the study a `timeout`."
        )

    def stopped(self, step: Step, seconds: float) -> None:
        row = self._row(step.scenario, step.methods[0], step.replication)
        self._say(f"{row} was stopped: {STAGE_WORDS[step.stage]} had taken {duration(seconds)}.")

    def cut_off(self, span: Span, times: int, seconds: float, *, is_dropped: bool) -> None:
        row = self._row(span.scenario, span.methods[0], int(span.replications[0]))
        cause = (
            f"last after {duration(seconds)}. It may need more time or memory than a job has"
            if seconds
            else "soon after it began. It may use up a job's memory, or kill its worker"
        )
        outcome = "It is left for another run." if is_dropped else "It is tried again."
        self._say(f"{row} has lost its worker {times} times, {cause}. {outcome}")
