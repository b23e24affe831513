"""What an experiment's theory says of each mean. A run works it out and stores it."""

import math

import pandas as pd

from simstudy.analysis.frames import METHOD, SCENARIO, Analysis, exported
from simstudy.model.outline import Outline
from simstudy.model.values import digest

NAME, VALUE, REASON = "(name)", "(value)", "(reason)"


def key_of(outline: Outline, scenario: int, method: int, metric: str) -> str:
    ours, theirs = outline.scenarios[scenario], outline.methods[method]
    return digest([ours.key, ours.code, theirs.key, metric])


def theory(analysis: Analysis) -> pd.DataFrame:
    """Return a row for each scenario, method, metric and NAME, with a VALUE or else the REASON."""
    records, stored = [], analysis.derived.theory
    columns = [SCENARIO, METHOD, "metric", "mean", "mcse"]
    for row in analysis.cells[columns].itertuples(index=False) if stored else ():
        for name, value in stored.get(key_of(analysis.outline, *row[:3]), {}).items():
            outcome = (math.nan, value) if isinstance(value, str) else (value, "")
            records.append((*row, name, *outcome))
    return pd.DataFrame(records, columns=["scenario", "method", *columns[2:], NAME, VALUE, REASON])


def theory_table(analysis: Analysis) -> pd.DataFrame:
    frame = theory(analysis).astype({"scenario": int, "method": int})
    return exported(analysis.named(frame), {NAME: "theory", VALUE: "value", REASON: "reason"})
