"""Workers as jobs of a batch system, with safe settings for dask-jobqueue."""

import logging
import re
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security

from simstudy import patches
from simstudy.errors import InputError
from simstudy.execution.backends.base import Run
from simstudy.execution.backends.clusters import LOOPBACK_HTTP, own_scheduler
from simstudy.execution.backends.pool import Pool
from simstudy.execution.slurm.cluster_file import ClusterFile
from simstudy.execution.slurm.worker_jobs import WorkerJobs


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
def on_batch_system(file: ClusterFile, run: Run) -> Iterator[Callable[[], None]]:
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
