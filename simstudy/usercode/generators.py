"""Random generators that live outside a function's arguments: `np.random.*`, `random.*`, and
those that users keep in a global variable."""

import ctypes
import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# Its state is 624 words and the position in them.
_MT19937_BYTES = 625 * 4


def shared_generator(index: int) -> Any:
    """The object behind `np.random.*` (0) or `random.*` (1)."""
    return (np.random.random.__self__, random.random.__self__)[index]  # type: ignore[attr-defined]


def shared_index(value: object) -> int | None:
    return next((index for index in (0, 1) if value is shared_generator(index)), None)


def global_states(*, with_numba: bool) -> list[object]:
    """Return a value for each global generator, which changes with each draw from it."""
    _, words, *rest = shared_generator(0).get_state()
    states = [(words.tobytes(), rest), shared_generator(1).getstate()]
    if with_numba and (numba := sys.modules.get("numba._helperlib")):
        pointers = numba.rnd_get_np_state_ptr(), numba.rnd_get_py_state_ptr()
        states += map(numba.rnd_get_state, pointers)
    return states


def seed_numba(seed: str) -> bool:
    """Seed the generators of compiled code, if Numba is loaded. Returns whether it is."""
    if numba := sys.modules.get("numba._helperlib"):
        hashed = hashlib.sha256(f"{seed}numba".encode()).digest()
        numba.rnd_seed(numba.rnd_get_np_state_ptr(), hashed[:16])
        numba.rnd_seed(numba.rnd_get_py_state_ptr(), hashed[16:])
    return numba is not None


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
        self._state = (ctypes.c_char * _MT19937_BYTES).from_address(self._bits.ctypes.state_address)
        self._seeded_state = b""
        self.is_numpy_used = self.is_python_used = self._was_read = False

    def notice_read(self) -> None:
        self._was_read = True

    def seed(self, seed: str, *, everything: bool) -> None:
        """Seed those in use. The first call must ask for `everything`."""
        if everything or self.is_numpy_used:
            reseed(self._numpy, seed + "numpy")
            self._seeded_state = self._state.raw
        if everything or self.is_python_used:
            reseed(self._python, seed + "random")
        if everything and not self.is_python_used:
            reseed(self._twin, seed + "random")
        self._was_read = False

    def has_new_use(self) -> bool:
        """Whether one has been used for the first time."""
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
    numpy_state, python_state = shared_generator(0).get_state(), shared_generator(1).getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
