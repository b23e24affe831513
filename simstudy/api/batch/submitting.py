"""Handing a study to SLURM, and taking it back."""

import pickle
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy import software
from simstudy.analysis.share import Share
from simstudy.api.batch.chain import SHORT_WAIT_SECONDS, Chain, held_back, place_of
from simstudy.api.batch.order import Order
from simstudy.api.filling import Pass, Request
from simstudy.api.opening import StudySource, open_study
from simstudy.api.overrides import Overrides
from simstudy.api.ownership import folder_for
from simstudy.engine import slurm
from simstudy.engine.backends.single import on_one_runner
from simstudy.engine.interrupts import Interrupts
from simstudy.errors import InputError, RunError
from simstudy.model.matching import select
from simstudy.model.values import digest
from simstudy.report import terminal
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.store.submission import Round, Submission, Terms

JOB_MODULE = "simstudy.api.batch.job"
CANCEL_SECONDS = 120.0


def submit(
    study: StudySource,
    out: str | Path | None = None,
    *,
    cluster: str | Path,
    replications: int | Mapping[str, Any] | None = None,
    seed: int | None = None,
    where: Mapping[str, Any] | None = None,
    redo: bool = False,
    method: Any = None,
    keep: bool = False,
    figures: bool = True,
    quiet: bool = False,
) -> Path:
    """Check a study, hand it to SLURM as an array of shards, and return.

    The jobs submit themselves again until the study is done, and then write the report. They use
    the study and its code as they are now. Calling it again while they last submits nothing.

    Parameters
    ----------
    study : str, Path or dict
        A YAML file, the name of a bundled study, or a dict with a study file's keys.
    out : str or Path, optional
        The result folder, which the jobs must see. By default it is results/<the study's name>.
    cluster : str or Path
        A YAML file that describes a job, with `kind: slurm`, `cores`, `memory`, `walltime` and so
        on. Its `jobs` is the size of the array.
    replications, seed, where, redo, method, keep, figures, quiet
        As in `run`.

    Returns
    -------
    Path
        The result folder, for `status`, `cancel` and `load`.

    Raises
    ------
    InputError
        If `run` would refuse the study, or if the folder has jobs for another version of it.
    RunError
        If SLURM refuses the jobs. Then none is left in the queue.
    """
    from simstudy.engine.backends.cluster_file import read_cluster_file

    say = terminal.voice(quiet=quiet)
    loaded = open_study(study, say, replications=replications, seed=seed)
    overrides = Overrides.of(loaded.outline, redo=redo, keep=keep, method=method)
    asked = Share.of(loaded.outline, select(loaded.outline, where or {}))
    file = read_cluster_file(Path(cluster).expanduser())
    if file.kind != "slurm":
        raise InputError(
            f"`submit` needs SLURM. On {file.kind}, give the file to `run --cluster`, or start "
            "`run --shard I/N` from a job array"
        )
    folder, origin = folder_for(loaded, out, say)
    for note in loaded.notes:
        say(note)
    script = file.job_script(JOB_MODULE, str(folder.path.resolve()))
    cores = int(file.options.get("processes") or file.options["cores"])
    order = Order(loaded, origin, asked, file.jobs, cores, overrides, figures)
    options = [asked.firsts.tolist(), ascii(script), file.jobs, cores, repr(overrides), figures]
    request = digest([loaded.outline.model_dump_json(), *options])
    logs = Path(file.options.get("log_directory") or folder.logs).expanduser().resolve()
    if "\\" in str(logs):
        raise InputError(f"SLURM cannot write logs to {logs}, whose name has a backslash")
    slurm.queue("")  # With no SLURM here, nothing is written.
    with folder.writing(is_alone=True):
        if not _is_queued(folder, request):
            run, analysis = Pass(_request(order, folder, say)).prepare()
            terms = Terms(
                run=run,
                folder=place_of(folder),
                request=request,
                versions=software.VERSIONS,
                job_name=re.sub(r"[^\w.-]", "_", str(file.options.get("job_name") or "simstudy")),
                logs=folder.seen_from_here(logs),
            )
            submission = Submission.begin(folder.submission, terms, script, pickle.dumps(order))
            # With nothing missing, one shard still checks the stored rows.
            shards = order.shards_with_work(folder, analysis, run) or [1]
            _start(chain := Chain(folder, submission), shards)
            say(f"Submitted {len(shards):,} of {file.jobs:,} shards. You may log out.")
            with suppress(RunError):
                for line in held_back(chain.jobs(SHORT_WAIT_SECONDS)):
                    say(line)
        else:
            say("This study is already in the queue, so nothing was submitted.")
    return folder.path


def _request(order: Order, folder: Folder, say: Say) -> Request:
    return Request(
        order.study,
        order.origin,
        order.asked,
        None,
        folder,
        on_one_runner,
        is_local=True,
        overrides=order.overrides,
        interrupts=Interrupts(),
        say=say,
        quiet=True,
    )


def _is_queued(folder: Folder, request: str) -> bool:
    chain = Chain.of(folder)
    if not (chain and chain.may_have_jobs and chain.jobs()):
        return False
    if chain.submission.terms.request != request:
        raise InputError(
            f"{folder.path} has jobs that were submitted with another study, code or options. "
            "Wait for them, or end them with `simstudy cancel`; their rows are kept"
        )
    return True


def _start(chain: Chain, shards: list[int]) -> None:
    first = Round(number=1, shards=shards, rows_before=0, fruitless_before=0)
    try:
        chain.submission.save_round(first)
        chain.start(first)
    except BaseException as error:
        with suppress(RunError):
            _end(chain, f"The jobs could not be submitted. {error}")
        raise


def cancel(folder: str | Path) -> int:
    """End a folder's submitted jobs for good. What they have finished is stored.

    It returns once they have left the queue. `submit` or `run` goes on from there.

    Parameters
    ----------
    folder : str or Path
        A result folder.

    Returns
    -------
    int
        The number of jobs that were ended, with each task of an array counted.

    Raises
    ------
    RunError
        If SLURM does not answer. Even then, no job that has yet to start will do any work.
    """
    opened = Folder(folder, terminal.say)
    chain = Chain.of(opened)
    if chain is None or not chain.is_at_home:
        opened.outline()  # This refuses a folder that is not ours.
        return 0
    return _end(chain, "The submitted jobs were cancelled.")


def _end(chain: Chain, why: str) -> int:
    if not chain.submission.ending():
        chain.submission.end(why)
    jobs = chain.jobs()
    count, deadline = len(jobs), time.monotonic() + CANCEL_SECONDS
    # A closing job may have been submitting the next round just then.
    while jobs:
        if ids := {job.id for job in jobs if job.state != "COMPLETING"}:
            slurm.cancel(chain.submission.cluster(), *sorted(ids, key=int, reverse=True))
        if time.monotonic() > deadline:
            raise RunError(f"job {jobs[0].id} is cancelled, but SLURM has yet to end it")
        time.sleep(1)
        jobs = chain.jobs()
    return count
