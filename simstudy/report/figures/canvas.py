"""Figures made without pyplot, so that they need no display and touch none of the user's state."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import cycle
from typing import Any

import matplotlib.style
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from simstudy import patches

DPI = 130
_WIDE_FONTS = re.compile(
    "Noto Sans CJK|Source Han Sans|WenQuanYi|IPA.*Gothic|Droid Sans Fallback|Hiragino Sans|"
    "PingFang|Arial Unicode|Microsoft YaHei|Yu Gothic|Malgun Gothic"
)
PANEL_INCHES = (3.5, 2.8)
MARKERS = "osD^vP<>Xph*"
IDEAL: dict[str, Any] = {"color": "0.25", "linewidth": 0.9, "linestyle": "--", "zorder": 1.5}


class NotebookFigure(Figure):
    """A Matplotlib figure that shows itself in a notebook."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


@cache
def _families() -> list[str]:
    """Return the fonts to use: DejaVu Sans, and installed ones for the letters that it lacks."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *sorted(name for name in installed if _WIDE_FONTS.match(name))[:6]]


def missing_letters(figure: Figure) -> set[str]:
    letters = {c for text in figure.findobj(Text) for c in text.get_text() if not c.isascii()}
    for family in _families() if letters else ():
        font = font_manager.get_font(
            font_manager.findfont(font_manager.FontProperties(family=[family]))
        )
        letters = {letter for letter in letters if not font.get_char_index(ord(letter))}
    return letters


@contextmanager
def styled() -> Iterator[None]:
    ours: dict[Any, Any] = {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper", font_scale=1.05),
        "axes.prop_cycle": matplotlib.cycler(color=sns.color_palette("colorblind")),  # type: ignore[attr-defined]
        "font.family": _families(),
        "grid.color": "0.92",
        "axes.formatter.useoffset": False,
        "pdf.fonttype": 42,
    }
    with matplotlib.style.context(["default", ours]):
        yield


def literal_text() -> AbstractContextManager[None]:
    """Turn mathematics off, for drawings that put a user's labels in their titles unescaped."""
    return matplotlib.rc_context({"text.parse_math": False})


def blank(width: float = 8, height: float = 5) -> NotebookFigure:
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def grid_of(
    count: int, inches: tuple[float, float] = PANEL_INCHES, across: int | None = None, **share: bool
) -> tuple[NotebookFigure, list[Axes]]:
    across = across or (2 if count == 4 else min(count, 3 if count <= 12 else 4))
    down = math.ceil(count / across)
    figure = blank(
        max(inches[0] * across + 0.6, 6), max(inches[1] * down + 0.5, min(inches[1] + 1, 3.8))
    )
    axes = list(figure.subplots(down, across, squeeze=False, **share).flat)  # type: ignore[call-overload]
    for spare in axes[count:]:
        spare.remove()
    for lowest in axes[max(count - across, 0) : count]:
        lowest.tick_params(labelbottom=True)
    return figure, axes[:count]


def styles(levels: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """Give each level a marker and a colour that colour-blind readers can tell from the others."""
    palette = [*sns.color_palette("colorblind"), (0.1, 0.1, 0.1), (0.45, 0.1, 0.35)]
    palette[8] = (0.55, 0.53, 0.0)  # The palette's yellow is too faint on white.
    if len(levels) > len(palette):
        palette = sns.color_palette("viridis", len(levels))
    looks = zip(levels, palette, cycle(MARKERS), strict=False)
    return {level: {"color": c, "marker": m, "markersize": 4.5} for level, c, m in looks}


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    # With no date in it, a rerun gives the same file.
    metadata = {"CreationDate": None} if kind == "pdf" else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=kind, dpi=DPI, metadata=metadata)
    return buffer.getvalue()


def both_formats(figure: Figure) -> dict[str, bytes]:
    png = rendered(figure, "png")
    figure.set_layout_engine("none")  # The layout is the slow part, and is done.
    with patches.fonts_embedded_quickly():
        return {"png": png, "pdf": rendered(figure, "pdf")}
