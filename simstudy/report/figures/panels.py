"""What the figures of a grid share: the split into panels, their axes, and the legend."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from simstudy.analysis.frames import Analysis
from simstudy.report import layout
from simstudy.report.figures import canvas
from simstudy.report.text import for_figure

MAX_TICKS = 8
MAX_HUES = 12
MAX_METHOD_HUES = 6
CHARACTERS_PER_INCH = 13


@dataclass(frozen=True)
class Panels:
    """`x` runs along each panel, `hue` within it, and each combination of `split` is a panel."""

    x: str
    hue: str | None
    split: list[str]
    titles: Mapping[str, str]
    styled: list[Any]
    """The levels of `hue` that share out the colours, so that a method keeps its own."""

    @classmethod
    def choose(
        cls, analysis: Analysis, frame: pd.DataFrame, x: str | None, hue: str | None
    ) -> "Panels":
        x, hue = (name and layout.dimension(analysis, name) for name in (x, hue))
        methods = ["method"] if frame["method"].nunique() > 1 else []
        free = [name for name in layout.varying(analysis, frame) + methods if name not in (x, hue)]
        if not x and "method" in free and frame["method"].nunique() > MAX_METHOD_HUES:
            x = free.pop()
        x = x or (free.pop(0) if free else "method")
        if hue is None:
            order = sorted(free, key=lambda name: name != "method")
            hue = next((name for name in order if frame[name].nunique() <= MAX_HUES), None)
        split = [
            name for name in [*analysis.columns.values(), "method"] if name in free and name != hue
        ]
        styled: list[Any] = list(frame[hue].unique()) if hue else [None]
        if hue == "method" and len(analysis.methods) <= MAX_METHOD_HUES:
            styled = analysis.methods
        return cls(x, hue, split, analysis.outline.titles, styled)

    def title(self, name: str) -> str:
        return for_figure(self.titles.get(name, name))

    def lay_out(
        self, frame: pd.DataFrame, inches: tuple[float, float] = canvas.PANEL_INCHES, **share: bool
    ) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
        parts = list(islice(layout.panels(frame, self.split), layout.MAX_PANELS))
        figure, axes = canvas.grid_of(len(parts), inches, **share)
        for ax, (title, _) in zip(axes, parts, strict=True):
            ax.set_title(wrapped(title, int(inches[0] * 11)))
        if (total := len(frame[self.split].drop_duplicates())) > len(parts) and self.split:
            figure.suptitle(f"The first {len(parts)} of {total:,} panels")
        return figure, [(ax, part) for ax, (_, part) in zip(axes, parts, strict=True)]

    def label(self, figure: Figure, x: str, y: str) -> None:
        for ax in figure.axes:
            ax.set(xlabel="", ylabel="")
        y = y[:1].upper() + y[1:] if " " in y and "_" not in y.split()[0] else y
        figure.supxlabel(x, fontsize="medium")
        figure.supylabel(textwrap.fill(y, int(figure.get_figheight() * 13)), fontsize="medium")

    def legend(self, figure: Figure, handles: Mapping[Any, Any]) -> None:
        if handles:
            labels = [wrapped(level, 28) for level in handles]
            figure.set_figwidth(figure.get_figwidth() + 0.6 + 0.07 * min(max(map(len, labels)), 28))
            title = self.title(self.hue) if self.hue else None
            figure.legend(
                list(handles.values()),
                labels,
                title=title,
                loc="outside right center",
                frameon=False,
            )

    def hues(self, part: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
        yield from part.groupby(self.hue, sort=False) if self.hue else [(None, part)]


def wrapped(level: Any, width: int) -> str:
    return textwrap.fill(for_figure(level), width, break_long_words=False)


def wants_log(values: Any, ratio: float) -> bool:
    """Whether the values are positive, span `ratio`, and lie more evenly on a log axis."""
    finite = np.asarray(values, dtype=float)
    finite = finite[np.isfinite(finite)]
    if not (len(finite) and finite.min() > 0 and finite.max() >= ratio * finite.min()):
        return False
    linear, log = (abs((v.mean() - v.min()) / np.ptp(v) - 0.5) for v in (finite, np.log(finite)))
    return bool(log < linear + 1e-9)  # Two values lie evenly on both.


def _plain(value: float, _: Any) -> str:
    return f"{value / 1000:g}k" if 1000 <= abs(value) < 1e6 and value % 500 == 0 else f"{value:g}"


def scale_x(ax: Axes, levels: Any, *, is_log: bool) -> None:
    """Ticks at the levels themselves, where there is room."""
    levels = np.unique(levels)
    if is_log:
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    places = np.log(levels) if is_log else levels
    if len(levels) <= MAX_TICKS or is_log:
        kept = [0]
        for index in range(1, len(levels)):
            if places[index] - places[kept[-1]] > 0.03 * len(_plain(levels[index], None)) * np.ptp(
                places
            ):
                kept.append(index)
        ax.set_xticks(levels[kept])
    ax.xaxis.set_major_formatter(FuncFormatter(_plain))


def scale_y(ax: Axes, values: Any) -> None:
    if wants_log(values, 15):
        ax.set_yscale("log")
        is_wide = np.nanmax(values) > 300 * np.nanmin(values)
        ax.yaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
        ax.yaxis.set_major_formatter(FuncFormatter(_plain))
        ax.yaxis.set_minor_formatter(NullFormatter())


def name_ticks(ax: Axes, levels: list[Any], offset: float = 0) -> None:
    """Label positions 0, 1, ... with `levels`, thinned out or slanted where they are crowded."""
    step = -(-len(levels) // (2 * MAX_TICKS))
    labels = [wrapped(level, 26) for level in levels[::step]]
    inches = ax.bbox.width / ax.figure.dpi
    is_crowded = len(labels) * max(map(len, labels)) > CHARACTERS_PER_INCH * inches
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(np.arange(offset, len(levels), step), labels, **(slant if is_crowded else {}))
