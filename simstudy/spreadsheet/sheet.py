"""A table of text whose rows know their lines, so that a fault or a doubt can be pointed to."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.errors import InputError
from simstudy.numeric import Array
from simstudy.spreadsheet import numbers

Line = tuple[int, list[str]]
"""A line number and its cells."""


def heading(text: str) -> str:
    """Return a column's heading in a standard form, such as `N samples` as `n_samples`."""
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


class Sheet:
    def __init__(
        self,
        name: str,
        header: list[str],
        first_line: int,
        pieces: Iterable[pd.DataFrame],
        decimal: str | None,
        usual: str,
    ) -> None:
        """`decimal` is the decimal mark if known, and `usual` the one to assume if none shows."""
        self.name, self.header, self._decimal, self._usual = name, header, decimal, usual
        lines, chunks = [np.empty(0, np.int32)], [[pa.array([], pa.string())] for _ in header]
        for piece in pieces:
            wide = piece.reindex(columns=range(max(len(header), piece.shape[1])), fill_value="")
            cells = [
                pc.utf8_trim_whitespace(pa.array(wide[k].to_numpy(), pa.string())) for k in wide
            ]
            is_filled = np.array([pc.binary_length(column).to_numpy() > 0 for column in cells])
            for row in np.flatnonzero(is_filled[len(header) :].any(axis=0))[:1]:
                count = np.flatnonzero(is_filled[:, row])[-1] + 1
                problem = f"{count} cells under {len(header)} headings"
                raise self.error(
                    first_line + row, f"{problem}; quote a value that holds the separator"
                )
            rows = np.flatnonzero(is_filled.any(axis=0))
            lines.append((first_line + rows).astype(np.int32))
            for kept, column in zip(chunks, cells, strict=False):
                kept.append(column if len(rows) == len(piece) else column.take(rows))
            first_line += len(piece)
        self.lines, self.columns = np.concatenate(lines), list(map(pa.chunked_array, chunks))

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def rows(self) -> Iterable[tuple[int, tuple[str, ...]]]:
        cells = zip(*(column.to_pylist() for column in self.columns), strict=True)
        return zip(self.lines.tolist(), cells, strict=True)

    @cached_property
    def _fits(self) -> list[dict[str, Array]]:
        return list(map(numbers.fit, self.columns))

    def is_number(self, column: int) -> Array:
        return np.asarray(np.logical_or(*self._fits[column].values()))

    @cached_property
    def _marks(self) -> str:
        """The decimal marks that some cell shows, as 0,5 does and 1,000 does not."""
        return self._decimal or "".join(
            mark
            for mark, other in numbers.OTHER_MARK.items()
            if any((fits[mark] & ~fits[other]).any() for fits in self._fits)
        )

    def number(self, line: int, cell: str, *, whole: bool = False) -> Decimal:
        """Read one cell as a number. If it must be `whole`, 1.000 can only be a thousand."""
        found = numbers.readings(cell)
        if self._decimal:
            found = {mark: value for mark, value in found.items() if mark == self._decimal}
        if not found:
            raise self.error(line, f"'{cell[:40]}' is not a number" if cell else "a cell is empty")
        if len(set(found.values())) == 1 or whole:
            value = max(found.values(), key=abs)
        elif len(mark := self._marks or (self._usual if self._usual in cell else "")) == 1:
            value = found[mark]
        else:
            raise self.error(line, f"'{cell}' may hold a decimal mark or a thousands separator")
        if not math.isfinite(value):
            raise self.error(line, f"'{cell[:40]}' is too large")
        return value

    def numbers(self, column: int) -> Array:
        """Return a column's numbers, or raise for the first cell that is none."""
        cells, fits, marks = self.columns[column], self._fits[column], self._marks
        mark = marks if len(marks) == 1 else "."
        is_clear = fits[mark]
        if len(marks) != 1:
            unclear = "[.,]" if marks or not self._usual else ","
            has_mark = pc.match_substring_regex(cells, unclear).to_numpy()
            is_clear = is_clear & ~(has_mark & fits[","])
        values = np.full(len(cells), np.inf)
        values[is_clear] = numbers.converted(cells.filter(is_clear), mark)
        for index in np.flatnonzero(~np.isfinite(values)).tolist():
            values[index] = self.number(self.lines[index], cells[index].as_py())
        return values
