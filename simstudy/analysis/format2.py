"""Reading a folder that release 0.2.0 ran last as that release reported it.

It had no `Estimate.level`, and took a method's limits to be at the first level that the study's
measures named, unless they were just the 95% interval from `se`. The next `run` stores a new
outline, and from then on none of this applies.
"""

import numpy as np

from simstudy.model.manifest import Manifest
from simstudy.numeric import Array

_OF_INTERVALS = ("coverage", "bias_eliminated_coverage", "interval_width")


def assumed_level(manifest: Manifest) -> float | None:
    """Return the level that such a folder took limits to have, if that is not 0.95."""
    first = next((each for each in manifest.measures if each.name in _OF_INTERVALS), None)
    return first.params.get("level") if first and manifest.format < 3 else None


def levels(assumed: float, estimate: Array, limits: list[Array], usual_reach: Array) -> Array:
    """Return each row's level. `usual_reach` is half the width of the 95% interval from `se`."""
    is_usual = [np.isclose(abs(limit - estimate), usual_reach, 1e-3, 0) for limit in limits]
    return np.where(np.all(is_usual, axis=0), 0.95, assumed)
