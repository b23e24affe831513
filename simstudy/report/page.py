"""report.html, which is one file that needs no others, and the summary that a notebook shows."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from simstudy.analysis import theory
from simstudy.analysis.analysis import Analysis
from simstudy.analysis.compare import against_own_reference
from simstudy.analysis.estimates import truths_table
from simstudy.analysis.measuring import differences, has_differences
from simstudy.analysis.replications import times
from simstudy.model.rows import NOT_CONVERGED
from simstudy.report import remarks
from simstudy.report.figures.files import FigureFile
from simstudy.report.tables.digits import number
from simstudy.report.tables.table import Table
from simstudy.report.text import shown
from simstudy.stats.columns import without_positions
from simstudy.store.provenance import RunRecord

OPEN_ROWS = 60
MAX_LISTED = 500
MAX_NUMBERS, MAX_NAMES = 12, 60

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("simstudy.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()
_TEMPLATES.filters["grouped"] = "{:,}".format


def _context(analysis: Analysis, tables: list[Table]) -> dict[str, Any]:
    return {
        "manifest": analysis.manifest,
        "partial": remarks.partial(analysis.counts),
        "remarks": remarks.remarks(analysis),
        "verdict": against_own_reference(analysis)[1],
        "tables": tables,
        "n_rows": analysis.counts.n_rows,
        "open_rows": OPEN_ROWS,
    }


def fragment(analysis: Analysis, tables: list[Table]) -> str:
    return _TEMPLATES.get_template("notebook.html").render(_context(analysis, tables))


def page(
    analysis: Analysis,
    tables: list[Table],
    common: list[Table],
    figures: Sequence[FigureFile],
    study_text: str,
) -> str:
    digits = analysis.manifest.tables.digits
    truths, (comparison, _) = truths_table(analysis), against_own_reference(analysis)
    paired = without_positions(differences(analysis)) if has_differences(analysis) else None
    return _TEMPLATES.get_template("report.html").render(
        _context(analysis, tables),
        agrees=comparison and comparison.agrees,
        factors={name: _levels(analysis.levels[name]) for name in analysis.levels},
        replications=sorted({int(analysis.counts.wanted.min()), int(analysis.counts.wanted.max())}),
        metrics=analysis.metrics,
        has_terms=set(analysis.metrics) == set(analysis.terms) != set(),
        common=common,
        figures=figures,
        methods=_listing(_method_overview(analysis), digits),
        differences=paired is not None and _listing(paired, digits, analysis),
        comparison=comparison and _listing(comparison.table, digits, analysis),
        truths=len(truths) and _listing(truths, None, analysis),
        theory=_theory(analysis, digits),
        study_text=study_text,
        runs=_runs([run for run in analysis.rows.records_used if run["started"]]),
    )


def _theory(analysis: Analysis, digits: int | None) -> dict[str, Any] | None:
    """Return the table of theoretical values, with footnotes on missing or contradicted ones."""
    if (frame := theory.theory(analysis)).empty:
        return None
    doubts = frame[theory.CONTRADICTION]
    texts = ("None, since " + frame[theory.REASON] + ".").where(frame[theory.REASON] != "")
    texts = texts.fillna(("The simulation contradicts this value. " + doubts).where(doubts != ""))
    numbers = {text: f"[{number}]" for number, text in enumerate(texts.dropna().unique(), 1)}
    frame[theory.VALUE] = [
        value if pd.isna(text) else f"{_result(value, digits)} {numbers[text]}".strip()
        for value, text in zip(frame[theory.VALUE], texts, strict=True)
    ]
    on = ["scenario", "method", "metric", "mean", "mcse", "n_not_converged"]
    wide = frame.pivot(index=on, columns=theory.NAME, values=theory.VALUE)
    wide = wide[frame[theory.NAME].unique()].reset_index()
    notes = [f"{pointer} {text}" for text, pointer in numbers.items()]
    return _listing(without_positions(analysis.named(wide)), digits, analysis) | {"notes": notes}


def _levels(column: pd.Series) -> str:
    levels = [shown(level) for level in column.unique()]
    if len(levels) > (MAX_NUMBERS if column.dtype.kind in "iuf" else MAX_NAMES):
        return f"{', '.join(levels[:3])}, ..., {levels[-1]} ({len(levels):,} levels)"
    return ", ".join(levels)


def _runs(runs: list[RunRecord]) -> dict[str, list[RunRecord]]:
    """Group the runs by what they were computed with, since there may be a thousand shards."""
    groups: dict[str, list[RunRecord]] = defaultdict(list)
    for run in runs:
        for machine in run["workers"] or [run]:
            versions = [f"{name} {version}" for name, version in machine["versions"].items()]
            text = ", ".join([*versions, *machine["blas"], f"on {machine['cpu']}"])
            if commit := run["study_commit"]:
                text += f"; the study's commit was {commit}"
            groups[text].append(run)
    return groups


def _method_overview(analysis: Analysis) -> pd.DataFrame:
    tally = analysis.counts.tally
    counts = {
        "fits": tally["count"],
        "not converged": tally["count"].where(tally["status"] == NOT_CONVERGED, 0),
        "failed": tally["count"].where(tally["has_error"], 0),
    }
    overview = pd.DataFrame(counts).groupby(tally["method"]).sum()
    texts = (1000 * times(analysis)).map("{:,.2f}".format).add_suffix(" ms")
    overview = overview.join(texts.astype(object).reindex(overview.index, fill_value=""))
    return overview.rename(index=dict(enumerate(analysis.methods))).reset_index()


def _result(value: float, digits: int | None) -> str:
    if digits is not None:
        return number(value, digits)
    return "" if np.isnan(value) else f"{value:z#.4g}"


def _listing(
    frame: pd.DataFrame, digits: int | None, analysis: Analysis | None = None
) -> dict[str, Any]:
    """Return the first rows of a frame as text, without the factors that never change."""
    factors = [name for name in analysis.levels if name in frame] if analysis else []
    frame = frame.drop(columns=[name for name in factors if frame[name].nunique() == 1])
    if "n_not_converged" in frame and not frame["n_not_converged"].any():
        frame = frame.drop(columns="n_not_converged")
    titles = analysis.manifest.titles if analysis else {}
    if analysis and len(analysis.methods) == 1:
        frame = frame.drop(columns="method", errors="ignore")

    def text(name: str, value: Any) -> str:
        is_result = isinstance(value, float) and name not in factors
        if not is_result:
            return shown(titles.get(value, value) if name == "metric" else value)
        return _result(value, 2 if name == "z" else digits)

    records = frame.head(MAX_LISTED).to_dict("records")
    return {
        "head": [titles.get(name, name) for name in frame],
        "rows": [[text(*item) for item in record.items()] for record in records],
        "total": len(frame),
    }
