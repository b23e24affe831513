"""Numbers as text. A cell's digits follow from its own numbers, and from no other cell's."""

import math
from collections.abc import Callable
from functools import partial

USUAL, MOST = 4, 9
# From here on a number is written with an exponent, and below the second if it needs many decimals.
HUGE, TINY = 1e7, 1e-3


def number(value: float, digits: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:z.{digits}f}" if abs(value) < HUGE else f"{value:.{digits}e}"


def _for_two_figures(size: float) -> int:
    """Return the decimals that show two figures of `size`. They are negative from 100 on."""
    return 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 0


def _down_to(value: float, decimals: int) -> str:
    """Write a number with an exponent only where it is HUGE or TINY, as far as `decimals` reach."""
    is_tiny = decimals > MOST and 0 < abs(value) < TINY
    if not (is_tiny or HUGE <= abs(value) < math.inf):
        return number(value, min(max(decimals, 0), 15 if value else MOST))
    return f"{value:.{min(max(decimals - _for_two_figures(abs(value)) + 1, 1), 15)}e}"


def writer_for(
    estimate: float, mcse: float, spread: float | None, digits: int | None
) -> Callable[[float], str]:
    """Return what writes one cell's numbers. `digits` is the user's choice, if there is one.

    A measure, which has no `spread`, gets two figures of its error. A mean gets four decimals,
    unless it is large, or so small or so steady that those would hide it or its spread.
    """
    if digits is not None:
        return partial(number, digits=digits)
    size = abs(estimate)
    # What varies only by rounding has no error to speak of.
    has_error = mcse > 1e-12 * size
    if has_error and (spread is None or size >= 100):
        return partial(_down_to, decimals=_for_two_figures(mcse))
    shown_spread = spread if has_error and spread is not None else 0.0
    decimals = max(USUAL, _for_two_figures(max(size, mcse if has_error else 0)))
    if shown_spread and not round(shown_spread, decimals):
        decimals = _for_two_figures(shown_spread)
    return partial(_down_to, decimals=decimals)
