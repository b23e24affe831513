"""The runner itself: it loads a study's code once, and then serves its supervisor's requests."""

import faulthandler
import marshal
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, BinaryIO

from simstudy import patches
from simstudy.engine.isolation import FAULTS, Isolation, isolated
from simstudy.engine.replication import Observer, Replicator
from simstudy.engine.runner import messages
from simstudy.errors import describe
from simstudy.model.batch import Batch
from simstudy.model.rows import PackedRow, Row
from simstudy.model.values import Scenario
from simstudy.usercode.generators import LazyGlobals
from simstudy.usercode.program import Program


class Reporter(Observer):
    """Tells the supervisor of each step before it begins, since it may never end."""

    def __init__(self, pipe: int) -> None:
        self.scenario = 0
        self._pipe = pipe
        self._rows: list[PackedRow] = []
        self._owner, self._is_loading = (os.getpid(), threading.get_ident()), False

    def send(self, *message: Any) -> None:
        content = marshal.dumps((self._rows, message), messages.MARSHAL_VERSION)
        self._rows = []
        content = messages.LENGTH.pack(len(content)) + content
        while content:
            content = content[os.write(self._pipe, content) :]

    def begin(self, methods: tuple[int, ...], replication: int, stage: str) -> None:
        self.send(messages.STEP, self.scenario, methods, replication, stage)

    def finish(self, row: Row) -> None:
        """Keep the row for the next message, which always follows before any user's code runs."""
        self._rows.append(row.packed(self.scenario))

    def clock(self) -> float:
        return perf_counter() - self.loading_seconds

    @contextmanager
    def loading(self) -> Iterator[None]:
        if self._is_loading or (os.getpid(), threading.get_ident()) != self._owner:
            yield
            return
        self._is_loading, started = True, perf_counter()
        self.send(messages.LOADING, True)
        try:
            yield
        finally:
            self._is_loading = False
            self.loading_seconds += perf_counter() - started
            self.send(messages.LOADING, False)


def compute(
    isolation: Isolation, reporter: Reporter, batch: Batch, scenarios: Mapping[int, Scenario]
) -> None:
    deadline = reporter.clock() + batch.time_limit
    for span in batch.spans:
        reporter.scenario = span.scenario
        replicate = Replicator(isolation, scenarios[span.scenario], span.methods, reporter)
        started, count = reporter.clock(), 0
        for replication in span.replications.tolist():
            replicate.run(replication)
            count += len(span.methods)
            if perf_counter() - reporter.loading_seconds > deadline:
                break
        reporter.send(messages.TIMED, span.scenario, count, reporter.clock() - started)
        if reporter.clock() > deadline:
            return


def call(
    isolation: Isolation, _: Reporter, function: Callable[..., object], *arguments: object
) -> object:
    return function(isolation, *arguments)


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
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        # The supervisor sends this before it stops a fit, so that the log shows where it was.
        faulthandler.register(signal.SIGUSR2, all_threads=False)


def main(scratch: str) -> None:
    _reset_signals()
    requests, replies = _take_pipes()
    output, reporter = os.dup(2), Reporter(replies)
    patches.watch_loading(reporter.loading)
    patches.send_functions_by_value()
    lazy_globals = LazyGlobals()
    patches.watch_generator_reads(lazy_globals.notice_read)
    program: Program = pickle.load(requests)
    if Path(program.working_folder).is_dir():
        os.chdir(program.working_folder)
    program.code.work_in(Path(scratch))
    with isolated(program, lazy_globals) as isolation:
        patches.watch_chdir(lambda: setattr(isolation, "has_moved", True))
        while requests.peek(1):  # type: ignore[attr-defined]
            function, arguments = pickle.load(requests)
            try:
                result, problem = function(isolation, reporter, *arguments), None
            except FAULTS as error:
                result, problem = None, describe(error)
            os.write(output, messages.END_OF_OUTPUT)
            reporter.send(messages.DONE, result, problem)
