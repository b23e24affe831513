"""Keeping a number of worker jobs in a batch system's queue.

dask-jobqueue's `scale` logs a failed submission instead of raising it, and neither `scale` nor
`adapt` replaces an expired job of several workers. So its jobs are submitted from here.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any, Self

from simstudy.engine import slurm
from simstudy.errors import RunError

TEND_SECONDS = 1.0
QUEUE_POLL_SECONDS = 10.0
RETRY_SECONDS = 15.0
# Long enough for a crashed worker to be restarted inside its job.
SILENCE_SECONDS = 60.0
FALSE_STARTS = 3


@dataclass
class _Submitted:
    job: Any
    seen_at: float | None = None
    """When one of its workers was last connected, or had a reason not to be."""


def _slurm_states() -> dict[str, set[str]] | None:
    """Return the states of the user's jobs by id, or None if SLURM does not answer."""
    try:
        jobs = slurm.queue()
    except RunError:
        return None
    states: dict[str, set[str]] = {}
    for job in jobs:
        states.setdefault(job.id, set()).add(job.state)
    return states


class WorkerJobs:
    """It works in a thread of its own, since a busy batch system may take minutes to answer."""

    def __init__(self, cluster: Any, wanted: int, logs: Path, say: Callable[[str], None]) -> None:
        self._cluster, self._wanted, self._logs, self._say = cluster, wanted, logs, say
        self._submitted: dict[str, _Submitted] = {}
        self._numbers = count()
        self._false_starts = 0
        self._list_at = self._submit_at = 0.0
        self._has_been_accepted, self._refusals = False, set[str]()
        self._lock, self._has_ended = threading.Lock(), threading.Event()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_tending, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        with self._lock:
            for entry in self._submitted.values():
                self._cluster.sync(entry.job.close)

    @property
    def ids(self) -> list[str]:
        return [entry.job.job_id for entry in list(self._submitted.values())]

    def check(self) -> None:
        """Raise what has stopped the tending, if anything has."""
        if self._failure:
            raise self._failure

    def _keep_tending(self) -> None:
        try:
            while not self._has_ended.is_set():
                for name in self._ended_jobs():
                    self._unless_ended(self._retire, name)
                if len(self._submitted) < self._wanted and monotonic() > self._submit_at:
                    self._unless_ended(self._submit, f"job{next(self._numbers)}w")
                else:
                    self._has_ended.wait(TEND_SECONDS)
        except Exception as error:
            self._failure = error

    def _unless_ended(self, action: Callable[[str], None], name: str) -> None:
        with self._lock:
            if not self._has_ended.is_set():
                action(name)

    def _ended_jobs(self) -> list[str]:
        # A job's workers are called job7w, or job7w-0, job7w-1 and so on.
        workers = list(self._cluster.scheduler.workers.values())
        connected, now = {str(worker.name).partition("-")[0] for worker in workers}, monotonic()
        for name in connected & self._submitted.keys():
            self._submitted[name].seen_at, self._false_starts = now, 0
        silent = {k: entry for k, entry in self._submitted.items() if k not in connected}
        if not silent or now < self._list_at:
            return []
        is_slurm = self._cluster.job_cls.submit_command == "sbatch"
        queued = _slurm_states() if is_slurm else None
        self._list_at = monotonic() + QUEUE_POLL_SECONDS
        ended = []
        for name, entry in silent.items():
            states = {"RUNNING"} if queued is None else queued.get(entry.job.job_id)
            if states and "RUNNING" not in states:
                # It has been requeued or suspended, and keeps its place.
                entry.seen_at = entry.seen_at and now
            elif not states or now - (entry.seen_at or now) > SILENCE_SECONDS:
                ended.append(name)
        return ended

    def _submit(self, name: str) -> None:
        spec = self._cluster.new_spec

        async def start() -> Any:
            job = spec["cls"](self._cluster.scheduler_address, name=name, **spec["options"])
            if " " in str(self._logs) and getattr(job, "job_header", None):
                job.job_header = job.job_header.replace(str(self._logs), f'"{self._logs}"')
            await job.start()
            return _Submitted(job)

        try:
            self._submitted[name] = self._cluster.sync(start)
            self._has_been_accepted = True
        except FileNotFoundError:
            command = spec["cls"].submit_command
            raise RunError(f"cannot submit a worker job: there is no '{command}' here") from None
        except (OSError, RuntimeError, ValueError) as error:
            said = str(error).rpartition("stderr:")[2].strip() or str(error)
            # Once it has taken the same job, the file is sound and the refusal should pass.
            if not self._has_been_accepted:
                raise RunError(f"the batch system refused a worker job:\n{said}") from error
            if said not in self._refusals:
                self._say(f"The batch system refused a worker job, which is tried again:\n{said}")
            self._refusals.add(said)
            self._submit_at = monotonic() + RETRY_SECONDS

    def _retire(self, name: str) -> None:
        entry = self._submitted.pop(name)
        self._cluster.sync(entry.job.close)
        self._false_starts += entry.seen_at is None
        if self._false_starts >= max(FALSE_STARTS, self._wanted + 1):
            logs = sorted(self._logs.glob(f"*-{entry.job.job_id}.err"))
            tail = logs[0].read_text(errors="replace")[-1500:] if logs else f"See {self._logs}."
            raise RunError(f"worker jobs keep ending before their workers connect:\n{tail}")
        self._say(f"Job {entry.job.job_id} has ended; submitting another.")
