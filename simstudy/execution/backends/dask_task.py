"""The task that a Dask worker runs for each batch. It supervises a runner, like any back end.

Each worker thread borrows a `Supervisor`, which keeps its runner between the batches of a run.
"""

import asyncio
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from distributed import Status, get_worker
from distributed.utils import sync

from simstudy import software
from simstudy.errors import RunError
from simstudy.worker.messages import BatchUpdate
from simstudy.worker.supervisor import Supervisor

# An idle runner is closed after this long, since a killed driver cannot say that its run is over.
IDLE_SECONDS = 60.0

_CLOSING = (Status.closing, Status.closed, Status.failed)
_lock = threading.Lock()
_idle: dict[Supervisor, tuple[str, threading.Timer]] = {}
_ended: set[str] = set()


def compute(run_id: str, versions: dict[str, str], work: bytes) -> bytes:
    """Run a batch and return its last update. Earlier updates go to the driver as Dask events."""
    if mismatch := software.differences(versions):
        raise RuntimeError(f"the driver has {mismatch}")
    worker, attempt = get_worker(), uuid4().hex
    key = worker.get_current_task()

    def stop() -> bool:
        state = getattr(worker.state.tasks.get(key), "state", None)
        return run_id in _ended or state in ("cancelled", None) or worker.status in _CLOSING

    update = BatchUpdate(is_last=True)
    if stop():
        return pickle.dumps(update)
    batch, scenarios = pickle.loads(work)
    try:
        with _supervisor(run_id) as supervisor:
            for update in supervisor.run(batch, scenarios, batch.time_limit, stop):
                if not update.is_last:
                    worker.log_event(run_id, (key, attempt, pickle.dumps(update)))
    except RunError as error:
        update = BatchUpdate(is_last=True, problem=str(error))
    return pickle.dumps(update)


@contextmanager
def _supervisor(run_id: str) -> Iterator[Supervisor]:
    """Lend an idle supervisor of this run, or else a new one, so that each thread has its own."""
    with _lock:
        supervisor = next((each for each in _idle if _idle[each][0] == run_id), None)
        if supervisor:
            _idle.pop(supervisor)[1].cancel()
    if supervisor is None:
        worker = get_worker()
        # As a task's argument, the program would draw all tasks to the worker that got it first.
        program = sync(worker.loop, worker.scheduler.get_metadata, keys=[run_id])
        supervisor = Supervisor(pickle.loads(program))
    try:
        yield supervisor
    finally:
        with _lock:
            timer = threading.Timer(0 if run_id in _ended else IDLE_SECONDS, _close, [supervisor])
            timer.daemon = True
            _idle[supervisor] = run_id, timer
            timer.start()


def _close(supervisor: Supervisor) -> None:
    with _lock:
        entry = _idle.pop(supervisor, None)
    if entry:
        entry[1].cancel()
        supervisor.close()


async def end_run(run_id: str) -> None:
    """Have the run's batches return what has finished, and close its runners."""
    with _lock:
        _ended.add(run_id)
        ours = [each for each in _idle if _idle[each][0] == run_id]
    await asyncio.gather(*(asyncio.to_thread(_close, supervisor) for supervisor in ours))
