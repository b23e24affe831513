"""Someone else's Dask cluster, reached through a client, an address or a scheduler file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Client

from simstudy.errors import InputError, describe
from simstudy.execution.backends.base import Run
from simstudy.execution.backends.pool import Pool

CONNECT_SECONDS = 15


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
