"""One replication: points and component contours in the plane, or else rows of pictures."""

from collections.abc import Mapping
from math import isqrt
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from simstudy.denoising.model import Denoised, Points
from simstudy.denoising.projections import kernel_pca
from simstudy.experiment import Sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_METHODS = 5
PICTURES = 10
DEGREES = (1, 2, 3, 4)


def draw(figure: "Figure", sample: Sample, estimates: Mapping[str, Denoised]) -> None:
    treated = {
        k: v for k, v in estimates.items() if not np.array_equal(v.points, sample.data.noisy)
    }
    stages = {"Clean": sample.truth, "Noisy": sample.data.noisy}
    stages |= {label: denoised.points for label, denoised in list(treated.items())[:MAX_METHODS]}
    if sample.truth.shape[1] == 2:
        figure.set_size_inches(10, 9.5)
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[1, 3]).flat
        axes = top.subplots(1, len(stages), sharex=True, sharey=True)
        for ax, (title, points) in zip(axes, stages.items(), strict=True):
            ax.scatter(*points.T, s=6, linewidths=0)
            ax.set_title(fill(title, 22))
        bottom.suptitle(
            "Contours of the first three components of kernel PCA, with the kernel (x'y)^q"
        )
        _contours(bottom.subplots(3, len(DEGREES), sharex=True, sharey=True), sample.data)
        return
    figure.set_size_inches(9, 0.3 + 0.75 * len(stages))
    side = isqrt(sample.truth.shape[1])
    for row, (title, points) in zip(
        figure.subplots(len(stages), PICTURES), stages.items(), strict=True
    ):
        for ax, point in zip(row, points, strict=False):
            ax.imshow(
                point.reshape(side if side**2 == len(point) else 1, -1),
                cmap="gray_r",
                vmin=-1,
                vmax=1,
            )
        for ax in row:
            ax.set(xticks=[], yticks=[])
        row[0].set_ylabel(fill(title, 24), rotation=0, ha="right", va="center")


def _contours(axes: np.ndarray, data: Points) -> None:
    train = data.train[:500]
    x, y = np.meshgrid(*(np.linspace(column.min(), column.max(), 40) for column in train.T))
    for degree, column_axes in zip(DEGREES, axes.T, strict=True):
        fit = kernel_pca(
            Points(train, train[:1]), n_components=3, kernel="polynomial", degree=degree
        )
        scores = (
            fit.scores(np.column_stack([x.ravel(), y.ravel()])) if fit.scores else np.empty((0, 0))
        )
        column_axes[0].set_title(f"q = {degree}")
        for ax, component in zip(column_axes, scores.T, strict=False):
            levels = np.unique(np.quantile(component, np.linspace(0.04, 0.96, 12)))
            ax.contour(
                x,
                y,
                component.reshape(x.shape),
                levels,
                colors="0.25",
                linewidths=0.6,
                linestyles="solid",
            )
            ax.scatter(*train.T, s=4, linewidths=0)
            ax.grid(visible=False)
        for ax in column_axes[scores.shape[1] :]:
            ax.text(0.5, 0.5, "No such component", ha="center", transform=ax.transAxes)
            ax.grid(visible=False)
    for number, ax in enumerate(axes[:, 0], start=1):
        ax.set_ylabel(f"Component {number}")
