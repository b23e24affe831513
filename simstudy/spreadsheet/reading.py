"""From a file's bytes to its table. Libraries decode and parse; the caller finds the header."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from simstudy.errors import InputError, describe, unknown
from simstudy.spreadsheet.sheet import Line, Sheet

SEPARATORS = ";\t,| "
# The header is among this many rows that are not empty.
TOP_ROWS = 50
CELLS_AT_ONCE = 500_000
# Tried in turn if a file has no byte-order mark. A wrong code page spoils no number.
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
MOST_UNPACKED_BYTES = 100 * 2**20

FindStart = Callable[[list[Line]], tuple[list[str], int] | None]
"""A function from the top rows to the header and the index of the first row of data, or None."""


@dataclass(frozen=True)
class _Text:
    """A text file, as read with one separator."""

    content: bytes
    separator: str

    def _lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8")

    def rows(self) -> Iterator[Line]:
        reader = csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    def pieces(self, line: int, width: int) -> Iterator[pd.DataFrame]:
        """Yield the rows from `line` on. pandas is faster than `rows`, but needs the width."""
        lines = self._lines()
        list(islice(lines, line - 1))
        as_text = {
            "dtype": object,
            "na_filter": False,
            "skip_blank_lines": False,
            "index_col": False,
        }
        layout = {"sep": self.separator, "names": range(width), "skipinitialspace": True}
        yield from pd.read_csv(lines, chunksize=CELLS_AT_ONCE // width + 1, **as_text, **layout)


@dataclass(frozen=True)
class _Worksheet:
    sheet: Any

    def rows(self) -> Iterator[Line]:
        self.sheet.reset_dimensions()  # Some programs state too small a range.
        for line, cells in enumerate(self.sheet.values, start=1):
            yield line, ["" if cell is None else str(cell) for cell in cells]

    def pieces(self, line: int, width: int) -> Iterator[pd.DataFrame]:
        rows = (cells for _, cells in islice(self.rows(), line - 1, None))
        while some := list(islice(rows, CELLS_AT_ONCE // width + 1)):
            yield pd.DataFrame(some, dtype=object).fillna("")


def read_sheet(
    name: str,
    content: bytes,
    find_start: FindStart,
    expected: str,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Sheet:
    """Read a table. The default separator is the first of SEPARATORS to give several columns."""
    if is_workbook := zipfile.is_zipfile(io.BytesIO(content)):
        ways: dict[str, _Text | _Worksheet] = dict(_worksheets(name, content, sheet))
    else:
        text, marks = _decoded(name, content), separator or SEPARATORS.replace(decimal or "", "")
        ways = {mark: _Text(text, mark) for mark in marks}
    found, line = {}, 1
    try:
        for way, source in ways.items():
            raw = list(islice((row for row in source.rows() if "".join(row[1]).strip()), TOP_ROWS))
            top = [(number, _trimmed(cells)) for number, cells in raw]
            start = find_start(top)
            if start and (way != " " or separator or _is_even(start[0], top[start[1] :])):
                found[way] = start[0], raw[start[1] - 1][0] + 1 if start[1] else 1, raw
        if not found:
            raise InputError(f"{name}: found no {expected}")
        if is_workbook and len(found) > 1:
            raise InputError(f"{name}: the sheets {', '.join(found)} each have a table; name one")
        way = next((way for way in found if sum(map(bool, found[way][0])) > 1), next(iter(found)))
        header, line, raw = found[way]
        # A spare column shows a row that is too long.
        pieces = ways[way].pieces(line, max(len(header), *(len(cells) for _, cells in raw)) + 1)
        usual = "" if way == ";" else "."
        return Sheet(name, header, line, pieces, decimal or ("." if is_workbook else None), usual)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{name}: {_in_plain_words(error, line)}") from None


def _in_plain_words(error: Exception, first_line: int) -> str:
    if long := re.search(r"in line (\d+), saw (\d+)", str(error)):
        return f"line {int(long[1]) + first_line - 1} has {long[2]} cells, which is too many"
    return f"a quotation mark may be left open ({error})"


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while not cells[-1]:
        cells.pop()
    return cells


def _is_even(header: list[str], rows: list[Line]) -> bool:
    """Whether every row has the header's width, as it must if spaces are to be the separator."""
    return all(len(cells) == len(header) for _, cells in rows)


def _decoded(name: str, content: bytes) -> bytes:
    """Return a text file's content as UTF-8."""
    from bs4 import UnicodeDammit

    text = (UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup or "").encode()
    if b"\0" in text:
        raise InputError(f"{name} is neither text nor an .xlsx workbook; save it as CSV UTF-8")
    return text


def _worksheets(name: str, content: bytes, wanted: str | None) -> dict[str, _Worksheet]:
    from openpyxl import load_workbook

    parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
    if sum(part.file_size for part in parts) > MOST_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MOST_UNPACKED_BYTES >> 20} MiB; save it as CSV")
    try:
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:
        raise InputError(
            f"{name} is no .xlsx workbook that can be read: {describe(error)}"
        ) from None
    if wanted and wanted not in book.sheetnames:
        raise InputError(f"{name}: {unknown('sheet', wanted, book.sheetnames)}")
    visible = (each for each in book.worksheets if each.sheet_state == "visible")
    return {each.title: _Worksheet(each) for each in ([book[wanted]] if wanted else visible)}
