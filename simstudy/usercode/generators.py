"""Global random generators: `np.random.*`, `random.*`, and those of other libraries."""

import hashlib
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np

from simstudy import private_api

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ORIGINAL_SEED = random.seed


def shared_generator(index: int) -> Any:
    """Return the object behind `np.random.*` (index 0) or `random.*` (index 1)."""
    return (np.random.random.__self__, random.random.__self__)[index]  # type: ignore[attr-defined]


def shared_index(value: object) -> int | None:
    return next((index for index in (0, 1) if value is shared_generator(index)), None)


def _is_numba_loaded() -> bool:
    return hasattr(sys.modules.get("numba"), "njit")


def global_states(*, with_numba: bool) -> list[object]:
    """Return a value for each global generator, which changes with each draw from it."""
    numpy_state = pickle.dumps(shared_generator(0).get_state(legacy=False))
    states = [numpy_state, shared_generator(1).getstate()]
    if with_numba and _is_numba_loaded() and private_api.can_reach_numba_generators():
        states += private_api.numba_states()
    return states


def _seed_numba(hashed: bytes) -> None:
    if private_api.can_reach_numba_generators():
        private_api.seed_numba(hashed[:16], hashed[16:])
    else:
        _compiled_seeder()(int.from_bytes(hashed[:4]), int.from_bytes(hashed[16:20]))


SEEDED_LIBRARIES = {"numba": "njit", "torch": "manual_seed", "polars": "set_random_seed"}
"""The libraries with a global generator of their own, each with a function that shows it loaded."""


def seed_library(name: str, seed: str) -> bool:
    """Seed one of SEEDED_LIBRARIES, if it is loaded. Returns whether it is."""
    if not (function := getattr(sys.modules.get(name), SEEDED_LIBRARIES[name], None)):
        return False
    hashed = hashlib.sha256(f"{seed}{name}".encode()).digest()
    if name == "numba":
        _seed_numba(hashed)
    else:
        function(int.from_bytes(hashed[:8]))
    return True


@cache
def _compiled_seeder() -> Any:
    """Return Numba's public way to seed: a compiled function that calls `seed`."""

    def compiled_with(seed_python: Any) -> Any:
        def seed(numpy_seed: int, python_seed: int) -> None:
            np.random.seed(numpy_seed)
            seed_python(python_seed)

        return sys.modules["numba"].njit("void(uint32, uint32)")(seed)

    # Numba knows only the `random.seed` that was there when it first compiled anything, and
    # `patches.entropy_from` replaces that function for a time.
    with suppress(Exception):
        return compiled_with(random.seed)
    return compiled_with(_ORIGINAL_SEED)


def reseed(generator: Any, seed: str) -> None:
    hashed = hashlib.sha256(seed.encode()).digest()
    if isinstance(generator, random.Random):
        generator.seed(int.from_bytes(hashed))
    elif isinstance(generator, np.random.RandomState):
        generator.seed(np.frombuffer(hashed, "<u4"))
    else:
        bits = generator.bit_generator
        bits.state = type(bits)(int.from_bytes(hashed)).state


def seed_globals(seed: str) -> None:
    reseed(shared_generator(0), seed + "numpy")
    reseed(shared_generator(1), seed + "random")


class LazyGlobals:
    """Seeds `np.random.*` and `random.*` only once the code has been seen to use them.

    Seeding costs more than a cheap replication. A use shows in the bytes of NumPy's state, and in
    one draw from Python's generator beside a twin.
    """

    def __init__(self) -> None:
        self._numpy = shared_generator(0)
        self._python = shared_generator(1)
        self._twin = random.Random(0)
        self._bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
        self._state: Any = private_api.numpy_state_view(self._bits)
        self._seeded_state = b""
        # With no view of its state, NumPy's generator is seeded for every call.
        self.is_numpy_used = self._state is None
        self.is_python_used = self._was_read = False

    def notice_read(self) -> None:
        self._was_read = True

    def seed(self, seed: str, *, everything: bool) -> None:
        """Seed the generators that are known to be used. The first call must seed `everything`."""
        if everything or self.is_numpy_used:
            reseed(self._numpy, seed + "numpy")
        if everything and not self.is_numpy_used:
            self._seeded_state = self._state.raw
        if everything or self.is_python_used:
            reseed(self._python, seed + "random")
        if everything and not self.is_python_used:
            reseed(self._twin, seed + "random")
        self._was_read = False

    def has_new_use(self) -> bool:
        """Mark the generators that a call has used for the first time. Returns whether any was."""
        is_new = False
        if not self.is_numpy_used and (self._was_read or self._state.raw != self._seeded_state):
            self.is_numpy_used = is_new = True
        if not self.is_python_used and (
            self._was_read or self._python.random() != self._twin.random()
        ):
            self.is_python_used = is_new = True
        return is_new


@contextmanager
def global_generators_kept() -> Iterator[None]:
    """Put the states of `np.random.*` and `random.*` back afterwards."""
    numpy_state = shared_generator(0).get_state(legacy=False)
    python_state = shared_generator(1).getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


@contextmanager
def torch_generator_kept() -> Iterator[None]:
    """Put PyTorch's global generator back afterwards, if that library is loaded."""
    torch = sys.modules.get("torch")
    with torch.random.fork_rng(devices=[]) if torch else nullcontext():
        yield
