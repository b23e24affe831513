"""A batch of one scenario's replications. Every back end runs this same code."""

import ctypes
import platform
import threading
from dataclasses import dataclass, field
from time import perf_counter

from simstudy.engine.interrupts import Interrupts
from simstudy.engine.replication import replicator
from simstudy.numeric import Array
from simstudy.row import Row
from simstudy.study.grid import Scenario
from simstudy.study.model import Job

# Thread limits, warning filters and global seeds belong to the process, and someone else's
# worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()
_has_run: set[str] = set()


@dataclass(frozen=True, eq=False)
class Batch:
    index: int
    """The scenario's position in the study."""
    scenario: Scenario
    methods: tuple[int, ...]
    replications: Array
    time_limit: float = 0.0
    """It returns what it has after this long, so that a wrong guess at its cost does no harm."""
    deaths: int | None = None
    """Set once a worker was lost with it: how many have died since, running just this."""

    @property
    def n_rows(self) -> int:
        return len(self.methods) * len(self.replications)


@dataclass
class Outcome:
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    typical: bool = True
    """False if the time may include loading or compiling code."""


def run_batch(job: Job, batch: Batch, interrupts: Interrupts | None = None) -> Outcome:
    """With `interrupts`, a signal ends the batch at once, and what had finished is returned."""
    interrupts = interrupts or Interrupts()
    with _ONE_AT_A_TIME, replicator(job, batch.scenario, batch.methods) as replicate:
        keys = {job.methods[index].key for index in batch.methods}
        outcome = Outcome(typical=keys <= _has_run)
        _has_run.update(keys)
        started = perf_counter()
        with interrupts.cutting_short():
            for replication in batch.replications.tolist():
                rows = replicate.run(replication).rows
                # Numba or a user's `except:` may have turned the signal into a false result.
                interrupts.check()
                outcome.rows += rows
                outcome.seconds = perf_counter() - started
                if outcome.seconds > batch.time_limit:
                    break
    return outcome


def keep_freed_memory() -> None:
    """Stop glibc from handing each large array back to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 128 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)
