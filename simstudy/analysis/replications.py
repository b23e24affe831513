"""A study's rows as users see them, and the times of its fits. Both take bounded memory."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.analysis.analysis import Analysis
from simstudy.model.rows import VALUE, Columns, Key, with_caveat
from simstudy.numeric import Array
from simstudy.stats.columns import ROW_COLUMNS, cell_positions, free_name, without_positions
from simstudy.stats.values import diagnostic_names


def replications(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """Yield the rows of replications.parquet in order, in at least one piece of bounded size."""
    current, manifest, counts = analysis.rows, analysis.manifest, analysis.counts.stored
    places = cell_positions(np.arange(len(counts)), current.n_methods)
    front = without_positions(analysis.named(places))
    starts = pa.array([f"{manifest.cell(s, m)}-" for s, m in places.to_numpy().tolist()])
    statuses = pd.Series(current.outcomes["status"], dtype=str)
    texts = current.outcomes[["error", "warnings", "caveat"]].itertuples(index=False)
    pairs = ([error, with_caveat(warnings, caveat)] for error, warnings, caveat in texts)
    messages = pd.Series(["; ".join(filter(None, pair)) for pair in pairs], dtype=str)
    numbers = np.array([run["run"] for run in current.runs], np.int32)

    diagnostics = diagnostic_names(current)
    taken = {*ROW_COLUMNS, *front, *diagnostics}
    metrics = _by_free_name({m: (VALUE, m) for m in analysis.metrics}, "metric", taken)
    diagnostics = _by_free_name(diagnostics, "reported", {*ROW_COLUMNS, *front, *metrics})

    def shown(rows: Columns) -> pd.DataFrame:
        def at(texts: pd.Series, index: Array) -> pd.Series:
            return texts.take(index).reset_index(drop=True)

        ends = pa.array(rows["replication"]).cast(pa.string())
        ids = pc.binary_join_element_wise(starts.take(rows["cell"]), ends, "")
        columns = {
            "id": ids.to_pandas(),
            **{name: at(front[name], rows["cell"]) for name in front},
            "replication": rows["replication"],
            **{name: rows[key] for name, key in metrics.items()},
            "status": at(statuses, rows["outcome"]),
            "message": at(messages, rows["outcome"]),
            "seconds": rows["seconds"],
            "run": numbers[rows["run"]],
        }
        for name, key in diagnostics.items():
            is_whole = current.diagnostics[key[1]]
            columns[name] = pd.Series(rows[key]).astype("Int64" if is_whole else float)
        return pd.DataFrame(columns)

    names: list[str | Key] = ["cell", "replication", "outcome", "seconds", "run"]
    names += [*metrics.values(), *diagnostics.values()]
    if not analysis.counts.n_rows:
        yield shown(current.read(counts[:0], counts[:0], names))
    yield from map(shown, current.stream(*names))


def _by_free_name(columns: dict[str, Key], prefix: str, taken: set[str]) -> dict[str, Key]:
    every = {*taken, *columns}
    return {free_name(k, prefix, every) if k in taken else k: v for k, v in columns.items()}


def times(analysis: Analysis, cells: Array | None = None) -> pd.DataFrame:
    """Return each method's `median` and `mean` seconds, to a microsecond, over `cells` or all.

    A fit that failed has no time.
    """
    counts: dict[int, pd.Series] = defaultdict(lambda: pd.Series(dtype=int))
    for rows in analysis.rows.stream("cell", "outcome", "seconds"):
        is_timed = ~analysis.rows.is_failed[rows["outcome"]]
        if cells is not None:
            is_timed &= np.isin(rows["cell"], cells)
        microseconds = pd.Series(np.rint(rows["seconds"][is_timed] * 1e6).astype(int))
        for method, some in microseconds.groupby(rows["cell"][is_timed] % len(analysis.methods)):
            counts[method] = counts[method].add(some.value_counts(), fill_value=0)
    found = {method: _median_and_mean(each.sort_index()) for method, each in counts.items()}
    return pd.DataFrame(found, ["median", "mean"], dtype=float).T


def _median_and_mean(counts: pd.Series) -> tuple[float, float]:
    seconds, total = counts.index.to_numpy() / 1e6, counts.sum()
    middle = np.searchsorted(counts.cumsum(), [(total + 1) // 2, total // 2 + 1])
    return seconds[middle].mean(), seconds @ counts / total
