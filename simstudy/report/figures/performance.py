"""The figures in which simulation studies compare methods: lollipop, nested-loop, zip and time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.analysis.analysis import Analysis
from simstudy.analysis.estimates import CENTILE, COVERS, TRUTH
from simstudy.analysis.replications import times
from simstudy.report import layout
from simstudy.report.figures import canvas
from simstudy.report.figures.charts import intervals_across
from simstudy.report.figures.contents import FROM, MARK, SECONDS, TO
from simstudy.report.figures.panels import (
    MAX_METHOD_HUES,
    Panels,
    mark,
    name_rows,
    scale_values,
    wants_log,
    wrapped,
)
from simstudy.report.text import for_figure
from simstudy.stats.columns import ESTIMATE, LOWER, MEASURE, METHOD, SCENARIO, UPPER

NAMED = "(scenario's name)"
MAX_TRADEOFFS = 6
RANK_RESAMPLES = 400
MAX_BANDS = 4
_ZIP_COLOURS = {True: "#7aa9cf", False: "#d55e00"}


def lollipop(analysis: Analysis, frame: pd.DataFrame, ideals: Mapping[str, float | None]) -> Figure:
    """Draw a panel for each measure, with stems from its ideal value if it has one."""
    factors, titles = layout.varying_in_order(analysis, frame), layout.titles(analysis, frame)
    names = [layout.heading(titles, factors, key) for key in layout.keys(frame, factors)]
    frame = frame.assign(**{NAMED: names})
    n_methods, n_scenarios = frame["method"].nunique(), frame[SCENARIO].nunique()
    if factors and (n_methods <= MAX_METHOD_HUES or n_scenarios > n_methods):
        panels = Panels.of(analysis, frame, NAMED, "method" if n_methods > 1 else None, [MEASURE])
    else:
        panels = Panels.of(analysis, frame, "method", NAMED if factors else None, [MEASURE])
    levels, n_panels = layout.levels(frame, panels.x), frame[MEASURE].nunique()
    width, height = panels.upright(frame, levels, 2.3)
    across = n_panels if n_panels <= 4 else 3 if n_panels in (5, 6, 9) else 4
    figure, parts = panels.lay_out(frame, (width, max(height, 1.7)), across, sharey=True)
    for ax, part in parts:
        ideal = ideals[part[MEASURE].iloc[0]]
        for hue, line in panels.hues(part):
            places, style = panels.dodged(frame, levels, line), panels.styles[hue]
            if ideal is not None:
                ax.hlines(places, ideal, line[ESTIMATE], color=style["color"], lw=0.6, alpha=0.6)
            intervals_across(ax, places, line, style)
        scale_values(ax, part[ESTIMATE], ideal, is_upright=False)
    name_rows(figure, [ax for ax, _ in parts], levels)
    panels.label(figure, frame, "", "")
    panels.legend(figure, frame)
    for legend in figure.legends if panels.hue == NAMED else ():
        legend.set_title("")
    return figure


def nested_loop(analysis: Analysis, frame: pd.DataFrame, title: str, ideal: float | None) -> Figure:
    """Draw the scenarios in a row, with the factors' levels as steps below."""
    factors, n_methods = layout.varying_in_order(analysis, frame), frame["method"].nunique()
    order = layout.in_order(frame, factors)
    places = {key: place for place, key in enumerate(order)}
    frame = frame.assign(**{NAMED: [places[key] for key in layout.keys(frame, factors)]})
    panels = Panels.of(analysis, frame, NAMED, "method" if n_methods > 1 else None, [])
    below = 0.55 * max(len(factors), 1)
    figure = canvas.blank(
        min(max(5.5, 2 + max(0.12, 0.07 * n_methods) * len(order)), 12), 3.6 + below
    )
    ax, steps = figure.subplots(2, sharex=True, height_ratios=[3.2, below])
    edges = np.arange(len(order) + 1) - 0.5
    for hue, line in panels.hues(frame):
        style, every = panels.styles[hue], line.set_index(NAMED).reindex(range(len(order)))
        ax.stairs(every[ESTIMATE], edges, baseline=None, color=style["color"], linewidth=1.2)
        at = panels.dodged(frame, list(range(len(order))), line)
        if len(order) * n_methods <= 150:
            ax.vlines(at, line[LOWER], line[UPPER], color=style["color"], linewidth=0.8)
            ax.plot(at, line[ESTIMATE], linestyle="none", **style)
        elif n_methods <= MAX_BANDS:
            band = {"baseline": every[LOWER], "fill": True, "alpha": 0.2, "linewidth": 0}
            ax.stairs(every[UPPER], edges, color=style["color"], **band)
        mark(ax, at, line[ESTIMATE], line[MARK], style["color"])
    scale_values(ax, frame[ESTIMATE], ideal)
    for index, factor in enumerate(factors):
        levels = layout.levels(frame, factor)
        heights = [levels.index(key[index]) / (len(levels) - 1) for key in order]
        steps.stairs(
            0.45 * np.array(heights) - index, edges, baseline=None, color="0.3", linewidth=1
        )
        listed = ", ".join(
            map(for_figure, levels if len(levels) <= 8 else [*levels[:3], "...", levels[-1]])
        )
        steps.text(edges[0], 0.53 - index, f"{panels.title(factor)}: {listed}", fontsize="small")
    steps.set_ylim(0.9 - max(len(factors), 1), 0.9)
    steps.set_axis_off()
    ax.set(xlim=edges[[0, -1]], xticks=[])
    panels.label(figure, frame, "Scenarios", "")
    ax.set_ylabel(wrapped(title, 45))
    panels.legend(figure, frame)
    return figure


