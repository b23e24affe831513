"""A submission's jobs in SLURM's queue. A round is an array of shards, and then a finaliser."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from simstudy.errors import InputError, RunError
from simstudy.execution.slurm import commands
from simstudy.execution.slurm.commands import JobId, QueuedJob, end_of_log
from simstudy.execution.slurm.submission import Round, Submission
from simstudy.model.values import digest
from simstudy.store.folder import Folder

SHARD, FINALISER = "shard", "closing"
# SLURM sends USR1 this long before the time limit, or up to a minute sooner.
WARNING_SECONDS = 15
EARLIEST_WARNING_SECONDS = WARNING_SECONDS + 60
# A finaliser is an array of two. The second is a spare, for if the first dies before its end.
FINALISER_TASKS = (1, 2)
SHORT_WAIT_SECONDS = 10.0
_BEYOND_LIMITS = re.compile(r"Partition(Config|\w+Limit)|\w+Max\w+Per(Job|Node)\w*")


def path_checksum(folder: Folder) -> str:
    return digest(ascii(str(folder.path.resolve())))


class Chain:
    """The jobs of one submission. They are found by name, so a submitter's death loses none."""

    def __init__(self, folder: Folder, submission: Submission) -> None:
        self.folder, self.submission, record = folder, submission, submission.record
        self._prefix = f"{record.job_name}-{record.run[-6:]}-"
        self.logs = folder.path / record.logs

    @classmethod
    def of(cls, folder: Folder) -> Self | None:
        submission = Submission.find(folder.submission)
        return cls(folder, submission) if submission else None

    def name(self, number: int, role: str) -> str:
        return f"{self._prefix}round{number}-{role}"

    def log(self, number: int, role: str, task: int) -> Path:
        return self.logs / f"{self.name(number, role)}-{task}.log"

    @property
    def is_original_folder(self) -> bool:
        """Whether the folder is still the one that the jobs write to, and no copy of it."""
        return self.submission.record.folder == path_checksum(self.folder)

    @property
    def may_have_jobs(self) -> bool:
        return self.is_original_folder and not self.submission.ending()

    def jobs(self, seconds: float = commands.ANSWER_SECONDS) -> list[QueuedJob]:
        """Return the chain's jobs that have not ended, or raise RunError after `seconds`."""
        queued = commands.queue(self.submission.cluster(), seconds)
        return [job for job in queued if job.name.startswith(self._prefix)]

    def start(self, due: Round) -> None:
        """Submit those of a round's jobs that are not in the queue."""
        queued = {job.name: job.id for job in self.jobs()}
        if self.name(due.number, FINALISER) in queued:
            return
        array = queued.get(self.name(due.number, SHARD)) or self._submit(
            due.number, SHARD, _as_ranges(due.shards), f"--signal=B:USR1@{WARNING_SECONDS}"
        )
        try:
            self._submit_finaliser(due.number, FINALISER_TASKS, array)
        except RunError:
            if due.number == 1:
                raise
            # The finaliser that submits this round, and its spare, count towards a site's
            # MaxSubmitJobs. With no spares, the round needs no more places than the first had.
            self.cancel_spare(due.number - 1)
            self._submit_finaliser(due.number, FINALISER_TASKS[:1], array)

    def add_spare(self, number: int, after: str) -> None:
        """Queue a round's spare finaliser behind the job `after`, unless it is queued already."""
        name, spare = self.name(number, FINALISER), FINALISER_TASKS[-1]
        if not any(job.name == name and job.task == str(spare) for job in self.jobs()):
            self._submit_finaliser(number, (spare,), after)

    def cancel_spare(self, number: int) -> None:
        name = self.name(number, FINALISER)
        commands.cancel(self.submission.cluster(), "--state=PENDING", f"--name={name}")

    def _submit_finaliser(self, number: int, tasks: tuple[int, ...], after: str) -> None:
        one_by_one = f"{_as_ranges(list(tasks))}%1"
        options = f"--dependency=afterany:{after}", "--cpus-per-task=1"
        self._submit(number, FINALISER, one_by_one, *options)

    def _submit(self, number: int, role: str, tasks: str, *options: str) -> str:
        self.logs.mkdir(parents=True, exist_ok=True)
        pattern = f"{str(self.logs.resolve()).replace('%', '%%')}/%x-%a.log"
        ours = [
            f"--job-name={self.name(number, role)}",
            f"--array={tasks}",
            f"--output={pattern}",
            f"--error={pattern}",
            "--open-mode=append",
        ]
        arguments = self.submission.record.run, role, str(number)
        cluster = self.submission.cluster()
        job = commands.submit(cluster, [*ours, *options], self.submission.script(), *arguments)
        if job.cluster != cluster:
            self.submission.save_cluster(job.cluster)
        return job.number

    def failures(self, of: Round, jobs: list[QueuedJob]) -> list[str]:
        """Say which shards have ended badly, with the end of one's log. `jobs` are still queued."""
        queued = {job.task for job in jobs if job.name == self.name(of.number, SHARD)}
        ended = {k: v for k, v in self.submission.shard_states(of).items() if str(k) not in queued}
        lines = []
        for state, text in (("error", "Ended with an error"), ("cut off", "Cut off")):
            if shards := [shard for shard in ended if ended[shard] == state]:
                lines.append(f"{text} in round {of.number}: shard {_as_ranges(shards)}.")
                lines.append(end_of_log(self.log(of.number, SHARD, shards[0])))
        return lines


