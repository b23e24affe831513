"""One pass over a study: check what is stored, and compute until nothing is missing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from simstudy import software
from simstudy.analysis.frames import Analysis
from simstudy.analysis.kept import kept_estimates, spans_of
from simstudy.errors import RunError
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.execution.backends.automatic import WORTH_WORKERS_SECONDS
from simstudy.execution.backends.base import Backend, Run
from simstudy.execution.backends.single import on_one_runner
from simstudy.execution.checks.comparing import Prober
from simstudy.execution.checks.independence import RefusedCode
from simstudy.execution.checks.preflight import Preflight
from simstudy.execution.checks.recomputing import Recomputation
from simstudy.execution.checks.reuse import ReuseCheck
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.opening import StoreSnapshot, read_later
from simstudy.execution.overrides import Overrides, edits_to_keep, outlook, redo_discard
from simstudy.execution.probes import Probes
from simstudy.execution.progress import ProgressMeter
from simstudy.execution.queue import Queue
from simstudy.execution.recorder import Recorder
from simstudy.execution.run_log import RunLog
from simstudy.model.batch import Span, Step
from simstudy.model.rows import DIGEST, TRIAL
from simstudy.report.outputs import ReportWriter
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study
from simstudy.terminal import Say
from simstudy.usercode.packages import installed_versions

TICK_SECONDS = 0.2
MOST_PASSES = 3


@dataclass(frozen=True)
class Request:
    study: Study
    origin: Path | None
    assignment: Assignment
    shard: str | None
    folder: Folder
    backend: Backend
    is_local: bool
    overrides: Overrides
    interrupts: Interrupts
    say: Say
    quiet: bool
    meanwhile: Callable[[], object] = lambda: None
    """It is called when there is work for the workers, and must return at once."""
    submitted_by: str | None = None


def fill(request: Request) -> Analysis:
    """Make passes until one has seen no file change, and has left no rows unpaired."""
    attempt: list[str] = []
    with request.interrupts.caught():
        for _ in range(MOST_PASSES):
            this = RunController(request, attempt)
            attempt = this.attempt
            try:
                analysis = this.fill()
                request.interrupts.check()
            except (KeyboardInterrupt, RefusedCode):
                if this.has_begun and not request.shard:
                    analysis = read_later(request.folder, request.say)()
                    writer = ReportWriter(request.folder, analysis)
                    writer.write(figures=False, redraw=False, say=request.say)
                raise
            if this.is_unpaired:
                continue
            if not this.changed_files:
                return analysis
            request.say(f"{', '.join(this.changed_files[:5])} changed during the run.")
    if this.is_unpaired:
        raise RunError(
            "the data do not repeat, and some replications could not be fitted by all methods in "
            "one go. Draw from the generator's `rng`"
        )
    raise RunError(
        f"{this.changed_files[0]} keeps changing, as a log under `depends` would, or the workers "
        "have another copy of it than this machine. The rows that used it are left out"
    )


class RunController:
    """One attempt to check a folder's rows and compute the missing ones.

    A pass ends early if a file changes while the code uses it, or if the data do not repeat.
    """

    def __init__(self, request: Request, earlier: Sequence[str] = ()) -> None:
        """`earlier` is the `attempt` of the same command's last pass."""
        self._request, study, folder = request, request.study, request.folder
        snapshot = StoreSnapshot.of(folder)
        self._analysis = snapshot.analysis(snapshot.manifest_of(study))
        ids = [run["id"] for run in snapshot.runs]
        self._recorder = Recorder(study, self._analysis.manifest, folder, ids, request.shard)
        self._record = self._recorder.record
        self._is_first = not earlier and not request.submitted_by
        """Whether it is the command's first pass, and so takes the user's overrides up."""
        self.attempt = [*earlier, request.submitted_by or self._record["id"]]
        """The ids of the runs whose failed rows are not tried again."""
        if request.submitted_by:
            self._record["submitted_by"] = request.submitted_by
        here = (
            None if request.is_local else Prober(study.manifest, self._on_this_machine, traces=True)
        )
        self._preflight = Preflight(study, self._record, request.say, here)
        self._meter, self._tick_at = ProgressMeter(quiet=request.quiet), 0.0
        self._trial_end = TRIAL * request.assignment.step
        self._longest_running: tuple[Step, float] | None = None
        self._run_log = run_log = RunLog(study.manifest, folder.output_log, request.say)
        self._queue = Queue(
            study.costs,
            self._recorder.add,
            run_log,
            puts_off=study.program.timeout is None,
            has_rounds=not isinstance(study.manifest.replications, int),
            trial_end=self._trial_end,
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
            run_log.keep_output,
        )
        self._workers = ExitStack()
        self._drain: Callable[[], None] | None = None
        self._here: Callable[[], None] | None = None
        self._missing: list[Span] = []
        self.has_begun = False
        """Whether the checks were passed, and the folder holds this study."""
        self.changed_files: list[str] = []
        self.is_unpaired = False
        """Whether its data differed from stored rows', so that all must be fitted again."""

    def fill(self) -> Analysis:
        try:
            with self._workers:
                self._check()
                self._recorder.begin(self._request.origin, self._analysis.manifest)
                self.has_begun = True
                self._compute()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and self._longest_running:
                self._run_log.stopped(*self._longest_running)
            if self.has_begun:
                self._recorder.end(self._queue.pace, is_aborted=True)
                self._recorder.save_history(self._survey().manifest_of(self._request.study))
            raise
        self._recorder.end(self._queue.pace, is_aborted=False)
        self._recorder.save_history(self._analysis.manifest)
        return self._analysis

    def prepare(self) -> tuple[str, Analysis]:
        """Check the code and store the study, for jobs to compute.

        Returns this run's id, and the stored rows. Only the jobs can check the stored rows, since
        their environment may differ from this one.
        """
        self._apply_overrides()
        self._announce()
        with self._workers:
            self._preflight.before_storing(self._missing, self._tracer())
        self._recorder.begin(self._request.origin, self._analysis.manifest)
        self._recorder.end(self._queue.pace, is_aborted=True)
        return self._record["id"], self._analysis

    def _apply_overrides(self) -> None:
        request, record, overrides = self._request, self._record, self._request.overrides
        if self._is_first and overrides.redo:
            if discard := redo_discard(self._analysis, request.assignment, overrides.redo):
                record["discarded"].append(discard.model_dump())
                if request.shard and discard.runs:
                    request.say(
                        "This begins a --redo, so the stored rows of all shards are redone."
                    )
            else:
                request.say("The last --redo is not finished, so this goes on with it.")
        is_asked = self._is_first and overrides.keep
        record["kept"] = edits_to_keep(request.study, self._analysis, is_asked=is_asked)
        if record["discarded"] or record["kept"]:
            self._analyse()
        self._refill()

    def _check(self) -> None:
        request, manifest = self._request, self._request.study.manifest
        self._apply_overrides()
        # Other machines may have other packages, and their runners say which.
        versions = (installed_versions() if request.is_local else {}) | self._record["versions"]
        again = Recomputation(Prober(manifest, self._for_check, [DIGEST]), versions)
        check = ReuseCheck(
            request.study,
            request.folder,
            request.assignment,
            request.overrides,
            self._record,
            again,
            request.say,
        )
        while not check.passes(self._analysis):
            self._analyse()
            self._refill()
        self._announce()
        self._preflight.before_storing(self._missing, self._tracer())

    def _announce(self) -> None:
        request = self._request
        lines = outlook(request.study, request.folder, self._analysis, request.assignment)
        for line in [*lines, *self._version_notes()]:
            request.say(line)

    def _compute(self) -> None:
        while not self._queue.is_drained:
            if not self._score_kept():
                self._on_workers(self._queue)
            self._recorder.flush()
            self._analyse()
            for discard in self._analysis.current.judge.discards:
                if self._record["id"] in discard.runs:
                    why = discard.reason
                    raise RunError(f"another run has discarded this one's rows, because {why}")
            if changed := self._recorder.changed_files(self._analysis.manifest.history):
                self.changed_files = changed
                return
            if self._record["id"] in self._analysis.current.unpaired_runs:
                self.is_unpaired = True
                return
            self._refill()
        self._preflight.after_storing(self._analysis, self._tracer())
        # The report names these, also if no row was computed after they were found.
        history, record = self._analysis.manifest.history, self._record
        findings = {*record["unrepeatable"], *record["overruled"]}
        if not findings.issubset([*history.unrepeatable, *history.overruled]):
            self._analyse()

    def _score_kept(self) -> bool:
        """Make missing rows from kept estimates. Returns whether there were any.

        The trial goes first and alone, so that a metric that always hangs is given up.
        """
        pace, before = self._queue.pace, self._queue.pace.rows_done
        trial = [span.split(self._trial_end)[0] for span in self._missing]
        for spans in ([span for span in trial if span.n_rows], self._missing):
            for kept in kept_estimates(self._analysis.current, spans):
                longest = {(s, m): fit.seconds for s in kept for (m, _), fit in kept[s].items()}
                self._queue.refill(spans_of(kept), longest, kept)
                self._on_workers(self._queue)
            if pace.rows_done > before:
                return True
        if self._queue.is_drained:  # The portions have taken the place of the other work.
            self._refill()
        return False

    def _survey(self) -> StoreSnapshot:
        return StoreSnapshot.of(self._request.folder).with_run(self._record)

    def _analyse(self) -> None:
        snapshot = self._survey()
        self._analysis = snapshot.analysis(snapshot.manifest_of(self._request.study))

    def _refill(self) -> None:
        self._missing = list(planning.spans(self._analysis, self._request.assignment, self.attempt))
        self._queue.refill(self._missing, planning.longest_successes(self._analysis))

    def _on_workers(self, work: Queue | Probes) -> None:
        if self._drain is None:
            self._workers.enter_context(self._meter.shown())
            self._drain = self._workers.enter_context(self._request.backend(self._run))
            # Before the workers are stopped, since a kill may follow a signal closely.
            self._workers.callback(self._recorder.flush)
            self._request.meanwhile()
        self._run.queue = work
        self._drain()

    def _tracer(self) -> Prober:
        return Prober(self._request.study.manifest, self._on_workers, traces=True)

    def _for_check(self, probes: Probes) -> None:
        """Compute probes where the rows are computed, or here if that saves starting workers."""
        is_short = probes.pace.seconds_left < WORTH_WORKERS_SECONDS or probes.pace.rows_left == 1
        if self._request.is_local and is_short and not self._missing and self._drain is None:
            self._on_this_machine(probes)
        else:
            self._on_workers(probes)

    def _on_this_machine(self, probes: Probes) -> None:
        self._here = self._here or self._workers.enter_context(on_one_runner(self._run))
        self._run.queue = probes
        self._here()

    def _tick(self) -> None:
        if monotonic() > self._tick_at:
            pace, meter = self._queue.pace, self._meter
            self._recorder.flush_if_due()
            meter.update(pace.rows_done, pace.rows_left, pace.seconds_done, pace.seconds_left)
            if self.has_begun:
                jobs = self._run.worker_jobs
                self._recorder.beat_if_due(meter.seconds_left, meter.seconds_in_all, jobs)
            # The last reports have already put the stopped steps back.
            if not self._request.interrupts.is_requested():
                self._longest_running = self._queue.longest_running
            self._tick_at = monotonic() + TICK_SECONDS

    def _version_notes(self) -> list[str]:
        versions = (run["versions"] for run in self._analysis.records_used)
        changes = map(software.differences, filter(None, versions))
        return [
            f"Some stored rows were made with {change}. "
            "They are valid, but may differ in their bits."
            for change in dict.fromkeys(changes)
            if change
        ]
