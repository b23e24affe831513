"""Workers as jobs of a batch system: the cluster file, and safe settings for dask-jobqueue."""

import inspect
import logging
import re
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes
from distributed import Client, Security
from pydantic import BaseModel

from simstudy import patches
from simstudy.engine.backends.base import Run
from simstudy.engine.backends.pool import LOOPBACK_HTTP, OWN_CLUSTER_CONFIG, Pool
from simstudy.engine.backends.worker_jobs import WorkerJobs
from simstudy.errors import InputError, require_extra, unknown
from simstudy.numeric import Count
from simstudy.studyfile.nodes import Node, refuse_unknown
from simstudy.studyfile.yamlfile import read_yaml

KINDS = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
_NOT_OPTIONS = {
    "self",
    "scheduler",
    "name",
    "n_workers",
    "job_cls",
    "loop",
    "asynchronous",
    "host",
    "dashboard_address",
}
_LISTS = ("job_script_prologue", "job_extra_directives", "job_directives_skip", "worker_extra_args")


class _Required(BaseModel):
    kind: str
    cores: Count
    memory: str
    jobs: Count = 1


@dataclass(frozen=True)
class ClusterFile:
    origin: Node
    kind: str
    cluster_class: Any
    jobs: int
    options: dict[str, Any]


def read_cluster_file(path: Path) -> ClusterFile:
    require_extra("dask_jobqueue", "cluster")
    import dask_jobqueue

    root = read_yaml(path)
    given = root.mapping("'kind: slurm'")
    fields = {key.replace("-", "_"): node for key, node in given.items()}
    required = Node(fields, root.where).validated(_Required)
    if (kind := required.kind.lower()) not in KINDS:
        raise fields["kind"].error(unknown("kind", required.kind, KINDS))
    cluster_class = getattr(dask_jobqueue, KINDS[kind])
    refuse_unknown(fields, ["kind", "jobs", *_options_of(cluster_class)], "option")
    options = {key: node.plain() for key, node in fields.items() if key not in ("kind", "jobs")}
    for key in fields.keys() & _LISTS:
        if (kind, key) == ("htcondor", "job_extra_directives"):
            directives = fields[key].mapping("'request_gpus: 1'").items()
            options[key] = {name: str(item.as_text().value) for name, item in directives}
        else:
            options[key] = [str(item.as_text().value) for item in fields[key].listed()]
    for key in fields.keys() & {"walltime", "queue", "account", "project"}:
        options[key] = fields[key].as_text().value
    if kind == "lsf" and "walltime" in options:
        options["walltime"] = _lsf_time(str(options["walltime"]))
    if kind == "sge":
        with fields["memory"].blamed():
            options["job_extra_directives"] = _sge_directives(options, required)
    return ClusterFile(
        root, kind, cluster_class, required.jobs, options | {"cores": required.cores}
    )


def _lsf_time(walltime: str) -> str:
    """LSF takes [hour:]minute, so a time with seconds is rounded up to that."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", walltime)):
        return walltime
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    hours, minutes = divmod((24 * days + hours) * 60 + minutes + ceil(seconds / 60), 60)
    return f"{hours}:{minutes:02}"


def _sge_directives(options: dict[str, Any], required: _Required) -> list[str]:
    """Ask for the cores and the memory, unless the file does so in its site's own words."""
    directives = list(options.get("job_extra_directives", []))
    stated = " ".join([*directives, str(options.get("resource_spec", ""))])
    if required.cores > 1 and "-pe" not in stated.split():
        directives.append(f"-pe smp {required.cores}")
    if not re.search(r"(mem|rss|h_data)\w*=", stated):
        # Memory is asked for by the slot.
        directives.append(
            f"-l mem_free={ceil(parse_bytes(required.memory) / required.cores / 2**20)}M"
        )
    return directives


def _options_of(cluster_class: Any) -> list[str]:
    owners = [*cluster_class.__mro__, *cluster_class.job_cls.__mro__]
    return [
        name
        for owner in owners
        if owner.__module__.startswith("dask_jobqueue")
        for name, parameter in inspect.signature(owner.__init__).parameters.items()
        if name not in _NOT_OPTIONS and parameter.kind is not parameter.VAR_KEYWORD
    ]


@contextmanager
def _temporary_keys(shared: Path) -> Iterator[Security]:
    """In a folder that the jobs can see, and that only the user can enter."""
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
        arguments += ["--host", "`hostname`"]  # Or else they would listen on every interface.
    options["worker_extra_args"] = [*arguments, *own]
    options["scheduler_options"] = scheduler
    defaults = {"processes": options["cores"], "job_name": "simstudy", "log_directory": str(logs)}
    return defaults | {"silence_logs": logging.CRITICAL} | options


@contextmanager
def on_batch_system(file: ClusterFile, run: Run) -> Iterator[Callable[[], None]]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(OWN_CLUSTER_CONFIG))
        stack.enter_context(patches.tls_repaired())
        stack.enter_context(patches.many_open_files())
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
        pool = Pool(run, client, is_ours=True, waiting_for=waiting_for, tend=jobs.check)
        yield stack.enter_context(pool)
