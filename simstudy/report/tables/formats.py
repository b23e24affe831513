"""A table as a DataFrame, plain text, Markdown and CSV."""

from collections.abc import Callable, Iterator

import pandas as pd
from rich.cells import cell_len

from simstudy.report.layout import MARKS, plain_name
from simstudy.report.tables.table import Headings, Table, TableCell
from simstudy.report.text import as_csv, for_markdown

Join = Callable[[str, str, str], str]
"""A function that writes a cell from its number, its spread and its marks."""


def plain(number: str, spread: str, marks: str) -> str:
    return " ".join(filter(None, [number, spread, marks]))


def _texts(table: Table, line: list[TableCell], join: Join, is_inline: bool) -> Iterator[list[str]]:
    """Yield the one or two lines of text of a row."""
    yield [join(c.estimate, c.bracketed if is_inline else "", c.marks) for c in line]
    if not is_inline and table.brackets != "none":
        yield [cell.bracketed for cell in line]


def lines_of(
    table: Table, escape: Callable[[str], str], join: Join = plain, *, is_stacked: bool = False
) -> Iterator[list[str]]:
    """Yield the body's lines as texts. A measure's error is beside it, unless `is_stacked`."""
    for stub, line in zip(table.readable.stubs(), table.cells, strict=True):
        for index, texts in enumerate(
            _texts(table, line, join, table.has_measures and not is_stacked)
        ):
            yield ["" if index else escape(level) for level in stub] + texts


def as_frame(table: Table) -> pd.DataFrame:
    named, lines = table.named, dict[tuple[str, ...], list[str]]()
    for key, line in zip(named.rows, table.cells, strict=True):
        texts = _texts(table, line, plain, table.has_measures)
        lines |= {(*key, s): each for s, each in zip(["mean", table.brackets], texts, strict=False)}
    index = pd.MultiIndex.from_tuples(lines, names=[*named.row_names, "statistic"])
    if table.has_measures:
        index = index.droplevel("statistic")
    return pd.DataFrame(list(lines.values()), index, pd.Index(named.columns, name=named.across))


def _heads(readable: Headings) -> list[str]:
    columns = list(readable.columns)
    if readable.across:
        columns[0] = f"{readable.across} = {columns[0]}"
    return [*readable.row_names, *columns]


def as_text(table: Table) -> str:
    lines, stub = [_heads(table.readable), *lines_of(table, str)], len(table.readable.row_names)
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, text: str) -> str:
        room = " " * (widths[index] - cell_len(text))
        return text + room if index < stub else room + text

    body = ("  ".join(padded(*pair) for pair in enumerate(line)).rstrip() for line in lines)
    return "\n".join(filter(None, [table.readable.title, *body, table.note]))


def as_markdown(table: Table) -> str:
    readable = table.readable
    rule = [":--"] * len(readable.row_names) + ["--:"] * len(readable.columns)
    lines = [list(map(for_markdown, _heads(readable))), rule, *lines_of(table, for_markdown)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    title = f"**{for_markdown(readable.title)}**\n\n" if readable.title else ""
    return f"{title}{body}\n\n{for_markdown(table.note)}\n"


def as_table_csv(table: Table) -> bytes:
    """Return CSV with a line for each statistic, since a spreadsheet reads (0.1) as minus 0.1."""
    named, lines = table.named, []
    for key, cells in zip(named.rows, table.cells, strict=True):
        lines.append([*key, table.statistic, *(cell.estimate.replace("n/a", "") for cell in cells)])
        if table.brackets != "none":
            lines.append([*key, table.brackets, *(cell.spread for cell in cells)])
        for kind in (kind for kind in MARKS if any(kind in cell.counts for cell in cells)):
            name = f"n_{plain_name(kind).removeprefix('n_')}"
            lines.append([*key, name, *(str(cell.counts.get(kind, 0)) for cell in cells)])
    is_evident = named.across in ("", "metric", "measure")
    heads = [column if is_evident else f"{named.across}={column}" for column in named.columns]
    frame = pd.DataFrame(lines, dtype=object).set_axis(
        [*named.row_names, "statistic", *heads], axis=1
    )
    return as_csv(frame)
