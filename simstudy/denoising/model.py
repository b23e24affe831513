"""What denoising methods are given and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.numeric import Array


@dataclass(frozen=True)
class Points:
    """Points to learn from, and held-out noisy ones to clean. Both have a point in each row."""

    train: Array
    noisy: Array


@dataclass(frozen=True)
class Denoised:
    points: Array
    converged: bool = True
    n_iter: int = 0
    scores: Callable[[Array], Array] | None = None
    """The components (n_points, n_components) of any points."""

    @property
    def diagnostics(self) -> dict[str, int]:
        return {"n_iter": self.n_iter}


def as_denoised(estimate: Any, data: Points) -> Denoised:
    denoised = estimate if isinstance(estimate, Denoised) else Denoised(estimate)
    points = np.asarray(denoised.points, dtype=float)
    if points.shape != data.noisy.shape or not np.isfinite(points).all():
        raise ValueError(
            f"it must return finite values of shape {data.noisy.shape}, not {points.shape}"
        )
    return replace(denoised, points=points)
