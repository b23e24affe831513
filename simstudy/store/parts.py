"""Rows as immutable Parquet parts, each named by the hash of its bytes."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.store.files import sync_folder, write_atomically

MAX_PARTS = 32
_TEXT = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {
        "cell": _TEXT,
        "recipe": _TEXT,
        "replication": pa.int32(),
        "run": pa.int32(),
        "status": _TEXT,
        "message": _TEXT,
        "warnings": _TEXT,
        "metrics": _TEXT,
        "seconds": pa.float64(),
    }
)


def _name_for(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.parquet"


class Parts:
    def __init__(self, folder: Path, on_damage: Callable[[Path], None]) -> None:
        self._folder, self._on_damage = folder, on_damage

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("[!.]*.parquet"))

    def read(self) -> pa.Table:
        """Every sound row. A row may be there twice, as after a kill during a merge."""
        while True:
            paths = self._paths()
            try:
                return self._read(paths)[0]
            except FileNotFoundError:
                # A run may have merged some since they were listed.
                if self._paths() == paths:
                    raise

    def _read(self, paths: Iterable[Path]) -> tuple[pa.Table, list[Path]]:
        tables, sound = [SCHEMA.empty_table()], []
        for path in paths:
            content = path.read_bytes()
            if _name_for(content) == path.name:
                tables.append(pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False))
                sound.append(path)
            else:
                self._on_damage(path)
        # Parts differ in their metric columns, and all of them are wanted.
        return pa.concat_tables(tables, promote_options="default"), sound

    def add(self, table: pa.Table) -> None:
        self._write(table)
        if len(paths := self._paths()) > MAX_PARTS:
            paths.sort(key=lambda path: path.stat().st_size)
            merged, sound = self._read(paths[: len(paths) - MAX_PARTS // 2 + 1])
            kept = self._write(merged.unify_dictionaries().combine_chunks())
            sync_folder(self._folder)
            for path in set(sound) - {kept}:
                path.unlink()

    def _write(self, table: pa.Table) -> Path:
        sink = pa.BufferOutputStream()
        # Looking for repeats among the numbers would take most of the time, and find none.
        repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        pq.write_table(table, sink, compression="zstd", use_dictionary=repeating)
        content = sink.getvalue().to_pybytes()
        path = self._folder / _name_for(content)
        write_atomically(path, content)
        return path
