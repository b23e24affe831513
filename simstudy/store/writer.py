"""Rows on their way into the store: gathered for a moment, then written as one part."""

import json
from collections import defaultdict
from functools import lru_cache
from time import monotonic

import numpy as np
import pyarrow as pa

from simstudy.model.manifest import Fingerprints, Manifest
from simstudy.model.rows import Rows
from simstudy.numeric import Array
from simstudy.store.compaction import Compactor
from simstudy.store.parts import BATCH_BYTES, Parts
from simstudy.store.schema import SCHEMA, text_column

FLUSH_SECONDS = 2.0


@lru_cache(maxsize=256)
def _metrics_text(keys: tuple[str, ...], errors: tuple[tuple[str, str], ...]) -> str:
    return json.dumps(dict.fromkeys(keys, "") | dict(errors))


class Writer:
    def __init__(self, parts: Parts, manifest: Manifest, run: str) -> None:
        self._parts, self._manifest, self._run = parts, manifest, run
        self.compactor = Compactor(parts)
        self._waiting: list[tuple[Rows, Fingerprints]] = []
        self._flushed_at, self._estimate_bytes = monotonic(), 0

    def add(self, rows: Rows, files: Fingerprints) -> None:
        """`files` are those that the rows may have used."""
        self._waiting.append((rows, files))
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
        manifest, kinds = self._manifest, [rows.kind for rows in groups]
        group_of = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        texts = {
            "cell": [manifest.cell(kind.scenario, kind.method) for kind in kinds],
            "recipe": [
                json.dumps(
                    manifest.recipe(rows.kind.scenario, rows.kind.method, files), sort_keys=True
                )
                for rows, files in self._waiting
            ],
            "run": [self._run] * len(kinds),
            "fit_run": [kind.fit_run for kind in kinds],
            "status": [kind.status for kind in kinds],
            "message": [kind.message for kind in kinds],
            "warnings": [kind.warnings for kind in kinds],
            "metrics": [_metrics_text(kind.values, kind.errors) for kind in kinds],
            "form": [kind.form for kind in kinds],
        }
        binary = SCHEMA.field("estimate").type
        estimates = [
            pa.array(rows.estimates, binary) if rows.estimates else pa.nulls(len(rows), binary)
            for rows in groups
        ]
        return {name: text_column(column, group_of) for name, column in texts.items()} | {
            "replication": np.concatenate([rows.replications for rows in groups], dtype=np.int32),
            "seconds": np.concatenate([rows.seconds for rows in groups]),
            "estimate": pa.concat_arrays(estimates),
        }


def _numbers(groups: list[Rows]) -> dict[str, Array]:
    count = sum(map(len, groups))
    numbers: dict[str, Array] = defaultdict(lambda: np.full(count, np.nan))
    start = 0
    for rows in groups:
        for name, values in rows.columns().items():
            numbers[name][start : start + len(rows)] = values
        start += len(rows)
    return numbers
