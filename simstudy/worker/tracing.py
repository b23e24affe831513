"""The RNG tracer, which tells a check what data a row saw and where its randomness came from.

It wraps the generator and the methods of a traced batch, and adds numbers to each row. Their keys
are one of the fields below and a stage, as in (USED_RNG, DRAWING).
"""

import zlib
from collections.abc import Mapping
from typing import Any

from simstudy import patches
from simstudy.functions import Function
from simstudy.model.batch import SETTING_UP
from simstudy.model.rows import Key, Row
from simstudy.usercode.generators import global_states
from simstudy.worker.digests import numbers_in, rough_bytes
from simstudy.worker.replication import Observer

RESULT = "result"
"""A checksum of the numbers that the stage returned."""
VARIETY = "variety"
"""How many different numbers are among the first that the stage returned."""
USED_RNG = "used_rng"
"""1 if the stage drew from its `rng`, and else 0."""
SEEDS = "seeds"
"""A checksum of the seeds of the generators that the stage made, or 0 if it made none."""
GLOBALS = "globals"
"""A checksum of the global generators that the stage moved, or 0 if it moved none."""
TRACE_FIELDS = (RESULT, VARIETY, USED_RNG, SEEDS, GLOBALS)


def _checksum(value: object) -> float:
    return 1.0 + zlib.crc32(value if isinstance(value, bytes) else repr(value).encode())


def _position(rng: Any) -> object:
    return rng.bit_generator.state, rng.bit_generator.seed_seq.n_children_spawned


class RngTracer(Observer):
    """Adds the trace to each row, and passes everything on to another observer."""

    def __init__(self, observer: Observer, now: Mapping[str, Any]) -> None:
        """`now` is `Program.now`, which holds the result of the scenario's setup."""
        self._observer, self._now = observer, now
        self._trace: dict[Key, float] = {}

    def wrap(self, stage: str, function: Function) -> Function:
        def traced(*arguments: Any) -> Any:
            seeds: list[object] = []
            position, states = _position(arguments[-1]), global_states(with_numba=True)
            with patches.seeds_noted(seeds.append):
                result = function(*arguments)
            arrays = list(numbers_in(result))
            moved = [state for state in global_states(with_numba=True) if state not in states]
            self._trace |= {
                (RESULT, stage): _checksum(b"".join(array.tobytes() for array in arrays)),
                (VARIETY, stage): len({x for array in arrays[:100] for x in array[:100].tolist()}),
                (USED_RNG, stage): float(_position(arguments[-1]) != position),
                (SEEDS, stage): _checksum(seeds) if seeds else 0.0,
                (GLOBALS, stage): _checksum(moved) if moved else 0.0,
            }
            return result

        return traced

    def begin(self, methods: tuple[int, ...], replication: int, stage: str) -> None:
        self._observer.begin(methods, replication, stage)

    def finish(self, row: Row) -> None:
        if "setup" in self._now:
            row.numbers[RESULT, SETTING_UP] = _checksum(rough_bytes(self._now["setup"]))
        row.numbers |= self._trace
        self._observer.finish(row)
