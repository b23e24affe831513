"""What an experiment's theory says of each mean. A run works it out and stores it."""

import math

import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.model.manifest import Manifest, TheoryValue
from simstudy.model.values import digest
from simstudy.stats.columns import ESTIMATE, LOWER, METHOD, SCENARIO, UPPER, exported
from simstudy.stats.moments import Z_95

NAME, VALUE, REASON = "(name)", "(value)", "(reason)"
CONTRADICTION = "(contradiction)"
"""Where the simulation contradicts the value, this says how that can happen."""
# A mean's 95% interval is widened by this much, to 99.9%, so that a sound theory is rarely doubted.
WIDENING = 3.29 / Z_95
_WHY = "The formula's conditions may fail here, or the code may not do what it assumes."


def theory_key(manifest: Manifest, scenario: int, method: int, metric: str) -> str:
    """Return the key under which `Derived.theory` has the values for a cell's metric."""
    ours, theirs = manifest.scenarios[scenario], manifest.methods[method]
    return digest([ours.key, ours.code, theirs.key, metric])


def theory(analysis: Analysis) -> pd.DataFrame:
    """Return a row for each scenario, method, metric and NAME, with a VALUE or else the REASON."""
    records, stored = [], analysis.derived.theory
    if stored:
        columns = [SCENARIO, METHOD, "metric", ESTIMATE, "mcse", "n_not_converged", LOWER, UPPER]
        for *row, lower, upper in analysis.means[columns].itertuples(index=False):
            ends = [row[3] + WIDENING * (end - row[3]) for end in (lower, upper)]
            for name, value in stored.get(theory_key(analysis.manifest, *row[:3]), {}).items():
                records.append((*row, name, *_held_against(value, *ends)))
    names = ["scenario", "method", "metric", "mean", "mcse", "n_not_converged"]
    return pd.DataFrame(records, columns=[*names, NAME, VALUE, REASON, CONTRADICTION])


def _held_against(given: TheoryValue, lower: float, upper: float) -> tuple[float, str, str]:
    """Return the VALUE, REASON and CONTRADICTION for a mean that lies between these ends."""
    if given.value is None:
        return math.nan, given.why, ""
    slack = 1e-9 * abs(given.value)
    is_outside = lower > given.highest + slack or upper < given.lowest - slack
    return given.value, "", (given.why or _WHY) if is_outside else ""


def theory_table(analysis: Analysis) -> pd.DataFrame:
    frame = theory(analysis).astype({"scenario": int, "method": int})
    names = {NAME: "theory", VALUE: "value", REASON: "reason", CONTRADICTION: "contradiction"}
    return exported(analysis.named(frame), names)
