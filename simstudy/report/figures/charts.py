"""The figures of a study. Each takes a frame with the factors, `method`, and what it draws."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from simstudy.analysis.compare import Comparison
from simstudy.report import layout
from simstudy.report.figures import canvas
from simstudy.report.figures.contents import BOX, ERROR, PUBLISHED, Y
from simstudy.report.figures.panels import Panels, name_ticks, scale_x, scale_y, wants_log, wrapped
from simstudy.report.text import for_figure

Z_95 = 1.96
MAX_BOXES = 60
MAX_ANNOTATED = 12


def curves(frame: pd.DataFrame, panels: Panels, y_title: str, *, zero_line: bool = False) -> Figure:
    """Y with a 95% band from ERROR, and a cross at PUBLISHED where there is one."""
    is_numeric = layout.is_numeric(frame, panels.x)
    levels = list(frame[panels.x].unique())
    hues = [level for level, _ in panels.hues(frame)]
    colours = canvas.colours(panels.styled)
    markers = dict(zip(panels.styled, cycle(canvas.MARKERS)))
    inches = (
        canvas.PANEL_INCHES
        if is_numeric
        else (max(3.5, min(0.11 * len(levels) * max(len(hues), 2.5), 6)), 3.4)
    )
    figure, parts = panels.lay_out(frame, inches, sharey=True)
    for ax, part in parts:
        for hue, line in panels.hues(part):
            style = {"color": colours[hue], "marker": markers[hue], "markersize": 4}
            if is_numeric:
                line = line.sort_values(panels.x)
                x = line[panels.x].to_numpy()
                _band(ax, x, line, style)
            else:
                shift = 0.7 * ((hues.index(hue) + 0.5) / len(hues) - 0.5)
                x = np.array([levels.index(level) + shift for level in line[panels.x]])
                ax.errorbar(x, line[Y], Z_95 * line[ERROR], linestyle="none", **style)
            if PUBLISHED in line:
                ax.plot(x, line[PUBLISHED], "x", color="black", markersize=5, mew=0.8)
        if is_numeric:
            scale_x(ax, part[panels.x], is_log=wants_log(levels, 10))
        else:
            name_ticks(ax, levels)
            ax.set_xlim(-0.5, len(levels) - 0.5)
            ax.xaxis.grid(visible=False)
        if zero_line:
            ax.axhline(0, color="0.3", linewidth=0.8)
        elif not is_numeric or wants_log(levels, 10):
            scale_y(ax, frame[Y])
    handles: dict[Any, Any] = {
        hue: Line2D([], [], color=colours[hue], marker=markers[hue]) for hue in hues if panels.hue
    }
    if PUBLISHED in frame and frame[PUBLISHED].notna().any():
        handles["published"] = Line2D([], [], color="black", marker="x", linestyle="none")
    panels.label(figure, panels.title(panels.x), y_title)
    panels.legend(figure, handles)
    return figure


def _band(ax: Axes, x: Any, line: pd.DataFrame, style: dict[str, Any]) -> None:
    y, half = line[Y].to_numpy(), Z_95 * line[ERROR].to_numpy()
    sns.lineplot(x=x, y=y, estimator=None, ax=ax, markeredgewidth=0, **style)
    ax.fill_between(x, y - half, y + half, color=style["color"], alpha=0.2, linewidth=0)


def heatmap(frame: pd.DataFrame, panels: Panels, title: str) -> Figure:
    """Means, with `x` down and `hue` across."""
    n_down, n_across = frame[panels.x].nunique(), frame[panels.hue].nunique() if panels.hue else 1
    labels = 0.07 * min(frame[panels.x].astype(str).str.len().max(), 26)
    inches = (
        min(max(3.2, 0.9 + labels + 0.55 * n_across), 7),
        min(max(2.6, 1.2 + 0.22 * n_down), 6),
    )
    figure, parts = panels.lay_out(frame, inches)
    for ax, part in parts:
        means = part.assign(_across=part[panels.hue] if panels.hue else "")
        down, across = list(means[panels.x].unique()), list(means["_across"].unique())
        grid = means.pivot(index=panels.x, columns="_across", values="mean").reindex(
            index=down, columns=across
        )
        sns.heatmap(
            grid.to_numpy(dtype=float),
            vmin=frame["mean"].min(),
            vmax=frame["mean"].max(),
            cmap="viridis",
            annot=len(across) <= MAX_ANNOTATED and len(down) <= 2 * MAX_ANNOTATED,
            fmt="#.3g",
            annot_kws={"fontsize": 7},
            xticklabels=False,
            yticklabels=False,
            cbar=False,
            ax=ax,
        )
        name_ticks(ax, across, offset=0.5)
        step = -(-len(down) // (2 * MAX_ANNOTATED))
        ax.set_yticks(
            np.arange(0.5, len(down), step), [wrapped(level, 26) for level in down[::step]]
        )
    panels.label(figure, panels.title(panels.hue or ""), panels.title(panels.x))
    axes = [ax for ax, _ in parts]
    figure.set_figwidth(figure.get_figwidth() + 0.8)
    figure.colorbar(axes[0].collections[0], ax=axes, label=title, aspect=30)
    return figure


def spread(frame: pd.DataFrame, panels: Panels, y_title: str) -> Figure:
    """A BOX for each row, with whiskers that hold the middle 95%."""
    hues = [level for level, _ in panels.hues(frame)]
    every = list(frame[panels.x].unique())
    kept = every[:: -(-len(every) * len(hues) // MAX_BOXES)]
    colours = canvas.colours(panels.styled)
    inches = (
        max(3.5, 0.1 * len(kept) * len(hues)),
        2.8 if layout.is_numeric(frame, panels.x) else 3.4,
    )
    figure, parts = panels.lay_out(frame, inches, sharey=True)
    for ax, part in parts:
        levels = [level for level in part[panels.x].unique() if level in kept] or kept
        for hue, group in panels.hues(part):
            boxes = group[group[panels.x].isin(levels) & group[Y].notna()]
            places = [levels.index(level) for level in boxes[panels.x]]
            width = 0.8 / len(hues)
            ax.bxp(
                boxes[list(BOX)].rename(columns=lambda name: name[1:-1]).to_dict("records"),
                [place - 0.4 + width * (hues.index(hue) + 0.5) for place in places],
                widths=0.85 * width,
                patch_artist=True,
                showfliers=False,
                showcaps=False,
                manage_ticks=False,
                boxprops={"facecolor": colours[hue], "edgecolor": colours[hue]},
                whiskerprops={"color": colours[hue]},
                medianprops={"color": "black"},
            )
        name_ticks(ax, levels)
        ax.set_xlim(-0.5, len(levels) - 0.5)
        ax.xaxis.grid(visible=False)
        scale_y(ax, frame[list(BOX)].to_numpy().ravel())
    panels.label(figure, panels.title(panels.x), y_title)
    panels.legend(figure, {hue: Patch(color=colours[hue]) for hue in hues if panels.hue})
    return figure


def against_published(comparison: Comparison, titles: dict[str, str]) -> Figure:
    metrics = sorted(comparison.cells["metric"].unique())[: layout.MAX_PANELS - 1]
    figure, axes = canvas.grid_of(len(metrics) + 1, (3.3, 3.1))
    for ax, metric in zip(axes, metrics, strict=False):
        cells = comparison.cells[comparison.cells["metric"] == metric]
        beyond = cells["z"] > comparison.bound
        ends = [cells[["mean", "reference_mean"]].agg(end).agg(end) for end in ("min", "max")]
        ax.plot(ends, ends, color="0.6", linewidth=0.8, zorder=1)
        sns.scatterplot(cells[~beyond], x="reference_mean", y="mean", color="C0", s=18, ax=ax)
        sns.scatterplot(cells[beyond], x="reference_mean", y="mean", color="C3", marker="X", ax=ax)
        ax.set(
            title=for_figure(titles.get(metric, metric)), xlabel="Reference mean", ylabel="Our mean"
        )
        if min(ends) > 0 and wants_log(cells["mean"], 1000):
            ax.set(xscale="log", yscale="log")
    z = comparison.cells["z"].clip(upper=1e3)
    sns.histplot(x=z, bins=20, binrange=(0, max(z.max(), comparison.bound)), ax=axes[-1])
    axes[-1].axvline(comparison.bound, color="C3", linestyle="--")
    axes[-1].set(title="Distances, and their bound", xlabel="z", ylabel="Means")
    return figure
