"""Rows on their way into the store: gathered for a moment, then written as one part."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from time import monotonic

import numpy as np
import pyarrow as pa

from simstudy.model.manifest import CacheKey, Fingerprints, Manifest
from simstudy.model.rows import Rows
from simstudy.numeric import Array
from simstudy.store.compaction import Compactor
from simstudy.store.parts import BATCH_BYTES, Parts
from simstudy.store.schema import SCHEMA, TEXTS, column_name, text_column

# A kill loses the rows of up to this many seconds. With fewer, there are more parts to compact.
FLUSH_SECONDS = 2.0
_as_json = lru_cache(maxsize=256)(json.dumps)


class Writer:
    def __init__(self, parts: Parts, manifest: Manifest, run: str) -> None:
        """`run` is the id of the run whose rows these are."""
        self._parts, self._manifest, self._run = parts, manifest, run
        self.compactor = Compactor(parts)
        self._waiting: list[tuple[Rows, CacheKey]] = []
        self._flushed_at, self._estimate_bytes = monotonic(), 0

    def add(self, rows: Rows, files: Fingerprints, all_files_of: Sequence[str] = ()) -> None:
        """Take rows for the next part. `CacheKey` explains the other two parameters."""
        key = self._manifest.cache_key(rows.kind.scenario, rows.kind.method, files, all_files_of)
        self._waiting.append((rows, key))
        self._estimate_bytes += sum(map(len, rows.estimates))

    @property
    def is_due(self) -> bool:
        return monotonic() - self._flushed_at > FLUSH_SECONDS or self._estimate_bytes > BATCH_BYTES

    def flush(self) -> None:
        if self._waiting:
            numbers = _numbers([rows for rows, _ in self._waiting])
            table = pa.table(self._fixed_columns() | numbers)
            self.compactor.offer([self._parts.write([table], numbers)])
            self._waiting.clear()
            self._flushed_at, self._estimate_bytes = monotonic(), 0

    def _fixed_columns(self) -> dict[str, pa.Array]:
        groups = [rows for rows, _ in self._waiting]
        kinds = [rows.kind for rows in groups]
        group_of = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        texts = {
            "cell": [self._manifest.cell(kind.scenario, kind.method) for kind in kinds],
            "cache_key": [json.dumps(key, sort_keys=True) for _, key in self._waiting],
            "run": [self._run] * len(kinds),
            "keys": [_as_json(kind.keys) for kind in kinds],
            "errors": [_as_json(kind.errors) for kind in kinds],
        }
        texts |= {name: [getattr(k, name) for k in kinds] for name in TEXTS if name not in texts}
        binary = SCHEMA.field("estimate").type
        estimates = [
            pa.array(rows.estimates, binary) if rows.estimates else pa.nulls(len(rows), binary)
            for rows in groups
        ]
        return {name: text_column(column, group_of) for name, column in texts.items()} | {
            "is_by_position": np.array([kind.is_by_position for kind in kinds])[group_of],
            "replication": np.concatenate([rows.replications for rows in groups], dtype=np.int32),
            "seconds": np.concatenate([rows.seconds for rows in groups]),
            "estimate": pa.concat_arrays(estimates),
        }


def _numbers(groups: list[Rows]) -> dict[str, Array]:
    count = sum(map(len, groups))
    numbers: dict[str, Array] = defaultdict(lambda: np.full(count, np.nan))
    start = 0
    for rows in groups:
        for key, values in rows.columns().items():
            numbers[column_name(key)][start : start + len(rows)] = values
        start += len(rows)
    return numbers
