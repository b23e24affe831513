"""Dask back ends with no batch system: worker processes of our own, or someone else's cluster."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from types import ModuleType
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from simstudy.engine import tls
from simstudy.engine.backends import Run
from simstudy.engine.pool import Pool
from simstudy.errors import InputError, describe

LOOPBACK_HTTP = "127.0.0.1:0"
CONNECT_SECONDS = 15
OWN_CLUSTER_CONFIG = {
    # A user's function may hold the GIL for long, and its worker is not dead for that.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


@contextmanager
def on_client(client: Any, run: Run) -> Iterator[Callable[[], None]]:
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
def on_scheduler(contact: dict[str, str], run: Run) -> Iterator[Callable[[], None]]:
    (named,) = contact.values()
    try:
        client = Client(**contact, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(f"cannot reach the scheduler at {named}: {describe(error)}") from error
    with client, on_client(client, run) as drain:
        yield drain


@contextmanager
def on_local_cluster(workers: int | None, run: Run) -> Iterator[Callable[[], None]]:
    with ExitStack() as stack:
        stack.enter_context(_spawning_cleanly())
        stack.enter_context(dask.config.set(OWN_CLUSTER_CONFIG))
        with _ctrl_c_blocked():
            cluster = LocalCluster(
                n_workers=min(workers or CPU_COUNT, run.queue.rows_left),
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=LOOPBACK_HTTP,
                worker_dashboard_address=LOOPBACK_HTTP,
                scheduler_kwargs={"dashboard": False},
                # Other users of this machine can reach loopback too.
                security=True,
                preload=[tls.__name__],
                # A worker near its limit pauses, and would hold its batches for ever.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        pool = Pool(run, client, is_ours=True, waiting_for="the local workers to restart")
        yield stack.enter_context(pool)


@contextmanager
def _spawning_cleanly() -> Iterator[None]:
    """Keep new processes from running the user's script again, and Dask's settings out of ours."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    stand_in = ModuleType("__main__")
    vars(stand_in).update(vars(main), __spec__=None, __file__=None)
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Workers started in here inherit the block, so that Ctrl-C reaches the driver alone."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it lifts the block.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
