"""Handing a study to SLURM, and taking it back."""

import pickle
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from simstudy import software
from simstudy.errors import InputError, RunError
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.execution.checks.changes import ChangeTracker
from simstudy.execution.controller import Request, RunController
from simstudy.execution.overrides import Overrides
from simstudy.execution.slurm import commands
from simstudy.execution.slurm.chain import SHORT_WAIT_SECONDS, Chain, held_back, path_checksum
from simstudy.execution.slurm.submission import Round, Submission, SubmissionRecord
from simstudy.model.values import digest
from simstudy.store.current import CurrentRows
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study
from simstudy.usercode.installed import installed_versions

JOB_MODULE = "simstudy.execution.slurm.job"
CANCEL_SECONDS = 120.0


@dataclass(frozen=True)
class JobSpec:
    """What `submit` leaves for its jobs. The first four fields are those of its `Request`.

    The study holds the text of its code and files, so no later edit reaches the jobs.
    """

    study: Study
    origin: Path | None
    asked: Assignment
    overrides: Overrides
    n_shards: int
    cores: int
    figures: bool

    def shards_with_work(self, rows: CurrentRows, submission: str) -> list[int]:
        """Return the shards that have rows to compute or to check. `submission` is a run's id."""
        study, by_scenario = self.study, defaultdict(list)
        for span in planning.missing_spans(rows, self.asked, [submission]):
            by_scenario[span.scenario].append(span.replications)
        due = ChangeTracker(study, rows, installed_versions()).rows_to_check()
        for scenario, some in due.groupby("scenario"):
            by_scenario[scenario].append(some["replication"].to_numpy(int))
        shards: set[int] = set()
        for scenario, turns in self.asked.turns(study.manifest, study.costs, self.n_shards):
            for replications in by_scenario[scenario]:
                shards.update(turns[np.unique(replications % self.n_shards)].tolist())
        return sorted(shards)


def submit_jobs(request: Request, cluster_file: Path, *, figures: bool) -> None:
    """Check the study's code, store the study, and queue the first round of jobs."""
    from simstudy.execution.slurm.cluster_file import read_cluster_file  # It imports Dask.

    study, asked, folder, say = request.study, request.asked, request.folder, request.say
    file = read_cluster_file(cluster_file)
    if file.kind != "slurm":
        raise InputError(
            f"`submit` needs SLURM. On {file.kind}, give the file to `run --cluster`, or start "
            "`run --shard I/N` from a job array"
        )
    script = file.job_script(JOB_MODULE, str(folder.path.resolve()))
    cores = int(file.options.get("processes") or file.options["cores"])
    spec = JobSpec(study, request.origin, asked, request.overrides, file.jobs, cores, figures)
    options = [asked.firsts.tolist(), ascii(script), file.jobs, cores, repr(spec.overrides)]
    checksum = digest([study.manifest.model_dump_json(), *options, figures])
    logs = Path(file.options.get("log_directory") or folder.logs).expanduser().resolve()
    if "\\" in str(logs):
        raise InputError(f"SLURM cannot write logs to {logs}, whose name has a backslash")
    commands.queue("")  # With no SLURM here, this fails before anything is written.
    with folder.writing(is_alone=True):
        if _is_queued(folder, checksum):
            say("This study is already in the queue, so nothing was submitted.")
            return
        run, rows = RunController(replace(request, quiet=True)).prepare()
        record = SubmissionRecord(
            run=run,
            folder=path_checksum(folder),
            request=checksum,
            versions=software.VERSIONS,
            job_name=re.sub(r"[^\w.-]", "_", str(file.options.get("job_name") or "simstudy")),
            logs=folder.seen_from_here(logs),
        )
        submission = Submission.begin(folder.submission, record, script, pickle.dumps(spec))
        # With nothing missing, one shard still checks the stored rows.
        shards = spec.shards_with_work(rows, run) or [1]
        _start(chain := Chain(folder, submission), shards)
        say(f"Submitted {len(shards):,} of {file.jobs:,} shards. You may log out.")
        with suppress(RunError):
            for line in held_back(chain.jobs(SHORT_WAIT_SECONDS)):
                say(line)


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
    first = Round(number=1, shards=shards, progress_before=0, fruitless_before=0)
    try:
        chain.submission.save_round(first)
        chain.start(first)
    except BaseException as error:
        with suppress(RunError):
            end_jobs(chain, f"The jobs could not be submitted. {error}")
        raise


def end_jobs(chain: Chain, why: str) -> int:
    if not chain.submission.ending():
        chain.submission.end(why)
    jobs = chain.jobs()
    count, deadline = len(jobs), time.monotonic() + CANCEL_SECONDS
    # A finaliser may have been submitting the next round just then.
    while jobs:
        if ids := {job.id for job in jobs if job.state != "COMPLETING"}:
            commands.cancel(chain.submission.cluster(), *sorted(ids, key=int, reverse=True))
        if time.monotonic() > deadline:
            raise RunError(f"job {jobs[0].id} is cancelled, but SLURM has yet to end it")
        time.sleep(1)
        jobs = chain.jobs()
    return count