def zips(analysis: Analysis, frame: pd.DataFrame, term: str, level: float) -> Figure:
    """Draw zip plots, as in Morris, White and Crowther (2019), with a line for each interval."""
    n_methods = frame["method"].nunique()
    split = [*layout.varying_in_order(analysis, frame), *(["method"] if n_methods > 1 else [])]
    panels = Panels.of(analysis, frame, "method", None, split)
    is_full = len(frame.groupby(split or SCENARIO)) == n_methods * frame[SCENARIO].nunique()
    across = n_methods if is_full and 1 < n_methods <= 4 else None
    figure, parts = panels.lay_out(frame, (2.6, 2.5), across, sharex=True, sharey=True)
    ends = frame[[FROM, TO]].replace([-np.inf, np.inf], np.nan)
    low, high = ends.stack().quantile([0.002, 0.998])
    low, high = min(low, frame[TRUTH].min()), max(high, frame[TRUTH].max())
    margin = 0.04 * (high - low) or 1
    for ax, part in parts:
        _zip(ax, part, level, low - margin, high + margin)
    name = panels.title(term)
    panels.label(
        figure, frame, f"{100 * level:g}% interval of {name}", "Centile of nearness to missing"
    )
    words = {"covers": True, "misses": False}
    panels.legend(
        figure, frame, **{k: Line2D([], [], color=_ZIP_COLOURS[v]) for k, v in words.items()}
    )
    return figure


def _zip(ax: Axes, part: pd.DataFrame, level: float, low: float, high: float) -> None:
    rows, cell = part.dropna(subset=CENTILE), part.iloc[0]
    colours = [_ZIP_COLOURS[covers] for covers in rows[COVERS]]
    starts, stops = (rows[end].clip(2 * low - high, 2 * high - low) for end in (FROM, TO))
    ax.hlines(rows[CENTILE], starts, stops, colours, linewidth=0.5, rasterized=True)
    ax.axvline(cell[TRUTH], color="0.15", linewidth=0.8)
    ax.axhline(100 * level, **canvas.IDEAL | {"zorder": 3})
    if len(rows):
        ax.axhspan(100 * cell[LOWER], 100 * cell[UPPER], color="0.2", alpha=0.25, lw=0, zorder=2.5)
    text = f"{cell[ESTIMATE]:.1%}" if len(rows) else ""
    ax.text(0.97, 0.03, text + cell[MARK], transform=ax.transAxes, ha="right", fontsize="small")
    ax.set(xlim=(low, high), ylim=(0, 101), yticks=[0, 50, 100 * level])
    ax.grid(visible=False)


