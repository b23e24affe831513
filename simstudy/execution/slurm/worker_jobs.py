"""The back end of `run --cluster`: Dask workers as jobs of a batch system, through dask-jobqueue.

dask-jobqueue's `scale` logs a failed submission instead of raising it, and neither `scale` nor
`adapt` replaces an expired job of several workers. So its jobs are submitted from here. On SLURM it
only writes their scripts, since it would cancel them on the default cluster whichever they are on.
"""

import logging
import re
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any, Self

import dask.config
from distributed import Client, Security

from simstudy import patches
from simstudy.errors import InputError, RunError
from simstudy.execution.backends.base import RunContext
from simstudy.execution.backends.clusters import LOOPBACK_HTTP, own_scheduler
from simstudy.execution.backends.pool import Pool
from simstudy.execution.slurm import commands
from simstudy.execution.slurm.cluster_file import ClusterFile
from simstudy.execution.slurm.commands import JobId, end_of_log

TEND_SECONDS = 1.0
QUEUE_POLL_SECONDS = 10.0
RETRY_SECONDS = 15.0
# A job with no worker for this long is replaced. A crashed worker restarts sooner.
SILENCE_SECONDS = 60.0
FALSE_STARTS = 3


@dataclass
class _Submitted:
    id: JobId
    cancel: Callable[[], None]
    seen_at: float | None = None
    """When one of the job's workers was last connected, or the job was last suspended."""


def _cancel_on_slurm(job: JobId) -> None:
    with suppress(RunError):  # Workers that lose their scheduler give up by themselves.
        commands.cancel(job.cluster, job.number)


class WorkerJobs:
    """Replaces worker jobs as they end, in a thread, since a batch system may be slow to answer."""

    def __init__(self, cluster: Any, wanted: int, logs: Path, say: Callable[[str], None]) -> None:
        self._cluster, self._wanted, self._logs, self._say = cluster, wanted, logs, say
        self._submitted: dict[str, _Submitted] = {}
        self._is_slurm = cluster.job_cls.submit_command == "sbatch"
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
                entry.cancel()

    @property
    def ids(self) -> list[str]:
        return [str(entry.id) for entry in list(self._submitted.values())]

    def check(self) -> None:
        """Raise the error that has stopped the thread, if one has."""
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
        ids, queued = {entry.id for entry in silent.values()}, None
        with suppress(RunError):  # Without SLURM's answer, only a job's silence tells.
            queued = commands.queued_among(ids) if self._is_slurm else None
        self._list_at = monotonic() + QUEUE_POLL_SECONDS
        ended = []
        for name, entry in silent.items():
            states = (
                {"RUNNING"} if queued is None else {t.state for j, t in queued if j == entry.id}
            )
            if states and "RUNNING" not in states:
                # The job has been requeued or suspended, and keeps its place.
                entry.seen_at = entry.seen_at and now
            elif not states or now - (entry.seen_at or now) > SILENCE_SECONDS:
                ended.append(name)
        return ended

    def _start(self, name: str) -> _Submitted:
        cluster = self._cluster

        async def make() -> Any:
            spec = cluster.new_spec
            return spec["cls"](cluster.scheduler_address, name=name, **spec["options"])

        job = cluster.sync(make)
        if " " in str(self._logs) and getattr(job, "job_header", None):
            job.job_header = job.job_header.replace(str(self._logs), f'"{self._logs}"')
        if self._is_slurm:
            job_id = commands.submit("", [], job.job_script())
            return _Submitted(job_id, partial(_cancel_on_slurm, job_id))
        cluster.sync(job.start)
        return _Submitted(JobId(job.job_id, ""), partial(cluster.sync, job.close))

    def _submit(self, name: str) -> None:
        try:
            self._submitted[name] = self._start(name)
            self._has_been_accepted = True
        except FileNotFoundError:
            command = self._cluster.job_cls.submit_command
            raise RunError(f"cannot submit a worker job: there is no '{command}' here") from None
        except (OSError, RuntimeError, ValueError) as error:
            said = str(error).rpartition("stderr:")[2].strip() or str(error)
            # If the same job was accepted before, the cluster file is sound, so try again later.
            if not self._has_been_accepted:
                raise RunError(f"the batch system refused a worker job:\n{said}") from error
            if said not in self._refusals:
                self._say(f"The batch system refused a worker job, which is tried again:\n{said}")
            self._refusals.add(said)
            self._submit_at = monotonic() + RETRY_SECONDS

    def _retire(self, name: str) -> None:
        entry = self._submitted.pop(name)
        entry.cancel()
        self._false_starts += entry.seen_at is None
        if self._false_starts >= max(FALSE_STARTS, self._wanted + 1):
            logs = sorted(self._logs.glob(f"*-{entry.id.number}.err"))
            tail = end_of_log(logs[0]) if logs else f"See {self._logs}."
            raise RunError(f"worker jobs keep ending before their workers connect:\n{tail}")
        self._say(f"Job {entry.id.number} has ended; submitting another.")


