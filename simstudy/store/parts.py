"""Rows as immutable Parquet parts, each named by the hash of its bytes."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.store import format1
from simstudy.store.files import PAUSE_SECONDS, TRIES, checksum_of, is_transient, write_atomically
from simstudy.store.schema import SCHEMA, TEXTS

T = TypeVar("T")
BATCH_BYTES = 16 * 2**20


def _name_for(checksum: str) -> str:
    return f"{checksum[:24]}.parquet"


class Part:
    """An open part. One of format 1 reads like any other."""

    def __init__(self, path: Path, file: pq.ParquetFile, run_ids: format1.RunIds) -> None:
        self.path, self._file, self._run_ids = path, file, run_ids
        stored = file.schema_arrow
        self.is_format_1 = format1.made(stored)
        self.numbers = [name for name in stored.names if name not in SCHEMA.names]
        """The names of its values and diagnostics."""
        self.n_rows: int = file.metadata.num_rows

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield its rows in pieces of bounded size, with those of `columns` that it has."""
        names = [*SCHEMA.names, *self.numbers]
        names = names if columns is None else sorted(set(columns).intersection(names))
        stored = sorted(set(names).intersection(self._file.schema_arrow.names))
        for index in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(index)
            size = max(group.total_byte_size, 8 * group.num_columns * group.num_rows)
            n_rows = max(group.num_rows * BATCH_BYTES // size, 1)
            for batch in self._file.iter_batches(n_rows, [index], stored, use_threads=False):
                yield format1.converted(batch, names, self._run_ids) if self.is_format_1 else batch


class Parts:
    def __init__(
        self,
        folder: Path,
        on_damage: Callable[[Path], None],
        run_ids: Callable[[], format1.RunIds],
    ) -> None:
        self.folder, self._on_damage, self._run_ids = folder, on_damage, run_ids
        self._is_sound: dict[Path, bool] = {}

    def paths(self) -> set[Path]:
        # One listing may pass a compacted part's place too early, and its sources' too late.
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
        """Like `scan`, but a part that is gone is simply left out."""
        run_ids = self._run_ids()
        for path in paths:
            for tries_left in reversed(range(TRIES)):
                try:
                    if self._check(path):
                        with pq.ParquetFile(path, pre_buffer=False) as file:
                            yield from read(Part(path, file, run_ids))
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
        """Write one part. Each table has some of the columns `numbers`."""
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

    def add_converted(self, part: Part) -> None:
        """Add the rows of a part of format 1. Doing it again gives the same files."""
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
