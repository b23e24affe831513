"""Upgrading the rows of formats 1 and 2, whose texts held what are now columns of their own."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from simstudy.model.batch import DRAWING, FITTING, SCORING, SETTING_UP
from simstudy.model.manifest import Manifest
from simstudy.model.rows import DIAGNOSTIC, TIMED_OUT, VALUE, Key
from simstudy.store.migrations.documents import upgraded_key
from simstudy.store.schema import SCHEMA, TEXTS, column_name, distinct, text_column

ALWAYS_READ = ("recipe", "metrics", "status", "message", "warnings")
"""The old columns from which several of today's are made."""
_CAVEAT = re.compile("Caveat: this fit ([^;]*)(; )?")
_CLASS_PATH = re.compile(r'(?<=\["ours", ")simstudy[\w.]*:')
_STAGE_WORDS = {": scoring ": SCORING, ": drawing the data ": DRAWING, ": the setup ": SETTING_UP}
_NEW_IN_CACHE_KEYS = ("conditions", "metric_conditions", "files", "depends", "renamed")


def is_old(schema: pa.Schema) -> bool:
    return "cache_key" not in schema.names


def upgraded_name(column: str) -> str:
    """Return today's name for an old column of numbers, and any other name as it is."""
    field, _, name = column.partition(":")
    return column_name(upgraded_key(name)) if field == VALUE else column


class PartUpgrade:
    """Turns batches of one folder's old parts into batches of today's schema."""

    def __init__(self, runs: Sequence[Mapping[str, Any]], manifest: Manifest | None) -> None:
        """The folder's `runs` and `manifest` map old run numbers and fingerprints to today's."""
        self._run_ids = {int(run["id"].partition("-")[0]): run["id"] for run in reversed(runs)}
        # Release 0.2.0 noted which fingerprints of format 1 stood for unchanged code.
        roles = (manifest.scenarios, manifest.methods, manifest.metrics) if manifest else ()
        current = {mark for role in roles for entry in role for mark in entry.code.values()}
        pairs = (pair for run in runs for pair in run.get("renamed", {}).items())
        self._fingerprints = {old: new for old, new in pairs if new in current}

    def __call__(self, batch: pa.RecordBatch, all_numbers: list[str]) -> pa.RecordBatch:
        """Upgrade a batch. `all_numbers` names its part's columns of numbers, read or not."""
        keys = (name.split(":", 1) for name in all_numbers)
        diagnostics = [key for key in keys if key[0] == DIAGNOSTIC]
        blank = text_column([""], np.zeros(len(batch), np.int32))
        columns = dict.fromkeys(TEXTS, blank) | {"is_by_position": np.zeros(len(batch), bool)}
        columns["estimate"] = pa.nulls(len(batch), SCHEMA.field("estimate").type)
        columns |= {name: batch[name] for name in SCHEMA.names if name in batch.schema.names}

        def derive(name: str, sources: list[str], function: Callable[..., str]) -> None:
            if set(sources) <= set(batch.schema.names):
                index, found = distinct(batch, sources)
                columns[name] = text_column([function(*each) for each in found], index)

        derive("run", ["run"], self._run_id)
        derive("cache_key", ["recipe"], self._cache_key)
        derive("keys", ["metrics"], lambda text: json.dumps([*_errors(text), *diagnostics]))
        derive("errors", ["metrics"], lambda t: json.dumps([e for e in _errors(t).items() if e[1]]))
        derive("stage", ["status", "message"], _stage)
        derive("caveat", ["warnings"], lambda text: "".join(m[1] for m in _CAVEAT.finditer(text)))
        derive("warnings", ["warnings"], lambda text: _CAVEAT.sub("", text).strip("; "))
        derive("form", ["form"], _form)
        columns = {name: columns[name] for name in SCHEMA.names if name in columns}
        numbers = {upgraded_name(name): batch[name] for name in batch.schema.names if ":" in name}
        return pa.record_batch(columns | numbers)

    def _run_id(self, run: int | str) -> str:
        return run if isinstance(run, str) else self._run_ids.get(run, f"{run}-0")

    def _cache_key(self, text: str) -> str:
        key = {name: {} for name in _NEW_IN_CACHE_KEYS} | json.loads(text) | {"all_files_of": []}
        for code in (key["code"], *key["metrics"].values()):
            code |= {n: self._fingerprints.get(f"{n} {old}", old) for n, old in code.items()}
        return json.dumps(key, sort_keys=True)


def _errors(metrics: str) -> dict[Key, str]:
    """Read the old column `metrics`, which had each number's name with its error or empty text."""
    return {upgraded_key(name): error for name, error in json.loads(metrics).items()}


def _form(text: str) -> str:
    """Upgrade the form of a kept estimate. A mapping of metrics had a form of its own, "values"."""
    match json.loads(text or "null"):
        case [["values", names, types], warned]:
            columns = (["column", kind, position] for position, kind in enumerate(types))
            return json.dumps([["dict", names, *columns], warned])
    return _CLASS_PATH.sub("", text)


def _stage(status: str, message: str) -> str:
    """Return the stage at which a row timed out, which only its message told."""
    named = (stage for words, stage in _STAGE_WORDS.items() if words in message)
    return next(named, FITTING) if status == TIMED_OUT else ""
