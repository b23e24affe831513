"""What the figures of a grid share: the split into panels, their axes, and the legend."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from simstudy.analysis.analysis import Analysis
from simstudy.report import layout
from simstudy.report.figures import canvas
from simstudy.report.figures.contents import CONTRADICTS, DOUBT, MARK
from simstudy.report.text import for_figure
from simstudy.stats.columns import ABSENT, CAVEATS, MISSING

MAX_TICKS = 8
MAX_HUES = 12
MAX_METHOD_HUES = 6
MAX_DRAWN_PANELS = 60
CHARACTERS_PER_INCH = 13
LABEL_CHARACTERS = 34
_MARK_NOTES = {
    "n_not_converged": "Some fits did not converge.",
    CAVEATS: "Some fits {}.",
    "n_failed": "Some replications failed.",
    ABSENT: "Some replications lack what this needs.",
    MISSING: "Some replications were not computed.",
}


@dataclass(frozen=True)
class Panels:
    """`x` runs along each panel, `hue` within it, and each combination of `split` is a panel."""

    x: str
    hue: str | None
    split: list[str]
    titles: Mapping[str, str]
    styles: Mapping[Any, dict[str, Any]]
    """The colour and marker of each level of `hue`. A method keeps its own in every figure."""
    caveats: str

    @classmethod
    def of(
        cls, analysis: Analysis, frame: pd.DataFrame, x: str, hue: str | None, split: list[str]
    ) -> Self:
        styled: list[Any] = layout.levels(frame, hue) if hue else [None]
        full = layout.full_labels(analysis).get("method", {})
        methods = [full.get(label, label) for label in analysis.methods[:MAX_HUES]]
        if hue == "method" and set(styled) <= set(methods):
            styled = methods
        titles = layout.titles(analysis, frame)
        return cls(x, hue, split, titles, canvas.styles(styled), for_figure(analysis.caveats))

    @classmethod
    def choose(
        cls, analysis: Analysis, frame: pd.DataFrame, x: str | None, hue: str | None
    ) -> tuple[pd.DataFrame, Self]:
        """Pick what is not given of `x`, `hue` and the panels. The frame gains swept parameters."""
        x, hue = (name and layout.dimension(analysis, name) for name in (x, hue))
        frame = layout.with_parameters(analysis, frame, [x, hue])
        if x and x not in analysis.columns.values() and (frame[x] == "").any():
            frame = _at_every_level(frame, x)
        methods = ["method"] if frame["method"].nunique() > 1 else []
        free = [name for name in layout.varying(analysis, frame) + methods if name not in (x, hue)]
        has_no_numbers = not any(layout.is_numeric(frame, name) for name in free)
        crowded = [name for name in free if frame[name].nunique() > MAX_METHOD_HUES]
        if not x and has_no_numbers and crowded:
            x = max(crowded, key=lambda name: frame[name].nunique())
        elif not x and "method" in crowded:
            x = "method"
        x = x or (free[0] if free else "method")
        if hue is None:
            order = sorted((name for name in free if name != x), key=lambda name: name != "method")
            hue = next((name for name in order if frame[name].nunique() <= MAX_HUES), None)
        every = [*analysis.columns.values(), "method"]
        split = [name for name in every if name in free and name not in (x, hue)]
        return frame, cls.of(analysis, frame, x, hue, split)

    def title(self, name: str) -> str:
        return for_figure(self.titles.get(name, name))

    def lay_out(
        self,
        frame: pd.DataFrame,
        inches: tuple[float, float] = canvas.PANEL_INCHES,
        across: int | None = None,
        **share: bool,
    ) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
        parts = list(layout.panels(frame, self.split))
        total, parts = len(parts), parts[:: -(-len(parts) // MAX_DRAWN_PANELS)]
        figure, axes = canvas.grid_of(len(parts), inches, across, **share)
        for ax, (levels, _) in zip(axes, parts, strict=True):
            title = layout.heading(self.titles, self.split, levels)
            ax.set_title(wrapped(title, int(inches[0] * 12)))
        if total > len(parts):
            figure.suptitle(
                f"{len(parts)} of {total:,} panels, evenly spread. `where` picks others"
            )
        return figure, [(ax, part) for ax, (_, part) in zip(axes, parts, strict=True)]

    def label(self, figure: Figure, frame: pd.DataFrame, x: str, y: str) -> None:
        """Name the axes, and say what the marks in `frame` mean."""
        for ax in figure.axes:
            ax.set(xlabel="", ylabel="")
        present = "".join(frame[MARK].unique())
        marks = {layout.MARKS[kind][0]: note for kind, note in _MARK_NOTES.items()}
        notes = [f"{s} {note.format(self.caveats)}" for s, note in marks.items() if s in present]
        for why in frame[DOUBT].dropna().unique() if DOUBT in frame else ():
            notes.append(f"{CONTRADICTS} The simulation contradicts theory. {_escaped(why)}")
        width = int(figure.get_figwidth() * CHARACTERS_PER_INCH)
        wrapped_notes = [textwrap.fill(note, width) for note in notes]
        figure.set_figheight(figure.get_figheight() + 0.17 * "".join(wrapped_notes).count("\n"))
        lines = [_capitalised(x), *wrapped_notes]
        figure.supxlabel("\n".join(filter(None, lines)), fontsize="medium")
        if y:
            text = textwrap.fill(_capitalised(y), int(figure.get_figheight() * 13))
            figure.supylabel(text, fontsize="medium")

    def legend(self, figure: Figure, frame: pd.DataFrame, **more: Any) -> None:
        levels = layout.levels(frame, self.hue) if self.hue else []
        handles = {level: Line2D([], [], **self.styles[level]) for level in levels} | more
        if handles:
            labels = [wrapped(level, 28) for level in handles]
            figure.set_figwidth(figure.get_figwidth() + 0.6 + 0.07 * min(max(map(len, labels)), 28))
            title = self.title(self.hue) if self.hue else None
            place: Any = (
                "outside right center" if figure.get_figheight() < 9 else "outside right upper"
            )
            figure.legend(list(handles.values()), labels, title=title, loc=place, frameon=False)

    def hues(self, part: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
        yield from part.groupby(self.hue, sort=False) if self.hue else [(None, part)]

    def dodged(self, frame: pd.DataFrame, levels: list[Any], line: pd.DataFrame) -> Any:
        """Return where the points of one hue stand among `levels`, beside those of the others."""
        places = np.array([levels.index(level) for level in line[self.x]], dtype=float)
        if self.hue and self.hue != self.x:
            hues = layout.levels(frame, self.hue)
            places += 0.75 * ((hues.index(line[self.hue].iloc[0]) + 0.5) / len(hues) - 0.5)
        return places

    def upright(self, frame: pd.DataFrame, levels: list[Any], width: float) -> tuple[float, float]:
        """Return the inches of a panel that has `levels` down its side."""
        n_hues = frame[self.hue].nunique() if self.hue and self.hue != self.x else 1
        lines = max(wrapped(level, LABEL_CHARACTERS).count("\n") + 1 for level in levels)
        return width, 0.75 + len(levels) * max(0.04 + 0.15 * lines, 0.06 + 0.085 * n_hues)


def _at_every_level(frame: pd.DataFrame, x: str) -> pd.DataFrame:
    """Repeat the rows of a method that lacks the swept parameter `x`, to draw a level line."""
    lacks = frame[x] == ""
    copies = [frame[lacks].assign(**{x: level}) for level in frame.loc[~lacks, x].unique()]
    return pd.concat([frame[~lacks], *copies], ignore_index=True).infer_objects()


def _escaped(text: str) -> str:
    return " ".join(map(for_figure, text.split()))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:] if " " in text and "_" not in text.split()[0] else text


def mark(ax: Axes, x: Any, y: Any, marks: Any, colour: Any) -> None:
    """Put each mark beside its point. One whose point is blank stands at the panel's edge."""
    for at, text in zip(zip(x, y, strict=True), marks, strict=True):
        if text:
            systems: Any = tuple("axes fraction" if np.isnan(each) else "data" for each in at)
            place: Any = tuple(0.01 if np.isnan(each) else each for each in at)
            style = {"color": colour, "fontsize": 10, "fontweight": "bold", "va": "center"}
            ax.annotate(text, place, (4, 0), xycoords=systems, textcoords="offset points", **style)


