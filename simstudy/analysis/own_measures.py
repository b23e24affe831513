"""A user's measures. Only a run may call them, so it stores what they give, for any reader."""

import hashlib
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.frames import Analysis, free_name
from simstudy.analysis.moments import Z_95
from simstudy.analysis.uncertainty import Measured
from simstudy.analysis.values import Values, other_numbers
from simstudy.model.manifest import OwnMeasure, StoredMeasure
from simstudy.model.rows import FIELDS
from simstudy.model.values import digest


def frames_of(analysis: Analysis, values: Values) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """Yield each cell and metric, with the rows that a user's measure gets: those with a value."""
    every = [*analysis.metrics, *other_numbers(analysis.current)]
    fields = {"estimate": values.estimate} | {name: values.field(name) for name in FIELDS}
    for cell in values.cells.tolist():
        whole = analysis.values(np.array([cell]), every)
        scenario, method = divmod(cell, len(analysis.methods))
        factors = analysis.levels.iloc[[scenario]].to_dict("records")[0]
        numbers = {name: column.to_numpy() for name, column in whole.estimate.items()}
        ours = {"method": analysis.methods[method], "replication": whole.column("replication")}
        for metric in values.metrics:
            own = {name: frame.loc[[cell], metric].to_numpy() for name, frame in fields.items()}
            kept = {k: v for k, v in own.items() if k == "estimate" or not np.isnan(v).all()}
            columns = numbers | factors | ours | kept
            # A stored value is found by its frame, which had no such columns in format 2.
            if analysis.manifest.format > 2:
                columns |= _renamed(factors, "factor", ours | kept, columns)
                others = {k: v for k, v in numbers.items() if not k == metric == "estimate"}
                columns |= _renamed(others, "metric", factors | ours | kept, columns)
            rows = pd.DataFrame(columns)[~np.isnan(own["estimate"])]
            if len(rows):
                yield cell, metric, rows.reset_index(drop=True)


def _renamed(
    columns: dict[str, Any], prefix: str, winners: Container[str], taken: Container[str]
) -> dict[str, Any]:
    """Return the `columns` that have lost their names to `winners`, under longer names."""
    return {free_name(k, prefix, taken): v for k, v in columns.items() if k in winners}


def key_of(analysis: Analysis, measure: StoredMeasure, rows: pd.DataFrame) -> str:
    """It is stored, so it rests on no library's own way of hashing."""
    # A merge may put a repeat of a row in its place, which differs only in its time.
    timeless = rows.drop(columns="seconds", errors="ignore")
    numbers = timeless.select_dtypes("number")
    values = numbers.to_numpy("<f8")
    checksum = hashlib.sha256(np.where(np.isnan(values), np.inf, values).tobytes()).hexdigest()
    texts = [str(rows[name].iloc[0]) for name in timeless if name not in numbers]
    return digest([measure.own, analysis.manifest.seed, list(rows), texts, checksum])


def stored(analysis: Analysis, measure: StoredMeasure, values: Values) -> Measured:
    """What is not stored for the rows as they are now is blank."""
    count = values.estimate.groupby(level=0).count()
    estimate, mcse = count * np.nan, count * np.nan
    for cell, metric, rows in frames_of(analysis, values):
        found = analysis.derived.measures.get(key_of(analysis, measure, rows), OwnMeasure())
        if found.estimate is not None:
            estimate.loc[cell, metric] = found.estimate
            mcse.loc[cell, metric] = np.nan if found.mcse is None else found.mcse
    lower, upper = estimate - Z_95 * mcse, estimate + Z_95 * mcse
    return Measured(estimate, mcse, lower, upper, count, count < 0, count < 0)
