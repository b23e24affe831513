"""Holding means against published ones. docs/reproduction.md gives the rule and its reasons."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pandas as pd

from simstudy.analysis.frames import METHOD, SCENARIO, Analysis, without_positions
from simstudy.analysis.reference import Published, read_reference
from simstudy.errors import InputError
from simstudy.model.matching import matching
from simstudy.model.outline import METRICS

FAMILY_ERROR = 0.01
MAX_NAMED = 6


class NoMatch(InputError):
    """The reference is sound, but nothing in it can be compared."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """Our means beside published ones, as `Results.compare` returns them.

    Attributes
    ----------
    cells : DataFrame
        The rows of `table`, with each one's position in the study.
    skipped : dict
        The number of the reference's rows that were not compared, for each reason.
    """

    cells: pd.DataFrame
    skipped: dict[str, int]

    @property
    def table(self) -> pd.DataFrame:
        """A DataFrame of our mean and SD, theirs, and the distance `z`, worst first."""
        return without_positions(self.cells)

    @property
    def bound(self) -> float:
        """The largest z that still agrees: a two-sided Bonferroni bound at 1%."""
        return NormalDist().inv_cdf(1 - FAMILY_ERROR / (2 * len(self.cells)))

    @property
    def agrees(self) -> bool:
        """Whether every z is within `bound`."""
        return bool(self.cells["z"].max() <= self.bound)

    @property
    def verdict(self) -> str:
        """One line that says how many means agree, and what was skipped."""
        total, beyond = len(self.cells), int((self.cells["z"] > self.bound).sum())
        opening = (
            f"Agrees with all {total}" if self.agrees else f"Disagrees with {beyond} of {total}"
        )
        skipped = ", ".join(f"{count} {reason}" for reason, count in self.skipped.items())
        return (
            f"{opening} reference means (largest z {self.cells['z'].max():.2f}, "
            f"bound {self.bound:.2f}){f'; skipped {skipped}' if skipped else ''}."
        )

    def __str__(self) -> str:
        figures = dict.fromkeys(["mean", "sd", "reference_mean", "reference_sd"], "{:.5g}".format)
        return str(self.table.to_string(index=False, formatters=figures | {"z": "{:.2f}".format}))

    def __repr__(self) -> str:
        return self.verdict


def z_score(ours: Any, theirs: Published, half_unit: float) -> float:
    """`ours` has `mean`, `sd` and `n_used`. A published value with no SD or error is exact."""
    mean = float(theirs.mean or 0)
    distance = abs(ours["mean"] - mean)
    count = theirs.replications or ours["n_used"]
    sd = theirs.mcse and theirs.mcse * math.sqrt(count) if theirs.sd is None else theirs.sd
    if sd is None:
        excess, error = distance - 1e-12 * abs(mean), ours["sd"] / math.sqrt(ours["n_used"])
    else:
        # The larger SD, since a small sample of a skewed metric often has far too small a one.
        error = max(ours["sd"], sd) * math.sqrt(1 / ours["n_used"] + 1 / count)
        excess = distance - half_unit
    return 0.0 if excess <= 0 else float(excess / error) if error else math.inf


def compare(analysis: Analysis, path: Path) -> Comparison:
    published = read_reference(path, analysis.outline)
    # Spreadsheets trim zeros, so the column's longest decimal gives the printed digit.
    exponents = [int(row.mean.as_tuple().exponent) for row in published if row.mean is not None]
    half_unit = 10.0 ** min([*exponents, 0]) / 2
    ours = analysis.cells.set_index([SCENARIO, METHOD, "metric"])[["mean", "sd", "n_used"]].to_dict(
        "index"
    )
    spellings = analysis.outline.spellings[METRICS]
    skipped: Counter[str] = Counter()
    lacked: list[str] = []
    records: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in published:
        metrics = matching(row.metric, analysis.metrics, spellings)
        key = (*row.cell, metrics[0]) if isinstance(row.cell, tuple) and metrics else ()
        if len(metrics) > 1 or (key in records and row.mean is not None):
            raise InputError(f"{path}, line {row.line}: several values or metrics match this row")
        if row.mean is None:
            skipped["with no mean"] += 1
        elif key not in ours:
            lacked.append(row.cell if isinstance(row.cell, str) else f"metric {row.metric[:40]}")
        elif ours[key]["n_used"] < 2:
            skipped["with under two replications here"] += 1
        else:
            records[key] = dict(zip(("scenario", "method", "metric"), key, strict=True)) | {
                "mean": ours[key]["mean"],
                "sd": ours[key]["sd"],
                "reference_mean": float(row.mean),
                "reference_sd": math.nan if row.sd is None else row.sd,
                "z": z_score(ours[key], row, half_unit),
                "note": row.note,
            }
    if names := list(dict.fromkeys(lacked)):
        # Named, since a typo would otherwise pass for agreement.
        shown = [*names[:MAX_NAMED], "..."] if len(names) > MAX_NAMED else names
        skipped[f"not in this study ({'; '.join(shown)})"] = len(lacked)
    if not records:
        reasons = (
            ", ".join(f"{count} {reason}" for reason, count in skipped.items()) or "it is empty"
        )
        raise NoMatch(f"no row of {path.name} can be compared with these results: {reasons}")
    frame = pd.DataFrame(list(records.values())).sort_values("z", ascending=False, kind="stable")
    return Comparison(analysis.named(frame), dict(skipped))
