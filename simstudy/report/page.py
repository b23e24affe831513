"""report.html: one file that needs nothing else."""

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from simstudy.analysis import remarks
from simstudy.analysis.compare import Comparison
from simstudy.analysis.findings import Findings, without_positions
from simstudy.report.tables import Table, number
from simstudy.report.text import shown
from simstudy.row import FAILED, NOT_CONVERGED

if TYPE_CHECKING:
    from simstudy.report.pictures import Picture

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


def _context(findings: Findings, verdict: str | None, tables: list[Table]) -> dict[str, Any]:
    return {
        "outline": findings.outline,
        "partial": remarks.partial(findings),
        "remarks": remarks.remarks(findings),
        "verdict": verdict,
        "tables": tables,
        "n_rows": len(findings.rows),
        "open_rows": OPEN_ROWS,
    }


def fragment(findings: Findings, verdict: str | None, tables: list[Table]) -> str:
    """What a notebook shows."""
    return _TEMPLATES.get_template("notebook.html").render(_context(findings, verdict, tables))


def page(
    findings: Findings,
    comparison: Comparison | None,
    verdict: str | None,
    tables: list[Table],
    pictures: Sequence["Picture"],
    study_text: str,
    runs: list[dict[str, Any]],
) -> str:
    digits = findings.outline.tables.digits
    compares = len(findings.methods) > 1 and findings.metrics
    used = set(findings.rows["run"].unique())
    return _TEMPLATES.get_template("report.html").render(
        _context(findings, verdict, tables),
        agrees=comparison and comparison.agrees,
        factors={name: _levels(findings.levels[name]) for name in findings.levels},
        replications=sorted({int(findings.wanted.min()), int(findings.wanted.max())}),
        metrics=findings.metrics,
        pictures=pictures,
        methods=_listing(_method_overview(findings), digits),
        differences=compares
        and _listing(without_positions(findings.differences()), digits, findings),
        comparison=comparison and _listing(comparison.table, digits, findings),
        study_text=study_text,
        runs=[run for run in runs if run["run"] in used],
    )


def _levels(column: pd.Series) -> str:
    levels = [shown(level) for level in column.unique()]
    if len(levels) > MAX_LEVELS:
        return f"{', '.join(levels[:3])}, ..., {levels[-1]} ({len(levels):,} levels)"
    return ", ".join(levels)


def _method_overview(findings: Findings) -> pd.DataFrame:
    rows = findings.rows
    counts = rows.assign(
        unconverged=rows["status"] == NOT_CONVERGED, failed=rows["status"] == FAILED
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
    return overview.rename(index=dict(enumerate(findings.methods))).reset_index()


def _listing(frame: pd.DataFrame, digits: int, findings: Findings | None = None) -> dict[str, Any]:
    """The first rows of a frame as text, without the factors that never change."""
    factors = list(findings.levels) if findings else []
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
