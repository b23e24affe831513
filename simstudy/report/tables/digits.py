"""Numbers as text, with as many decimals as suit them."""

import math
from collections.abc import Callable
from functools import partial

import pandas as pd

from simstudy.analysis.measuring import ESTIMATE

USUAL, MOST = 4, 9


def number(value: float, digits: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:z.{digits}f}" if abs(value) < 1e7 else f"{value:.{digits}e}"


def _scientific(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.2e}"


def _for_two_figures(size: float) -> int:
    return 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 0


def writer_for(cells: pd.DataFrame, digits: int | None) -> Callable[[float], str]:
    """`cells` are of one metric and measure. `digits` is the user's choice, if there is one.

    A measure gets two figures of its error. A mean gets four decimals, unless it is large, or too
    small or too steady to be told from its neighbours.
    """
    sizes, errors = cells[ESTIMATE].abs(), cells["mcse"]
    # What varies only by rounding has no error to speak of.
    is_real = errors > 1e-12 * sizes
    if digits is None and is_real.any() and ("sd" not in cells or sizes.max() >= 100):
        digits = max(_for_two_figures(errors[is_real].median()), 0)
    elif digits is None:
        steadiest = cells.get("sd", errors)[is_real].median()
        smallest = sizes[~(sizes <= 3 * errors)].min()
        digits = max(USUAL, _for_two_figures(smallest), min(_for_two_figures(steadiest), MOST))
    else:
        return partial(number, digits=digits)
    is_tiny = digits > MOST and sizes.max() < 1e-3
    return _scientific if is_tiny else partial(number, digits=min(digits, MOST))
