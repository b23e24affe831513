"""CSV files as spreadsheets save them: any separator, decimal commas, titles and empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from simstudy.errors import InputError

Row = tuple[int, list[str]]
"""A line number and its cells."""

_BLANKS = {"", "na", "n/a", "nan", "#n/a", "-", "\u2013", "\u2014", "null"}
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d{1,3})?%?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_SPACED_GROUP = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")


def heading(text: str) -> str:
    """`N samples` as `n_samples`."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def _tidy(text: str) -> str:
    return _SPACED_GROUP.sub("", text).replace("\u2212", "-").replace(" %", "%")


def looks_numeric(text: str) -> bool:
    return bool(_NUMBER.fullmatch(_tidy(text)))


def is_blank(text: str) -> bool:
    return text.casefold() in _BLANKS


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    rows: list[Row]
    semicolons: bool

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell shows to be decimal, as 0,5 does and 1,000 does not."""
        cells = (_tidy(cell) for _, cells in self.rows for cell in cells)
        sure = (c for c in cells if _NUMBER.fullmatch(c) and not _GROUPED.fullmatch(c))
        return {marks[-1] for cell in sure if (marks := re.findall("[.,]", cell))}

    def number(self, line: int, cell: str, *, whole: bool = False) -> Decimal:
        """`whole` says that the cell holds a count, so that 1.000 can only be a thousand."""
        text = _tidy(cell)
        if not _NUMBER.fullmatch(text):
            raise self.error(line, f"'{cell[:40]}' is not a number")
        marks = re.findall("[.,]", text)
        decimal = marks[-1] if marks else "."
        if _GROUPED.fullmatch(text):
            known = self._decimal_marks or (
                {"."} if decimal == "." and not self.semicolons else set()
            )
            if whole or len(marks) > 1 or known == {".", ","} - {decimal}:
                decimal = ""
            elif known != {decimal}:
                raise self.error(line, f"'{cell}' may hold a decimal mark or a thousands separator")
        integer, _, fraction = text.rpartition(decimal) if marks and decimal else (text, "", "")
        if re.search("[.,]", integer) and (
            not _GROUPED.fullmatch(integer) or (decimal and decimal in integer)
        ):
            raise self.error(line, f"'{cell[:40]}' is not a number")
        plain = re.sub("[.,]", "", integer) + (f".{fraction}" if fraction else "")
        value = Decimal(plain.rstrip("%")).scaleb(-2 * plain.endswith("%"))
        if not math.isfinite(value):
            raise self.error(line, f"'{cell[:40]}' is too large")
        return value


def read_sheet(
    path: Path,
    content: bytes,
    find_start: Callable[[list[Row]], tuple[list[str], int] | None],
    expected: str,
) -> Sheet:
    """`find_start` gives the header and the index of the first data row, or None.

    The separator is the first of semicolon, tab and comma under which it finds several columns.
    """
    # Only headers, numbers and labels are used, so a title in another code page does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is UTF-16 or not text at all; save it as CSV UTF-8")
    sheets = []
    for separator in ";\t,":
        rows = _split(text, separator, path)
        if start := find_start(rows):
            sheets.append(Sheet(str(path), start[0], rows[start[1] :], separator == ";"))
    if not sheets:
        raise InputError(f"{path}: found no {expected}")
    sheet = next((s for s in sheets if len(s.header) > 1), sheets[0])
    return _squared(sheet)


def _split(text: str, separator: str, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _squared(sheet: Sheet) -> Sheet:
    width = len(sheet.header)
    for line, cells in sheet.rows:
        if any(cells[width:]):
            raise sheet.error(
                line, f"{len(cells)} cells under {width} headings; quote a value that holds a comma"
            )
        cells[:] = (cells + [""] * width)[:width]
    return sheet


def refuse_repeats(sheet: Sheet, names: Iterable[str]) -> None:
    listed = [name for name in names if name]
    if twice := next((name for name in listed if listed.count(name) > 1), None):
        raise InputError(f"{sheet.name}: the column '{twice}' is there twice")
