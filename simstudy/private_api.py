"""What we use of NumPy's and Numba's private parts to seed and watch a user's random generators.

Any release may change these. So each is tried out before its first use, by its effect and not by
its name alone, and its callers have a path that does without it. docs/architecture.md lists those
paths. A study of built-ins gives the same rows with none of them.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.random import bit_generator

Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]
# The state of NumPy's global generator is 624 words and the position in them.
_MT19937_BYTES = 625 * 4


@contextmanager
def _wrapped(name: str, wrap: Wrapper) -> Iterator[None]:
    original = getattr(bit_generator, name)
    setattr(bit_generator, name, wrap(original))
    try:
        yield
    finally:
        setattr(bit_generator, name, original)


def _entropy_from(draw: Callable[[], int | None]) -> AbstractContextManager[None]:
    return _wrapped("randbits", lambda system_bits: lambda size: draw() or system_bits(size))


def _seeds_noted(note: Callable[[object], None]) -> AbstractContextManager[None]:
    def wrap(to_words: Callable[..., Any]) -> Callable[..., Any]:
        def noting(seed: object) -> Any:
            note(seed)
            return to_words(seed)

        return noting

    return _wrapped("_coerce_to_uint32_array", wrap)


@cache
def can_supply_numpy_entropy() -> bool:
    """Whether `numpy_entropy_from` has its effect with this NumPy."""
    with suppress(Exception), _entropy_from(lambda: 7):
        return bool(np.random.SeedSequence().entropy == 7)
    return False


def numpy_entropy_from(draw: Callable[[], int | None]) -> AbstractContextManager[None]:
    """Seed the NumPy generators that are made with no seed from `draw`, unless it returns None."""
    return _entropy_from(draw) if can_supply_numpy_entropy() else nullcontext()


@cache
def can_note_numpy_seeds() -> bool:
    """Whether `numpy_seeds_noted` has its effect with this NumPy."""
    seeds: list[object] = []
    with suppress(Exception), _seeds_noted(seeds.append):
        np.random.default_rng(7)
        return 7 in seeds
    return False


def numpy_seeds_noted(note: Callable[[object], None]) -> AbstractContextManager[None]:
    """Tell `note` the seed of each NumPy generator that is made."""
    return _seeds_noted(note) if can_note_numpy_seeds() else nullcontext()


def numpy_state_view(bits: Any) -> "ctypes.Array[ctypes.c_char] | None":
    """Return the live bytes of a bit generator's state, or None if their layout is not known.

    Comparing them shows a draw far sooner than `bits.state` does.
    """
    with suppress(Exception):
        if type(bits) is np.random.MT19937:
            view = (ctypes.c_char * _MT19937_BYTES).from_address(bits.ctypes.state_address)
            state = bits.state["state"]
            if view.raw == np.array([*state["key"], state["pos"]], np.uint32).tobytes():
                return view
    return None


def _numba_generators() -> tuple[Any, tuple[int, int]]:
    """Return Numba's helper library, and the addresses of this thread's two generators."""
    helpers = sys.modules["numba._helperlib"]
    return helpers, (helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr())


def numba_states() -> list[object]:
    """Return the states of the generators behind `np.random.*` and `random.*` in compiled code."""
    helpers, addresses = _numba_generators()
    return [helpers.rnd_get_state(address) for address in addresses]


def seed_numba(numpy_seed: bytes, python_seed: bytes) -> None:
    """Seed those two generators. Numba's public way takes 32 bits, and has to be compiled."""
    helpers, (numpy_address, python_address) = _numba_generators()
    helpers.rnd_seed(numpy_address, numpy_seed)
    helpers.rnd_seed(python_address, python_seed)


@cache
def can_reach_numba_generators() -> bool:
    """Whether `numba_states` and `seed_numba` work. Numba must have been imported."""
    with suppress(Exception):
        states = []
        for seed in (b"same", b"else", b"same"):
            seed_numba(seed, seed)
            states.append(numba_states())
        return states[0] == states[2] != states[1]
    return False