def held_back(jobs: list[QueuedJob]) -> list[str]:
    """Return a warning if SLURM holds the jobs for ever, since they are beyond its limits."""
    reasons = {job.reason for job in jobs if _BEYOND_LIMITS.fullmatch(job.reason)}
    return [
        f"SLURM holds the jobs back ({reason}). If `walltime`, `cores` or `memory` is beyond the "
        "partition's limits, they never start: cancel them, and lower that or name another `queue`."
        for reason in sorted(reasons)[:1]
    ]


def _as_ranges(numbers: list[int]) -> str:
    present = set(numbers)
    firsts = (number for number in numbers if number - 1 not in present)
    lasts = (number for number in numbers if number + 1 not in present)
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def refuse_if_submitted(folder: Folder) -> None:
    # Like the folder's lock this only saves repeated work, so it can do without SLURM's answer.
    with suppress(RunError):
        chain = Chain.of(folder)
        if chain and chain.may_have_jobs and chain.jobs(SHORT_WAIT_SECONDS):
            raise InputError(
                f"submitted jobs are using {folder.path}; wait for them, or end them with "
                "`simstudy cancel`"
            )


def jobs_of(folder: Folder, worker_jobs: Iterable[str]) -> tuple[list[QueuedJob], list[str]]:
    """Return a folder's jobs for `status`, and notes on them. `worker_jobs` are a run's, by id."""
    chain = Chain.of(folder)
    try:
        if chain and chain.may_have_jobs:
            jobs = sorted(chain.jobs(SHORT_WAIT_SECONDS), key=lambda job: int(job.id))
        else:
            ids = set(map(JobId.parse, worker_jobs))
            jobs = [task for _, task in commands.queued_among(ids, SHORT_WAIT_SECONDS)]
    except RunError as error:
        return [], [f"The jobs cannot be listed: {error}"]
    return jobs, _notes(chain, jobs) if chain else []


def _notes(chain: Chain, jobs: list[QueuedJob]) -> list[str]:
    """Say how a submission has ended, or what has gone wrong with its `jobs`."""
    submission, last = chain.submission, chain.submission.last_round()
    later = [run for run in chain.folder.runs.read() if not run["submitted_by"]][-1:]
    if [run["id"] for run in later] != [submission.record.run] and not jobs:
        return []  # A run has taken over since.
    if ending := submission.ending():
        return [ending]
    if not (chain.is_original_folder and last):
        return []
    finaliser_logs = [
        chain.log(number, FINALISER, task)
        for number in (last.number - 1, last.number)
        for task in FINALISER_TASKS
    ]
    logs = [end_of_log(log) for log in finaliser_logs if log.exists()][-1:]
    if not any(job.name.endswith(FINALISER) for job in jobs):
        gone = "No closing job is left, so no report will come. Submit the study again."
        return [gone, *(logs or chain.failures(last, jobs))]
    if any(job.name == chain.name(last.number, FINALISER) for job in jobs):
        return [*held_back(jobs), *chain.failures(last, jobs)]
    return logs  # The round has yet to be submitted.
