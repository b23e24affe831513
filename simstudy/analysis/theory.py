"""What an experiment's theory says of each mean. A run works it out and stores it."""

import math
from collections.abc import Iterator

import pandas as pd

from simstudy.analysis.frames import METHOD, SCENARIO, Analysis, exported
from simstudy.analysis.measuring import ESTIMATE, IS_RETURNED, LOWER, UPPER, measured
from simstudy.analysis.moments import Z_95
from simstudy.model.manifest import Manifest, TheoryValue
from simstudy.model.values import digest

NAME, VALUE, REASON = "(name)", "(value)", "(reason)"
CONTRADICTION = "(contradiction)"
"""Where the simulation contradicts the value, this says how that can happen."""
# A mean's 95% interval is widened by this much, to 99.9%, so that a sound theory is rarely doubted.
WIDENING = 3.29 / Z_95
_WHY = "The formula's conditions may fail here, or the code may not do what it assumes."


def key_of(manifest: Manifest, scenario: int, method: int, metric: str) -> str:
    """Values of format 2 do not say whether they are exact, so they are worked out again."""
    ours, theirs = manifest.scenarios[scenario], manifest.methods[method]
    formats = [manifest.format] if manifest.format > 2 else []
    return digest([ours.key, ours.code, theirs.key, metric, *formats])


def theory(analysis: Analysis) -> pd.DataFrame:
    """Return a row for each scenario, method, metric and NAME, with a VALUE or else the REASON."""
    records, stored = [], analysis.derived.theory
    if stored:
        means = measured(analysis, "mean", analysis.metrics)
        columns = [SCENARIO, METHOD, "metric", ESTIMATE, "mcse", "n_not_converged", LOWER, UPPER]
        for *row, lower, upper in means.loc[means[IS_RETURNED], columns].itertuples(index=False):
            ends = [row[3] + WIDENING * (end - row[3]) for end in (lower, upper)]
            for name, value in stored.get(key_of(analysis.manifest, *row[:3]), {}).items():
                records.append((*row, name, *_judged(analysis.manifest, value, *ends)))
    names = ["scenario", "method", "metric", "mean", "mcse", "n_not_converged"]
    return pd.DataFrame(records, columns=[*names, NAME, VALUE, REASON, CONTRADICTION])


def _judged(
    manifest: Manifest, given: TheoryValue, lower: float, upper: float
) -> tuple[float, str, str]:
    if isinstance(given, str):
        return math.nan, given, ""
    value, lowest, highest, why = given if isinstance(given, tuple) else (given, given, given, _WHY)
    slack = 1e-9 * abs(value)
    is_outside = lower > highest + slack or upper < lowest - slack
    return value, "", why if is_outside and manifest.format > 2 else ""


def contradictions(analysis: Analysis) -> Iterator[str]:
    frame = theory(analysis)
    groups = frame[frame[CONTRADICTION] != ""].groupby(["method", "metric", NAME, CONTRADICTION])
    for (method, metric, name, why), cells in groups:
        first, more = cells.iloc[0], f", and in {len(cells) - 1:,} more" * (len(cells) > 1)
        yield (
            f"The simulation contradicts theory's {name} for {metric} of "
            f"{analysis.methods[method]}: {first['mean']:.4g} against {first[VALUE]:.4g} at "
            f"{analysis.manifest.name_of(first['scenario'])}{more}. {why}"
        )


def theory_table(analysis: Analysis) -> pd.DataFrame:
    frame = theory(analysis).astype({"scenario": int, "method": int})
    names = {NAME: "theory", VALUE: "value", REASON: "reason", CONTRADICTION: "contradiction"}
    return exported(analysis.named(frame), names)