@contextmanager
def _temporary_keys(shared: Path) -> Iterator[Security]:
    """Make TLS keys in a folder that the jobs can see, and that only the user can enter."""
    made = Security.temporary()
    with tempfile.TemporaryDirectory(prefix=".simstudy-keys-", dir=shared.absolute()) as folder:
        files: dict[str, str] = {}
        for kind, text in (("key", made.tls_worker_key), ("cert", made.tls_worker_cert)):
            path = Path(folder, f"{kind}.pem")
            path.touch(0o600)
            path.write_text(text)
            files |= {f"tls_{role}_{kind}": str(path) for role in ("client", "scheduler", "worker")}
        yield Security(require_encryption=True, tls_ca_file=files["tls_worker_cert"], **files)


def _with_defaults(file: ClusterFile, logs: Path, stack: ExitStack) -> dict[str, Any]:
    options = dict(file.options)
    shared = Path(options.get("shared_temp_directory") or Path.home()).expanduser()
    is_secure = options.get("security") is not False
    options["security"] = stack.enter_context(_temporary_keys(shared)) if is_secure else None
    scheduler = {"dashboard_address": LOOPBACK_HTTP, "dashboard": False}
    scheduler |= options.get("scheduler_options") or {}
    interface = options.get("interface") or dask.config.get(f"jobqueue.{file.kind}.interface", None)
    if not (interface or {"host", "interface"} & scheduler.keys()):
        scheduler["host"] = socket.gethostname()
    # The batch system enforces memory; a Dask worker near its limit would pause for ever.
    arguments = ["--dashboard-address", LOOPBACK_HTTP, "--no-dashboard", "--memory-limit", "0"]
    arguments += ["--preload", patches.__name__, "--preload-nanny", patches.__name__]
    own = options.get("worker_extra_args", [])
    if not (interface or re.search("--(host|interface|listen-address)", " ".join(own))):
        arguments += ["--host", "`hostname`"]  # By default they listen on every interface.
    options["worker_extra_args"] = [*arguments, *own]
    options["scheduler_options"] = scheduler
    defaults = {"processes": options["cores"], "job_name": "simstudy", "log_directory": str(logs)}
    return defaults | {"silence_logs": logging.CRITICAL} | options


@contextmanager
def on_batch_system(file: ClusterFile, run: RunContext) -> Iterator[Callable[[], None]]:
    with own_scheduler(), ExitStack() as stack:
        try:
            options = _with_defaults(file, run.logs.absolute(), stack)
            cluster = stack.enter_context(file.cluster_class(**options))
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{file.origin.where}: cannot set up the cluster: {error}") from error
        client = stack.enter_context(Client(cluster, set_as_default=False))
        jobs = WorkerJobs(cluster, file.jobs, Path(options["log_directory"]), run.say)
        stack.enter_context(jobs)
        waiting_for = (
            f"{file.kind} to start a worker job and for it to reach {cluster.scheduler_address}; "
            f"the jobs' logs are in {options['log_directory']}"
        )

        def tend() -> None:
            jobs.check()
            run.worker_jobs = jobs.ids

        pool = Pool(run, client, is_ours=True, waiting_for=waiting_for, tend=tend)
        yield stack.enter_context(pool)
