"""The one orchestrator: what is stored, what is missing, the engine, the store, the report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from simstudy import bundled, software, terminal
from simstudy.analysis import missing
from simstudy.analysis.current import current_rows
from simstudy.analysis.findings import Findings
from simstudy.analysis.reference import read_reference
from simstudy.engine import backends
from simstudy.engine.batch import Batch
from simstudy.engine.interrupts import Interrupts
from simstudy.engine.queue import Queue
from simstudy.report.text import file_stem
from simstudy.results import Results
from simstudy.store import provenance
from simstudy.store.folder import Folder
from simstudy.store.writer import Writer
from simstudy.study.loader import load_study
from simstudy.study.matching import select
from simstudy.study.model import Study

StudySource = str | Path | Mapping[str, Any]
Say = Callable[[str], None]
TICK_SECONDS = 0.2


def open_study(study: StudySource, **overrides: Any) -> Study:
    source = study if isinstance(study, Mapping) else bundled.locate(study)
    given = {key: value for key, value in overrides.items() if value is not None}
    loaded = load_study(source, bundled.EXPERIMENTS, given)
    if loaded.reference:
        read_reference(loaded.reference, loaded.outline)
    return loaded


def folder_for(study: Study, out: str | Path | None, say: Say) -> Folder:
    return Folder(
        Path("results", file_stem(study.name, set(), lower=False)) if out is None else out, say
    )


def findings_in(folder: Folder, study: Study) -> Findings:
    return Findings(study.outline, current_rows(folder.rows(), study.outline))


def run(
    study: StudySource,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    client: Any = None,
    scheduler: str | Path | None = None,
    cluster: str | Path | None = None,
    replications: int | Mapping[str, Any] | None = None,
    seed: int | None = None,
    where: Mapping[str, Any] | None = None,
    figures: bool = True,
    quiet: bool = False,
) -> Results:
    """Compute what `out` lacks of `study`, write the report there, and return the results.

    `study` is a path, a bundled study's name or a dict. docs/python.md has the options.
    """
    say: Say = (lambda _: None) if quiet else terminal.say
    loaded = open_study(study, replications=replications, seed=seed)
    asked = select(loaded.outline, where or {})
    backend = backends.choose(workers, client, scheduler, cluster)
    folder = folder_for(loaded, out, say)
    interrupts = Interrupts()
    with folder.locked():
        with interrupts.caught():
            try:
                findings = _fill(
                    loaded, asked, folder, backend, interrupts, say, terminal.Meter(quiet=quiet)
                )
                interrupts.check()
            except KeyboardInterrupt:
                Results(folder, findings_in(folder, loaded)).report(figures=False)
                raise
        if figures:
            from simstudy.drawing import draw_missing

            draw_missing(loaded, findings, folder, say)
        results = Results(folder, findings, asked)
        # Drawing a large grid takes far longer than finding that nothing is missing.
        if not folder.outputs_are_current(options := [figures, software.VERSIONS]):
            results.report(figures=figures, say=say)
            folder.mark_outputs_current(options)
    return results


def _fill(
    study: Study,
    asked: Sequence[int],
    folder: Folder,
    backend: backends.Backend,
    interrupts: Interrupts,
    say: Say,
    meter: terminal.Meter,
) -> Findings:
    """Compute until nothing is missing. A precision run asks for more after each round."""
    findings = findings_in(folder, study)
    for line in [
        *study.notes(),
        *missing.outlook(findings, asked),
        *_version_notes(findings, folder),
    ]:
        say(line)
    number = max([findings.current.last_run, *(earlier["run"] for earlier in folder.runs())]) + 1
    record = provenance.new_record(number, study.folder)
    folder.save_study(study)
    folder.save_run(record)
    writer = Writer(folder.parts, study.outline, number)
    queue = Queue(study.costs, writer.add)
    tick = _now_and_then(partial(_show_and_store, queue, meter, writer))
    drain = None
    with ExitStack() as stack:
        stack.callback(
            lambda: folder.save_run(provenance.ended(record, queue.rows_done, queue.seconds_done))
        )
        stack.callback(writer.flush)
        while gaps := list(missing.gaps(findings, asked, number)):
            work = (
                Batch(g.scenario, study.scenarios[g.scenario], g.methods, g.replications)
                for g in gaps
            )
            queue.add(work, missing.proven(findings))
            if drain is None:
                stack.enter_context(meter.shown())
                drain = stack.enter_context(
                    backend(backends.Run(study.job, queue, interrupts, say, tick, folder.logs))
                )
                # Again before the workers are stopped, since a kill may follow a signal closely.
                stack.callback(writer.flush)
            drain()
            writer.flush()
            findings = findings_in(folder, study)
    return findings


def _show_and_store(queue: Queue, meter: terminal.Meter, writer: Writer) -> None:
    writer.flush_if_due()
    meter.update(queue.rows_done, queue.rows_left, queue.seconds_done, queue.seconds_left)


def _now_and_then(action: Callable[[], None]) -> Callable[[], None]:
    due = 0.0

    def tick() -> None:
        nonlocal due
        if monotonic() > due:
            action()
            due = monotonic() + TICK_SECONDS

    return tick


def _version_notes(findings: Findings, folder: Folder) -> list[str]:
    used = set(findings.rows["run"].unique())
    changes = (software.differences(run["versions"]) for run in folder.runs() if run["run"] in used)
    return [
        f"Some stored rows were made with {change}. They are valid, but may differ in their bits."
        for change in dict.fromkeys(changes)
        if change
    ]
