"""Tables in the paper's shape: a mean in each cell, with its spread in brackets under it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from simstudy.analysis.frames import MISSING, Analysis
from simstudy.errors import InputError
from simstudy.model.outline import StoredTableOptions
from simstudy.report import layout
from simstudy.report.text import shown

MARKS = {
    "n_not_converged": ("\u2020", "unconverged fits, which are in the mean"),
    "n_failed": ("\u2021", "failed replications, which are left out"),
    MISSING: ("\u00a7", "replications not computed"),
}
_SPREADS = {"sd": "the SD over replications", "mcse": "the mean's Monte Carlo error"}


@dataclass(frozen=True)
class Cell:
    mean: str
    spread: str
    counts: dict[str, int]
    """The counts of MARKS that are not zero."""

    @property
    def marks(self) -> str:
        return " ".join(f"{MARKS[kind][0]}{count}" for kind, count in self.counts.items())

    @property
    def bracketed(self) -> str:
        return f"({self.spread})" if self.spread else ""


EMPTY = Cell("", "", {})


@dataclass(frozen=True)
class Table:
    title: str
    row_names: list[str]
    across: str
    """What the columns are levels of."""
    columns: list[str]
    rows: list[tuple[tuple[str, ...], list[Cell]]]
    brackets: str

    @property
    def marked(self) -> list[str]:
        present = {kind for _, cells in self.rows for cell in cells for kind in cell.counts}
        return [kind for kind in MARKS if kind in present]

    @property
    def note(self) -> str:
        spread = (
            f", with {_SPREADS[self.brackets]} in brackets" if self.brackets in _SPREADS else ""
        )
        return " ".join(
            [f"Means{spread}.", *("{} counts {}.".format(*MARKS[k]) for k in self.marked)]
        )

    def stubs(self) -> list[list[str]]:
        """Each row's levels, blank where they and all before them repeat the row above."""
        levels = [key for key, _ in self.rows]
        return [
            ["" if key[: i + 1] == above[: i + 1] else text for i, text in enumerate(key)]
            for above, key in zip([(), *levels], levels, strict=False)
        ]


def number(value: float, digits: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:z.{digits}f}" if abs(value) < 1e7 else f"{value:.{digits}e}"


def arrange(
    analysis: Analysis, cells: pd.DataFrame, options: StoredTableOptions
) -> tuple[list[str], list[str], list[str]]:
    """The dimensions that split tables, go down, and go across."""
    rows = [layout.dimension(analysis, name) for name in options.rows or ()]
    columns = [layout.dimension(analysis, name) for name in options.columns or ()]
    if len({*rows, *columns}) < len(rows + columns):
        raise InputError("a factor can go down or across, but only once")
    free = [name for name in layout.varying(analysis, cells) if name not in rows + columns]
    is_papers = len(set(analysis.outline.layout) & set(free)) > 1
    methods = ["method"] if cells["method"].nunique() > 1 and "method" not in rows + columns else []
    if options.rows is None and free:
        rows.append(free.pop(0))
    if options.columns is None:
        order = [*free, *methods] if is_papers else [*methods, *free]
        if "metric" not in rows:
            order.append("metric")
        columns = [name for name in order if cells[name].nunique() <= layout.MAX_ACROSS][:1]
    split = [name for name in analysis.columns.values() if name in free and name not in columns]
    while len(set(layout.keys(cells, split))) > layout.MAX_PANELS:
        rows.insert(0, split.pop())
    rows += [name for name in methods if name not in columns]
    if "metric" not in rows + columns:
        rows.insert(0, "metric")
    if not rows and "method" not in columns:
        rows.append("method")
    return split, rows, columns


def tables(analysis: Analysis, cells: pd.DataFrame, options: StoredTableOptions) -> list[Table]:
    split, rows, columns = arrange(analysis, cells, options)
    # What `where` has fixed is named in the title, or a table would not say what it shows.
    fixed = [
        name
        for name in [*analysis.columns.values(), "method"]
        if name not in rows + columns
        and cells[name].nunique() == 1 < analysis.cells[name].nunique()
    ]
    parts = layout.panels(cells, fixed + split)
    return [_table(title, part, rows, columns, options) for title, part in parts if len(part)]


def _in_order(frame: pd.DataFrame, names: Sequence[str]) -> list[tuple[Any, ...]]:
    """The distinct combinations, sorted by where each level first stands in the grid."""
    places = [{level: at for at, level in enumerate(frame[name].unique())} for name in names]
    return sorted(
        set(layout.keys(frame, names)),
        key=lambda key: [place[level] for place, level in zip(places, key, strict=True)],
    )


def _table(
    title: str, part: pd.DataFrame, rows: list[str], columns: list[str], options: StoredTableOptions
) -> Table:
    places = zip(layout.keys(part, rows), layout.keys(part, columns), strict=True)
    cells = {
        place: Cell(
            number(record["mean"], options.digits) or "n/a",
            number(record.get(options.brackets, math.nan), options.digits),
            {kind: record[kind] for kind in MARKS if record[kind]},
        )
        for place, record in zip(places, part.to_dict("records"), strict=True)
    }
    across = _in_order(part, columns)
    return Table(
        title,
        rows,
        ", ".join(columns),
        [", ".join(map(shown, key)) or "mean" for key in across],
        [
            (tuple(map(shown, key)), [cells.get((key, column), EMPTY) for column in across])
            for key in _in_order(part, rows)
        ],
        options.brackets,
    )
