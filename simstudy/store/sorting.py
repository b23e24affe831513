"""Putting any number of rows in order, with a bounded number in memory.

Each row's place is known from its cell and replication. So rows need only be dealt into buckets on
disk, which takes time in proportion to their number, and each bucket is then sorted by itself.
"""

import tempfile
import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from simstudy.errors import RunError
from simstudy.numeric import Array

Columns = dict[str, Array]
Types = Mapping[str, type]
BUCKET_BYTES = 32 * 2**20


def row_bytes(types: Types) -> int:
    return sum(np.dtype(kind).itemsize for kind in types.values())


def taken(columns: Columns, index: Array) -> Columns:
    return {name: column[index] for name, column in columns.items()}


class Spool:
    """Columns of numbers. Past a bucket's size they go to a file that no kill can leave behind."""

    def __init__(self, types: Types) -> None:
        self._file = tempfile.SpooledTemporaryFile(BUCKET_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._types, self._width = types, row_bytes(types)
        sizes = [np.dtype(kind).itemsize for kind in types.values()]
        self._before = dict(zip(types, accumulate(sizes, initial=0), strict=False))
        self._bounds = [0]
        """The first row of each piece, whose columns follow each other in the file."""

    def append(self, columns: Columns) -> range:
        """Return the numbers that the rows are given."""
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

    def read(self, spans: Sequence[range], names: Iterable[str]) -> Columns:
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
        """Yield each piece that `span` touches, with the rows in it."""
        start = span.start
        while start < span.stop:
            index = bisect_right(self._bounds, start)
            piece = range(*self._bounds[index - 1 : index + 1])
            yield piece, range(start - piece.start, min(span.stop, piece.stop) - piece.start)
            start = piece.stop


def in_buckets(pieces: Iterable[Columns], ends: Array, types: Types) -> Iterator[Columns]:
    """Yield the rows so that those of a bucket come before those of the next.

    `ends` has a bound on each `cell`'s `replication`.
    """
    starts, size = np.cumsum(ends) - ends, max(BUCKET_BYTES // row_bytes(types), 1)
    spool, buckets = Spool(types), defaultdict(list)
    for piece in pieces:
        bucket_of = (starts[piece["cell"]] + piece["replication"]) // size
        order = np.argsort(bucket_of, kind="stable")
        rows, bucket_of = spool.append(taken(piece, order)), bucket_of[order]
        firsts = np.flatnonzero(np.diff(bucket_of, prepend=-1)).tolist()
        for start, stop in pairwise([*firsts, len(rows)]):
            buckets[bucket_of[start]].append(rows[start:stop])
    for bucket in sorted(buckets):
        yield spool.read(buckets[bucket], types)


class SortedRows:
    """Rows in the order of their `cell` and `replication`."""

    def __init__(self, types: Types, n_cells: int) -> None:
        self._spool, self._types = Spool(types), types
        self.counts = np.zeros(n_cells, np.int64)
        """The rows of each cell."""
        self._starts = np.zeros(n_cells, np.int64)

    def append(self, columns: Columns) -> None:
        """Add rows that come after all the others."""
        rows = self._spool.append(columns)
        cells, firsts, counts = np.unique(columns["cell"], return_index=True, return_counts=True)
        self._starts[cells] = rows.start + firsts - self.counts[cells]
        self.counts[cells] += counts

    def read(self, cells: Array, counts: Array, names: Iterable[str]) -> Columns:
        """Return the first `counts` rows of each of `cells`."""
        return self._spool.read(_joined(self._starts[cells], counts), names)

    def at(self, cell: int, replications: Array, names: Iterable[str]) -> Columns:
        """Return those of a cell's `replications` that are there, in order."""
        start = int(self._starts[cell])
        stored = self._spool.read([range(start, start + self.counts[cell])], ["replication"])
        places = start + np.flatnonzero(np.isin(stored["replication"], replications))
        return self._spool.read(_joined(places, np.ones_like(places)), names)

    def stream(self, counts: Array, names: Sequence[str]) -> Iterator[Columns]:
        """Yield the first `counts` rows of every cell, a bucket's worth at a time."""
        room = size = max(BUCKET_BYTES // row_bytes(self._types), 1)
        spans: list[range] = []
        for span in _joined(self._starts, counts):
            while len(span) >= room:
                yield self._spool.read([*spans, span[:room]], names)
                spans, span, room = [], span[room:], size
            spans.append(span)
            room -= len(span)
        if room < size:
            yield self._spool.read(spans, names)


def _joined(starts: Array, counts: Array) -> list[range]:
    starts, stops = starts[counts > 0], (starts + counts)[counts > 0]
    firsts, lasts = starts[starts != np.r_[-1, stops[:-1]]], stops[stops != np.r_[starts[1:], -1]]
    return list(map(range, firsts.tolist(), lasts.tolist()))
