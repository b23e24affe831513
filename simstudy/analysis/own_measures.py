"""A user's own measures. Only a run may call them, so it stores what they give, for any reader.

Each value is stored under a digest of the measure's code and of the frame that it was given. So a
reader finds a value only while the rows are still those that it was computed from.
"""

import hashlib
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pandas as pd

from simstudy.model.manifest import Derived, Manifest, OwnMeasure, StoredMeasure
from simstudy.model.rows import TERM_FIELDS
from simstudy.model.values import digest
from simstudy.stats.columns import free_name
from simstudy.stats.moments import Z_95
from simstudy.stats.uncertainty import Measured
from simstudy.stats.values import Values, other_numbers
from simstudy.store.current import CurrentRows
from simstudy.store.migrations.reporting import as_measured


def measure_inputs(
    rows: CurrentRows, levels: pd.DataFrame, values: Values
) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """Yield each cell and metric of `values`, with the frame that a user's measure gets.

    The frame has the replications that have a value. `levels` is `Analysis.levels`.
    """
    every = [*rows.metrics, *other_numbers(rows)]
    fields = {"estimate": values.estimate} | {name: values.field(name) for name in TERM_FIELDS}
    for cell in values.cells.tolist():
        whole = Values(rows, rows.counts.stored, np.array([cell]), every)
        scenario, method = divmod(cell, rows.n_methods)
        factors = levels.iloc[[scenario]].to_dict("records")[0]
        numbers = {name: column.to_numpy() for name, column in whole.estimate.items()}
        label = rows.manifest.methods[method].label
        ours = {"method": label, "replication": whole.column("replication")}
        for metric in values.metrics:
            own = {name: frame.loc[[cell], metric].to_numpy() for name, frame in fields.items()}
            kept = {k: v for k, v in own.items() if k == "estimate" or not np.isnan(v).all()}
            columns = numbers | factors | ours | kept
            prefixed = _prefixed(factors, "factor", ours | kept, columns)
            others = {k: v for k, v in numbers.items() if not k == metric == "estimate"}
            prefixed |= _prefixed(others, "metric", factors | ours | kept, columns | prefixed)
            frame = pd.DataFrame(columns | prefixed)[~np.isnan(own["estimate"])].reset_index(
                drop=True
            )
            if len(frame):
                yield cell, metric, as_measured(rows.manifest, frame, prefixed)


def _prefixed(
    columns: dict[str, Any], prefix: str, winners: Container[str], taken: Container[str]
) -> dict[str, Any]:
    """Return the `columns` that have lost their names to `winners`, under longer names."""
    return {free_name(k, prefix, taken): v for k, v in columns.items() if k in winners}


def measure_key(manifest: Manifest, measure: StoredMeasure, frame: pd.DataFrame) -> str:
    """Return the key of a measure's value. It is stored, so it uses no library's own hashing."""
    # A merge may put a repeat of a row in its place, which differs only in its time.
    timeless = frame.drop(columns="seconds", errors="ignore")
    numbers = timeless.select_dtypes("number")
    values = numbers.to_numpy("<f8")
    checksum = hashlib.sha256(np.where(np.isnan(values), np.inf, values).tobytes()).hexdigest()
    texts = [str(frame[name].iloc[0]) for name in timeless if name not in numbers]
    return digest([measure.own, manifest.seed, list(frame), texts, checksum])


def stored_measure(
    rows: CurrentRows,
    levels: pd.DataFrame,
    derived: Derived,
    measure: StoredMeasure,
    values: Values,
) -> Measured:
    """Look a user's measure up in `derived`. It is blank where it is not stored for these rows."""
    count = values.estimate.groupby(level=0).count()
    estimate, mcse = count * np.nan, count * np.nan
    for cell, metric, frame in measure_inputs(rows, levels, values):
        found = derived.measures.get(measure_key(rows.manifest, measure, frame), OwnMeasure())
        if found.estimate is not None:
            estimate.loc[cell, metric] = found.estimate
            mcse.loc[cell, metric] = np.nan if found.mcse is None else found.mcse
    lower, upper = estimate - Z_95 * mcse, estimate + Z_95 * mcse
    return Measured(estimate, mcse, lower, upper, count, count < 0, count < 0)
