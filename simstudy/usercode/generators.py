"""Random generators that live outside a function's arguments: `np.random.*`, `random.*`, and
those that users keep in a global variable."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def shared_generator(index: int) -> Any:
    """The object behind `np.random.*` (0) or `random.*` (1)."""
    return (np.random.random.__self__, random.random.__self__)[index]  # type: ignore[attr-defined]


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


@contextmanager
def global_generators_kept() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
