"""Keeping the numbers that release 0.2.0 reported, until the study is run again.

That release had no `Estimate.level`. It took a method's limits to be at the first level that the
study's measures named, unless they were just the 95% interval from `se`. It also gave a user's
measure fewer columns. The next `run` stores a manifest of today's format, which ends both.
"""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from simstudy.model.manifest import Manifest
from simstudy.model.rows import VALUE, Columns, Key
from simstudy.numeric import Array
from simstudy.stats.values import USUAL_LEVEL, half_width

_OF_INTERVALS = ("coverage", "bias_eliminated_coverage", "interval_width")


def _assumed_level(manifest: Manifest) -> float | None:
    first = next((each for each in manifest.measures if each.name in _OF_INTERVALS), None)
    return first.params.get("level") if first and manifest.format < 3 else None


def assumed_keys(manifest: Manifest, keys: Collection[Key]) -> list[Key]:
    """Return the keys of the levels that `assumed_levels` adds to rows that have `keys`."""
    with_limits = (term for field, term in keys if field == "lower")
    return [("level", term) for term in with_limits] if _assumed_level(manifest) else []


def assumed_levels(manifest: Manifest, rows: Columns, term: str) -> Array:
    """Return the level that 0.2.0 took each row's limits of `term` to have."""
    value, se, df, *limits = (
        rows.get((field, term), np.nan * rows["seconds"])
        for field in (VALUE, "se", "df", "lower", "upper")
    )
    usual = half_width(se, df, USUAL_LEVEL)
    is_usual = np.all([np.isclose(abs(limit - value), usual, 1e-3, 0) for limit in limits], axis=0)
    return np.where(is_usual, USUAL_LEVEL, _assumed_level(manifest) or USUAL_LEVEL)


def remarks_on_format(manifest: Manifest, keys: Collection[Key]) -> Iterator[str]:
    if assumed_keys(manifest, keys):
        yield (
            "As in release 0.2.0, which ran this study, a method's limits are taken to have the "
            f"level {_assumed_level(manifest):g}. State `level` in its Estimate, since the next "
            "run will take 0.95."
        )


def as_measured(manifest: Manifest, rows: pd.DataFrame, prefixed: Collection[str]) -> pd.DataFrame:
    """Return the frame that a user's measure was given, by which its stored value is found.

    `prefixed` are the columns that got a longer name since theirs was taken. 0.2.0 left them out.
    """
    return rows.drop(columns=list(prefixed)) if manifest.format < 3 else rows
