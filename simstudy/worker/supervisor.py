"""The supervisor, which gets batches through a runner whatever the study's code does there.

It kills a runner whose step passes the `timeout`, and makes timed-out rows of that step. If a
runner dies, the step is tried once more by itself in a new one, and only a second death fails its
rows.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any, Self

from simstudy import software
from simstudy.errors import RunError
from simstudy.model.batch import DRAWING, SETTING_UP, STAGE_WORDS, Batch, Check, Span, Step
from simstudy.model.rows import FAILED, TIMED_OUT, Row
from simstudy.model.usage import Usage
from simstudy.model.values import Scenario
from simstudy.usercode.program import Program
from simstudy.worker import runner
from simstudy.worker.messages import BatchUpdate, UpdateCollector
from simstudy.worker.process import HASH_SEED, RunnerProcess

POLL_SECONDS = 0.05
SHOWN_OUTPUT = 1500
# A batch system ends a job's processes one after another. Waiting this long before a killed runner
# fails a row shows whether the whole job is ending, which is no fit's fault.
SHUTDOWN_SECONDS = 1.0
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
        self._process: RunnerProcess | None = None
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
        if self._process:
            self._process.close()
            self._process = None

    def run(
        self, batch: Batch, scenarios: Mapping[int, Scenario], update_seconds: float, stop: Stop
    ) -> Iterator[BatchUpdate]:
        """Run a batch, and yield an update every `update_seconds` and a last one at its end.

        The batch ends early at a crash or a timeout, or once `stop` returns true.
        """
        check = batch.check or Check()
        if check.needs_new_runner or check.has_fake_clock != self._has_fake_clock:
            self.close()
        self._has_fake_clock = check.has_fake_clock
        timeout = min(self._program.timeout or math.inf, check.longest_step)
        collector = self._collector = UpdateCollector(self._usage)
        due, problem = monotonic() + update_seconds, None
        for is_second_try in (False, True):
            for _ in self._follow((runner.compute, (batch, scenarios)), stop, timeout):
                if monotonic() > due:
                    due = monotonic() + update_seconds
                    yield collector.update(self._take_output())
            if collector.answer:
                problem = collector.answer[1]
            if collector.answer or self._exit_status is None:
                break
            if is_second_try:
                problem = self._record_crash(self._exit_status, stop)
            elif step := collector.step:
                # The cause may lie outside, or in an earlier fit. So the step is tried by itself.
                batch = replace(batch, spans=[Span.of_one(*step[:3])])
        yield collector.update(self._take_output(), is_last=True, problem=problem)

    def run_whole(
        self, batch: Batch, scenarios: Mapping[int, Scenario], longest_step: float = math.inf
    ) -> BatchUpdate:
        """Run a batch and return its only update. It is stopped if a step passes `longest_step`."""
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
        for _ in self._follow((function, arguments), lambda: collector.seconds > limit, math.inf):
            pass
        if collector.answer is None:
            status = self._exit_status
            raise RunError(
                f"it took over {limit:g} s" if status is None else f"it {_ending(status)}"
            )
        if collector.answer[1]:
            raise RunError(collector.answer[1])
        return collector.answer[0]

    def _follow(self, request: object, stop: Stop, timeout: float) -> Iterator[None]:
        """Send a request, and yield after each poll until the runner answers, dies or is killed."""
        collector = self._collector
        if self._process and self._process.exit_status is not None:
            self.close()
        try:
            process = self._process = self._process or RunnerProcess(
                self._program, self._hash_seed, has_fake_clock=self._has_fake_clock
            )
        except OSError as error:
            raise RunError(f"cannot start a process for the study's code: {error}") from error
        collector.restart()
        self._exit_status = None
        overdue = None
        try:
            process.send(request)
            while True:
                collector.take_in(process.receive(POLL_SECONDS))
                if collector.answer:
                    break
                self._exit_status = process.exit_status
                if self._exit_status is not None:
                    break
                if collector.step and collector.seconds > timeout:
                    overdue = collector.step
                if overdue or stop():
                    if collector.seconds > SHOWN_AFTER_SECONDS or overdue:
                        process.show_stack()
                    break
                yield
        finally:
            if not collector.answer:
                self._process = None
                process.kill()
                collector.take_in(process.receive(0))
            self._output += process.take_output(to_the_end=True)
        if overdue and overdue == collector.step:
            self._fail(overdue, TIMED_OUT, f"passed the timeout of {timeout:g} s", timeout)

    def _take_output(self) -> str:
        output, self._output = self._output, ""
        output += self._process.take_output(to_the_end=False) if self._process else ""
        self._reported = (self._reported + output)[-SHOWN_OUTPUT:]
        return output

    def _record_crash(self, status: int, stop: Stop) -> str | None:
        """Fail the step at which a runner has died twice, or with no step return the problem."""
        if _signal_name(status) in _FROM_OUTSIDE:
            time.sleep(SHUTDOWN_SECONDS)
        if stop():
            return None
        if (step := self._collector.step) is None:
            tail = (self._reported + self._output)[-SHOWN_OUTPUT:]
            return f"loading the study's code {_ending(status)}:\n{tail}"
        self._fail(step, FAILED, _ending(status), 0.0)
        return None

    def _fail(self, step: Step, status: str, event: str, seconds: float) -> None:
        """Make the rows of a step that the runner could not finish."""
        program = self._program
        for method in step.methods:
            makers = {DRAWING: program.generator, SETTING_UP: program.setup}
            culprit = makers.get(step.stage) or program.methods[method]
            message = f"{culprit.label}: {STAGE_WORDS[step.stage]} {event}"
            row = Row(method, step.replication, status, message, step.stage, seconds)
            self._collector.add(row, step.scenario)
        self._output += f"[Replication {step.replication}: {message}]\n"
        self._collector.step = None
