"""What denoising methods are given and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.numeric import Array


@dataclass(frozen=True)
class Points:
    """What a denoising method is given. Both arrays have a point in each row.

    Parameters
    ----------
    train : array
        The points to learn from.
    noisy : array
        The held-out points to clean.
    """

    train: Array
    noisy: Array


@dataclass(frozen=True)
class Denoised:
    """Cleaned points, and how the search for them went.

    Parameters
    ----------
    points : array
        The cleaned points, in the shape of `Points.noisy`.
    converged : bool
        Whether the search met its stopping rule.
    n_iter : int
        The iterations that it took.
    scores : callable, optional
        It maps any points to their components, of shape (n_points, n_components).
    """

    points: Array
    converged: bool = True
    n_iter: int = 0
    scores: Callable[[Array], Array] | None = None

    @property
    def diagnostics(self) -> dict[str, int]:
        """The numbers that a study stores beside the metrics."""
        return {"n_iter": self.n_iter}


def as_denoised(estimate: Any, data: Points) -> Denoised:
    denoised = estimate if isinstance(estimate, Denoised) else Denoised(estimate)
    points = np.asarray(denoised.points, dtype=float)
    if points.shape != data.noisy.shape or not np.isfinite(points).all():
        raise ValueError(
            f"it must return finite values of shape {data.noisy.shape}, not {points.shape}"
        )
    return replace(denoised, points=points)
