"""The stored rows, as immutable Parquet files called parts.

A part is named by the hash of its bytes. So writers need no lock, writing the same rows twice gives
one file, and damage shows when a part is first read.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.store.files import PAUSE_SECONDS, TRIES, checksum_of, is_transient, write_atomically
from simstudy.store.migrations.parts import ALWAYS_READ, PartUpgrade, is_old, upgraded_name
from simstudy.store.schema import SCHEMA, TEXTS

T = TypeVar("T")
BATCH_BYTES = 16 * 2**20


def _name_for(checksum: str) -> str:
    return f"{checksum[:24]}.parquet"


class Part:
    """An open part. One of an earlier format reads like any other."""

    def __init__(self, path: Path, file: pq.ParquetFile, upgrade: Callable[[], PartUpgrade]):
        self.path, self._file, self._upgrade = path, file, upgrade
        self.is_old = is_old(file.schema_arrow)
        names = file.schema_arrow.names
        self._stored_as = {upgraded_name(name) if self.is_old else name: name for name in names}
        self.numbers = [name for name in self._stored_as if ":" in name]
        """The names of the part's columns of numbers; see `schema.column_name`."""
        self.n_rows: int = file.metadata.num_rows

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows in pieces of bounded size, with at least those of `columns` they have."""
        wanted = set(self._stored_as if columns is None else columns)
        wanted.update(ALWAYS_READ if self.is_old else ())
        names = [stored for name, stored in self._stored_as.items() if name in wanted]
        for index in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(index)
            size = max(group.total_byte_size, 8 * group.num_columns * group.num_rows)
            n_rows = max(group.num_rows * BATCH_BYTES // size, 1)
            for batch in self._file.iter_batches(n_rows, [index], names, use_threads=False):
                yield self._upgrade()(batch, self.numbers) if self.is_old else batch


class Parts:
    """The folder of parts, which other processes may write to and compact at any time."""

    def __init__(
        self, folder: Path, on_damage: Callable[[Path], None], upgrade: Callable[[], PartUpgrade]
    ) -> None:
        """`upgrade` is called only if a part of an earlier format is read."""
        self.folder, self._on_damage, self._upgrade = folder, on_damage, upgrade
        self._is_sound: dict[Path, bool] = {}

    def paths(self) -> set[Path]:
        # During a compaction, one listing can miss both the joined part and its sources.
        return {path for _ in range(2) for path in self.folder.glob("[!.]*.parquet")}

    def scan(self, read: Callable[[Part], Iterable[T]]) -> Iterator[T]:
        """Yield what `read` gives for each sound part, also while others write and compact.

        No row is missed that was there at the start, but one may come twice.
        """
        seen: set[Path] = set()
        while unseen := self.paths() - seen:
            seen |= unseen
            yield from self.scan_only(sorted(unseen), read)
            if all(path.exists() for path in unseen):
                return

    def scan_only(self, paths: Iterable[Path], read: Callable[[Part], Iterable[T]]) -> Iterator[T]:
        """Like `scan`, but of these `paths` alone. A part that is gone is left out."""
        upgrade = cache(self._upgrade)
        for path in paths:
            for tries_left in reversed(range(TRIES)):
                try:
                    if self._check(path):
                        with pq.ParquetFile(path, pre_buffer=False) as file:
                            yield from read(Part(path, file, upgrade))
                    break
                except OSError as error:
                    # On a network file system, even an open file fails once it has been removed.
                    if not path.exists():
                        break
                    if not (tries_left and is_transient(error)):
                        raise
                time.sleep(PAUSE_SECONDS)

    def _check(self, path: Path) -> bool:
        if path not in self._is_sound:
            self._is_sound[path] = _name_for(checksum_of(path)) == path.name
            if not self._is_sound[path]:
                self._on_damage(path)
        return self._is_sound[path]

    def write(self, tables: Iterable[pa.Table], numbers: Iterable[str]) -> Path:
        """Write `tables` as one part. `numbers` names all their columns beyond SCHEMA."""
        schema = pa.schema([*SCHEMA, *((name, pa.float64()) for name in sorted(numbers))])
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink,
            schema,
            compression="zstd",
            # Looking for repeats among the numbers would take most of the time, and find none.
            use_dictionary=TEXTS,
            column_encoding={"replication": "DELTA_BINARY_PACKED"},
            write_statistics=False,
        ) as writer:
            for group in _grouped(tables):
                table = pa.concat_tables([schema.empty_table(), *group], promote_options="default")
                writer.write_table(table.unify_dictionaries().combine_chunks())
        return self.add(sink.getvalue().to_pybytes())

    def add(self, content: bytes) -> Path:
        path = self.folder / _name_for(hashlib.sha256(content).hexdigest())
        write_atomically(path, content)
        self._is_sound[path] = True
        return path

    def add_upgraded(self, part: Part) -> None:
        """Add the rows of an old part, in today's format. Doing it again gives the same files."""
        for batch in part.batches():
            self.write([pa.table(batch)], part.numbers)


def _grouped(tables: Iterable[pa.Table]) -> Iterator[list[pa.Table]]:
    group, size = [], 0
    for table in tables:
        group.append(table)
        size += table.nbytes
        if size > BATCH_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
