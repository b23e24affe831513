"""One replication: its sources, their mixtures, and what each method recovers."""

from collections.abc import Mapping
from math import isqrt
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from simstudy.experiment import Sample
from simstudy.functions import BoundFunction
from simstudy.ica.model import Separation
from simstudy.numeric import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_METHODS = 4
MAX_COLUMNS = 5
MAX_POINTS = 2000


def draw(
    figure: "Figure", sample: Sample, estimates: Mapping[str, Separation], source: object = None
) -> None:
    stages = {"Sources": sample.truth.sources, "Mixed": sample.data}
    for label, separation in list(estimates.items())[:MAX_METHODS]:
        stages[f"Recovered by {label}"] = separation.transform(sample.data)
    if isinstance(source, BoundFunction) and source.name == "images":
        _pictures(figure, stages)
    elif sample.truth.sources.shape[1] == 2:
        _scatter_plots(figure, stages)
    else:
        _traces(figure, stages)


def _scatter_plots(figure: "Figure", stages: Mapping[str, Array]) -> None:
    across = len(stages) if len(stages) <= 4 else 3
    down = -(-len(stages) // across)
    figure.set_size_inches(2.7 * across, 2.9 * down)
    for place, (title, columns) in enumerate(stages.items(), start=1):
        ax = figure.add_subplot(down, across, place)
        points = columns[:MAX_POINTS]
        second = points[:, 1] if points.shape[1] > 1 else np.zeros(len(points))
        ax.scatter(points[:, 0], second, s=7, alpha=0.6, linewidths=0, rasterized=True)
        ax.set_title(fill(title, 30))
        ax.set_aspect("equal", adjustable="datalim")


def _traces(figure: "Figure", stages: Mapping[str, Array]) -> None:
    down = min(max(columns.shape[1] for columns in stages.values()), MAX_COLUMNS)
    figure.set_size_inches(2.6 * len(stages), 0.9 + 1.05 * down)
    axes = figure.subplots(down, len(stages), sharex=True, squeeze=False)
    for (title, columns), column_axes in zip(stages.items(), axes.T, strict=True):
        column_axes[0].set_title(fill(title, 28))
        for ax, signal in zip(column_axes, columns[:MAX_POINTS].T, strict=False):
            ax.plot(signal, linewidth=0.6)
        for ax in column_axes:
            ax.set_yticks([])
            ax.set_frame_on(ax.has_data())
            ax.grid(ax.has_data())
    figure.supxlabel("Sample", fontsize="medium")


def _pictures(figure: "Figure", stages: Mapping[str, Array]) -> None:
    down = min(max(columns.shape[1] for columns in stages.values()), MAX_COLUMNS)
    figure.set_size_inches(2 * len(stages), 0.6 + 1.9 * down)
    axes = figure.subplots(down, len(stages), squeeze=False)
    for (title, columns), column_axes in zip(stages.items(), axes.T, strict=True):
        column_axes[0].set_title(fill(title, 22))
        for ax, pixels in zip(column_axes, columns.T, strict=False):
            ax.imshow(pixels.reshape(isqrt(len(pixels)), -1), cmap="gray")
        for ax in column_axes:
            ax.set_axis_off()
