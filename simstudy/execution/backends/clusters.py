"""Back ends on Dask: our own workers on this machine, or a cluster that is already running."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from simstudy import patches
from simstudy.errors import InputError, describe
from simstudy.execution.backends import dask_task
from simstudy.execution.backends.base import RunContext
from simstudy.execution.backends.pool import Pool

CONNECT_SECONDS = 15
LOOPBACK_HTTP = "127.0.0.1:0"
_OWN_CLUSTER_CONFIG = {
    # No study's code runs in a worker, so a worker that is silent this long is lost.
    "distributed.scheduler.worker-ttl": "30s",
    # The queue counts lost workers, so Dask must not retry a task by itself.
    "distributed.scheduler.allowed-failures": 0,
    # With Dask's default, a nanny is closed for good if its worker takes long to restart.
    "distributed.deploy.lost-worker-timeout": "365d",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


@contextmanager
def own_scheduler() -> Iterator[None]:
    """Prepare this process to run a Dask scheduler, and the workers that it starts."""
    with dask.config.set(_OWN_CLUSTER_CONFIG), patches.tls_repaired(), patches.many_open_files():
        yield


@contextmanager
def on_local_cluster(workers: int | None, run: RunContext) -> Iterator[Callable[[], None]]:
    with patches.spawning_cleanly(), own_scheduler(), ExitStack() as stack:
        with patches.stop_signals_blocked():
            cluster = LocalCluster(
                n_workers=min(workers or CPU_COUNT, run.most_workers),
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=LOOPBACK_HTTP,
                scheduler_kwargs={"dashboard": False},
                # Other users of this machine can reach loopback too.
                security=True,
                preload=[patches.__name__, dask_task.__name__],
                # A worker near its limit pauses, and would hold its batches for ever.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        pool = Pool(run, client, is_ours=True, waiting_for="the local workers to restart")
        yield stack.enter_context(pool)


@contextmanager
def on_client(client: Any, run: RunContext) -> Iterator[Callable[[], None]]:
    waiting_for = f"a usable worker to join the scheduler at {client.scheduler.address}"
    with Pool(run, client, is_ours=False, waiting_for=waiting_for) as drain:
        yield drain


def contact_for(scheduler: str) -> dict[str, str]:
    if Path(scheduler).is_file():
        return {"scheduler_file": scheduler}
    if not scheduler.rpartition(":")[2].isdigit():
        raise InputError(
            f"there is no scheduler file '{scheduler}', and that is no tcp://HOST:PORT"
        )
    return {"address": scheduler}


@contextmanager
def on_scheduler(contact: dict[str, str], run: RunContext) -> Iterator[Callable[[], None]]:
    (named,) = contact.values()
    try:
        client = Client(**contact, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(f"cannot reach the scheduler at {named}: {describe(error)}") from error
    with client, on_client(client, run) as drain:
        yield drain