def name_rows(figure: Figure, axes: list[Axes], levels: list[Any]) -> None:
    """Put `levels` down the side of panels that share it, the first on top."""
    labels = [wrapped(level, LABEL_CHARACTERS) for level in levels]
    for ax in axes:
        ax.set_yticks(range(len(levels)), labels)
        ax.set_ylim(len(levels) - 0.5, -0.5)
        ax.yaxis.grid(visible=False)
        for row in range(1, len(levels), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.965", linewidth=0, zorder=0)
    longest = max(len(line) for label in labels for line in label.splitlines() or [""])
    figure.set_figwidth(figure.get_figwidth() + max(longest / CHARACTERS_PER_INCH - 0.5, 0))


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
    """Set the x axis's scale, with ticks at the levels themselves where there is room."""
    levels = np.unique(levels)
    if is_log:
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())
    places = np.log(levels) if is_log else levels
    if len(levels) <= MAX_TICKS or is_log:
        kept = [0]
        for index in range(1, len(levels)):
            label_width = 0.03 * len(_plain(levels[index], None)) * np.ptp(places)
            if places[index] - places[kept[-1]] > label_width:
                kept.append(index)
        ax.set_xticks(levels[kept])
    ax.xaxis.set_major_formatter(FuncFormatter(_plain))


def scale_values(
    ax: Axes, values: Any, ideal: float | None = None, *, is_upright: bool = True
) -> None:
    """Draw a line at a measure's `ideal` value. With none, use a log scale if `values` suit one."""
    axis = ax.yaxis if is_upright else ax.xaxis
    if ideal is not None:
        (ax.axhline if is_upright else ax.axvline)(ideal, **canvas.IDEAL)
    if ideal is None and wants_log(values, 15):
        (ax.set_yscale if is_upright else ax.set_xscale)("log")
        is_wide = np.nanmax(values) > 300 * np.nanmin(values)
        between = (1, 2, 5) if is_upright else (1, 3)
        axis.set_major_locator(LogLocator(subs=(1,) if is_wide else between))
        axis.set_major_formatter(FuncFormatter(_plain))
        axis.set_minor_formatter(NullFormatter())
    elif not is_upright:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def name_ticks(ax: Axes, levels: list[Any], offset: float = 0) -> None:
    """Label positions 0, 1, ... with `levels`, thinned out or slanted where they are crowded."""
    step = -(-len(levels) // (2 * MAX_TICKS))
    labels = [wrapped(level, 26) for level in levels[::step]]
    inches = ax.bbox.width / ax.figure.dpi
    is_crowded = len(labels) * max(map(len, labels)) > CHARACTERS_PER_INCH * inches
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(np.arange(offset, len(levels), step), labels, **(slant if is_crowded else {}))
