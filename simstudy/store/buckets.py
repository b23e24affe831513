"""Holding any number of rows as columns, with a bounded number of them in memory.

A `Spool` keeps columns in a temporary file. `partitioned` uses one to split rows that come in any
order into buckets that each fit in memory. `CellFile` uses one to keep rows so that those of any
cell can be read back in the order of their replications.
"""

import tempfile
import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from simstudy.errors import RunError
from simstudy.model.rows import Columns
from simstudy.numeric import Array

Types = Mapping[Any, type]
"""The NumPy type of each column."""
# This much of the rows is in memory at once, a few times over. With less, reading takes more seeks.
BUCKET_BYTES = 32 * 2**20


def row_bytes(types: Types) -> int:
    return sum(np.dtype(kind).itemsize for kind in types.values())


def taken(columns: Columns, index: Array) -> Columns:
    return {name: column[index] for name, column in columns.items()}


class Spool:
    """Columns of numbers, kept in memory up to BUCKET_BYTES and then in an unnamed file."""

    def __init__(self, types: Types) -> None:
        self._file = tempfile.SpooledTemporaryFile(BUCKET_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._types, self._width = types, row_bytes(types)
        sizes = [np.dtype(kind).itemsize for kind in types.values()]
        self._before = dict(zip(types, accumulate(sizes, initial=0), strict=False))
        self._bounds = [0]
        """The first row of each piece, whose columns follow each other in the file."""

    def append(self, columns: Columns) -> range:
        """Add rows, and return their positions in the spool."""
        start, count = self._bounds[-1], len(columns["cell"])
        try:
            self._file.seek(start * self._width)
            for name, kind in self._types.items():
                self._file.write(np.ascontiguousarray(columns[name], kind).data)
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"cannot sort the rows in {tempfile.gettempdir()}: {error.strerror}. They are "
                "safe; set TMPDIR to a folder with more room"
            ) from error
        self._bounds.append(start + count)
        return range(start, start + count)

    def read(self, spans: Sequence[range], names: Iterable[Any]) -> Columns:
        columns: Columns = {n: np.empty(sum(map(len, spans)), self._types[n]) for n in names}
        filled = 0
        for piece, rows in (found for span in spans for found in self._pieces(span)):
            for name, column in columns.items():
                before = len(piece) * self._before[name] + rows.start * column.itemsize
                self._file.seek(piece.start * self._width + before)
                self._file.readinto(column[filled : filled + len(rows)].data)
            filled += len(rows)
        return columns

    def _pieces(self, span: range) -> Iterator[tuple[range, range]]:
        """Yield each appended piece that `span` touches, with the span's rows within it."""
        start = span.start
        while start < span.stop:
            index = bisect_right(self._bounds, start)
            piece = range(*self._bounds[index - 1 : index + 1])
            yield piece, range(start - piece.start, min(span.stop, piece.stop) - piece.start)
            start = piece.stop


def partitioned(
    pieces: Iterable[Columns], bucket_of: Callable[[Columns], Array], types: Types
) -> Iterator[tuple[int, Columns]]:
    """Yield each bucket's number and rows, in rising order. `bucket_of` numbers a piece's rows."""
    spool, buckets = Spool(types), defaultdict(list)
    for piece in pieces:
        numbers = bucket_of(piece)
        if (numbers[1:] < numbers[:-1]).any():
            order = np.argsort(numbers, kind="stable")
            piece, numbers = taken(piece, order), numbers[order]
        rows, firsts = spool.append(piece), np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        for start, stop in pairwise([*firsts, len(rows)]):
            buckets[int(numbers[start])].append(rows[start:stop])
    for bucket in sorted(buckets):
        yield bucket, spool.read(buckets[bucket], types)


class CellFile:
    """Rows by cell. Append them all first, and then read them."""

    def __init__(self, types: Types, n_cells: int) -> None:
        self._spool, self._types = Spool(types), types
        self.counts = np.zeros(n_cells, np.int64)
        """The number of each cell's rows."""
        self._appended = [np.zeros((4, 0), np.int64)]

    def append(self, columns: Columns) -> None:
        """Add rows that are in order of cell and replication, and follow their cells' others."""
        rows = self._spool.append(columns)
        firsts = np.flatnonzero(np.diff(columns["cell"], prepend=-1))
        cells, sizes = columns["cell"][firsts], np.diff(firsts, append=len(rows))
        self._appended.append(np.array([cells, rows.start + firsts, sizes, self.counts[cells]]))
        self.counts[cells] += sizes

    @cached_property
    def _segments(self) -> Array:
        """For each stretch of a cell's rows: the cell, its start, its size, and the rows before."""
        segments = np.hstack(self._appended)
        return segments[:, np.argsort(segments[0], kind="stable")]

    def _spans(self, cells: Array, counts: Array) -> list[range]:
        first, last = (np.searchsorted(self._segments[0], cells + end) for end in (0, 1))
        each = last - first
        chosen = (last - np.cumsum(each)).repeat(each) + np.arange(each.sum())
        _, starts, sizes, before = self._segments[:, chosen]
        return _joined(starts, np.clip(counts.repeat(each) - before, 0, sizes))

    def read(self, cells: Array, counts: Array, names: Iterable[Any]) -> Columns:
        """Return the columns `names` of the first `counts` rows of each of `cells`."""
        return self._spool.read(self._spans(cells, counts), names)

    def at(self, cell: int, replications: Array, names: Iterable[Any]) -> Columns:
        """Return those of a cell's `replications` that are there, in order."""
        places = [np.zeros(0, np.int64)]
        for span in self._spans(np.array([cell]), self.counts[[cell]]):
            stored = self._spool.read([span], ["replication"])["replication"]
            places.append(span.start + np.flatnonzero(np.isin(stored, replications)))
        starts = np.concatenate(places)
        return self._spool.read(_joined(starts, np.ones_like(starts)), names)

    def stream(self, counts: Array, names: Sequence[Any]) -> Iterator[Columns]:
        """Yield the first `counts` rows of every cell, in order, a bucket's worth at a time."""
        room = size = max(BUCKET_BYTES // row_bytes(self._types), 1)
        spans: list[range] = []
        for span in self._spans(np.arange(len(counts)), counts):
            while len(span) >= room:
                yield self._spool.read([*spans, span[:room]], names)
                spans, span, room = [], span[room:], size
            spans.append(span)
            room -= len(span)
        if room < size:
            yield self._spool.read(spans, names)


def _joined(starts: Array, counts: Array) -> list[range]:
    """Return ranges of `counts` rows from `starts`, with those that touch made into one."""
    starts, stops = starts[counts > 0], (starts + counts)[counts > 0]
    firsts, lasts = starts[starts != np.r_[-1, stops[:-1]]], stops[stops != np.r_[starts[1:], -1]]
    return list(map(range, firsts.tolist(), lasts.tolist()))
