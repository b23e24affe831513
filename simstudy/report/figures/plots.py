"""Drawing and labelling one figure."""

import pandas as pd
from matplotlib.figure import Figure

from simstudy.analysis.analysis import Analysis
from simstudy.analysis.compare import against_own_reference
from simstudy.errors import InputError, listed
from simstudy.report import gaps, layout
from simstudy.report.figures import canvas, charts, performance
from simstudy.report.figures.contents import FigureSpec
from simstudy.report.figures.panels import Panels
from simstudy.report.text import for_figure
from simstudy.stats.columns import ESTIMATE, LACKS
from simstudy.stats.naming import ideal_of, measure_called


def plot(
    analysis: Analysis,
    frame: pd.DataFrame,
    asked: FigureSpec,
    x: str | None = None,
    hue: str | None = None,
) -> Figure:
    with canvas.styled():
        figure = _drawn(analysis, frame, asked, x, hue)
        if words := asked.selection.words:
            below = figure.get_supxlabel()
            if asked.selection.common:  # There, this mark stands for all that is left out.
                below = below.replace("replications failed", "replications are left out")
            figure.supxlabel("\n".join(filter(None, [below, words])), fontsize="medium")
        return figure


def _drawn(
    analysis: Analysis, frame: pd.DataFrame, asked: FigureSpec, x: str | None, hue: str | None
) -> Figure:
    if asked.kind == "published" and (comparison := against_own_reference(analysis)[0]):
        return charts.against_published(comparison, layout.titles(analysis, frame))
    if frame[ESTIMATE].isna().all():
        reasons = gaps.explained(analysis, frame)[gaps.WHAT] if LACKS in frame else ()
        why = f": the methods have no {listed(reasons)}" if len(reasons) else ""
        raise InputError(f"there is no value of {asked.metric} to draw{why}")
    title = for_figure(asked.title(analysis))
    full = layout.full_labels(analysis)
    frame = frame.replace(full | {"baseline": full.get("method", {})})
    ideals = {label: ideal_of(measure_called(label, analysis.manifest)) for label in asked.measures}
    ideal = ideals[asked.measures[0]]
    if asked.kind == "lollipop":
        return performance.lollipop(analysis, frame, ideals)
    if asked.kind == "nested_loop":
        return performance.nested_loop(analysis, frame, title, ideal)
    if asked.kind == "zip":
        return performance.zips(analysis, frame, asked.metric, ideal or 0)
    if asked.kind == "tradeoff":
        return performance.tradeoff(analysis, frame, title, ideal)
    frame, panels = Panels.choose(analysis, frame, x, hue)
    if asked.kind == "heatmap":
        return charts.heatmap(frame, panels, title)
    if asked.kind == "spread":
        return charts.spread(frame, panels, panels.title(asked.metric))
    if asked.kind == "differences":
        base, methods = for_figure(frame["baseline"].iloc[0]), frame["method"].unique()
        one = f" of {for_figure(methods[0])}" if len(methods) == 1 else ""
        title, ideal = f"{panels.title(asked.metric)}{one} minus that of {base}", 0
    chart = charts.curves if layout.is_numeric(frame, panels.x) else charts.dots
    return chart(frame, panels, title, ideal)
