"""A batch of one scenario's replications. Every back end runs this same code."""

import threading
from dataclasses import dataclass, field
from time import perf_counter

from simstudy.engine.interrupts import Interrupts
from simstudy.engine.replication import replicator
from simstudy.model.batch import Batch
from simstudy.model.rows import Row
from simstudy.model.values import Scenario
from simstudy.usercode.program import Program

# Thread limits, warning filters and global seeds belong to the process, and someone else's
# worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()
_has_run: set[str] = set()


@dataclass
class Outcome:
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    typical: bool = True
    """False if the time may include loading or compiling code."""


def run_batch(
    program: Program, scenario: Scenario, batch: Batch, interrupts: Interrupts | None = None
) -> Outcome:
    """With `interrupts`, a signal ends the batch at once, and what had finished is returned."""
    interrupts = interrupts or Interrupts()
    with _ONE_AT_A_TIME, replicator(program, scenario, batch.methods) as replicate:
        keys = {program.methods[index].key for index in batch.methods}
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
