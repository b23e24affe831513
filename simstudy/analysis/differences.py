"""Each method less a baseline, on the replications where both have a value."""

from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.frames import Analysis
from simstudy.analysis.moments import moments_of_rates
from simstudy.analysis.needs import VALUE, usable
from simstudy.analysis.values import EVERY, Selection, Values, baseline_of
from simstudy.errors import InputError

_BLANK = {"difference": np.nan, "sd": np.nan, "mcse": np.nan, "n_pairs": 0, "n_not_converged": 0}


def has_differences(analysis: Analysis) -> bool:
    return len(analysis.methods) > 1 and bool(analysis.metrics)


def differences(
    analysis: Analysis, baseline: str | None = None, selection: Selection = EVERY
) -> pd.DataFrame:
    base = baseline_of(analysis.manifest, baseline)
    if len(analysis.methods) < 2:
        raise InputError("differences need a study with at least two methods")
    if not analysis.metrics:
        raise InputError("there are no results yet")
    if (key := ("differences", base, selection)) not in analysis.remembered:
        analysis.remembered[key] = _paired_with(analysis, base, selection)
    return analysis.remembered[key]


def _paired_with(analysis: Analysis, base: int, selection: Selection) -> pd.DataFrame:
    def compute(every: Values) -> dict[str, Any]:
        values, _ = usable(every, [VALUE], {})
        subtracted = values.of_baseline(analysis.methods[base], "estimate")
        found = moments_of_rates(values.estimate - subtracted.to_numpy())
        # Two estimates that are always equal are no rate, though their difference is 0.
        is_rate = moments_of_rates(values.estimate)["is_rate"]
        mcse = found["mcse"].mask(~is_rate & (found["sd"] == 0), 0.0)
        theirs = values.of_method(base, lambda other: other.is_unconverged) == 1
        unconverged = (values.is_unconverged | theirs) & subtracted.notna().to_numpy()
        counts = {"n_pairs": found["n_used"], "n_not_converged": values.counted(unconverged)}
        return found | counts | {"difference": found["mean"], "mcse": mcse}

    wide = analysis.gathered(analysis.metrics, _BLANK, compute, selection)
    cells, is_shown = np.arange(len(analysis.counts)), analysis.is_shown(analysis.metrics)
    bases = cells - cells % len(analysis.methods) + base
    both_return = is_shown & is_shown[bases] & (cells != bases)[:, None]
    long = analysis.long(analysis.metrics, wide, both_return)
    long.insert(long.columns.get_loc("metric"), "baseline", analysis.methods[base])
    return long
