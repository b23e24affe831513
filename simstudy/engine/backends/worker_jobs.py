"""Keeping a number of worker jobs in a batch system's queue.

dask-jobqueue's `scale` logs a failed submission instead of raising it, and neither `scale` nor
`adapt` replaces an expired job of several workers. So its jobs are submitted from here.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from simstudy.errors import RunError

TEND_SECONDS = 1.0
QUEUE_POLL_SECONDS = 10.0
# Long enough for a crashed worker to be restarted inside its job.
SILENCE_SECONDS = 60.0
FALSE_STARTS = 3
SUBMISSIONS_AT_ONCE = 10


@dataclass
class _Submitted:
    job: Any
    seen_at: float | None = None
    """When one of its workers was last connected."""


class WorkerJobs:
    def __init__(self, cluster: Any, wanted: int, logs: Path, say: Callable[[str], None]) -> None:
        self._cluster, self._wanted, self._logs, self._say = cluster, wanted, logs, say
        self._submitted: dict[str, _Submitted] = {}
        self._numbers = count()
        self._false_starts = 0
        self._tended_at = self._listed_at = 0.0

    def tend(self) -> None:
        if (now := monotonic()) - self._tended_at < TEND_SECONDS:
            return
        self._tended_at = now
        # A job's workers are called job7w, or job7w-0, job7w-1 and so on.
        workers = list(self._cluster.scheduler.workers.values())
        for name in {
            str(worker.name).partition("-")[0] for worker in workers
        } & self._submitted.keys():
            self._submitted[name].seen_at, self._false_starts = now, 0
        silent = {name: entry for name, entry in self._submitted.items() if entry.seen_at != now}
        queued = self._queued() if silent else None
        for name, entry in silent.items():
            has_left = queued is not None and entry.job.job_id not in queued
            if has_left or now - (entry.seen_at or now) > SILENCE_SECONDS:
                self._retire(name)
        for _ in range(min(self._wanted - len(self._submitted), SUBMISSIONS_AT_ONCE)):
            self._submit()

    def _queued(self) -> list[str] | None:
        """The ids in SLURM's queue, or None if that is not known just now."""
        is_slurm = self._cluster.job_cls.submit_command == "sbatch"
        if not is_slurm or monotonic() - self._listed_at < QUEUE_POLL_SECONDS:
            return None
        self._listed_at = monotonic()
        command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
        try:
            listing = subprocess.run(
                command, capture_output=True, text=True, timeout=30, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return listing.stdout.split()

    def _submit(self) -> None:
        name = f"job{next(self._numbers)}w"
        spec = self._cluster.new_spec

        async def start() -> None:
            job = spec["cls"](self._cluster.scheduler_address, name=name, **spec["options"])
            self._submitted[name] = _Submitted(job)
            await job.start()

        try:
            self._cluster.sync(start)
        except FileNotFoundError:
            command = spec["cls"].submit_command
            raise RunError(f"cannot submit a worker job: there is no '{command}' here") from None
        except (OSError, RuntimeError, ValueError) as error:
            said = str(error).rpartition("stderr:")[2].strip() or str(error)
            raise RunError(f"the batch system refused a worker job:\n{said}") from error

    def _retire(self, name: str) -> None:
        entry = self._submitted.pop(name)
        self._cluster.sync(entry.job.close)
        self._false_starts += entry.seen_at is None
        if self._false_starts >= max(FALSE_STARTS, self._wanted + 1):
            logs = sorted(self._logs.glob(f"*-{entry.job.job_id}.err"))
            tail = logs[0].read_text(errors="replace")[-1500:] if logs else f"See {self._logs}."
            raise RunError(f"worker jobs keep ending before their workers connect:\n{tail}")
        self._say(f"Job {entry.job.job_id} has ended; submitting another.")

    def cancel_all(self) -> None:
        for entry in self._submitted.values():
            self._cluster.sync(entry.job.close)
