"""From the options of `run` to a back end, and whether its workers are all on this machine."""

from functools import partial
from pathlib import Path
from typing import Any

from simstudy.errors import InputError
from simstudy.execution.backends.base import Backend
from simstudy.execution.backends.local import local_backend

MAX_WORKERS = 1024


def choose_backend(
    workers: int | None,
    client: Any = None,
    scheduler: str | Path | None = None,
    cluster: str | Path | None = None,
) -> tuple[Backend, bool]:
    if sum(option is not None for option in (workers, client, scheduler, cluster)) > 1:
        raise InputError("give only one of workers, scheduler, cluster and client")
    if workers is not None and workers not in range(MAX_WORKERS + 1):
        raise InputError(f"workers must be a whole number from 0 to {MAX_WORKERS}, not {workers}")
    if client is scheduler is cluster is None:
        return local_backend(workers), True
    # Imported here, since Dask takes a while to load and a local back end may do without it.
    from simstudy.execution.backends import clusters
    from simstudy.execution.slurm import cluster_file, worker_jobs

    if cluster is not None:
        file = cluster_file.read_cluster_file(Path(cluster))
        return partial(worker_jobs.on_batch_system, file), False
    if scheduler is not None:
        return partial(clusters.on_scheduler, clusters.contact_for(str(scheduler))), False
    return partial(clusters.on_client, client), False
