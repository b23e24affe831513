"""SLURM's commands, with only those options that every client of the last years has.

A site may have several clusters, each with job ids of its own. `sbatch` names the cluster that took
a job if it was asked for one, and each later command must be given that name. Empty text stands
for the cluster that the commands reach by default.
"""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from simstudy.errors import RunError

ANSWER_SECONDS = 60.0
TAIL_BYTES, TAIL_LINES = 2000, 12
# These variables say which SLURM to ask, and so are kept even inside a job.
_CONNECTION = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK")


class JobId(NamedTuple):
    number: str
    cluster: str

    @classmethod
    def parse(cls, text: str) -> "JobId":
        """Read `NUMBER` or `NUMBER;CLUSTER`, as sbatch and `str` write it."""
        number, _, cluster = text.partition(";")
        return cls(number, cluster)

    def __str__(self) -> str:
        return ";".join(filter(None, self))


@dataclass(frozen=True)
class QueuedJob:
    """A job, or one task of an array."""

    id: str
    """The id that sbatch gave, which all tasks of an array share."""
    task: str
    state: str
    reason: str
    name: str


def _call(*command: str, seconds: float = ANSWER_SECONDS, script: str = "") -> str:
    # SQUEUE_* and SCANCEL_* would filter the jobs, and a job's SLURM_* would pass on to new ones.
    dropped = ("SQUEUE_", "SCANCEL_", *["SLURM_"] * ("SLURM_JOB_ID" in os.environ))
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_CONNECTION) or not name.startswith(dropped)
    }
    try:
        answer = subprocess.run(
            command, input=script, capture_output=True, text=True, timeout=seconds, env=environment
        )
    except FileNotFoundError:
        raise RunError(f"there is no '{command[0]}' here; use the cluster's login node") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"{command[0]} does not answer; try again later") from error
    if answer.returncode:
        raise RunError(f"SLURM says: {answer.stderr.strip()}")
    return answer.stdout


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _own_jobs(cluster: str) -> list[str]:
    return [*_on(cluster), f"--user={psutil.Process().username()}"]


def queue(cluster: str, seconds: float = ANSWER_SECONDS) -> list[QueuedJob]:
    """Return the user's jobs that have not ended, or raise RunError after `seconds`."""
    options = [*_own_jobs(cluster), "--all", "--array", "--noheader", "--format=%F|%K|%T|%r|%j"]
    lines = _call("squeue", *options, seconds=seconds).splitlines()
    return [QueuedJob(*line.split("|", 4)) for line in lines if line.count("|") >= 4]


def submit(cluster: str, options: Iterable[str], script: str, *arguments: str) -> JobId:
    """Queue a job with the text `script`, which may name the cluster if `cluster` is empty."""
    command = ["sbatch", "--parsable", *_on(cluster), *options, "/dev/stdin", *arguments]
    # A site may print a notice before the id.
    return JobId.parse(_call(*command, script=script).split()[-1])


def cancel(cluster: str, *selection: str) -> None:
    """Cancel those of the user's jobs that some ids or options of scancel select."""
    _call("scancel", "--quiet", *_own_jobs(cluster), *selection)


def seconds_to_time_limit(job: JobId, seconds: float) -> int | None:
    """Return how long a running job has left, or None if it is preempted or has over an hour."""
    options = [*_on(job.cluster), f"--jobs={job.number}", "--all", "--noheader"]
    answer = _call("squeue", *options, "--Format=State,PreemptTime,TimeLeft", seconds=seconds)
    # A job that has passed its limit has an INVALID time left.
    found = re.search(r"^RUNNING +(?:N/A|None) +(?:(\d+):(\d+)|INVALID) *$", answer, re.MULTILINE)
    return 60 * int(found[1] or 0) + int(found[2] or 0) if found else None


def queued_among(
    jobs: Collection[JobId], seconds: float = ANSWER_SECONDS
) -> list[tuple[JobId, QueuedJob]]:
    """Return each task of `jobs` that has not ended, with its job. They may be on any clusters."""
    clusters = sorted({job.cluster for job in jobs})
    found = ((JobId(task.id, name), task) for name in clusters for task in queue(name, seconds))
    return [(job, task) for job, task in found if job in jobs]


def end_of_log(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").strip().splitlines()[-TAIL_LINES:]
    except OSError:
        return f"There is no {path}. The job never began, or its node cannot write there."
    return "\n  ".join([f"The end of {path}:", *(lines or ["(empty)"])])
