"""A random stream for each seed, scenario, replication and purpose. Nothing else has a say."""

import hashlib
from functools import lru_cache

import numpy as np

DATA = "data"


@lru_cache(maxsize=4096)
def _words(key: str) -> tuple[int, ...]:
    # SeedSequence flattens its key to 32-bit words, so each part must have a fixed number of them.
    return tuple(np.frombuffer(hashlib.sha256(key.encode()).digest()[:16], "<u4").tolist())


def stream(seed: int, scenario: str, replication: int, purpose: str) -> np.random.Generator:
    """`scenario` is its key; `purpose` is DATA or a method's key."""
    # The words that SeedSequence(seed, spawn_key=...) would assemble, several times more slowly.
    words = [seed % 2**32, seed >> 32, 0, 0, *_words(scenario), replication, *_words(purpose)]
    return np.random.Generator(np.random.PCG64(np.array(words, np.uint32)))
