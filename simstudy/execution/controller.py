"""The run controller, which takes a folder from what is stored to all that the study asks for.

A pass reads the stored rows, applies `--redo` and `--keep`, and runs the checks on the user's code.
It then goes in rounds: plan what is missing, drain the queue on the back end while the recorder
stores the rows, and read them again. A precision run takes a round for each checkpoint. A pass ends
early if a file changes while the code uses it, or if the data do not repeat, and another follows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from time import monotonic

from simstudy import software
from simstudy.analysis.analysis import open_analysis
from simstudy.errors import RunError
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment, Shard
from simstudy.execution.backends.base import Backend, RunContext
from simstudy.execution.backends.local import WORTH_WORKERS_SECONDS, on_one_runner
from simstudy.execution.checks.comparing import Checker
from simstudy.execution.checks.independence import RefusedCode
from simstudy.execution.checks.preflight import Preflight
from simstudy.execution.checks.recomputing import Recomputation
from simstudy.execution.checks.reuse import ReuseCheck
from simstudy.execution.history import manifest_now, read_rows
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.overrides import Overrides, edits_to_keep, plan_with_offers, redo_discards
from simstudy.execution.progress import ProgressMeter, RunLog
from simstudy.execution.queue import Queue
from simstudy.execution.recorder import Recorder
from simstudy.model.batch import Span, Step
from simstudy.report.outputs import ReportWriter
from simstudy.store.current import CurrentRows
from simstudy.store.folder import Folder
from simstudy.store.kept import kept_estimates, spans_of
from simstudy.store.snapshot import StoreSnapshot
from simstudy.studyfile.study import Study
from simstudy.terminal import Say
from simstudy.usercode.installed import installed_versions

# The interval at which progress is shown, and rows are stored if that is due.
TICK_SECONDS = 0.2
MOST_PASSES = 3


@dataclass(frozen=True)
class Request:
    """What a command asks the controller to do, and with what."""

    study: Study
    origin: Path | None
    """The study file or script that the result folder belongs to; see `ownership`."""
    asked: Assignment
    """The scenarios that `where` selects, for all shards together."""
    overrides: Overrides
    folder: Folder
    say: Say
    quiet: bool = False
    shard: Shard | None = None
    submitted_by: str | None = None
    """If this process is a submitted job, the id of the run that submitted it."""
    backend: Backend = on_one_runner
    is_local: bool = True
    """Whether the back end's workers are all on this machine."""
    interrupts: Interrupts = field(default_factory=Interrupts)
    meanwhile: Callable[[], object] = lambda: None
    """A function to call when the workers get their first work. It must return at once."""

    @cached_property
    def assignment(self) -> Assignment:
        """The rows that this process is to compute."""
        study, shard = self.study, self.shard
        return self.asked.for_shard(study.manifest, study.costs, shard) if shard else self.asked


def compute_missing(request: Request) -> CurrentRows:
    """Compute the request's missing rows, in as many passes as it takes, and return all rows."""
    own_runs: list[str] = []
    with request.interrupts.caught():
        for _ in range(MOST_PASSES):
            controller = RunController(request, own_runs)
            own_runs = controller.own_runs
            try:
                rows = controller.compute()
                request.interrupts.check()
            except (KeyboardInterrupt, RefusedCode):
                if controller.has_begun and not request.shard:
                    _write_partial_report(request.folder, request.say)
                raise
            if controller.is_unpaired:
                continue
            if not controller.changed_files:
                return rows
            request.say(f"{', '.join(controller.changed_files[:5])} changed during the run.")
    if controller.is_unpaired:
        raise RunError(
            "the data do not repeat, and some replications could not be fitted by all methods in "
            "one go. Draw from the generator's `rng`"
        )
    raise RunError(
        f"{controller.changed_files[0]} keeps changing, as a log under `depends` would, or the "
        "workers have another copy of it than this machine. The rows that used it are left out"
    )


def _write_partial_report(folder: Folder, say: Say) -> None:
    analysis = open_analysis(folder, *folder.manifest_and_runs())
    ReportWriter(folder, analysis).write(figures=False, redraw=False, say=say)


