"""report.html: one file that needs nothing else."""

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from simstudy.analysis import remarks
from simstudy.analysis.compare import Comparison
from simstudy.analysis.frames import Analysis, without_positions
from simstudy.model.rows import FAILURES, NOT_CONVERGED
from simstudy.report.tables.table import Table, number
from simstudy.report.text import shown
from simstudy.store.provenance import RunRecord

if TYPE_CHECKING:
    from simstudy.report.figures.files import FigureFile

OPEN_ROWS = 60
MAX_LISTED = 500
MAX_LEVELS = 12

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("simstudy.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()
_TEMPLATES.filters["grouped"] = "{:,}".format


def _context(analysis: Analysis, verdict: str | None, tables: list[Table]) -> dict[str, Any]:
    return {
        "outline": analysis.outline,
        "partial": remarks.partial(analysis),
        "remarks": remarks.remarks(analysis),
        "verdict": verdict,
        "tables": tables,
        "n_rows": len(analysis.rows),
        "open_rows": OPEN_ROWS,
    }


def fragment(analysis: Analysis, verdict: str | None, tables: list[Table]) -> str:
    """What a notebook shows."""
    return _TEMPLATES.get_template("notebook.html").render(_context(analysis, verdict, tables))


def page(
    analysis: Analysis,
    comparison: Comparison | None,
    verdict: str | None,
    tables: list[Table],
    figures: Sequence["FigureFile"],
    study_text: str,
    runs: list[RunRecord],
) -> str:
    digits = analysis.outline.tables.digits
    compares = len(analysis.methods) > 1 and analysis.metrics
    used = set(analysis.rows["run"].unique())
    return _TEMPLATES.get_template("report.html").render(
        _context(analysis, verdict, tables),
        agrees=comparison and comparison.agrees,
        factors={name: _levels(analysis.levels[name]) for name in analysis.levels},
        replications=sorted({int(analysis.wanted.min()), int(analysis.wanted.max())}),
        metrics=analysis.metrics,
        figures=figures,
        methods=_listing(_method_overview(analysis), digits),
        differences=compares
        and _listing(without_positions(analysis.differences()), digits, analysis),
        comparison=comparison and _listing(comparison.table, digits, analysis),
        study_text=study_text,
        runs=[run for run in runs if run["run"] in used],
    )


def _levels(column: pd.Series) -> str:
    levels = [shown(level) for level in column.unique()]
    if len(levels) > MAX_LEVELS:
        return f"{', '.join(levels[:3])}, ..., {levels[-1]} ({len(levels):,} levels)"
    return ", ".join(levels)


def _method_overview(analysis: Analysis) -> pd.DataFrame:
    rows = analysis.rows
    counts = rows.assign(
        unconverged=rows["status"] == NOT_CONVERGED, failed=rows["status"].isin(FAILURES)
    )
    overview = counts.groupby("method").agg(
        **{
            "fits": ("status", "size"),
            "not converged": ("unconverged", "sum"),
            "failed": ("failed", "sum"),
            "median ms": ("seconds", lambda seconds: f"{1000 * seconds.median():,.2f}"),
            "mean ms": ("seconds", lambda seconds: f"{1000 * seconds.mean():,.2f}"),
        }
    )
    return overview.rename(index=dict(enumerate(analysis.methods))).reset_index()


def _listing(frame: pd.DataFrame, digits: int, analysis: Analysis | None = None) -> dict[str, Any]:
    """The first rows of a frame as text, without the factors that never change."""
    factors = list(analysis.levels) if analysis else []
    frame = frame.drop(columns=[name for name in factors if frame[name].nunique() == 1])

    def text(name: str, value: Any) -> str:
        is_result = isinstance(value, float) and name not in factors
        return number(value, 2 if name == "z" else digits) if is_result else shown(value)

    records = frame.head(MAX_LISTED).to_dict("records")
    return {
        "head": list(frame),
        "rows": [[text(*item) for item in record.items()] for record in records],
        "total": len(frame),
    }
