"""Figures of one number over the grid. Each takes a frame with the factors and `method`."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.analysis.compare import Comparison
from simstudy.report import layout
from simstudy.report.figures import canvas
from simstudy.report.figures.contents import BOX, MARK, PUBLISHED, THEORY
from simstudy.report.figures.panels import (
    Panels,
    mark,
    name_rows,
    name_ticks,
    scale_values,
    scale_x,
    wants_log,
    wrapped,
)
from simstudy.stats.columns import ESTIMATE, LOWER, MEASURE, UPPER

MAX_BOXES = 60
MAX_ANNOTATED = 12
_PUBLISHED: dict[str, Any] = {"color": "black", "marker": "x", "linestyle": "none", "mew": 0.8}


def _theories(frame: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return each column of theory, with its kind of line and of marker."""
    columns = [c for c in frame if c.startswith(THEORY) and frame[c].notna().any()]
    return list(zip(columns, cycle(["--", ":", "-."]), cycle("|3x")))


def _extras(frame: pd.DataFrame, *, as_lines: bool) -> dict[str, Line2D]:
    has_published = PUBLISHED in frame and frame[PUBLISHED].notna().any()
    extras = {"published": Line2D([], [], **_PUBLISHED)} if has_published else {}
    for column, dashes, marker in _theories(frame):
        look: dict[str, Any] = (
            {"ls": dashes} if as_lines else {"ls": "none", "marker": marker, "ms": 8}
        )
        extras[column.removeprefix(THEORY)] = Line2D([], [], color="black", linewidth=1, **look)
    return extras


def _drawn_values(frame: pd.DataFrame) -> Any:
    return frame[[ESTIMATE, *(column for column, _, _ in _theories(frame))]].to_numpy().ravel()


def curves(frame: pd.DataFrame, panels: Panels, title: str, ideal: float | None) -> Figure:
    """Draw lines along a numeric `x`, each with its 95% band."""
    is_log, theories = wants_log(frame[panels.x].unique(), 10), _theories(frame)
    figure, parts = panels.lay_out(frame, sharey=True)
    for ax, part in parts:
        for hue, line in panels.hues(part.sort_values(panels.x)):
            x, style = line[panels.x].to_numpy(), panels.styles[hue]
            sns.lineplot(x=x, y=line[ESTIMATE].to_numpy(), estimator=None, ax=ax, mew=0, **style)
            ax.fill_between(x, line[LOWER], line[UPPER], color=style["color"], alpha=0.2, lw=0)
            mark(ax, x, line[ESTIMATE], line[MARK], style["color"])
            if PUBLISHED in line:
                ax.plot(x, line[PUBLISHED], markersize=5, **_PUBLISHED)
            for column, dashes, _ in theories:
                is_shared = panels.hue and part.groupby(panels.x)[column].nunique().max() == 1
                is_shared = is_shared and part[column].notna().all()
                colour = "black" if is_shared else style["color"]
                ax.plot(x, line[column], linestyle=dashes, color=colour, linewidth=1)
        scale_x(ax, part[panels.x], is_log=is_log)
        scale_values(ax, _drawn_values(frame) if is_log else [], ideal)
    panels.label(figure, frame, panels.title(panels.x), title)
    panels.legend(figure, frame, **_extras(frame, as_lines=True))
    return figure


def intervals_across(ax: Axes, places: Any, line: pd.DataFrame, style: dict[str, Any]) -> None:
    ax.hlines(places, line[LOWER], line[UPPER], color=style["color"], linewidth=1.6)
    ax.plot(line[ESTIMATE], places, linestyle="none", **style)
    mark(ax, line[UPPER].fillna(line[ESTIMATE]), places, line[MARK], style["color"])


def dots(frame: pd.DataFrame, panels: Panels, title: str, ideal: float | None) -> Figure:
    """Draw points with 95% intervals, with the levels of `x` down the side, where labels fit."""
    levels = layout.levels(frame, panels.x)
    figure, parts = panels.lay_out(
        frame, panels.upright(frame, levels, 3.2), sharex=True, sharey=True
    )
    for ax, part in parts:
        for hue, line in panels.hues(part):
            places = panels.dodged(frame, levels, line)
            intervals_across(ax, places, line, panels.styles[hue])
            if PUBLISHED in line:
                ax.plot(line[PUBLISHED], places, markersize=5, **_PUBLISHED)
            for column, _, marker in _theories(frame):
                ax.plot(line[column], places, marker, color="black", markersize=7, mew=0.9)
        scale_values(ax, _drawn_values(frame), ideal, is_upright=False)
    name_rows(figure, [ax for ax, _ in parts], levels)
    panels.label(figure, frame, title, panels.title(panels.x))
    panels.legend(figure, frame, **_extras(frame, as_lines=False))
    return figure


