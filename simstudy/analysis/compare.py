"""Holding means against published ones. docs/reproduction.md gives the rule and its reasons."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.analysis.measuring import measurable, measured
from simstudy.errors import InputError, listed
from simstudy.model.manifest import METRICS
from simstudy.model.matching import matching
from simstudy.stats.columns import CELL, ESTIMATE, IS_RATE, MEASURE, METHOD, SCENARIO, exported
from simstudy.stats.naming import measure_called
from simstudy.stats.reference import Published, read_reference, z_score

FAMILY_ERROR = 0.01
MAX_NAMED = 6
_FIGURES = ("mean", "sd", "estimate", "mcse")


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
    exact : list of str
        The compared values that were taken as exact, since they give no spread or replications.
    """

    cells: pd.DataFrame
    skipped: dict[str, int]
    exact: list[str]

    @property
    def table(self) -> pd.DataFrame:
        """A DataFrame of our value and its spread, theirs, and the distance `z`, worst first."""
        names = {MEASURE: "measure", "mean": "estimate", "reference_mean": "reference_estimate"}
        return exported(self.cells, names if MEASURE in self.cells else {})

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
        """One line on how many means agree, which were taken as exact, and what was skipped."""
        total, beyond = len(self.cells), int((self.cells["z"] > self.bound).sum())
        opening = (
            f"Agrees with all {total}" if self.agrees else f"Disagrees with {beyond} of {total}"
        )
        skipped = ", ".join(f"{count} {reason}" for reason, count in self.skipped.items())
        which = "all" if len(self.exact) == total else listed(self.exact)
        exact = f"; took {which} as exact" if self.exact else ""
        return (
            f"{opening} reference {'values' if MEASURE in self.cells else 'means'} "
            f"(largest z {self.cells['z'].max():.2f}, "
            f"bound {self.bound:.2f}){exact}{f'; skipped {skipped}' if skipped else ''}."
        )

    def __str__(self) -> str:
        figures = dict.fromkeys([*_FIGURES, *(f"reference_{n}" for n in _FIGURES)], "{:.5g}".format)
        return str(self.table.to_string(index=False, formatters=figures | {"z": "{:.2f}".format}))

    def __repr__(self) -> str:
        return self.verdict


def _ours(analysis: Analysis, measure: str, metric: str) -> dict[tuple[int, int], Any]:
    if measure == "mean" and metric in analysis.metrics:
        frame = analysis.means[analysis.means["metric"] == metric]
    else:
        frame = measured(analysis, measure, [metric]).dropna(subset=ESTIMATE)
        frame = frame.assign(sd=frame["mcse"] * frame["n_used"] ** 0.5)
    frame = frame.rename(columns={ESTIMATE: "mean"})
    columns = ["mean", "sd", "mcse", "n_used", "n_not_converged", IS_RATE]
    return dict(frame.set_index([SCENARIO, METHOD])[columns].to_dict("index"))


def _subject(analysis: Analysis, path: Path, row: Published) -> tuple[str, str] | str:
    """Return the row's measure and metric, or else what the study lacks."""
    try:
        measure = measure_called(row.measure, analysis.manifest).label if row.measure else "mean"
    except InputError:
        return f"measure {row.measure[:40]}"
    metrics = analysis.terms or analysis.metrics
    if row.metric:
        spellings = analysis.manifest.spellings[METRICS]
        metrics = list(map(str, matching(row.metric, measurable(analysis), spellings)))
    if len(metrics) > 1:
        raise InputError(f"{path}, line {row.line}: several metrics match this row; name one")
    return (measure, metrics[0]) if metrics else f"metric {row.metric[:40]}"


def compare(analysis: Analysis, path: Path) -> Comparison:
    published = read_reference(path, analysis.manifest)
    subjects = [_subject(analysis, path, row) for row in published]
    # Spreadsheets trim zeros, so a metric's longest decimal gives its printed digit.
    exponents: dict[object, int] = defaultdict(int)
    for subject, row in zip(subjects, published, strict=True):
        if row.mean is not None:
            exponents[subject] = min(exponents[subject], int(row.mean.as_tuple().exponent))
    values = {each: _ours(analysis, *each) for each in set(subjects) if isinstance(each, tuple)}
    has_measures = any(row.measure for row in published)
    skipped: Counter[str] = Counter()
    lacked: list[str] = []
    exact: list[str] = []
    records: dict[tuple[Any, ...], dict[str, Any]] = {}
    for subject, row in zip(subjects, published, strict=True):
        if row.mean is None:
            skipped["with no mean"] += 1
        elif isinstance(row.cell, str) or isinstance(subject, str):
            lacked.append(row.cell if isinstance(row.cell, str) else str(subject))
        elif subject[1] == "seconds" and "seconds" not in analysis.metrics:
            skipped["of timings, which depend on the machine"] += 1
        elif (row.cell, subject) in records:
            raise InputError(f"{path}, line {row.line}: several values match this row")
        elif (ours := values[subject].get(row.cell)) is None:
            lacked.append(f"{row.measure or 'metric'} {subject[1][:40]}")
        elif ours["n_used"] < 2 or math.isnan(ours["sd"]):
            skipped["with under two replications here"] += 1
        else:
            record: dict[str, Any] = dict(zip(CELL, row.cell, strict=True)) | {"metric": subject[1]}
            if row.is_exact:
                exact.append(f"{row.measure or subject[1]} in line {row.line}")
            spread, theirs = ("mcse", row.mcse) if has_measures else ("sd", row.sd)
            records[row.cell, subject] = (
                record
                | ({MEASURE: subject[0]} if has_measures else {})
                | {
                    "mean": ours["mean"],
                    spread: ours[spread],
                    "reference_mean": float(row.mean),
                    f"reference_{spread}": math.nan if theirs is None else theirs,
                    "z": z_score(ours, row, 10.0 ** exponents[subject] / 2),
                    "n_not_converged": ours["n_not_converged"],
                    "note": row.note,
                }
            )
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
    if not frame["n_not_converged"].any():
        frame = frame.drop(columns="n_not_converged")
    return Comparison(analysis.named(frame), dict(skipped), exact)


def against_own_reference(analysis: Analysis) -> tuple[Comparison | None, str | None]:
    """Return the comparison with the reference that the study names, and the verdict on it."""
    copies, name = analysis.rows.snapshot.folder.study, analysis.manifest.reference

    def compute() -> tuple[Comparison | None, str | None]:
        try:
            comparison = compare(analysis, copies / name) if name else None
        except InputError as error:
            why = "" if isinstance(error, NoMatch) else ", since the reference cannot be used"
            return None, f"No verdict{why}: {str(error).replace(str(copies), 'study')}."
        return comparison, comparison.verdict if comparison else None

    return analysis.remembered("reference", compute)
