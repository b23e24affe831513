"""Which dimension of a grid goes where in a table or a figure, when the user has not said."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from simstudy.analysis.frames import SCENARIO, Analysis
from simstudy.errors import InputError, unknown
from simstudy.model.matching import named_levels, select
from simstudy.model.outline import METHODS
from simstudy.report.text import shown

MAX_PANELS = 12
MAX_ACROSS = 8


def restricted(
    analysis: Analysis, frame: pd.DataFrame, where: Mapping[str, Any] | None
) -> pd.DataFrame:
    """The part of `frame` at the given levels of factors and of `method`."""
    factor_of = {column: factor for factor, column in analysis.columns.items()}
    wanted = dict(where or {})
    if "method" in wanted:
        frame = frame[
            frame["method"].isin(named_levels(analysis.outline, METHODS, wanted.pop("method")))
        ]
    scenarios = select(analysis.outline, {factor_of.get(k, k): v for k, v in wanted.items()})
    return frame[frame[SCENARIO].isin(scenarios)]


def dimension(analysis: Analysis, name: str) -> str:
    """The column that a user's name for a dimension stands for."""
    if name in ("method", "metric", *analysis.columns.values()):
        return name
    if name not in analysis.columns:
        raise InputError(unknown("factor", name, [*analysis.columns, "method", "metric"]))
    return analysis.columns[name]


def checked_metrics(analysis: Analysis, asked: str | Sequence[str] | None) -> list[str]:
    metrics = [asked] if isinstance(asked, str) else list(asked or analysis.metrics)
    for metric in metrics:
        if metric not in analysis.metrics:
            raise InputError(unknown("metric", metric, analysis.metrics))
    return metrics


def is_numeric(frame: pd.DataFrame, column: str) -> bool:
    return frame[column].dtype.kind in "iuf" and bool(frame[column].abs().max() < float("inf"))


def varying(analysis: Analysis, frame: pd.DataFrame) -> list[str]:
    """Factors with several levels: the experiment's choice, then numbers, then those with most."""
    hinted = [analysis.columns[f] for f in analysis.outline.layout if f in analysis.columns]
    counts = {column: frame[column].nunique() for column in analysis.columns.values()}

    def rank(column: str) -> tuple[int, bool, int]:
        place = hinted.index(column) if column in hinted else len(hinted)
        return place, not is_numeric(frame, column), -counts[column]

    return sorted((column for column, count in counts.items() if count > 1), key=rank)


def keys(frame: pd.DataFrame, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    """Each row's levels of `columns`."""
    if not columns:
        return [()] * len(frame)
    return list(frame[list(columns)].itertuples(index=False, name=None))


def panels(frame: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The frame split by `columns`, in grid order, each part with its title."""
    if not columns:
        yield "", frame
        return
    for levels, part in frame.groupby(list(columns), sort=False):
        named = zip(columns, levels, strict=True)
        yield ", ".join(f"{name} = {shown(level)}" for name, level in named), part
