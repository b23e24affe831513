"""What a measure needs of a replication, and the one place that decides who has it.

Each measure lists its `Need`s. `usable` finds the replications that meet them all, and the measure
is computed on those alone. The others are counted, and a cell with none is blank, with the first
need that it lacks as the reason. So no measure has rules of its own for what is missing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.functions import call_with
from simstudy.numeric import Array
from simstudy.stats.columns import ABSENT, CAVEATS, LACKS
from simstudy.stats.values import Values


@dataclass(frozen=True)
class Need:
    what: str
    """What is needed, as words that follow "has no". Braces may name a measure's parameters."""
    advice: str
    numbers: Callable[..., pd.DataFrame] | None = None
    """A function of `Values` and the measure's parameters, which is blank where this is lacking."""


def _finite_width(values: Values, level: float) -> pd.DataFrame:
    lower, upper = values.interval(level)
    return (upper - lower.to_numpy()).replace(np.inf, np.nan)


_GIVE_TRUTH = "Return `Sample(data, truth)`, and from the method an Estimate with the truth's names"
HAS_VALUE = Need("value", "", lambda values: values.estimate)
TRUTH = Need("truth", _GIVE_TRUTH, lambda values: values.truth)
TRUTH_IF_ANY = Need("truth", _GIVE_TRUTH, lambda values: values.origin)
NONZERO_TRUTH = Need(
    "truth but 0", "Use `bias` there", lambda values: values.truth.replace(0, np.nan)
)
SE = Need("standard error", "Give `se` in its Estimate", lambda values: values.se)
INTERVAL = Need(
    "interval at the level {level:g}",
    "Give `se`, or give `lower` and `upper` and state `level={level:g}`; by default it is 0.95",
    lambda values, level: values.interval(level)[0],
)
FINITE_INTERVAL = Need("interval with two finite ends", "", _finite_width)
TEST = Need(
    "test at this alpha and null",
    "Give `se`, or a `p_value` if no `null` is asked for. Limits test only at alpha = 1 - level",
    lambda values, alpha, null: values.rejects(alpha, null),
)
BASELINE = Need(
    "replication in common with the baseline",
    "Name another as `baseline`",
    lambda values, baseline: values.of_baseline(baseline, "departure"),
)
# The needs below have no `numbers`. They say why a cell is blank though each need is met somewhere.
RETURNED = Need("such value", "Return it under that name, and in an Estimate if it is a term")
TOGETHER = Need("replication with all that this needs", "")
SELECTED = Need("replication that is selected", "")
SPREAD = Need("two estimates that differ", "")


def _has_each(values: Values, needs: Sequence[Need], params: Mapping[str, Any]) -> list[Array]:
    found = (call_with(need.numbers, values, **params) for need in needs if need.numbers)
    return [numbers.notna().to_numpy() for numbers in found]


def _in_common(values: Values, needs: Sequence[Need], params: Mapping[str, Any]) -> Array:
    """Say which replications every method can use. One that can use none in a cell is ignored."""

    def objections(other: Values) -> Array:
        can_use = np.all(_has_each(other, needs, params), axis=0) & ~other.is_failed
        can_use &= ~(other.is_unconverged & values.selection.converged)
        return np.where(other.anywhere_in_cell(can_use), ~can_use, np.nan)

    is_common = np.ones(values.is_failed.shape, bool)
    for method in range(values.n_methods):
        theirs = values.of_method(method, objections)
        is_common &= (theirs == 0) | ~values.anywhere_in_cell(~np.isnan(theirs))
    return is_common


def usable(
    values: Values, needs: Sequence[Need], params: Mapping[str, Any]
) -> tuple[Values, dict[str, Array]]:
    """Return the replications that meet the needs and are selected, and what each cell leaves out.

    The latter has the long table's column LACKS, and its MARKED counts except MISSING.
    """
    has_each, selection, count = _has_each(values, needs, params), values.selection, values.counted
    has_all = is_used = np.all(has_each, axis=0)
    if selection.converged:
        is_used = is_used & ~values.is_unconverged
    if selection.common:
        is_used = is_used & _in_common(values, needs, params)
    is_unconverged = values.is_unconverged & (has_all if selection.converged else is_used)
    # What a failed fit still returns is used and marked, but its standard error needs no value.
    is_failed = values.is_failed & (~has_all | (HAS_VALUE in needs))
    is_absent = ~has_all & ~values.is_failed
    if selection.common:  # There, one count stands for all else that is left out.
        is_failed, is_absent = ~is_used & ~is_unconverged, np.zeros_like(is_absent)

    # The reasons are set from the least to the most telling. A failed replication needs none.
    lacks: Array = np.full((len(values.cells), len(values.metrics)), None)
    is_blank, has_sound = count(is_used) == 0, count(~values.is_failed) > 0
    if not is_used.all():
        for need, has in reversed(list(zip(needs, has_each, strict=True))):
            lacks[count(is_absent & ~has) > 0] = need
        lacks[is_blank & has_sound] = TOGETHER
        lacks[is_blank & (count(has_all) > 0)] = SELECTED
        for need, has in reversed(list(zip(needs, has_each, strict=True))):
            lacks[has_sound & (count(has) == 0)] = need
    return values.only(is_used), {
        "n_not_converged": count(is_unconverged),
        CAVEATS: count(values.has_caveat & is_used),
        "n_failed": count(is_failed),
        ABSENT: count(is_absent),
        LACKS: lacks,
    }