def heatmap(frame: pd.DataFrame, panels: Panels, title: str) -> Figure:
    """Draw a heat map with `x` down and `hue` across."""
    n_down, n_across = frame[panels.x].nunique(), frame[panels.hue].nunique() if panels.hue else 1
    labels = 0.07 * min(frame[panels.x].astype(str).str.len().max(), 26)
    inches = (
        min(max(3.2, 0.9 + labels + 0.55 * n_across), 9),
        max(2.6, 1.2 + 0.2 * min(n_down, MAX_BOXES)),
    )
    figure, parts = panels.lay_out(frame, inches)
    for ax, part in parts:
        cells = part.assign(_across=part[panels.hue] if panels.hue else "")
        down, across = layout.levels(cells, panels.x), layout.levels(cells, "_across")
        values, marks = (
            cells.pivot(index=panels.x, columns="_across", values=name).reindex(
                index=down, columns=across
            )
            for name in (ESTIMATE, MARK)
        )
        has_room = len(across) <= MAX_ANNOTATED and len(down) <= MAX_BOXES
        texts = values.map("{:#.3g}".format if has_room else lambda _: "") + marks.fillna("")
        sns.heatmap(
            values.to_numpy(dtype=float),
            vmin=frame[ESTIMATE].min(),
            vmax=frame[ESTIMATE].max(),
            cmap="viridis",
            annot=texts.to_numpy(),
            fmt="",
            annot_kws={"fontsize": 7},
            xticklabels=False,
            yticklabels=False,
            cbar=False,
            ax=ax,
        )
        rows, columns = np.nonzero(values.isna().to_numpy())
        mark(ax, columns + 0.4, rows + 0.6, marks.fillna("").to_numpy()[rows, columns], "black")
        name_ticks(ax, across, offset=0.5)
        step = -(-len(down) // MAX_BOXES)
        ax.set_yticks(np.arange(0.5, len(down), step), [wrapped(each, 26) for each in down[::step]])
    panels.label(figure, frame, panels.title(panels.hue or ""), panels.title(panels.x))
    axes = [ax for ax, _ in parts]
    figure.set_figwidth(figure.get_figwidth() + 0.8)
    figure.colorbar(axes[0].collections[0], ax=axes, label=title, aspect=30)
    return figure


def spread(frame: pd.DataFrame, panels: Panels, title: str) -> Figure:
    """Draw a box for each cell, with whiskers for the middle 95%. A numeric `x` is thinned out."""
    levels = layout.levels(frame, panels.x)
    n_hues = frame[panels.hue].nunique() if panels.hue else 1
    if layout.is_numeric(frame, panels.x):
        levels = levels[:: -(-len(levels) * n_hues // MAX_BOXES)]
        frame = frame[frame[panels.x].isin(levels)]
    figure, parts = panels.lay_out(
        frame, panels.upright(frame, levels, 3.2), sharex=True, sharey=True
    )
    for ax, part in parts:
        for hue, group in panels.hues(part):
            places, colour = panels.dodged(frame, levels, group), panels.styles[hue]["color"]
            boxes = group[list(BOX)].rename(columns=lambda name: name[1:-1])
            ax.hlines(places, boxes["whislo"], boxes["whishi"], color=colour, linewidth=0.9)
            height = 0.62 / n_hues
            ax.barh(
                places, boxes["q3"] - boxes["q1"], height, boxes["q1"], color=colour, linewidth=0
            )
            ax.vlines(
                boxes["med"], places - height / 2, places + height / 2, "black", linewidth=1.1
            )
            mark(ax, boxes["whishi"], places, group[MARK], colour)
        ax.use_sticky_edges = False
        scale_values(ax, frame[list(BOX)].to_numpy().ravel(), is_upright=False)
    name_rows(figure, [ax for ax, _ in parts], levels)
    panels.label(figure, frame, title, panels.title(panels.x))
    panels.legend(figure, frame)
    return figure


def against_published(comparison: Comparison, titles: dict[str, str]) -> Figure:
    split = [name for name in ("metric", MEASURE) if name in comparison.cells]
    if len(split) > 1 and comparison.cells["metric"].nunique() == 1:
        split = [MEASURE]
    parts = list(layout.panels(comparison.cells.sort_values(split), split))[: layout.MAX_PANELS - 1]
    figure, axes = canvas.grid_of(len(parts) + 1, (3.3, 3.1) if len(parts) < 6 else (2.8, 2.4))
    for ax, (levels, cells) in zip(axes, parts, strict=False):
        beyond = cells["z"] > comparison.bound
        ends = [cells[["mean", "reference_mean"]].agg(end).agg(end) for end in ("min", "max")]
        ax.plot(ends, ends, color="0.6", linewidth=0.8, zorder=1)
        if "mcse" in cells:
            half = 1.96 * np.hypot(cells["mcse"], cells["reference_mcse"].fillna(0))
            ax.vlines(cells["reference_mean"], cells["mean"] - half, cells["mean"] + half, lw=0.8)
        sns.scatterplot(cells[~beyond], x="reference_mean", y="mean", color="C0", s=18, ax=ax)
        sns.scatterplot(cells[beyond], x="reference_mean", y="mean", color="C3", marker="X", ax=ax)
        if "n_not_converged" in cells:
            sign = layout.MARKS["n_not_converged"][0]
            signs = np.where(cells["n_not_converged"] > 0, sign, "")
            mark(ax, cells["reference_mean"], cells["mean"], signs, "C0")
            figure.supxlabel(f"{sign} Some fits did not converge.", fontsize="medium")
        title = wrapped(layout.heading(titles, split, levels), 36)
        ax.set(title=title, xlabel="Reference", ylabel="Ours")
        ax.locator_params(nbins=4)
        if min(ends) > 0 and wants_log(cells["mean"], 1000):
            ax.set(xscale="log", yscale="log")
    z = comparison.cells["z"].clip(upper=1e3)
    sns.histplot(x=z, bins=20, binrange=(0, max(z.max(), comparison.bound)), ax=axes[-1])
    axes[-1].axvline(comparison.bound, color="C3", linestyle="--")
    axes[-1].set(title="Distances, and their bound", xlabel="z", ylabel="Values")
    return figure
