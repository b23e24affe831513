"""Which dimension of a grid goes where in a table or a figure, when the user has not said."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from simstudy.analysis.findings import SCENARIO, Findings
from simstudy.errors import InputError, unknown
from simstudy.report.text import shown
from simstudy.study.matching import named_levels, select
from simstudy.study.outline import METHODS

MAX_PANELS = 12
MAX_ACROSS = 8


def restricted(
    findings: Findings, frame: pd.DataFrame, where: Mapping[str, Any] | None
) -> pd.DataFrame:
    """The part of `frame` at the given levels of factors and of `method`."""
    factor_of = {column: factor for factor, column in findings.columns.items()}
    wanted = dict(where or {})
    if "method" in wanted:
        frame = frame[
            frame["method"].isin(named_levels(findings.outline, METHODS, wanted.pop("method")))
        ]
    scenarios = select(findings.outline, {factor_of.get(k, k): v for k, v in wanted.items()})
    return frame[frame[SCENARIO].isin(scenarios)]


def dimension(findings: Findings, name: str) -> str:
    """The column that a user's name for a dimension stands for."""
    if name in ("method", "metric", *findings.columns.values()):
        return name
    if name not in findings.columns:
        raise InputError(unknown("factor", name, [*findings.columns, "method", "metric"]))
    return findings.columns[name]


def checked_metrics(findings: Findings, asked: str | Sequence[str] | None) -> list[str]:
    metrics = [asked] if isinstance(asked, str) else list(asked or findings.metrics)
    for metric in metrics:
        if metric not in findings.metrics:
            raise InputError(unknown("metric", metric, findings.metrics))
    return metrics


def is_numeric(frame: pd.DataFrame, column: str) -> bool:
    return frame[column].dtype.kind in "iuf" and bool(frame[column].abs().max() < float("inf"))


def varying(findings: Findings, frame: pd.DataFrame) -> list[str]:
    """Factors with several levels: the experiment's choice, then numbers, then those with most."""
    hinted = [findings.columns[f] for f in findings.outline.layout if f in findings.columns]
    counts = {column: frame[column].nunique() for column in findings.columns.values()}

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
