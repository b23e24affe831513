"""Which figures suit a study, and the numbers that each shows."""

import hashlib
from collections.abc import Iterator

import pandas as pd

from simstudy.analysis.compare import Comparison
from simstudy.analysis.frames import IS_RATE, METHOD, SCENARIO, Analysis
from simstudy.errors import InputError, unknown
from simstudy.model.values import digest
from simstudy.report import layout

# In brackets, so that no factor can have these names.
Y, ERROR, PUBLISHED = "(y)", "(error)", "(published)"
BOX = {"(whislo)": 0.025, "(q1)": 0.25, "(med)": 0.5, "(q3)": 0.75, "(whishi)": 0.975}
CAPTIONS = {
    "mean": "Mean {}, with 95% Monte Carlo intervals.",
    "sd": "SD of {} over replications, with 95% Monte Carlo intervals.",
    "heatmap": "Mean {} over the grid.",
    "spread": "{} over replications: the median, the quartiles and the middle 95%.",
    "differences": "Paired differences in {}, with 95% Monte Carlo intervals.",
    "published": "Our means against the reference's. A cross marks one beyond the bound.",
}
MAX_METRICS = 6


def wanted(analysis: Analysis, comparison: Comparison | None) -> Iterator[tuple[str, str]]:
    """The metric and kind of each figure that suits this grid."""
    cells = analysis.cells[analysis.cells["n_used"] > 0]
    for metric in analysis.metrics[:MAX_METRICS]:
        mine = cells[cells["metric"] == metric]
        factors, compares = layout.varying(analysis, mine), mine["method"].nunique() > 1
        # The mean of zeros and ones says all that their SD or a box would.
        is_a_rate = mine[IS_RATE].all()
        has_spread = mine["sd"].max() > 0 and not is_a_rate
        suits = {
            "mean": len(mine) > 1,
            "sd": has_spread and any(layout.is_numeric(mine, name) for name in factors),
            "heatmap": len(factors) + compares > 1,
            "spread": has_spread,
            "differences": compares and (mine[METHOD] == 0).any(),
        }
        yield from ((metric, kind) for kind, it_suits in suits.items() if it_suits)
    if comparison:
        yield "", "published"


def frame_for(
    analysis: Analysis,
    comparison: Comparison | None,
    metric: str,
    kind: str,
    baseline: str | None = None,
) -> pd.DataFrame:
    """Return what a figure draws, as Y and its Monte Carlo ERROR, or as a BOX."""
    if kind not in CAPTIONS:
        raise InputError(unknown("kind of plot", kind, CAPTIONS))
    if kind == "published":
        if comparison is None:
            raise InputError("the study has no reference that matches its results")
        return comparison.cells
    if kind == "spread":
        boxes = analysis.quantiles(metric, BOX)
        return boxes.assign(**{Y: boxes["(med)"]})
    frame = analysis.differences(baseline) if kind == "differences" else analysis.cells
    frame = frame[frame["metric"] == metric]
    y, error = {"differences": ("difference", "mcse"), "sd": ("sd", "sd_mcse")}.get(
        kind, ("mean", "mcse")
    )
    frame = frame.assign(**{Y: frame[y], ERROR: frame[error]})
    if kind == "mean" and comparison:
        on = [SCENARIO, METHOD, "metric"]
        published = comparison.cells[on].assign(**{PUBLISHED: comparison.cells["reference_mean"]})
        frame = frame.merge(published, on=on, how="left")
    return frame


def stamp_of(analysis: Analysis, frame: pd.DataFrame, metric: str, kind: str) -> str:
    """Return a digest of all that a figure shows."""
    numbers = pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes()
    outline = analysis.outline
    labels = [metric, kind, list(frame), analysis.methods, outline.titles, outline.layout]
    return digest([hashlib.sha256(numbers).hexdigest(), labels])
