"""Choosing and labelling figures: one on request, or a report's whole set."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from simstudy.analysis.compare import Comparison
from simstudy.analysis.current import CELL
from simstudy.analysis.frames import METHOD, SCENARIO, Analysis
from simstudy.errors import InputError, unknown
from simstudy.model.rows import VALUE
from simstudy.report import layout
from simstudy.report.figures import canvas, charts
from simstudy.report.figures.charts import ERROR, PUBLISHED, Y
from simstudy.report.figures.panels import Panels
from simstudy.report.text import for_figure

CAPTIONS = {
    "mean": "Mean {}, with 95% Monte Carlo intervals.",
    "sd": "SD of {} over replications, with 95% Monte Carlo intervals.",
    "heatmap": "Mean {} over the grid.",
    "spread": "{} over replications: the median, the quartiles and the middle 95%.",
    "differences": "Paired differences in {}, with 95% Monte Carlo intervals.",
    "published": "Our means against the reference's. A cross marks one beyond the bound.",
}
MAX_METRICS = 6


def plot(
    analysis: Analysis,
    comparison: Comparison | None,
    metric: str,
    kind: str,
    *,
    x: str | None = None,
    hue: str | None = None,
    where: Mapping[str, Any] | None = None,
    baseline: str | None = None,
) -> Figure:
    if kind not in CAPTIONS:
        raise InputError(unknown("kind of plot", kind, CAPTIONS))
    with canvas.styled():
        if kind == "published":
            if comparison is None:
                raise InputError("the study has no reference that matches its results")
            return charts.against_published(comparison, analysis.outline.titles)
        frame = layout.restricted(analysis, _frame(analysis, metric, kind, baseline), where)
        if frame[Y].isna().all():
            raise InputError(f"there is no value of {metric} to draw")
        panels = Panels.choose(analysis, frame, x, hue)
        title = panels.title(metric)
        if kind == "heatmap":
            return charts.heatmap(frame, panels, f"Mean {title}")
        if kind == "spread":
            return charts.spread(frame, panels, title)
        if kind == "differences":
            base = for_figure(frame["baseline"].iloc[0])
            methods = frame["method"].unique()
            one = f" of {for_figure(methods[0])}" if len(methods) == 1 else ""
            return charts.curves(
                frame, panels, f"{title}{one} minus that of {base}", zero_line=True
            )
        if kind == "mean" and comparison:
            on = [SCENARIO, METHOD, "metric"]
            published = comparison.cells[on].assign(
                **{PUBLISHED: comparison.cells["reference_mean"]}
            )
            frame = frame.merge(published, on=on, how="left")
        return charts.curves(frame, panels, f"{'SD of' if kind == 'sd' else 'Mean'} {title}")


def _frame(analysis: Analysis, metric: str, kind: str, baseline: str | None) -> pd.DataFrame:
    """What a figure draws, as Y and its Monte Carlo ERROR."""
    if kind == "spread":
        return analysis.named(analysis.rows[CELL].assign(**{Y: analysis.rows[VALUE + metric]}))
    frame = analysis.differences(baseline) if kind == "differences" else analysis.cells
    y, error = {"differences": ("difference", "mcse"), "sd": ("sd", "sd_mcse")}.get(
        kind, ("mean", "mcse")
    )
    return frame.assign(**{Y: frame[y], ERROR: frame[error]})[frame["metric"] == metric]


def wanted(analysis: Analysis, comparison: Comparison | None) -> Iterator[tuple[str, str]]:
    """The metric and kind of each figure that suits this grid."""
    cells = analysis.cells[analysis.cells["n_used"] > 0]
    for metric in analysis.metrics[:MAX_METRICS]:
        mine = cells[cells["metric"] == metric]
        factors, compares = layout.varying(analysis, mine), mine["method"].nunique() > 1
        # The mean of zeros and ones says all that their SD or a box would.
        is_a_rate = analysis.rows[VALUE + metric].dropna().isin([0, 1]).all()
        has_spread = mine["sd"].max() > 0 and not is_a_rate
        suits = {
            "mean": len(mine) > 1,
            "sd": has_spread and any(layout.is_numeric(mine, name) for name in factors),
            "heatmap": len(factors) + compares > 1,
            "spread": has_spread,
            "differences": compares and (mine[METHOD] == 0).any(),
        }
        yield from ((metric, kind) for kind, it_suits in suits.items() if it_suits)
    if comparison:
        yield "", "published"
