"""From the options of `run` to a back end."""

from functools import partial
from pathlib import Path
from typing import Any

from simstudy.errors import InputError
from simstudy.execution.backends.automatic import on_this_machine
from simstudy.execution.backends.base import Backend
from simstudy.execution.backends.single import on_one_runner

MAX_WORKERS = 1024


def choose(
    workers: int | None, client: Any, scheduler: str | Path | None, cluster: str | Path | None
) -> Backend:
    if sum(option is not None for option in (workers, client, scheduler, cluster)) > 1:
        raise InputError("give only one of workers, scheduler, cluster and client")
    if workers is not None and workers not in range(MAX_WORKERS + 1):
        raise InputError(f"workers must be a whole number from 0 to {MAX_WORKERS}, not {workers}")
    if workers == 0:
        return on_one_runner
    if workers is client is scheduler is cluster is None:
        return on_this_machine
    # Imported here, since Dask takes a while to load and the two above may do without it.
    from simstudy.execution.backends import local, running_cluster
    from simstudy.execution.slurm import cluster_file, jobqueue_backend

    if cluster is not None:
        return partial(
            jobqueue_backend.on_batch_system, cluster_file.read_cluster_file(Path(cluster))
        )
    if scheduler is not None:
        return partial(running_cluster.on_scheduler, running_cluster.contact_for(str(scheduler)))
    if client is not None:
        return partial(running_cluster.on_client, client)
    return partial(local.on_local_cluster, workers)
