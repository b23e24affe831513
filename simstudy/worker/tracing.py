"""What a probe's rows tell besides their values: the data, and where their randomness is from."""

import zlib
from collections.abc import Mapping
from typing import Any

from simstudy import patches
from simstudy.functions import Function
from simstudy.model.batch import SETTING_UP
from simstudy.model.rows import Row
from simstudy.usercode.generators import global_states
from simstudy.worker.digests import numbers_in, rough_bytes
from simstudy.worker.replication import Observer

# Each is a diagnostic of a probe's rows, behind the name of its stage.
RESULT = ": a checksum of the numbers that it returned"
VARIETY = ": how many different numbers are among the first that it returned"
USED_RNG = ": whether it used its rng"
SEEDS = ": a checksum of the seeds of the generators that it made, or 0"
GLOBALS = ": a checksum of the global generators that it moved, or 0"
# A row that the supervisor made, for a crash or a timeout, lacks this one.
IS_WITNESSED = "it came to its end"


def _checksum(value: object) -> float:
    return 1.0 + zlib.crc32(value if isinstance(value, bytes) else repr(value).encode())


def _position(rng: Any) -> object:
    return rng.bit_generator.state, rng.bit_generator.seed_seq.n_children_spawned


class RngTracer(Observer):
    """Adds the evidence to each row, and passes everything on to another observer."""

    def __init__(self, observer: Observer, now: Mapping[str, Any]) -> None:
        """`now` is the program's, which has the setup."""
        self._observer, self._now = observer, now
        self._evidence: dict[str, float] = {}

    def wrap(self, stage: str, function: Function) -> Function:
        def witnessed(*arguments: Any) -> Any:
            seeds: list[object] = []
            position, states = _position(arguments[-1]), global_states(with_numba=True)
            with patches.seeds_noted(seeds.append):
                result = function(*arguments)
            arrays = list(numbers_in(result))
            moved = [state for state in global_states(with_numba=True) if state not in states]
            self._evidence |= {
                stage + RESULT: _checksum(b"".join(array.tobytes() for array in arrays)),
                stage + VARIETY: len({x for array in arrays[:100] for x in array[:100].tolist()}),
                stage + USED_RNG: float(_position(arguments[-1]) != position),
                stage + SEEDS: _checksum(seeds) if seeds else 0.0,
                stage + GLOBALS: _checksum(moved) if moved else 0.0,
            }
            return result

        return witnessed

    def begin(self, methods: tuple[int, ...], replication: int, stage: str) -> None:
        self._observer.begin(methods, replication, stage)

    def finish(self, row: Row) -> None:
        row.diagnostics[IS_WITNESSED] = 1.0
        if "setup" in self._now:
            row.diagnostics[SETTING_UP + RESULT] = _checksum(rough_bytes(self._now["setup"]))
        row.diagnostics |= self._evidence
        self._observer.finish(row)
