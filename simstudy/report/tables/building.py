"""From what a user asks for to tables: which numbers, and which dimension goes where."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from simstudy.analysis import measuring
from simstudy.analysis.analysis import Analysis
from simstudy.analysis.estimates import truths
from simstudy.errors import InputError, listed
from simstudy.model.manifest import StoredTableOptions
from simstudy.report import gaps, layout
from simstudy.report.tables.digits import writer_for
from simstudy.report.tables.table import EMPTY, Headings, Table, TableCell
from simstudy.report.text import shown
from simstudy.stats.columns import ABSENT, ESTIMATE, LOWER, MEASURE, SCENARIO, UPPER
from simstudy.stats.values import EVERY, Selection

Names = str | Sequence[str] | None
Axis = tuple[list[str], list[tuple[Any, ...]]]
"""Some dimensions, and the combinations of their levels."""
# A dimension goes across by default only if this share of the cells is then filled.
LEAST_FILLED = 0.7
MAX_METHODS_ACROSS, MAX_TABLES = 6, 24
MAX_REASONS, MAX_TRUTHS = 4, 6


def tables(
    analysis: Analysis,
    options: StoredTableOptions,
    metric: Names = None,
    measure: Names = None,
    where: Mapping[str, Any] | None = None,
    selection: Selection = EVERY,
) -> list[Table]:
    numbers = measuring.checked_metrics(analysis, metric)
    is_plain = not (measure or any(selection) or measuring.has_measures(analysis))
    if is_plain and set(numbers) <= set(analysis.metrics):
        whole = analysis.means[analysis.means["metric"].isin(numbers or analysis.metrics)]
    else:
        whole = measuring.measured(analysis, measure, numbers, selection)
    if (cells := layout.restricted(analysis, whole, where)).empty:
        raise InputError(layout.why_empty(analysis.counts))
    rows, columns = (
        names and [layout.dimension(analysis, name) for name in names]
        for names in (options.rows, options.columns)
    )
    chosen = [*(rows or ()), *(columns or ())]
    if len(set(chosen)) < len(chosen):
        raise InputError("a factor can go down or across, but only once")
    if MEASURE in chosen and MEASURE not in cells:
        return tables(analysis, options, metric, "mean", where, selection)
    cells = layout.with_parameters(analysis, cells, chosen)
    arrange = _arrange_measures if MEASURE in cells else _arrange_means
    split, rows, columns = arrange(analysis, cells, rows, columns)
    # What `where` has fixed is named in the title, or a table would not say what it shows.
    fixed = [
        name
        for name in [*analysis.columns.values(), "method"]
        if name not in split + rows + columns
        and cells[name].nunique() == 1 < analysis.means[name].nunique()
    ]
    titles = layout.titles(analysis, cells)
    return [
        _table(analysis, part, (fixed + split, levels), rows, columns, options, titles, selection)
        for levels, part in layout.panels(cells, fixed + split)
    ]


Arrangement = tuple[list[str], list[str], list[str]]
"""The dimensions that split tables, go down, and go across."""


def _arrange_means(
    analysis: Analysis, cells: pd.DataFrame, down: list[str] | None, across: list[str] | None
) -> Arrangement:
    rows, columns = list(down or ()), list(across or ())
    free = [name for name in layout.varying(analysis, cells) if name not in rows + columns]
    is_papers = len(set(analysis.manifest.layout) & set(free)) > 1
    methods = ["method"] if cells["method"].nunique() > 1 and "method" not in rows + columns else []
    if down is None and free:
        rows.append(free.pop(0))
    if across is None:
        order = [*free, *methods] if is_papers else [*methods, *free]
        order += [] if "metric" in rows else ["metric"]
        columns = [name for name in order if _fits_across(cells, name, rows, free, methods)][:1]
    split = [name for name in analysis.columns.values() if name in free and name not in columns]
    while split and (n_tables := _count(cells, split)) > 1:
        is_scattered = _count(cells, split + rows) < n_tables * _count(cells, rows) / 2
        if n_tables <= MAX_TABLES and not is_scattered:
            break
        rows.insert(0, split.pop())
    rows += [name for name in methods if name not in columns]
    if "metric" not in rows + columns:
        rows.insert(0, "metric")
    if not rows and "method" not in columns:
        rows.append("method")
    return split, rows, columns


def _count(cells: pd.DataFrame, names: list[str]) -> int:
    return len(set(layout.keys(cells, names)))


def _fits_across(
    cells: pd.DataFrame, name: str, rows: list[str], free: list[str], methods: list[str]
) -> bool:
    """Whether a dimension can go across without making a table too wide or mostly empty."""
    if cells[name].nunique() > layout.MAX_ACROSS:
        return False
    split, down = ([each for each in names if each != name] for names in (free, rows + methods))
    parts = [part for _, part in layout.panels(cells, split)]
    room = sum(_count(part, down) * part[name].nunique() for part in parts)
    return bool(sum(_count(part, [*down, name]) for part in parts) >= LEAST_FILLED * room)


def _arrange_measures(
    analysis: Analysis, cells: pd.DataFrame, down: list[str] | None, across: list[str] | None
) -> Arrangement:
    """Arrange measures down and methods across by default, with a table for each term."""
    rows, columns = list(down or ()), list(across or ())
    factors = layout.varying_in_order(analysis, cells)
    if across is None:
        has_room = cells["method"].nunique() <= MAX_METHODS_ACROSS
        columns = [n for n in (["method"] if has_room else [MEASURE]) if n not in rows]
    left = [name for name in (MEASURE, *factors, "method") if name not in rows + columns]
    if "method" in left and cells["method"].nunique() == 1:
        left.remove("method")
    split = []
    if "metric" not in rows + columns:
        n_measures = cells.groupby("metric")[MEASURE].nunique()
        if len(n_measures) > 1 and (n_measures.min() == 1 or len(n_measures) > MAX_TABLES):
            left.insert(0, "metric")
        elif list(n_measures.index) != analysis.metrics[:1] or len(analysis.metrics) > 1:
            split = ["metric"]
    return split, (left + rows) or ["metric"], columns


def _table(
    analysis: Analysis,
    part: pd.DataFrame,
    place: tuple[list[str], tuple[Any, ...]],
    rows: list[str],
    columns: list[str],
    options: StoredTableOptions,
    titles: dict[str, str],
    selection: Selection,
) -> Table:
    has_measures, cells = MEASURE in part, {}
    brackets = "mcse" if has_measures and options.brackets != "none" else options.brackets
    places = zip(layout.keys(part, rows), layout.keys(part, columns), strict=True)
    for key, record in zip(places, part.to_dict("records"), strict=True):
        steadiness = None if has_measures else record["mcse" if brackets == "mcse" else "sd"]
        write = writer_for(record[ESTIMATE], record["mcse"], steadiness, options.digits)
        estimate = write(record[ESTIMATE])
        spread = write(record[brackets]) if estimate and brackets != "none" else ""
        # A cell that no replication can give has its reason in the note, and needs no count.
        kinds = (kind for kind in layout.MARKS if record["n_used"] or kind != ABSENT)
        cells[key] = TableCell(
            estimate or "n/a", spread, {k: record[k] for k in kinds if record[k]}
        )
    down, across = layout.in_order(part, rows), layout.in_order(part, columns)
    named, readable = (
        _headings(names, place, (rows, down), (columns, across)) for names in ({}, titles)
    )
    grid = [[cells.get((key, column), EMPTY) for column in across] for key in down]
    counts = analysis.counts.wanted[part[SCENARIO]]
    ends = " to ".join(f"{end:,}" for end in sorted({counts.min(), counts.max()}))
    replications = f"{ends} replication{'s' * int(counts.max() > 1)}"
    caveats = shown(analysis.caveats)
    remarks = shown(" ".join([*_truths(analysis, part), *_reasons(analysis, part)]))
    return Table(
        named, readable, grid, brackets, has_measures, selection, caveats, replications, remarks
    )


def _truths(analysis: Analysis, part: pd.DataFrame) -> Iterator[str]:
    """Say what the table's terms are held against."""
    found = truths(analysis)
    found = found[found[SCENARIO].isin(part[SCENARIO]) & found["metric"].isin(part["metric"])]
    ends = found.groupby("metric", sort=False).agg({LOWER: "min", UPPER: "max"})
    for term, lowest, highest in ends.head(MAX_TRUTHS).itertuples():
        name = "The truth" if len(analysis.metrics) == 1 else f"The truth of {term}"
        value = f"is {lowest:g}" if lowest == highest else f"runs from {lowest:g} to {highest:g}"
        yield f"{name} {value}."
    if len(ends) > MAX_TRUTHS:
        yield "The other truths are in tables/truth.csv."


