"""Rows on their way into the store: gathered for a moment, then written as one part."""

import json
from collections import defaultdict
from functools import lru_cache
from time import monotonic

import numpy as np
import pyarrow as pa

from simstudy.model.outline import Fingerprints, Outline
from simstudy.model.rows import Rows
from simstudy.numeric import Array
from simstudy.store.parts import SCHEMA, Parts

FLUSH_SECONDS = 2.0


@lru_cache(maxsize=256)
def _metrics_text(keys: tuple[str, ...], errors: tuple[tuple[str, str], ...]) -> str:
    """Write each metric of a row, in order, with its error or empty text."""
    return json.dumps(dict.fromkeys(keys, "") | dict(errors))


class Writer:
    def __init__(self, parts: Parts, outline: Outline, run: int) -> None:
        self._parts, self._outline, self._run = parts, outline, run
        self._waiting: list[tuple[Rows, Fingerprints]] = []
        self._flushed_at = monotonic()

    def add(self, rows: Rows, files: Fingerprints) -> None:
        """`files` are those that the rows may have used."""
        self._waiting.append((rows, files))

    @property
    def is_due(self) -> bool:
        return monotonic() - self._flushed_at > FLUSH_SECONDS

    def flush(self) -> None:
        if self._waiting:
            self._parts.add(self._table(self._waiting))
            self._waiting.clear()
            self._flushed_at = monotonic()

    def _table(self, waiting: list[tuple[Rows, Fingerprints]]) -> pa.Table:
        groups = [rows for rows, _ in waiting]
        outline, kinds = self._outline, [rows.kind for rows in groups]
        group_of = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        texts = {
            "cell": [outline.cell(kind.scenario, kind.method) for kind in kinds],
            "recipe": [
                json.dumps(
                    outline.recipe(rows.kind.scenario, rows.kind.method, files), sort_keys=True
                )
                for rows, files in waiting
            ],
            "status": [kind.status for kind in kinds],
            "message": [kind.message for kind in kinds],
            "warnings": [kind.warnings for kind in kinds],
            "metrics": [_metrics_text(kind.values, kind.errors) for kind in kinds],
        }
        columns = {k: pa.array(v).dictionary_encode().take(group_of) for k, v in texts.items()}
        columns["replication"] = np.concatenate([rows.replications for rows in groups])
        columns["run"] = np.full(len(group_of), self._run)
        columns["seconds"] = np.concatenate([rows.seconds for rows in groups])
        numbers: dict[str, Array] = defaultdict(lambda: np.full(len(group_of), np.nan))
        start = 0
        for rows in groups:
            for name, values in rows.columns().items():
                numbers[name][start : start + len(rows)] = values
            start += len(rows)
        fields = [pa.field(name, pa.float64()) for name in sorted(numbers)]
        return pa.table(columns | numbers, schema=pa.schema([*SCHEMA, *fields]))
