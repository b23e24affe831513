"""The columns of a part, and reading its texts without making one for each row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.numeric import Array

TEXTS = [
    "cell",
    "recipe",
    "run",
    "fit_run",  # For a row that was scored from a kept estimate, the run that made that.
    "status",
    "message",
    "warnings",
    "metrics",  # Each metric of the row, in order, with its error or empty text.
    "form",  # How to read the estimate, or empty text if that was not kept.
]
SCHEMA = pa.schema(
    {
        **dict.fromkeys(TEXTS, pa.dictionary(pa.int32(), pa.string())),
        "replication": pa.int32(),
        "seconds": pa.float64(),
        "estimate": pa.large_binary(),
    }
)
"""The values and diagnostics follow these, as floats."""


def text_column(texts: Sequence[str], index: Array) -> pa.DictionaryArray:
    return pa.array(texts, pa.string()).dictionary_encode().take(index)


def combinations(
    batch: pa.RecordBatch, names: Sequence[str]
) -> tuple[Array, list[tuple[str, ...]]]:
    """Return each row's index into the distinct combinations of some text columns, and those."""
    index = np.zeros(len(batch), np.int64)
    for column in (batch[name] for name in names):
        if len(column.dictionary) > 1:
            index = pd.factorize(index * len(column.dictionary) + column.indices.to_numpy())[0]
    # They are numbered as they first appear.
    first = np.flatnonzero(np.diff(np.maximum.accumulate(index), prepend=-1))
    texts = (batch[name].take(first).dictionary_decode().to_pylist() for name in names)
    return index, list(zip(*texts, strict=True))


def numbers_of(batch: pa.RecordBatch, name: str) -> Array:
    """Return a column of floats, with NaN where the rows lack it."""
    if batch.schema.get_field_index(name) < 0:
        return np.full(len(batch), np.nan)
    return np.asarray(batch[name].to_numpy(zero_copy_only=False))
