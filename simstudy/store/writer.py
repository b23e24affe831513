"""Rows on their way into the store: gathered for a moment, then written as one part."""

import json
from functools import lru_cache
from time import monotonic

import pyarrow as pa

from simstudy.model.outline import Outline
from simstudy.model.rows import DIAGNOSTIC, VALUE, Row
from simstudy.store.parts import SCHEMA, Parts

FLUSH_SECONDS = 2.0


@lru_cache(maxsize=256)
def _metrics_text(keys: tuple[str, ...], errors: tuple[tuple[str, str], ...]) -> str:
    """Each metric of a row, in order, with its error or empty text."""
    return json.dumps(dict.fromkeys(keys, "") | dict(errors))


class Writer:
    def __init__(self, parts: Parts, outline: Outline, run: int) -> None:
        self._parts, self._outline, self._run = parts, outline, run
        self._waiting: list[pa.Table] = []
        self._flushed_at = monotonic()

    def add(self, scenario: int, rows: list[Row]) -> None:
        methods = {row.method for row in rows}
        cells = {method: self._outline.cell(scenario, method) for method in methods}
        recipes = {
            m: json.dumps(self._outline.recipe(scenario, m), sort_keys=True) for m in methods
        }
        columns = {
            "cell": [cells[row.method] for row in rows],
            "recipe": [recipes[row.method] for row in rows],
            "replication": [row.replication for row in rows],
            "run": [self._run] * len(rows),
            "status": [row.status for row in rows],
            "message": [row.message for row in rows],
            "warnings": [row.warnings for row in rows],
            "metrics": [_metrics_text(tuple(r.values), tuple(r.errors.items())) for r in rows],
            "seconds": [row.seconds for row in rows],
        }
        table = pa.table(columns, schema=SCHEMA)
        for prefix, numbers in (
            (VALUE, [row.values for row in rows]),
            (DIAGNOSTIC, [row.diagnostics for row in rows]),
        ):
            for key in sorted(set().union(*numbers)):
                column = pa.array([each.get(key) for each in numbers], pa.float64())
                table = table.append_column(prefix + key, column)
        if rows:
            self._waiting.append(table)

    def flush_if_due(self) -> None:
        if monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            table = pa.concat_tables(self._waiting, promote_options="default")
            self._parts.add(table.unify_dictionaries().combine_chunks())
            self._waiting.clear()
            self._flushed_at = monotonic()
