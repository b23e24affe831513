"""One pass over a study: check what is stored, and compute until nothing is missing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from simstudy import software
from simstudy.analysis import missing
from simstudy.analysis.frames import Analysis
from simstudy.api.bulletin import Bulletin
from simstudy.api.checks.gate import Choice, Gate
from simstudy.api.checks.probing import Prober
from simstudy.api.opening import analyse
from simstudy.api.progress import Meter
from simstudy.api.recording import Recorder
from simstudy.engine.backends.base import Backend, Run
from simstudy.engine.backends.single import on_one_runner
from simstudy.engine.interrupts import Interrupts
from simstudy.engine.probes import Probes
from simstudy.engine.queue import Queue
from simstudy.model.batch import Span
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

TICK_SECONDS = 0.2


@dataclass(frozen=True)
class Request:
    study: Study
    origin: Path | None
    scenarios: Sequence[int]
    folder: Folder
    backend: Backend
    is_local: bool
    choice: Choice
    interrupts: Interrupts
    say: Say
    quiet: bool


class Pass:
    """It ends early if a file changes while the code uses it, since runners may have cached it."""

    def __init__(self, request: Request) -> None:
        self._request, study, folder = request, request.study, request.folder
        self._earlier = folder.runs()
        self._analysis = analyse(folder, study, self._earlier)
        number = max([self._analysis.current.last_run, *(run["run"] for run in self._earlier)]) + 1
        self._recorder = Recorder(study, folder, number, is_local=request.is_local)
        self._record = self._recorder.record
        self._record["renamed"] = self._analysis.outline.history.renamed
        self._gate = Gate(study, self._earlier, self._record, request.say)
        self._meter, self._tick_at = Meter(quiet=request.quiet), 0.0
        bulletin = Bulletin(study.outline, folder.output_log, request.say)
        self._queue = Queue(
            study.costs,
            self._recorder.add,
            bulletin,
            puts_off=study.program.timeout is None,
            has_rounds=not isinstance(study.outline.replications, int),
        )
        self._run = Run(
            study.program,
            study.scenarios,
            self._queue,
            self._queue.pace,
            request.interrupts,
            request.say,
            self._tick,
            folder.logs,
            bulletin.keep_output,
        )
        self._workers = ExitStack()
        self._drain: Callable[[], None] | None = None
        self.has_begun = False
        """Whether the checks were passed, and the folder holds this study."""
        self.changed_files: list[str] = []

    def fill(self) -> Analysis:
        try:
            with self._workers:
                self._check()
                self._recorder.begin(self._request.origin, self._analysis.outline)
                self.has_begun = True
                self._compute()
        except BaseException:
            if self.has_begun:
                self._recorder.end(self._queue.pace)
                self._analyse()
                self._request.folder.save_outline(self._analysis.outline)
            raise
        self._recorder.end(self._queue.pace)
        self._request.folder.save_outline(self._analysis.outline)
        return self._analysis

    def _check(self) -> None:
        request, outline = self._request, self._request.study.outline
        spans = self._refill()
        is_adding = bool(spans)
        prober = Prober(outline, self._on_workers if is_adding else self._here)
        self._gate.before_reusing(self._analysis, prober, request.choice, is_adding=is_adding)
        if self._record["discarded"]:
            self._analyse()
            spans = self._refill()
        for line in [*missing.outlook(self._analysis, request.scenarios), *self._version_notes()]:
            request.say(line)
        self._gate.before_storing(spans, Prober(outline, self._on_workers))

    def _compute(self) -> None:
        while not self._queue.is_drained:
            self._on_workers(self._queue)
            self._recorder.flush()
            self._analyse()
            if changed := self._recorder.changed_files(self._analysis.outline.history):
                self.changed_files = changed
                return
            self._refill()
        n_found = len(self._record["unrepeatable"])
        self._gate.after_storing(self._analysis, Prober(self._analysis.outline, self._on_workers))
        # The report names those values, also if nothing was computed after they were found.
        if len(self._record["unrepeatable"]) > n_found or (n_found and self._drain is None):
            self._analyse()

    def _analyse(self) -> None:
        request = self._request
        self._analysis = analyse(request.folder, request.study, [*self._earlier, self._record])

    def _refill(self) -> list[Span]:
        spans = list(missing.spans(self._analysis, self._request.scenarios, self._record["run"]))
        self._queue.refill(spans, missing.longest_successes(self._analysis))
        return spans

    def _on_workers(self, work: Queue | Probes) -> None:
        if self._drain is None:
            self._workers.enter_context(self._meter.shown())
            self._drain = self._workers.enter_context(self._request.backend(self._run))
            # Before the workers are stopped, since a kill may follow a signal closely.
            self._workers.callback(self._recorder.flush)
        self._run.queue = work
        self._drain()

    def _here(self, probes: Probes) -> None:
        with on_one_runner(replace(self._run, queue=probes)) as drain:
            drain()

    def _tick(self) -> None:
        if monotonic() > self._tick_at:
            pace = self._queue.pace
            self._recorder.flush_if_due()
            self._meter.update(pace.rows_done, pace.rows_left, pace.seconds_done, pace.seconds_left)
            self._tick_at = monotonic() + TICK_SECONDS

    def _version_notes(self) -> list[str]:
        used = set(self._analysis.rows["run"].unique())
        changes = (
            software.differences(run["versions"]) for run in self._earlier if run["run"] in used
        )
        return [
            f"Some stored rows were made with {change}. "
            "They are valid, but may differ in their bits."
            for change in dict.fromkeys(changes)
            if change
        ]
