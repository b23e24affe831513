"""A file of measurements: where its data starts, and which columns and rows are data."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from simstudy.errors import InputError, unknown
from simstudy.numeric import Array
from simstudy.spreadsheet.numbers import is_blank, readings
from simstudy.spreadsheet.reading import read_sheet
from simstudy.spreadsheet.sheet import Line, Sheet, heading

_FAULTY = re.compile(r"[-+]?inf(inity)?|#.+[!?]|[\W\d]*\d[\W\d]*", re.IGNORECASE)
_CURRENCY = "[$\u00a3\u00a5\u20ac]"
_IDENTIFIER = re.compile(r"(.+_)?(id|index|row|no|nr|#)\.?")
_DATE = re.compile("(.+_)?(date|datetime|timestamp)")
_TIME = re.compile(f"{_DATE.pattern}|(.+_)?(t|time|seconds?|sec|ms|year)(_.+)?")
_TOTAL = r"^(grand |sub-?)?totals?:?$"
_SUMMARY = re.compile(r"(sum|mean|average|median|sd):?", re.IGNORECASE)
# A column that goes up in this many even steps numbers or times the rows.
LONG_COUNT = 10
# Among this many measurements in whole numbers, some would be equal.
MANY_LABELS = 100
SHOWN_COLUMNS = 12
_BLANK = "which has neither a heading nor values"


def read_data(
    file: Path, wanted: Sequence[str], header: bool | int | None, **layout: str | None
) -> tuple[Array, str]:
    """Return the numbers, and a note of what was taken and what was left out.

    `header` is its line, or true for the first row, or false or 0 for none.
    """
    guess = partial(_guessed_start, is_stated=bool(layout["separator"] or layout["decimal"]))
    find_start = guess if header is None else partial(_stated_start, header)
    sheet = read_sheet(file.name, file.read_bytes(), find_start, "two rows of numbers", **layout)
    if not wanted and len(sheet.header) > max(len(sheet.lines), LONG_COUNT):
        raise InputError(
            f"{file.name} has {len(sheet.lines):,} rows of {len(sheet.header):,} columns. Are its "
            "channels in rows? Then save it with one in each column. If not, list the `columns`"
        )
    left_out = (
        {} if wanted else {i: why for i in range(len(sheet.header)) if (why := _no_data(sheet, i))}
    )
    chosen = [_position(sheet, name) for name in wanted]
    chosen = chosen or [index for index in range(len(sheet.header)) if index not in left_out]
    reasons = [
        f"'{sheet.header[index] or index + 1}', {why}"
        for index, why in left_out.items()
        if why != _BLANK
    ]
    omitted = f" Left out: {'; '.join(reasons[:SHOWN_COLUMNS])}." if reasons else ""
    if not chosen:
        raise InputError(f"{file.name} has no column of data.{omitted}")
    _refuse_labelled_total(sheet, chosen)
    table = np.column_stack([sheet.numbers(index) for index in chosen])
    _refuse_sum(sheet, table)
    names = [sheet.header[index] for index in chosen]
    listed = ", ".join(names if len(names) <= SHOWN_COLUMNS else [*names[:3], "...", names[-1]])
    headless = ", which have no header" if sheet.header == _numbered(len(sheet.header)) else ""
    rows = f"{len(table):,} rows, lines {sheet.lines[0]:,} to {sheet.lines[-1]:,}"
    return table, f"Of {file.name}, took {rows}, of the columns {listed}{headless}.{omitted}"


def _numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def _stated_start(header: bool | int, rows: list[Line]) -> tuple[list[str], int] | None:
    lines = [line for line, _ in rows]
    if header and header is not True and header not in lines:
        return None
    start = 0 if not header else 1 if header is True else lines.index(header) + 1
    if not any(readings(cell) for _, cells in rows[start : start + 1] for cell in cells):
        return None
    return _named(rows[start - 1][1], rows[start:]) if start else _numbered(len(rows[0][1])), start


def _guessed_start(rows: list[Line], *, is_stated: bool) -> tuple[list[str], int] | None:
    """Find the header, which is the last row above the numbers. With none, columns are numbered."""
    for start, ((line, cells), (_, below)) in enumerate(pairwise(rows)):
        header = rows[start - 1][1] if start else []
        if not _is_data(cells, header, below):
            continue
        is_doubtful = not (is_stated or "," in "".join(header))
        if is_doubtful and _may_be_two_columns(rows[start:], has_header=bool(start)):
            advice = "give the `separator`" if start else "add a header, or give the `separator`"
            raise InputError(f"line {line} may be two columns, or have a decimal comma; {advice}")
        if start:
            is_title = len(header) == 1 < len(cells) and not _has_row_names(header, rows[start:])
            return None if is_title else (_named(header, rows[start:]), start)
        return _numbered(max(len(cells) for _, cells in rows)), 0
    return None


def _may_be_two_columns(rows: list[Line], *, has_header: bool) -> bool:
    """Whether lines such as 1,5 could be two columns. Under one heading, R's row numbers could."""
    texts = [cells[0] for _, cells in rows if len(cells) == 1]
    if len(texts) < len(rows) or not all(re.fullmatch(r"-?\d+(,-?\d+)?", text) for text in texts):
        return False
    firsts = [text.partition(",")[0] for text in texts if "," in text]
    return len(rows) > 2 and firsts == _numbered(len(rows)) if has_header else bool(firsts)


