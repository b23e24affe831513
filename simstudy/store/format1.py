"""Reading format 1, which knew a run by its number and kept no estimates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.model.values import digest
from simstudy.store.schema import SCHEMA, TEXTS, text_column

RunIds = Mapping[int, str]
"""The id of each run of format 1, by its number."""


def run_id(record: Mapping[str, Any]) -> str:
    """Give a run the same id in every copy of its folder."""
    return f"{record['run']}-{digest([record[k] for k in ('command', 'started', 'cpu')])[:12]}"


def made(schema: pa.Schema) -> bool:
    return bool(pa.types.is_integer(schema.field("run").type))


def converted(batch: pa.RecordBatch, names: Sequence[str], run_ids: RunIds) -> pa.RecordBatch:
    """Return the columns `names` of format 2."""
    blank = text_column([""], np.zeros(len(batch), np.int32))
    columns = dict.fromkeys(TEXTS, blank)
    columns["estimate"] = pa.nulls(len(batch), SCHEMA.field("estimate").type)
    columns |= dict(zip(batch.schema.names, batch.columns, strict=True))
    if "run" in names:
        index, numbers = pd.factorize(batch["run"].to_numpy())
        columns["run"] = text_column([run_ids.get(n, f"{n}-0") for n in numbers.tolist()], index)
    return pa.record_batch({name: columns[name] for name in names})
