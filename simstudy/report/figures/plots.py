"""Drawing and labelling one figure."""

import pandas as pd
from matplotlib.figure import Figure

from simstudy.analysis.compare import Comparison
from simstudy.analysis.frames import Analysis
from simstudy.errors import InputError
from simstudy.report.figures import canvas, charts
from simstudy.report.figures.contents import Y
from simstudy.report.figures.panels import Panels
from simstudy.report.text import for_figure


def plot(
    analysis: Analysis,
    comparison: Comparison | None,
    frame: pd.DataFrame,
    metric: str,
    kind: str,
    x: str | None = None,
    hue: str | None = None,
) -> Figure:
    with canvas.styled():
        if comparison and kind == "published":
            return charts.against_published(comparison, analysis.outline.titles)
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
        return charts.curves(frame, panels, f"{'SD of' if kind == 'sd' else 'Mean'} {title}")