def _is_data(cells: list[str], above: list[str], below: list[str]) -> bool:
    """Whether a row is data. One with a faulty value is, or it would be dropped as the header."""
    places = [index for index, cell in enumerate(below[: len(cells)]) if readings(cell)]
    filled = [cells[index] for index in places if cells[index]]
    numbers = list(filter(readings, filled))
    words = [c for c in filled if not (c in numbers or is_blank(c) or _FAULTY.fullmatch(c))]
    if not (words and numbers):
        return bool(filled) and not words
    # A header may hold a year or the like beside its words.
    has_header = all(index < len(above) and above[index] for index in places)
    return has_header or not all(map(str.isdigit, numbers))


def _has_row_names(header: list[str], rows: list[Line]) -> bool:
    """Whether rows start with names that have no heading or separator for them, as R writes."""
    names = [cells[0] for _, cells in rows]
    are_names = names == _numbered(len(names)) or not any(map(readings, names))
    return are_names and all(len(cells) == len(header) + 1 for _, cells in rows)


def _named(header: list[str], rows: list[Line]) -> list[str]:
    return ["", *header] if _has_row_names(header, rows) else header


def _position(sheet: Sheet, name: str) -> int:
    headings = list(map(heading, sheet.header))
    if headings.count(heading(name)) > 1:
        raise InputError(f"the column '{name}' is there twice")
    if heading(name) not in headings:
        raise InputError(unknown("column", name, sheet.header))
    return headings.index(heading(name))


def _no_data(sheet: Sheet, index: int) -> str | None:
    """Return why a column is left out. One with some numbers is data, and its faults are named."""
    cells, name = sheet.columns[index], heading(sheet.header[index])
    if (first := pc.index(pc.not_equal(cells, ""), True).as_py()) < 0:
        return "which is empty, or has formulas that were never worked out" if name else _BLANK
    if not (is_number := sheet.is_number(index)).any():
        example = cells[first].as_py()
        if readings(re.sub(_CURRENCY, "", example).strip()):
            problem = f"'{example}' has a currency sign; remove those, or list the other `columns`"
            raise sheet.error(sheet.lines[first], problem)
        return f"which holds text such as '{example[:20]}'"
    return _why_no_measurement(sheet, index, name) if is_number.all() else None


def _why_no_measurement(sheet: Sheet, index: int, name: str) -> str | None:
    """Say why a column is an index, a date or a time, if its values show that it is one."""
    is_identifier, is_time = not name or _IDENTIFIER.fullmatch(name), _TIME.fullmatch(name)
    top = zip(sheet.lines, sheet.columns[index][:LONG_COUNT].to_pylist(), strict=False)
    # Most columns of data fall somewhere in their first rows, and need not be read to the end.
    if not (is_identifier or is_time):
        beginning = np.array([sheet.number(*row) for row in top], float)
        if len(beginning) < LONG_COUNT or (np.diff(beginning) < 0).any():
            return None
    values = sheet.numbers(index)
    never_falls = bool((np.diff(values) >= 0).all() and values[-1] > values[0])
    is_whole = not (values % 1).any()
    if is_identifier and is_whole and (never_falls or _are_labels(values)):
        return "which numbers the rows"
    if _DATE.fullmatch(name) and (never_falls or (is_whole and _are_dates(values).all())):
        return "which holds dates"
    if never_falls and len(values) >= LONG_COUNT and _rises_evenly(values):
        return "which goes up in even steps"
    return "which holds times" if is_time and never_falls else None


def _are_labels(values: Array) -> bool:
    """Whether whole numbers are all different, and too many or too close for that to be chance."""
    is_dense = np.ptp(values) == len(values) - 1
    return len(np.unique(values)) == len(values) and bool(is_dense or len(values) >= MANY_LABELS)


def _are_dates(values: Array) -> Array:
    """Say which numbers can be read as year, month and day, as 20240131 can."""
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    is_day = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return np.asarray((year >= 1800) & (year < 2200) & is_day)


def _rises_evenly(values: Array) -> bool:
    """Whether values go up in even steps, allowing for rounding as of 1/256 s to 0.004."""
    line = np.linspace(values[0], values[-1], len(values))
    step, steps = line[1] - line[0], np.unique(np.diff(values))
    # Rounding gives at most two sizes of step, where sorted measurements have many.
    n_sizes = 1 + np.count_nonzero(np.diff(steps) > 1e-3 * step)
    return bool(n_sizes <= 2 and abs(values - line).max() <= max(step, steps[-1]))


def _refuse_labelled_total(sheet: Sheet, chosen: list[int]) -> None:
    for index in (index for index in range(len(sheet.header)) if index not in chosen):
        cells = sheet.columns[index]
        row = pc.index(pc.match_substring_regex(cells, _TOTAL, ignore_case=True), True).as_py()
        last = cells[-1].as_py()
        if row < 0 and _SUMMARY.fullmatch(last) and pc.index(cells, last).as_py() == len(cells) - 1:
            row = len(cells) - 1
        if row >= 0:
            raise sheet.error(
                sheet.lines[row], f"'{cells[row]}' sums up other rows; remove that row"
            )


def _refuse_sum(sheet: Sheet, table: Array) -> None:
    above, last = table[:-1], table[-1]
    is_telling = ((above != 0).sum(axis=0) >= 3) & (abs(last) > abs(above).max(axis=0, initial=0))
    if is_telling.any() and np.allclose(above.sum(axis=0), last, rtol=1e-6, atol=0):
        raise sheet.error(sheet.lines[-1], "this row is the total of those above; remove it")
