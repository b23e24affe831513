"""The one orchestrator: what is stored, what is missing, the engine, the store, the report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from simstudy import software
from simstudy.analysis import missing
from simstudy.analysis.frames import Analysis
from simstudy.api.bulletin import Bulletin
from simstudy.api.opening import StudySource, analyse, folder_for, open_study
from simstudy.api.progress import Meter
from simstudy.api.results import Results
from simstudy.engine.backends.base import Backend, Run
from simstudy.engine.backends.choice import choose
from simstudy.engine.interrupts import Interrupts
from simstudy.engine.pace import Pace
from simstudy.engine.queue import Queue
from simstudy.model.matching import select
from simstudy.report import terminal
from simstudy.report.terminal import Say
from simstudy.store import provenance
from simstudy.store.folder import Folder
from simstudy.store.writer import Writer
from simstudy.studyfile.study import Study

TICK_SECONDS = 0.2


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
    """Compute what a study's result folder lacks, write its report, and return the results.

    Calling it again is safe: stored rows are reused, and the rest is computed.

    Parameters
    ----------
    study : str, Path or dict
        A YAML file, the name of a bundled study such as "quick", or a dict with a study file's
        keys: `grid`, `replications`, `seed`, `experiment`, `methods`, `metrics` and so on. In a
        dict, a function may stand wherever a name can.
    out : str or Path, optional
        The result folder. By default it is results/<the study's name>.
    workers : int, optional
        The number of local Dask workers. With 0, one process does all the work, with no Dask. By
        default there is one for each core, unless the study takes only a few seconds.
        Give at most one of `workers`, `client`, `scheduler` and `cluster`.
    client : distributed.Client, optional
        The client of a running Dask cluster, which is left running.
    scheduler : str or Path, optional
        The address or the scheduler file of a running Dask cluster.
    cluster : str or Path, optional
        A YAML file that describes worker jobs for a batch system, with the keys `kind` (such as
        slurm), `jobs`, `cores`, `memory` and any option of dask-jobqueue.
    replications : int or dict, optional
        A count, or a precision such as {"mcse": 0.001}, in place of the study's.
    seed : int, optional
        A seed in place of the study's.
    where : dict, optional
        A level or a list of levels for some factors. Only those scenarios are computed.
    figures : bool, default True
        Whether to draw the report's figures.
    quiet : bool, default False
        Whether to print nothing.

    Returns
    -------
    Results
        The rows, summary, tables and figures. Failed rows raise nothing; see `Results.complete`.

    Raises
    ------
    InputError
        If the study, an option or the folder is not what it should be.
    RunError
        If the run cannot go on. What had finished is stored.

    Examples
    --------
    >>> import simstudy
    >>> def generate(rng, n):
    ...     return rng.normal(size=n)
    >>> def average(data, rng):
    ...     return {"estimate": data.mean()}
    >>> study = {"experiment": generate, "grid": {"n": [10, 1000]}, "methods": [average]}
    >>> results = simstudy.run(study, "results/average", figures=False, quiet=True)
    >>> results.summary[["n", "n_used", "sd"]].round(1)
          n  n_used   sd
    0    10     100  0.3
    1  1000     100  0.0
    """
    say: Say = (lambda _: None) if quiet else terminal.say
    loaded = open_study(study, replications=replications, seed=seed)
    asked = select(loaded.outline, where or {})
    backend = choose(workers, client, scheduler, cluster)
    folder = folder_for(loaded, out, say)
    interrupts = Interrupts()
    with folder.locked():
        with interrupts.caught():
            try:
                analysis = _fill(
                    loaded, asked, folder, backend, interrupts, say, Meter(quiet=quiet)
                )
                interrupts.check()
            except KeyboardInterrupt:
                Results(folder, analyse(folder, loaded)).report(figures=False)
                raise
        if figures:
            from simstudy.api.drawings import draw_missing

            draw_missing(loaded, analysis, folder, say)
        results = Results(folder, analysis, asked)
        # Drawing a large grid takes far longer than finding that nothing is missing.
        if not folder.outputs_are_current(options := [figures, software.VERSIONS]):
            results.report(figures=figures, say=say)
            folder.mark_outputs_current(options)
    return results


def _fill(
    study: Study,
    asked: Sequence[int],
    folder: Folder,
    backend: Backend,
    interrupts: Interrupts,
    say: Say,
    meter: Meter,
) -> Analysis:
    """Compute until nothing is missing. A precision run asks for more after each round."""
    analysis = analyse(folder, study)
    for line in [
        *study.notes(),
        *missing.outlook(analysis, asked),
        *_version_notes(analysis, folder),
    ]:
        say(line)
    number = max([analysis.current.last_run, *(earlier["run"] for earlier in folder.runs())]) + 1
    record = provenance.new_record(number, study.folder)
    folder.save_study(study.outline, study.text, study.copies())
    folder.save_run(record)
    writer = Writer(folder.parts, study.outline, number)
    bulletin = Bulletin(study.outline, folder.output_log, say)
    queue = Queue(
        study.costs,
        writer.add,
        bulletin,
        puts_off=study.program.timeout is None,
        has_rounds=not isinstance(study.outline.replications, int),
    )
    tick = _now_and_then(partial(_show_and_store, queue.pace, meter, writer))
    served = Run(
        study.program,
        study.scenarios,
        queue,
        interrupts,
        say,
        tick,
        folder.logs,
        bulletin.keep_output,
    )
    drain = None
    with ExitStack() as stack:
        pace = queue.pace
        stack.callback(
            lambda: folder.save_run(provenance.ended(record, pace.rows_done, pace.compute_seconds))
        )
        stack.callback(writer.flush)
        while True:
            queue.refill(
                missing.spans(analysis, asked, number), missing.longest_successes(analysis)
            )
            if queue.is_drained:
                return analysis
            if drain is None:
                stack.enter_context(meter.shown())
                drain = stack.enter_context(backend(served))
                # Again before the workers are stopped, since a kill may follow a signal closely.
                stack.callback(writer.flush)
            drain()
            writer.flush()
            analysis = analyse(folder, study)


def _show_and_store(pace: Pace, meter: Meter, writer: Writer) -> None:
    writer.flush_if_due()
    meter.update(pace.rows_done, pace.rows_left, pace.seconds_done, pace.seconds_left)


def _now_and_then(action: Callable[[], None]) -> Callable[[], None]:
    due = 0.0

    def tick() -> None:
        nonlocal due
        if monotonic() > due:
            action()
            due = monotonic() + TICK_SECONDS

    return tick


def _version_notes(analysis: Analysis, folder: Folder) -> list[str]:
    used = set(analysis.rows["run"].unique())
    changes = (software.differences(run["versions"]) for run in folder.runs() if run["run"] in used)
    return [
        f"Some stored rows were made with {change}. They are valid, but may differ in their bits."
        for change in dict.fromkeys(changes)
        if change
    ]
