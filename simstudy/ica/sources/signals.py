"""Time signals. Each column starts at a random phase, and runs faster than the one before it."""

import numpy as np

from simstudy.functions import builtin
from simstudy.numeric import Array, Positive, Rng, Size

# Irrational, so that no column is a harmonic of another.
_SPEED_STEP = np.sqrt(2) / 2


def _turns(rng: Rng, size: Size, cycles: float, power: int = 1) -> Array:
    """Return each column's phase, from 0 to 1, at even times from 0 to 1."""
    time = np.arange(size[0])[:, None] / size[0]
    speeds = 1 + _SPEED_STEP * np.arange(size[1])
    return np.asarray((cycles * speeds * time**power + rng.random(size[1])) % 1)


@builtin(revision=1)
def sine(rng: Rng, size: Size, cycles: Positive = 7.0) -> Array:
    """A sine wave, with this many cycles in the first column."""
    return np.asarray(np.sin(2 * np.pi * _turns(rng, size, cycles)))


@builtin(revision=1)
def square(rng: Rng, size: Size, cycles: Positive = 11.0) -> Array:
    """A square wave between -1 and 1."""
    return np.where(_turns(rng, size, cycles) < 0.5, 1.0, -1.0)


@builtin(revision=1)
def sawtooth(rng: Rng, size: Size, cycles: Positive = 13.0) -> Array:
    """A ramp from -1 to 1, repeated."""
    return np.asarray(2 * _turns(rng, size, cycles) - 1)


@builtin(revision=1)
def chirp(rng: Rng, size: Size, cycles: Positive = 20.0) -> Array:
    """A sine wave whose frequency rises linearly from zero."""
    return np.asarray(np.sin(2 * np.pi * _turns(rng, size, cycles, power=2)))


@builtin(revision=1)
def brownian(rng: Rng, size: Size) -> Array:
    """Standard Brownian motion over times 0 to 1."""
    return np.asarray(rng.standard_normal(size).cumsum(axis=0) / np.sqrt(size[0]))