def _reasons(analysis: Analysis, part: pd.DataFrame) -> Iterator[str]:
    """Say where the data never vary, and why cells are blank. The remarks say what to do."""
    if constant := sorted(set(analysis.rows.constant_scenarios).intersection(part[SCENARIO])):
        where = listed(f"({analysis.manifest.name_of(each)})" for each in constant)
        is_everywhere = len(constant) == part[SCENARIO].nunique()
        yield f"Every replication has the same data{'' if is_everywhere else f' at {where}'}."
    blank = gaps.explained(analysis, part[part[ESTIMATE].isna()])
    groups = list(blank.groupby(gaps.WHAT, sort=False)["method"])
    for what, methods in groups[:MAX_REASONS]:
        yield f"n/a: no {what} for {listed(methods)}."
    if len(groups) > MAX_REASONS:
        yield "The remarks have more reasons."


def _headings(
    names: Mapping[str, str], place: tuple[list[str], tuple[Any, ...]], down: Axis, across: Axis
) -> Headings:
    def titled(dimensions: list[str]) -> list[str]:
        return [names.get(name, layout.plain_name(name)) for name in dimensions]

    def texts(dimensions: list[str], key: tuple[Any, ...]) -> tuple[str, ...]:
        return tuple(layout.level_title(names, *pair) for pair in zip(dimensions, key, strict=True))

    def joined(dimensions: list[str], key: tuple[Any, ...]) -> str:
        return ", ".join(filter(None, texts(dimensions, key))) if dimensions else "mean"

    (rows, row_keys), (columns, keys) = down, across
    is_evident = names and set(columns) <= {"metric", "method", MEASURE}
    above = "" if is_evident else ", ".join(titled(columns))
    grouped = [(above, joined(columns, key)) for key in keys]
    if len(columns) > 1:
        grouped = [
            (layout.heading(names, columns[:-1], key[:-1]), joined(columns[-1:], key[-1:]))
            for key in keys
        ]
    return Headings(
        layout.heading(names, *place),
        titled(rows),
        [texts(rows, key) for key in row_keys],
        above,
        [joined(columns, key) for key in keys],
        grouped,
    )
