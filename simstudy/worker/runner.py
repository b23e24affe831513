"""The main loop of a runner, which loads a study's code and serves its supervisor's requests."""

import faulthandler
import gc
import io
import marshal
import os
import pickle
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep
from typing import Any, BinaryIO

from simstudy import patches
from simstudy.errors import describe
from simstudy.model.batch import Batch
from simstudy.model.rows import Row
from simstudy.model.usage import UsageEvent
from simstudy.model.values import Scenario
from simstudy.usercode.generators import LazyGlobals
from simstudy.usercode.importer import UserCode
from simstudy.usercode.program import Program
from simstudy.usercode.watching import Watcher
from simstudy.worker import messages
from simstudy.worker.isolation import FAULTS, Isolation, isolated
from simstudy.worker.replication import Observer, Replicator
from simstudy.worker.tracing import RngTracer


class PipeObserver(Observer):
    """Sends a message for each step before it begins, since the step may never end."""

    def __init__(self, pipe: int) -> None:
        self.scenario = 0
        self._pipe = pipe
        self._rows: list[messages.SentRow] = []
        self._kinds: dict[object, int] = {}
        self._events: list[UsageEvent] = []
        self._owner = os.getpid(), threading.get_ident()
        self._loading_depth, self._loading_since = 0, 0.0

    def send(self, *message: Any) -> None:
        event, self._events = self._events, []
        content = marshal.dumps((self._rows, event, message), messages.MARSHAL_VERSION)
        self._rows = []
        content = messages.LENGTH.pack(len(content)) + content
        while content:
            content = content[os.write(self._pipe, content) :]

    def begin(self, methods: tuple[int, ...], replication: int, stage: str) -> None:
        self.send(messages.STEP, self.scenario, methods, replication, stage)

    def finish(self, row: Row) -> None:
        """Keep the row for the next message, which always follows before any user's code runs."""
        kind, numbers = row.split(self.scenario)
        if (index := self._kinds.get(kind)) is None:
            self._kinds[kind] = len(self._kinds)
        self._rows.append((kind if index is None else index, numbers, row.estimate))

    def forget_kinds(self) -> None:
        self._kinds.clear()

    def tell(self, event: UsageEvent) -> None:
        self._events.append(event)

    def clock(self) -> float:
        return perf_counter() - self.loading_seconds

    def begin_loading(self) -> None:
        """Stop the step's clock, as for an import. Only the outermost of nested calls counts."""
        if (os.getpid(), threading.get_ident()) == self._owner:
            self._loading_depth += 1
            if self._loading_depth == 1:
                self._loading_since = perf_counter()
                self.send(messages.LOADING, True)

    def end_loading(self) -> None:
        if (os.getpid(), threading.get_ident()) == self._owner:
            self._loading_depth -= 1
            if self._loading_depth == 0:
                self.loading_seconds += perf_counter() - self._loading_since
                self.send(messages.LOADING, False)

    def wait(self, seconds: float) -> None:
        """Sleep, with the step's clock stopped."""
        self.begin_loading()
        sleep(seconds)
        self.end_loading()


def compute(
    isolation: Isolation, observer: PipeObserver, batch: Batch, scenarios: Mapping[int, Scenario]
) -> None:
    """Compute a batch's replications until its time limit. The rows go out through `observer`."""
    deadline = observer.clock() + batch.time_limit
    for span in batch.spans:
        observer.scenario = span.scenario
        is_traced = batch.check and batch.check.is_traced
        tracer = RngTracer(observer, isolation.program.now) if is_traced else None
        scenario = scenarios[span.scenario]
        replications = span.replications.tolist()
        replicate = Replicator(isolation, scenario, span.methods, tracer or observer, replications)
        replicate.kept = batch.kept.get(span.scenario, {})
        if batch.check:
            replicate.keep_estimates = replicate.verifies_data = False
        if tracer:
            replicate.wrap_steps(tracer.wrap)
        started, count = observer.clock(), 0
        for replication in replications:
            replicate.run(replication)
            count += len(span.methods)
            if perf_counter() - observer.loading_seconds > deadline:
                break
        observer.send(messages.TIMED, span.scenario, count, observer.clock() - started)
        if observer.clock() > deadline:
            return


def _take_pipes() -> tuple[BinaryIO, int]:
    """Keep the pipes from the study's code: it reads nothing, and prints to the error pipe."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    os.write(replies, messages.GREETING)
    return requests, replies


def _reset_signals() -> None:
    faulthandler.enable()
    if sys.platform == "win32":
        import msvcrt

        # Windows would keep a crashed runner alive behind a dialog box.
        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    else:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        # The supervisor sends this before it stops a fit, so that the log shows where it was.
        faulthandler.register(signal.SIGUSR2, all_threads=False)


def _flush_open_files() -> None:
    """Flush the files that the code has left open. At exit, Python may drop their buffers."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()


def main(scratch: str) -> None:
    _reset_signals()
    requests, replies = _take_pipes()
    output, observer = os.dup(2), PipeObserver(replies)
    program: Program
    program, has_fake_clock = pickle.load(requests)
    lazy_globals = LazyGlobals()
    watcher = Watcher(program, Path(scratch), observer.tell, observer.wait)
    patches.watch_loading(
        observer.begin_loading, observer.end_loading, program.code.seed_new_library, UserCode
    )
    patches.send_functions_by_value()
    patches.watch_generator_reads(lazy_globals.notice_read)
    if has_fake_clock:
        patches.fake_clocks()
    if Path(program.working_folder).is_dir():
        os.chdir(program.working_folder)
    program.code.work_in(Path(scratch))
    listeners = watcher.listeners() | {"os.putenv": program.code.note_variable}
    patches.watch_events(listeners)
    with isolated(program, lazy_globals) as isolation:
        listeners["os.chdir"] = lambda _: setattr(isolation, "has_moved", True)
        patches.watch_forks(lambda: setattr(isolation, "n_forks", isolation.n_forks + 1))
        watcher.tell_packages()
        while requests.peek(1):  # type: ignore[attr-defined]
            function, arguments = pickle.load(requests)
            observer.forget_kinds()
            try:
                given = (isolation, observer) if function is compute else (isolation,)
                result, problem = function(*given, *arguments), None
            except FAULTS as error:
                result, problem = None, describe(error)
            watcher.tell_packages()
            os.write(output, messages.END_OF_OUTPUT)
            observer.send(messages.DONE, result, problem)
    if watcher.has_seen_writing:
        _flush_open_files()
