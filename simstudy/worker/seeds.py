"""The random streams: one for each seed, scenario, replication and purpose, and nothing else.

Making a SeedSequence costs more than a cheap replication. So its hash is computed here for many
replications at once, and a real one is made only for code that asks for it.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.typing import NDArray

DATA, SETUP = "data", "setup"
# Preparing fewer generators together takes longer than making each from its own SeedSequence.
FEWEST_AHEAD, MOST_AHEAD = 8, 256
Words = NDArray[np.uint32]


def _powers(start: int, factor: int, first: int, count: int) -> Words:
    exponents = range(first, first + count)
    return np.array([start * pow(factor, e, 2**32) % 2**32 for e in exponents], np.uint32)


# SeedSequence's hash constants. It uses 32 input constants before the replication's word.
_INPUT_CONSTANTS = _powers(0x43B0D7E5, 0x931E8875, 32, 21)
_OUTPUT_CONSTANTS = _powers(0x8B51F9DD, 0x58F38DED, 0, 9)
_POOL_FACTOR, _WORD_FACTOR = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


def _folded(words: Words) -> Words:
    folded: Words = words ^ (words >> np.uint32(16))
    return folded


def _hashed(words: Words, constants: Words) -> Words:
    return _folded((words ^ constants[:-1]) * constants[1:])


def _words(key: str) -> list[int]:
    # SeedSequence flattens its key to 32-bit words, so each part must have a fixed number of them.
    return [*map(int, np.frombuffer(hashlib.sha256(key.encode()).digest()[:16], "<u4"))]


class Streams:
    """The streams of one scenario's key and one purpose, which is DATA, SETUP or a method's key."""

    def __init__(
        self, seed: int, scenario: str, purpose: str, expected: Sequence[int] = ()
    ) -> None:
        """`expected` has the replications whose generators will be asked for, in rising order."""
        self._before = [seed % 2**32, seed >> 32, 0, 0, *_words(scenario)]
        self._after = _words(purpose)
        self._expected, self._last_prepared = expected, -1
        self._ready: dict[int, Generator] = {}

    def generator(self, replication: int) -> Generator:
        """Return a new generator. The next expected ones are made with it, in one go."""
        if replication > self._last_prepared:
            start = bisect_left(self._expected, replication)
            if len(numbers := self._expected[start : start + MOST_AHEAD]) >= FEWEST_AHEAD:
                self._prepare(numbers)
        return self._ready.pop(replication, None) or Generator(PCG64(self.sequence(replication)))

    def _prepare(self, replications: Sequence[int]) -> None:
        states = self._states(np.array(replications, np.uint32))
        self._ready = {
            replication: Generator(PCG64(_Deferred(self, replication, state)))
            for replication, state in zip(replications, states, strict=True)
        }
        self._last_prepared = replications[-1]

    def sequence(self, replication: int) -> SeedSequence:
        """Return what SeedSequence(seed, spawn_key=...) would give, from the same words."""
        return SeedSequence(np.array([*self._before, replication, *self._after], np.uint32))

    def _states(self, replications: Words) -> NDArray[np.uint64]:
        pool = SeedSequence(np.array(self._before, np.uint32)).pool
        for index, word in enumerate([replications[:, None], *np.array(self._after, np.uint32)]):
            hashed = _hashed(word, _INPUT_CONSTANTS[4 * index : 4 * index + 5])
            pool = _folded(_POOL_FACTOR * pool - _WORD_FACTOR * hashed)
        output = _hashed(np.tile(pool, 2), _OUTPUT_CONSTANTS)
        return output.astype("<u4").view("<u8").astype(np.uint64)


class _Deferred(SeedSequence):
    """Gives PCG64 its precomputed state, and makes the real SeedSequence for any other use."""

    def __init__(self, streams: Streams, replication: int, state: NDArray[np.uint64]) -> None:
        self._origin, self._unused = (streams, replication), [state]

    @cached_property
    def _real(self) -> SeedSequence:
        return self._origin[0].sequence(self._origin[1])

    def generate_state(self, *arguments: Any, **options: Any) -> Any:
        if self._unused:
            return self._unused.pop()
        return self._real.generate_state(*arguments, **options)

    def __repr__(self) -> str:
        return repr(self._real)

    def __reduce__(self) -> Any:
        return self._real.__reduce__()


for _name in ("entropy", "n_children_spawned", "pool", "pool_size", "spawn", "spawn_key", "state"):
    setattr(_Deferred, _name, property(attrgetter(f"_real.{_name}")))
