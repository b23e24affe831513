"""Running batches in a runner, whatever the code in them does. Every back end does it this way."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, Self

from simstudy import software
from simstudy.errors import RunError
from simstudy.model.batch import DRAWING, SETTING_UP, Batch, Step
from simstudy.model.rows import FAILED, TIMED_OUT, Row
from simstudy.model.usage import Usage
from simstudy.model.values import Scenario
from simstudy.usercode.program import Program
from simstudy.worker import runner
from simstudy.worker.process import HASH_SEED, RunnerProcess
from simstudy.worker.updates import BatchUpdate, UpdateCollector

POLL_SECONDS = 0.05
SHOWN_OUTPUT = 1500
# A batch system ends a job's processes one after another, and that is no fit's fault.
LAST_WORDS_SECONDS = 1.0
# The log shows where a step was stopped, if it had run this long.
SHOWN_AFTER_SECONDS = 10.0
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP")
# Windows has no signals. A crash there is an exit status from this one up.
_WINDOWS_CRASH = 0xC0000000
_WINDOWS_CRASHES = {0xC0000005: "an access violation", 0xC00000FD: "a stack overflow"}

Stop = Callable[[], bool]


def _signal_name(status: int) -> str | None:
    return next((each.name for each in signal.Signals if each == -status), None)


def _ending(status: int) -> str:
    name = _signal_name(status)
    if name == "SIGKILL":
        return "was killed by SIGKILL, as happens when memory runs out"
    if status >= _WINDOWS_CRASH:
        name = _WINDOWS_CRASHES.get(status, f"the Windows error {status:#X}")
    return f"crashed with {name}" if name else f"ended its process with exit status {status}"


class Supervisor:
    """Keeps one runner for a study, and starts another when that has died or was stopped."""

    def __init__(self, program: Program, hash_seed: str = HASH_SEED) -> None:
        self._program, self._hash_seed = program, hash_seed
        self._runner: RunnerProcess | None = None
        self._reported = ""
        """The end of the output that has been passed on."""
        self._usage, self._has_fake_clock = Usage(software.machine()), False
        self._output, self._collector = "", UpdateCollector(self._usage)
        self._exit_status: int | None = None
        """How the runner ended, if it died by itself during the last request."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None

    def run(
        self,
        batch: Batch,
        scenarios: Mapping[int, Scenario],
        update_seconds: float,
        stop: Stop,
    ) -> Iterator[BatchUpdate]:
        """Yield a report every `update_seconds`, and a last one.

        The batch ends early at a crash or a timeout, or once `stop` returns true.
        """
        if batch.is_fresh or self._has_fake_clock:
            self.close()
        self._has_fake_clock = batch.has_fake_clock
        collector = self._collector = UpdateCollector(self._usage)
        due, problem = monotonic() + update_seconds, None
        for is_second_try in (False, True):
            request = runner.compute, (batch, scenarios)
            for _ in self._follow(request, collector, stop, self._program.timeout):
                if monotonic() > due:
                    due = monotonic() + update_seconds
                    yield collector.update(self._take_output())
            if collector.answer:
                problem = collector.answer[1]
            if collector.answer or self._exit_status is None or (batch.is_probe and collector.step):
                break
            if is_second_try:
                problem = self._blame(collector, self._exit_status, stop)
            elif step := collector.step:
                # The cause may lie outside, or in an earlier fit. So it is tried again by itself.
                alone = Batch.of_one(step.scenario, step.methods, step.replication)
                batch = replace(alone, kept=batch.kept)
        yield collector.update(self._take_output(), is_last=True, problem=problem)

    def run_whole(
        self, batch: Batch, scenarios: Mapping[int, Scenario], longest_step: float = math.inf
    ) -> BatchUpdate:
        """Return the one report on a batch, which is stopped if a step passes `longest_step`."""
        (update,) = self.run(
            batch, scenarios, math.inf, lambda: self._collector.seconds > longest_step
        )
        if update.problem:
            raise RunError(update.problem)
        return update

    def call(self, function: Callable[..., Any], *arguments: Any, limit: float) -> Any:
        """Return `function(isolation, *arguments)` from the runner, or raise RunError.

        The result must be plain data. `limit` is in seconds.
        """
        collector = self._collector
        request = runner.call, (function, *arguments)
        for _ in self._follow(request, collector, lambda: collector.seconds > limit, None):
            pass
        if collector.answer is None:
            status = self._exit_status
            raise RunError(
                f"it took over {limit:g} s" if status is None else f"it {_ending(status)}"
            )
        if collector.answer[1]:
            raise RunError(collector.answer[1])
        return collector.answer[0]

    def _follow(
        self, request: object, collector: UpdateCollector, stop: Stop, timeout: float | None
    ) -> Iterator[None]:
        """Yield after each look at the runner, until it has answered, died or been stopped."""
        if self._runner and self._runner.exit_status is not None:
            self.close()
        try:
            runner = self._runner = self._runner or RunnerProcess(
                self._program, self._hash_seed, has_fake_clock=self._has_fake_clock
            )
        except OSError as error:
            raise RunError(f"cannot start a process for the study's code: {error}") from error
        collector.restart()
        self._exit_status = None
        overdue = None
        try:
            runner.send(request)
            while True:
                collector.take_in(runner.receive(POLL_SECONDS))
                if collector.answer:
                    break
                self._exit_status = runner.exit_status
                if self._exit_status is not None:
                    break
                if timeout and collector.step and collector.seconds > timeout:
                    overdue = collector.step
                if overdue or stop():
                    if collector.seconds > SHOWN_AFTER_SECONDS or overdue:
                        runner.show_stack()
                    break
                yield
        finally:
            if not collector.answer:
                self._runner = None
                runner.kill()
                collector.take_in(runner.receive(0))
            self._output += runner.take_output(to_the_end=True)
        if timeout and overdue and overdue == collector.step:
            self._fail(
                collector, overdue, TIMED_OUT, f"passed the timeout of {timeout:g} s", timeout
            )

    def _take_output(self) -> str:
        output, self._output = self._output, ""
        output += self._runner.take_output(to_the_end=False) if self._runner else ""
        self._reported = (self._reported + output)[-SHOWN_OUTPUT:]
        return output

    def _blame(self, collector: UpdateCollector, status: int, stop: Stop) -> str | None:
        """Make a second death the step's failure. With no step to blame, return the problem."""
        if _signal_name(status) in _FROM_OUTSIDE:
            time.sleep(LAST_WORDS_SECONDS)
        if stop():
            return None
        if collector.step is None:
            tail = (self._reported + self._output)[-SHOWN_OUTPUT:]
            return f"loading the study's code {_ending(status)}:\n{tail}"
        self._fail(collector, collector.step, FAILED, _ending(status), 0.0)
        return None

    def _fail(
        self, collector: UpdateCollector, step: Step, status: str, event: str, seconds: float
    ) -> None:
        program = self._program
        for method in step.methods:
            makers = {DRAWING: program.generator, SETTING_UP: program.setup}
            culprit = makers.get(step.stage) or program.methods[method]
            message = f"{culprit.label}: {step.stage} {event}"
            row = Row(method, step.replication, status, message, seconds=seconds)
            collector.add(row.packed(step.scenario))
        self._output += f"[Replication {step.replication}: {message}]\n"
        collector.step = None