def tradeoff(analysis: Analysis, frame: pd.DataFrame, title: str, ideal: float | None) -> Figure:
    """Draw each method's value against its time. Beyond a few scenarios, draw its mean rank."""
    split = layout.varying_in_order(analysis, frame)
    if frame[SCENARIO].nunique() > MAX_TRADEOFFS:
        frame, n_scenarios = _ranked(analysis, frame, ideal)
        first = "the lowest" if ideal is None else f"the nearest to {ideal:g}"
        title = f"{title}: mean rank in {n_scenarios:,} scenarios, where 1 is {first}"
        split, ideal = [], None
    panels = Panels.of(analysis, frame, SECONDS, "method", split)
    inches = canvas.PANEL_INCHES if split else (5, 3.6)
    figure, parts = panels.lay_out(frame, inches, sharex=True, sharey=True)
    for ax, part in parts:
        for hue, point in panels.hues(part):
            style: dict[str, Any] = panels.styles[hue] | {"markersize": 6.5}
            time = 1000 * point[SECONDS]
            ax.vlines(time, point[LOWER], point[UPPER], color=style["color"], linewidth=1.2)
            ax.plot(time, point[ESTIMATE], linestyle="none", **style)
            mark(ax, time, point[ESTIMATE], point[MARK], style["color"])
        every = 1000 * frame[SECONDS]
        scale_values(ax, every, is_upright=False)
        if not wants_log(every, 15):
            ax.set_xlim(0, 1.1 * every.max() or 1)
        scale_values(ax, frame[ESTIMATE], ideal)
    panels.label(figure, frame, "Median time of a fit, ms", title)
    panels.legend(figure, frame)
    return figure


def _ranked(
    analysis: Analysis, frame: pd.DataFrame, ideal: float | None
) -> tuple[pd.DataFrame, int]:
    """Return each method's mean rank and median time, and the number of scenarios behind them.

    A rank is used since a mean of the values would be that of the few scenarios with the largest.
    Only scenarios in which every method has a value are used, if there are any.
    """
    known = frame.dropna(subset=ESTIMATE)
    is_shared = known.groupby(SCENARIO)[METHOD].transform("size") == known[METHOD].nunique()
    used = known[is_shared] if is_shared.any() else known
    # The first column has the estimates, and each other one a draw within their errors.
    noise = np.random.default_rng(0).standard_normal((len(used), 1 + RANK_RESAMPLES))
    noise[:, 0] = 0
    draws = used[[ESTIMATE]].to_numpy() + noise * used[["mcse"]].fillna(0).to_numpy()
    scores = pd.DataFrame(draws if ideal is None else abs(draws - ideal), used.index)
    ranks = scores.groupby(used[SCENARIO]).rank().groupby(used[METHOD]).mean()
    lower, upper = (ranks.quantile(share, axis=1) for share in (0.025, 0.975))
    cells = (used[SCENARIO] * len(analysis.methods) + used[METHOD]).to_numpy()
    groups = frame.groupby(METHOD)
    columns = {
        ESTIMATE: ranks[0],
        LOWER: np.minimum(lower, ranks[0]),
        UPPER: np.maximum(upper, ranks[0]),
        SECONDS: times(analysis, cells)["median"],
        MARK: groups[MARK].agg(lambda texts: "".join(dict.fromkeys("".join(texts)))),
    }
    return groups.first().assign(**columns).reset_index(), used[SCENARIO].nunique()