class RunController:
    """One pass over a study. The folder records each pass as a run of its own."""

    def __init__(self, request: Request, earlier: Sequence[str] = ()) -> None:
        """`earlier` has the ids of the runs that the same command has already made."""
        self._request, study, folder = request, request.study, request.folder
        self._rows = read_rows(study, folder)
        self._recorder = Recorder(study, self._rows, request.shard)
        self._record = self._recorder.record
        self._record["submitted_by"] = request.submitted_by
        self._is_first = not earlier and not request.submitted_by
        """Whether this is the command's first pass, which alone applies the user's overrides."""
        self.own_runs = [*earlier, request.submitted_by or self._record["id"]]
        """The ids of this command's runs, whose failed rows it does not try again."""
        self._meter, self._tick_at = ProgressMeter(quiet=request.quiet), 0.0
        self._longest_running: tuple[Step, float] | None = None
        self._log = RunLog(study.manifest, folder.output_log, request.say)
        self._queue = queue = Queue(
            study.costs,
            self._recorder.add,
            self._log,
            puts_off=study.program.timeout is None,
            has_rounds=not isinstance(study.manifest.replications, int),
            trial_end=planning.trial_end(request.assignment),
        )
        self._run = RunContext(
            study,
            request.interrupts,
            request.say,
            folder.logs,
            lambda: queue.pace.rows_left,
            self._tick,
            self._log.keep_output,
        )
        self._on_this_machine = partial(self._run.drain, backend=on_one_runner)
        here = None if request.is_local else self._on_this_machine
        self._preflight = Preflight(study, self._record, request.say, self._on_workers, here)
        self._missing: list[Span] = []
        self._has_workers = False
        self.has_begun = False
        """Whether the checks were passed, and the folder holds this study."""
        self.changed_files: list[str] = []
        self.is_unpaired = False
        """Whether new rows' data differed from stored rows', so that all must be fitted again."""

    def compute(self) -> CurrentRows:
        """Check the stored rows and the code, and compute what is missing."""
        request, recorder = self._request, self._recorder
        try:
            with self._run.workers:
                self._apply_overrides()
                self._check_stored_rows()
                self._begin()
                self._compute_rounds()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and self._longest_running:
                self._log.stopped(*self._longest_running)
            if self.has_begun:
                recorder.end(self._queue.pace, is_aborted=True)
                snapshot = StoreSnapshot.of(request.folder).with_run(self._record)
                recorder.save_history(manifest_now(request.study, snapshot))
            raise
        recorder.end(self._queue.pace, is_aborted=False)
        recorder.save_history(self._rows.manifest)
        return self._rows

    def prepare(self) -> tuple[str, CurrentRows]:
        """Check the code and store the study, for submitted jobs to compute.

        Returns this run's id, and the stored rows. Only the jobs can check those, since their
        environment may differ from this one.
        """
        self._apply_overrides()
        with self._run.workers:
            self._begin()
        self._recorder.end(self._queue.pace, is_aborted=True)
        return self._record["id"], self._rows

    def _apply_overrides(self) -> None:
        request, record, overrides = self._request, self._record, self._request.overrides
        if self._is_first and overrides.redo:
            discards = redo_discards(self._rows, request.assignment, overrides.redo, request.say)
            record["discarded"] += [discard.model_dump() for discard in discards]
        is_asked = self._is_first and overrides.keep
        record["kept"] = edits_to_keep(request.study, self._rows, is_asked=is_asked)
        if record["discarded"] or record["kept"]:
            self._read_again()
        self._plan()

    def _check_stored_rows(self) -> None:
        request, study = self._request, self._request.study
        # Other machines may have other packages, and their runners say which.
        versions = (installed_versions() if request.is_local else {}) | self._record["versions"]
        again = Recomputation(Checker(study.manifest, self._on_quickest), versions)
        check = ReuseCheck(
            study, request.assignment, request.overrides, self._record, again, request.say
        )
        while not check.passes(self._rows):
            self._read_again()
            self._plan()

    def _begin(self) -> None:
        """Say what is to be done, check the user's code, and store the study."""
        request = self._request
        for line in plan_with_offers(request.study, self._rows, request.assignment):
            request.say(line)
        versions = (run["versions"] for run in self._rows.records_used if run["versions"])
        for change in filter(None, dict.fromkeys(map(software.differences, versions))):
            request.say(
                f"Some stored rows were made with {change}. "
                "They are valid, but may differ in their bits."
            )
        self._preflight.before_storing(self._missing)
        self._recorder.begin(request.origin, self._rows.manifest)
        self.has_begun = True

    def _compute_rounds(self) -> None:
        record = self._record
        while not self._queue.is_drained:
            if not self._score_kept():
                self._on_workers(self._queue)
            self._recorder.flush()
            self._read_again()
            for why in (d.reason for d in self._rows.validator.discards if record["id"] in d.runs):
                raise RunError(f"another run has discarded this one's rows, because {why}")
            self.changed_files = self._recorder.changed_files(self._rows.manifest.history)
            self.is_unpaired = record["id"] in self._rows.unpaired_runs and not self.changed_files
            if self.changed_files or self.is_unpaired:
                return
            self._plan()
        self._preflight.after_storing(self._rows)
        # The report names these findings, so they must be in the history even if no round followed.
        history = self._rows.manifest.history
        findings = {*record["unrepeatable"], *record["overruled"]}
        if not findings.issubset([*history.unrepeatable, *history.overruled]):
            self._read_again()

    def _score_kept(self) -> bool:
        """Make missing rows from kept estimates. Returns whether there were any.

        The trial goes first and alone, so that a metric that always hangs is given up.
        """
        pace, before = self._queue.pace, self._queue.pace.rows_done
        end = planning.trial_end(self._request.assignment)
        for spans in ((span.split(end)[0] for span in self._missing), self._missing):
            for kept in kept_estimates(self._rows, spans):
                longest = {(s, m): fit.seconds for s in kept for (m, _), fit in kept[s].items()}
                self._queue.refill(spans_of(kept), longest, kept)
                self._on_workers(self._queue)
            if pace.rows_done > before:
                return True
        if self._queue.is_drained:  # Scoring has replaced the queue's work, and then made no row.
            self._plan()
        return False

    def _read_again(self) -> None:
        self._rows = read_rows(self._request.study, self._request.folder, self._record)

    def _plan(self) -> None:
        assignment = self._request.assignment
        self._missing = list(planning.missing_spans(self._rows, assignment, self.own_runs))
        self._queue.refill(self._missing, planning.longest_successes(self._rows.counts))

    def _on_workers(self, queue: Queue) -> None:
        if not self._has_workers:
            self._has_workers = True
            self._run.workers.enter_context(self._meter.shown())
            self._request.meanwhile()
        try:
            self._run.drain(queue, self._request.backend)
        except BaseException:
            # Stopping the workers takes seconds, and a kill may follow a signal closely.
            self._recorder.flush()
            raise

    def _on_quickest(self, check: Queue) -> None:
        """Compute a check where the rows are computed, or here if that saves starting workers."""
        is_short = check.pace.seconds_left < WORTH_WORKERS_SECONDS or check.pace.rows_left == 1
        if self._request.is_local and is_short and not (self._missing or self._has_workers):
            self._on_this_machine(check)
        else:
            self._on_workers(check)

    def _tick(self) -> None:
        if monotonic() > self._tick_at:
            pace, meter = self._queue.pace, self._meter
            meter.update(pace.rows_done, pace.rows_left, pace.seconds_done, pace.seconds_left)
            if self.has_begun:
                self._recorder.tick(meter.seconds_left, meter.seconds_in_all, self._run.worker_jobs)
            # After an interrupt the stopped steps are already back in the queue, so keep the last.
            if not self._request.interrupts.is_requested():
                self._longest_running = self._queue.longest_running
            self._tick_at = monotonic() + TICK_SECONDS
