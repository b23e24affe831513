"""The columns of a stored part, and reading its texts without making a string for each row."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.model.rows import Key
from simstudy.numeric import Array

TEXTS = [
    "cell",  # See `Manifest.cell`.
    "cache_key",  # A `CacheKey`, as JSON.
    "run",  # The id of the run that made the row.
    # The rest are the fields of `RowKind`, with `keys` and `errors` as JSON.
    "fit_run",
    "status",
    "keys",
    "errors",
    "message",
    "stage",
    "warnings",
    "caveat",
    "form",
]
SCHEMA = pa.schema(
    {
        **dict.fromkeys(TEXTS, pa.dictionary(pa.int32(), pa.string())),
        "is_by_position": pa.bool_(),
        "replication": pa.int32(),
        "seconds": pa.float64(),
        "estimate": pa.large_binary(),
    }
)
"""The columns of every part. After them comes a column of floats for each key of its rows."""


def column_name(key: Key) -> str:
    """Return the name of the column that holds a number, such as `se:slope`."""
    return ":".join(key)


@lru_cache(maxsize=256)
def keys_in(text: str) -> list[Key]:
    """Read a row's `keys`."""
    return [(field, name) for field, name in json.loads(text)]


def text_column(texts: Sequence[str], index: Array) -> pa.DictionaryArray:
    """Return a column whose row `i` has `texts[index[i]]`."""
    return pa.array(texts, pa.string()).dictionary_encode().take(index)


def distinct(batch: pa.RecordBatch, names: Sequence[str]) -> tuple[Array, list[tuple[Any, ...]]]:
    """Return each row's index into the distinct combinations of some columns, and those."""
    index = np.zeros(len(batch), np.int64)
    columns = [batch[name].dictionary_encode() for name in names]
    for column in columns:
        if len(column.dictionary) > 1:
            index = pd.factorize(index * len(column.dictionary) + column.indices.to_numpy())[0]
    # The combinations are numbered as they first appear.
    first = np.flatnonzero(np.diff(np.maximum.accumulate(index), prepend=-1))
    values = (column.take(first).dictionary_decode().to_pylist() for column in columns)
    return index, list(zip(*values, strict=True))


def floats_of(batch: pa.RecordBatch, name: str) -> Array:
    """Return a column of floats, with NaN where the rows lack it."""
    if batch.schema.get_field_index(name) < 0:
        return np.full(len(batch), np.nan)
    return np.asarray(batch[name].to_numpy(zero_copy_only=False))
