"""A study's rows as users see them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.analysis.frames import ROW_COLUMNS, Analysis, free_name, without_positions
from simstudy.analysis.values import diagnostic_names
from simstudy.model.rows import VALUE
from simstudy.numeric import Array
from simstudy.store.sorting import Columns


def replications(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """Yield them in order, in at least one piece, each of a bounded size."""
    current, manifest = analysis.current, analysis.manifest
    places = analysis.places(np.arange(len(analysis.counts)))
    front = without_positions(analysis.named(places))
    starts = pa.array([f"{manifest.cell(s, m)}-" for s, m in places.to_numpy().tolist()])
    notes = current.notes
    statuses = pd.Series(notes["status"], dtype=str)
    texts = zip(notes["error"], notes["warnings"], strict=True)
    messages = pd.Series(["; ".join(filter(None, pair)) for pair in texts], dtype=str)
    numbers = np.array([run["run"] for run in current.runs], np.int32)

    reported = diagnostic_names(current)
    taken = {*ROW_COLUMNS, *front, *reported}
    metrics = _by_free_name({m: VALUE + m for m in analysis.metrics}, "metric", taken)
    reported = _by_free_name(reported, "reported", {*ROW_COLUMNS, *front, *metrics})

    def shown(rows: Columns) -> pd.DataFrame:
        def at(texts: pd.Series, index: Array) -> pd.Series:
            return texts.take(index).reset_index(drop=True)

        ends = pa.array(rows["replication"]).cast(pa.string())
        ids = pc.binary_join_element_wise(starts.take(rows["cell"]), ends, "")
        columns = {
            "id": ids.to_pandas(),
            **{name: at(front[name], rows["cell"]) for name in front},
            "replication": rows["replication"],
            **{name: rows[stored] for name, stored in metrics.items()},
            "status": at(statuses, rows["note"]),
            "message": at(messages, rows["note"]),
            "seconds": rows["seconds"],
            "run": numbers[rows["run"]],
        }
        for name, stored in reported.items():
            is_whole = current.reported[stored]
            columns[name] = pd.Series(rows[stored]).astype("Int64" if is_whole else float)
        return pd.DataFrame(columns)

    names = ["cell", "replication", "note", "seconds", "run", *metrics.values(), *reported.values()]
    if not analysis.n_rows:
        yield shown(current.rows.read(analysis.counts[:0], analysis.counts[:0], names))
    yield from map(shown, analysis.stream(*names))


def _by_free_name(columns: dict[str, str], prefix: str, taken: set[str]) -> dict[str, str]:
    every = {*taken, *columns}
    return {free_name(k, prefix, every) if k in taken else k: v for k, v in columns.items()}
