"""Handing a study to SLURM, and taking it back."""

import pickle
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy import software, terminal
from simstudy.errors import InputError, RunError
from simstudy.execution.assignment import Assignment
from simstudy.execution.backends.single import on_one_runner
from simstudy.execution.controller import Request, RunController
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.opening import StudySource, open_study
from simstudy.execution.overrides import Overrides
from simstudy.execution.ownership import folder_for
from simstudy.execution.slurm import commands
from simstudy.execution.slurm.chain import SHORT_WAIT_SECONDS, Chain, held_back, place_of
from simstudy.execution.slurm.job_spec import JobSpec
from simstudy.execution.slurm.submission import Round, Submission, SubmissionRecord
from simstudy.model.matching import select
from simstudy.model.values import digest
from simstudy.store.folder import Folder
from simstudy.terminal import Say

JOB_MODULE = "simstudy.execution.slurm.job"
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
    from simstudy.execution.slurm.cluster_file import read_cluster_file

    say = terminal.voice(quiet=quiet)
    loaded = open_study(study, say, replications=replications, seed=seed)
    overrides = Overrides.of(loaded.manifest, redo=redo, keep=keep, method=method)
    asked = Assignment.of(loaded.manifest, select(loaded.manifest, where or {}))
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
    spec = JobSpec(loaded, origin, asked, file.jobs, cores, overrides, figures)
    options = [asked.firsts.tolist(), ascii(script), file.jobs, cores, repr(overrides), figures]
    request = digest([loaded.manifest.model_dump_json(), *options])
    logs = Path(file.options.get("log_directory") or folder.logs).expanduser().resolve()
    if "\\" in str(logs):
        raise InputError(f"SLURM cannot write logs to {logs}, whose name has a backslash")
    commands.queue("")  # With no SLURM here, nothing is written.
    with folder.writing(is_alone=True):
        if not _is_queued(folder, request):
            run, analysis = RunController(_request(spec, folder, say)).prepare()
            record = SubmissionRecord(
                run=run,
                folder=place_of(folder),
                request=request,
                versions=software.VERSIONS,
                job_name=re.sub(r"[^\w.-]", "_", str(file.options.get("job_name") or "simstudy")),
                logs=folder.seen_from_here(logs),
            )
            submission = Submission.begin(folder.submission, record, script, pickle.dumps(spec))
            # With nothing missing, one shard still checks the stored rows.
            shards = spec.shards_with_work(folder, analysis, run) or [1]
            _start(chain := Chain(folder, submission), shards)
            say(f"Submitted {len(shards):,} of {file.jobs:,} shards. You may log out.")
            with suppress(RunError):
                for line in held_back(chain.jobs(SHORT_WAIT_SECONDS)):
                    say(line)
        else:
            say("This study is already in the queue, so nothing was submitted.")
    return folder.path


def _request(spec: JobSpec, folder: Folder, say: Say) -> Request:
    return Request(
        spec.study,
        spec.origin,
        spec.asked,
        None,
        folder,
        on_one_runner,
        is_local=True,
        overrides=spec.overrides,
        interrupts=Interrupts(),
        say=say,
        quiet=True,
    )


def _is_queued(folder: Folder, request: str) -> bool:
    chain = Chain.of(folder)
    if not (chain and chain.may_have_jobs and chain.jobs()):
        return False
    if chain.submission.record.request != request:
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
        opened.manifest()  # This refuses a folder that is not ours.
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
            commands.cancel(chain.submission.cluster(), *sorted(ids, key=int, reverse=True))
        if time.monotonic() > deadline:
            raise RunError(f"job {jobs[0].id} is cancelled, but SLURM has yet to end it")
        time.sleep(1)
        jobs = chain.jobs()
    return count
