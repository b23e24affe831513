"""SLURM's commands."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from simstudy.errors import RunError

ANSWER_SECONDS = 60.0
# These say which SLURM to ask. Its other variables describe the job that we are running in.
_CONNECTION = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class QueuedJob:
    """A job, or one task of an array."""

    id: str
    """It is the one that sbatch gave."""
    task: str
    state: str
    reason: str
    name: str


def _call(*command: str, seconds: float = ANSWER_SECONDS, script: str = "") -> str:
    # The other two kinds of variable would filter the jobs.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_CONNECTION) or not name.startswith(("SLURM_", "SQUEUE_", "SCANCEL_"))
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


def queue(seconds: float = ANSWER_SECONDS) -> list[QueuedJob]:
    """Return the user's jobs that have not ended, or raise RunError after `seconds`."""
    options = ["--me", "--all", "--array", "--noheader", "--format=%F|%K|%T|%r|%j"]
    lines = _call("squeue", *options, seconds=seconds).splitlines()
    return [QueuedJob(*line.split("|", 4)) for line in lines if line.count("|") >= 4]


def submit(options: Iterable[str], script: str, *arguments: str) -> str:
    """Return the id of a new job, whose script has the text `script`."""
    answer = _call("sbatch", "--parsable", *options, "/dev/stdin", *arguments, script=script)
    # A site may print a notice before it.
    return answer.split()[-1].partition(";")[0]


def cancel(*selection: str) -> None:
    _call("scancel", "--quiet", *selection)
