"""Dask workers of our own, on this machine."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from simstudy import patches
from simstudy.execution.backends import dask_task
from simstudy.execution.backends.base import Run
from simstudy.execution.backends.pool import LOOPBACK_HTTP, OWN_CLUSTER_CONFIG, Pool


@contextmanager
def on_local_cluster(workers: int | None, run: Run) -> Iterator[Callable[[], None]]:
    with ExitStack() as stack:
        stack.enter_context(patches.spawning_cleanly())
        stack.enter_context(patches.tls_repaired())
        stack.enter_context(patches.many_open_files())
        stack.enter_context(dask.config.set(OWN_CLUSTER_CONFIG))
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
