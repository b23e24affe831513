"""The cluster file, which describes one job of a batch system."""

import inspect
import re
import shlex
import sys
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes
from pydantic import BaseModel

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
_SLURM_WORDS = {
    "array": "jobs",
    "cpus_per_task": "cores",
    "mem": "memory",
    "time": "walltime",
    "partition": "queue",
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

    def job_script(self, module: str, *arguments: str) -> str:
        """Return a script that asks for the file's resources, and runs `module` from this folder.

        The script's own arguments follow `arguments`.
        """
        job_class = self.cluster_class.job_cls
        wanted = set(_parameters_of(job_class.__mro__)) - {"security", "log_directory"}
        try:
            job = job_class(**{k: v for k, v in self.options.items() if k in wanted})
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.origin.where}: cannot set up the jobs: {error}") from error
        # The last line starts a Dask worker.
        before_worker = job.job_script().rstrip().rpartition("\n")[0]
        header, prologue = before_worker.split(job.job_header, 1)
        python = self.options.get("python") or dask.config.get(f"jobqueue.{self.kind}.python", None)
        command = shlex.join(["-P", "-m", module, *arguments])
        return (
            f"{header}{job.job_header}\ncd {shlex.quote(str(Path.cwd()))}{prologue}\n"
            f'exec {python or shlex.quote(sys.executable)} {command} "$@"\n'
        )


def read_cluster_file(path: Path) -> ClusterFile:
    require_extra("dask_jobqueue", "cluster")
    import dask_jobqueue

    root = read_yaml(path)
    given = root.mapping("'kind: slurm'")
    fields = {key.replace("-", "_"): node for key, node in given.items()}
    for key in fields.keys() & _SLURM_WORDS.keys():
        raise fields[key].error(f"write '{_SLURM_WORDS[key]}' for '{key}'")
    required = Node(fields, root.where).validated(_Required)
    if (kind := required.kind.lower()) not in KINDS:
        raise fields["kind"].error(unknown("kind", required.kind, KINDS))
    cluster_class = getattr(dask_jobqueue, KINDS[kind])
    known = _parameters_of([*cluster_class.job_cls.__mro__, *cluster_class.__mro__])
    refuse_unknown(fields, dict.fromkeys(["kind", "jobs", *known]), "option")
    with fields["memory"].blamed():
        megabytes = parse_bytes(required.memory) / 2**20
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
        options["job_extra_directives"] = _sge_directives(options, required.cores, megabytes)
    if kind == "moab" and not dask.config.get("jobqueue.moab.resource-spec", None):
        # dask-jobqueue would write PBS Pro's `select`, where Moab and Torque have `nodes`.
        options.setdefault("resource_spec", f"nodes=1:ppn={required.cores},mem={ceil(megabytes)}mb")
    return ClusterFile(
        root, kind, cluster_class, required.jobs, options | {"cores": required.cores}
    )


def _lsf_time(walltime: str) -> str:
    """Return a wall time as LSF takes it, in hours and minutes. Seconds are rounded up."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", walltime)):
        return walltime
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    hours, minutes = divmod((24 * days + hours) * 60 + minutes + ceil(seconds / 60), 60)
    return f"{hours}:{minutes:02}"


def _sge_directives(options: dict[str, Any], cores: int, megabytes: float) -> list[str]:
    """Ask for the cores and the memory, unless the file does so in its site's own words."""
    directives = list(options.get("job_extra_directives", []))
    stated = " ".join([*directives, str(options.get("resource_spec", ""))])
    if cores > 1 and "-pe" not in stated.split():
        directives.append(f"-pe smp {cores}")
    if not re.search(r"(mem|rss|h_data)\w*=", stated):
        # Memory is asked for by the slot.
        directives.append(f"-l mem_free={ceil(megabytes / cores)}M")
    return directives


def _parameters_of(owners: list[Any]) -> list[str]:
    return [
        name
        for owner in owners
        if owner.__module__.startswith("dask_jobqueue")
        for name, parameter in inspect.signature(owner.__init__).parameters.items()
        if name not in _NOT_OPTIONS and parameter.kind is not parameter.VAR_KEYWORD
    ]
