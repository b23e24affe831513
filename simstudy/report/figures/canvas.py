"""Figures made without pyplot, so that they need no display and touch none of the user's state."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import matplotlib.style
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from simstudy import patches

DPI = 130
PANEL_INCHES = (3.5, 2.8)
MARKERS = "osD^vP<>Xp"


class NotebookFigure(Figure):
    """A Matplotlib figure that shows itself in a notebook."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


@contextmanager
def styled() -> Iterator[None]:
    ours: dict[Any, Any] = {
        **sns.axes_style("whitegrid"),
        **sns.plotting_context("paper", font_scale=1.05),
        "axes.prop_cycle": matplotlib.cycler(color=sns.color_palette("colorblind")),  # type: ignore[attr-defined]
        "font.family": "DejaVu Sans",
        "grid.color": "0.92",
        "axes.formatter.useoffset": False,
        "pdf.fonttype": 42,
    }
    with matplotlib.style.context(["default", ours]):
        yield


def literal_text() -> AbstractContextManager[None]:
    """For drawings, which put labels in titles as they are."""
    return matplotlib.rc_context({"text.parse_math": False})


def blank(width: float = 8, height: float = 5) -> NotebookFigure:
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def grid_of(
    count: int, inches: tuple[float, float] = PANEL_INCHES, **share: bool
) -> tuple[NotebookFigure, list[Axes]]:
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure = blank(max(inches[0] * across + 0.6, 6), max(inches[1] * down + 0.5, 3.8))
    axes = list(figure.subplots(down, across, squeeze=False, **share).flat)  # type: ignore[call-overload]
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def colours(levels: Sequence[Any]) -> dict[Any, Any]:
    """Safe for colour-blind readers: ten distinct colours, or else a sequence."""
    palette = sns.color_palette("colorblind" if len(levels) <= 10 else "viridis", len(levels))
    return dict(zip(levels, palette, strict=True))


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
