"""A study's rows as the frames that users see."""

from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL, CurrentRows
from simstudy.analysis.moments import moments
from simstudy.analysis.stopping import wanted_replications
from simstudy.errors import InputError
from simstudy.model.matching import named_levels
from simstudy.model.outline import METHODS, Outline
from simstudy.model.rows import DIAGNOSTIC, NOT_CONVERGED, VALUE
from simstudy.model.values import Level

STATISTICS = ["mean", "sd", "mcse", "sd_mcse", "median", "n_used", "n_not_converged", "n_failed"]
_ROW_COLUMNS = {"id", "method", "replication", "status", "message", "seconds", "run"}
_OUR_COLUMNS = {
    *STATISTICS,
    *_ROW_COLUMNS,
    "metric",
    "baseline",
    "difference",
    "n_pairs",
    "z",
    "note",
    "statistic",
}
# Working columns have names that no factor can have.
SCENARIO, METHOD, MISSING = "(scenario)", "(method)", "(missing)"


def factor_columns(outline: Outline, taken: set[str] | None = None) -> dict[str, str]:
    """Each factor's column name."""
    taken = _OUR_COLUMNS | {metric.label for metric in outline.metrics} | (taken or set())
    return {
        name: f"factor_{name}" if name in taken else name for name in outline.scenarios[0].levels
    }


def _column(levels: list[Level]) -> pd.Series:
    kinds = {type(level) for level in levels}
    exact = kinds <= {int, float} or kinds == {bool}
    return pd.Series(levels if exact else [str(level) for level in levels])


class Analysis:
    def __init__(self, outline: Outline, current: CurrentRows) -> None:
        self.outline, self.current = outline, current
        self.wanted, self.capped = wanted_replications(current.rows, outline)
        rows = current.rows
        self.rows = rows[rows["replication"] < self.wanted[rows["scenario"]]].reset_index(drop=True)
        self.metrics = list(dict.fromkeys(name for names in current.metrics for name in names))
        self.methods = [method.label for method in outline.methods]
        self._reported = {c.removeprefix(DIAGNOSTIC): c for c in rows if c.startswith(DIAGNOSTIC)}
        names = factor_columns(outline, set(self._reported))
        self.columns = {factor: names[factor] for factor in outline.factors}
        self.levels = pd.DataFrame(
            {
                column: _column([scenario.levels[factor] for scenario in outline.scenarios])
                for factor, column in self.columns.items()
            },
            index=range(len(outline.scenarios)),
        )

    @property
    def n_wanted(self) -> int:
        return int(self.wanted.sum()) * len(self.methods)

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame`, with the factors and the method's label in front of its CELL positions."""
        frame = frame.rename(columns={"scenario": SCENARIO, "method": METHOD}).reset_index(
            drop=True
        )
        front = self.levels.take(frame[SCENARIO]).reset_index(drop=True)
        front["method"] = pd.Series(self.methods).take(frame[METHOD]).reset_index(drop=True)
        return pd.concat([front, frame], axis=1)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The summary, with the working columns SCENARIO, METHOD and MISSING."""
        by = [self.rows[name] for name in CELL]
        every = pd.MultiIndex.from_product(
            [self.levels.index, range(len(self.methods))], names=CELL
        )
        n_rows = self.rows.groupby(CELL).size().reindex(every, fill_value=0)
        unconverged = self.rows["status"] == NOT_CONVERGED
        pieces = []
        for metric in self.metrics:
            values = self.rows[VALUE + metric]
            piece = moments(values, by).reindex(every)
            piece["n_used"] = piece["n_used"].fillna(0).astype(int)
            counted = (unconverged & values.notna()).groupby(by).sum()
            piece["n_not_converged"] = counted.reindex(every, fill_value=0).astype(int)
            piece["n_failed"] = n_rows - piece["n_used"]
            piece[MISSING] = self.wanted.repeat(len(self.methods)) - n_rows
            piece = piece.reset_index().assign(metric=metric)
            has_it = np.array([metric in names for names in self.current.metrics])
            pieces.append(piece[has_it[piece["method"]]])
        columns = [*CELL, "metric", *STATISTICS, MISSING]
        long = pd.concat(pieces)[columns] if pieces else pd.DataFrame(columns=columns, dtype=int)
        return self.named(long.sort_values(CELL, kind="stable"))

    @cached_property
    def summary(self) -> pd.DataFrame:
        return without_positions(self.cells).drop(columns=MISSING)

    @cached_property
    def replications(self) -> pd.DataFrame:
        rows = self.rows
        frame = without_positions(self.named(rows[[*CELL, "replication"]]))
        frame.insert(0, "id", ids(rows))
        for metric in self.metrics:
            is_taken = metric in _ROW_COLUMNS or metric in frame or metric in self._reported
            frame[f"metric_{metric}" if is_taken else metric] = rows[VALUE + metric]
        error, warnings = rows["error"].astype(str), rows["warnings"].astype(str)
        frame["status"] = rows["status"].astype(str)
        frame["message"] = (error + "; " + warnings).where(
            (error != "") & (warnings != ""), error + warnings
        )
        frame[["seconds", "run"]] = rows[["seconds", "run"]]
        for name, column in self._reported.items():
            is_whole = (rows[column].dropna() % 1 == 0).all()
            shown = f"reported_{name}" if name in frame else name
            frame[shown] = rows[column].astype("Int64") if is_whole else rows[column]
        return frame

    def differences(self, baseline: str | None = None) -> pd.DataFrame:
        """Each method minus the baseline, on the replications where both have a value."""
        labels = named_levels(self.outline, METHODS, baseline) if baseline else self.methods[:1]
        if len(labels) > 1:
            raise InputError(f"the baseline could be any of {', '.join(map(str, labels))}")
        if len(self.methods) < 2:
            raise InputError("differences need a study with at least two methods")
        is_base = self.rows["method"] == self.methods.index(str(labels[0]))
        columns = ["scenario", "replication", *(VALUE + metric for metric in self.metrics)]
        others = self.rows.loc[~is_base, ["method", *columns]].reset_index(drop=True)
        base = others[columns[:2]].merge(self.rows.loc[is_base, columns], how="left")
        by = [others[name] for name in CELL]
        pieces = [
            moments(others[VALUE + metric] - base[VALUE + metric], by).assign(metric=metric)
            for metric in self.metrics
        ]
        if not pieces:
            raise InputError("there are no results yet")
        long = pd.concat(pieces).reset_index().sort_values(CELL, kind="stable")
        long = long.rename(columns={"mean": "difference", "n_used": "n_pairs"})
        shown = [*CELL, "baseline", "metric", "difference", "sd", "mcse", "n_pairs"]
        return self.named(long.assign(baseline=labels[0]).loc[long["n_pairs"] > 0, shown])


def without_positions(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=[SCENARIO, METHOD])


def ids(rows: pd.DataFrame) -> pd.Series:
    return rows["cell"].astype(str) + "-" + rows["replication"].astype(str)
