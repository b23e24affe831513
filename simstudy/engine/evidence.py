"""What a probe's rows tell besides their values: the data, and where their randomness is from."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy import patches
from simstudy.engine.replication import Observer
from simstudy.experiment import Sample
from simstudy.functions import Function
from simstudy.model.rows import Row
from simstudy.usercode.generators import can_see_all_seeds, global_states

# Each is a diagnostic of a probe's rows, behind the name of the stage DRAWING or FITTING.
RESULT = ": a checksum of the numbers that it returned"
VARIETY = ": how many different numbers are among the first that it returned"
USED_RNG = ": whether it used its rng"
SEEDS = ": a checksum of the seeds of the generators that it made, or 0"
GLOBALS = ": a checksum of the global generators that it moved, or 0"
# It is 0 if a private part of NumPy or Numba has changed, so that SEEDS or GLOBALS may miss a seed.
SEES_SEEDS = "the seeds that it sets would show"
# A row that the supervisor made, for a crash or a timeout, lacks this one.
IS_WITNESSED = "it came to its end"
MAX_ITEMS = 10_000


def _numbers(value: object, depth: int = 0) -> Iterator[NDArray[Any]]:
    """Yield the arrays and fractions in `value`. Other things may be ids, or hold caches."""
    if isinstance(value, Sample):
        value = value.data
    if hasattr(value, "to_numpy") and hasattr(value, "select_dtypes"):
        value = value.select_dtypes(["number", "bool"])
    if isinstance(value, float | np.ndarray) or hasattr(value, "to_numpy"):
        if (array := np.asarray(value)).dtype.kind in "biufc":
            # Some libraries round otherwise when an array lies at another address.
            with np.errstate(all="ignore"):
                rounded = array.astype(np.float32) if array.dtype.kind == "f" else array
            yield rounded.ravel()
    elif isinstance(value, list | tuple | Mapping) and depth < 4:
        for item in list(value.values() if isinstance(value, Mapping) else value)[:MAX_ITEMS]:
            yield from _numbers(item, depth + 1)


def _checksum(value: object) -> float:
    return 1.0 + zlib.crc32(value if isinstance(value, bytes) else repr(value).encode())


def _position(rng: Any) -> object:
    return rng.bit_generator.state, rng.bit_generator.seed_seq.n_children_spawned


class Witness(Observer):
    """Adds the evidence to each row, and passes everything on to another observer."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._evidence: dict[str, float] = {}

    def wrap(self, stage: str, function: Function) -> Function:
        def witnessed(*arguments: Any) -> Any:
            seeds: list[object] = []
            position, states = _position(arguments[-1]), global_states(with_numba=True)
            with patches.seeds_noted(seeds.append):
                result = function(*arguments)
            arrays = list(_numbers(result))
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
        row.diagnostics = {IS_WITNESSED: 1.0, SEES_SEEDS: float(can_see_all_seeds())}
        row.diagnostics |= self._evidence
        self._observer.finish(row)
