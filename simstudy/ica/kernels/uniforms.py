"""The numbers of `Generator.random` in three quarters of the time, by two steps at once."""

from math import prod
from typing import Any

import numpy as np

from simstudy.ica.kernels.compiling import compiled, inlined
from simstudy.ica.kernels.vectors import high_product
from simstudy.numeric import Array, Rng

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# Below this, handing the state over takes longer than it saves.
FEWEST = 16_384


@inlined
def _stepped(high: Any, low: Any, factor: Any, addend: Any) -> tuple[Any, Any]:
    new_low = low * factor[1] + addend[1]
    carry = np.uint64(new_low < addend[1])
    crossed = high * factor[1] + low * factor[0]
    return high_product(low, factor[1]) + crossed + addend[0] + carry, new_low


@inlined
def _output(high: Any, low: Any) -> float:
    word, turn = high ^ low, high >> np.uint64(58)
    turned = (word >> turn) | (word << (-turn & np.uint64(63)))
    return float(np.int64(turned >> np.uint64(11))) * 2.0**-53


@compiled
def _fill(values: Array, words: Array) -> None:
    """`words` has the first two states, and the factor and addend of a double step."""
    (high, low), (next_high, next_low) = words[0], words[1]
    factor, addend = (words[2, 0], words[2, 1]), (words[3, 0], words[3, 1])
    for pair in range(len(values) // 2):
        values[2 * pair], values[2 * pair + 1] = _output(high, low), _output(next_high, next_low)
        high, low = _stepped(high, low, factor, addend)
        next_high, next_low = _stepped(next_high, next_low, factor, addend)


def uniforms(rng: Rng, size: tuple[int, ...]) -> Array:
    bits, count = rng.bit_generator, prod(size)
    if count < FEWEST or type(bits) is not np.random.PCG64:
        return rng.random(size)
    before = bits.state
    state, step = before["state"]["state"], before["state"]["inc"]
    first = state * _MULTIPLIER + step
    numbers = first, first * _MULTIPLIER + step, _MULTIPLIER**2, step * (_MULTIPLIER + 1)
    values = np.empty(count + count % 2)
    _fill(values, np.array([divmod(number % 2**128, 2**64) for number in numbers], np.uint64))
    # Advancing forgets half a word that may be waiting.
    bits.state = before | {"state": bits.advance(count).state["state"]}
    return values[:count].reshape(size)
