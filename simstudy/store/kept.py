"""Finding the kept estimates from which missing rows can be scored with no fit."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from simstudy.model.batch import Span
from simstudy.model.rows import DIGEST, Columns, KeptEstimate, KeptEstimates
from simstudy.numeric import Array
from simstudy.store.current import CurrentRows
from simstudy.store.parts import BATCH_BYTES, Part
from simstudy.store.schema import column_name, distinct, floats_of, keys_in

# About this much goes with each estimate while it is in memory.
OVERHEAD_BYTES = 400


def kept_estimates(rows: CurrentRows, spans: Iterable[Span]) -> Iterator[KeptEstimates]:
    """Yield the estimates that can be scored for the rows of `spans`, in pieces of bounded size."""
    found = []
    for span in spans:
        for cell in (span.scenario * rows.n_methods + method for method in span.methods):
            if rows.stale.counts[cell]:
                stale = rows.stale.at(
                    cell, span.replications, ["cell", "replication", "can_be_scored"]
                )
                found.append(_row_numbers(stale)[stale["can_be_scored"]])
    if not any(map(len, found)):
        return
    piece: KeptEstimates = {}
    size, read = 0, partial(_read, rows, np.sort(np.concatenate(found)))
    for cell, replication, kept in rows.snapshot.folder.parts.scan(read):
        scenario, method = divmod(cell, rows.n_methods)
        piece.setdefault(scenario, {})[method, replication] = kept
        if (size := size + len(kept.content) + OVERHEAD_BYTES) > 4 * BATCH_BYTES:
            yield piece
            piece, size = {}, 0
    if piece:
        yield piece


def spans_of(kept: KeptEstimates) -> Iterator[Span]:
    """Yield the spans that hold just the rows of `kept`."""
    for scenario, rows in kept.items():
        (methods, down), (replications, across) = (
            np.unique(column, return_inverse=True) for column in np.array(list(rows)).T
        )
        mask = np.zeros((len(methods), len(replications)), dtype=bool)
        mask[down, across] = True
        yield from Span(scenario, tuple(methods.tolist()), replications).parts(mask)


def _row_numbers(rows: Columns) -> Array:
    return np.asarray(rows["cell"].astype(np.int64) << 32 | rows["replication"])


def _read(
    current: CurrentRows, wanted: Array, part: Part
) -> Iterator[tuple[int, int, KeptEstimate]]:
    """Yield the estimates of the sorted `_row_numbers` in `wanted`, with cell and replication."""
    for batch in part.batches():
        numbers = _row_numbers(rows := current.validator.validate(batch))
        nearest = wanted[wanted.searchsorted(numbers).clip(max=len(wanted) - 1)]
        is_wanted = rows["can_be_scored"] & (nearest == numbers)
        if is_wanted.any():
            cells, replications = (rows[k][is_wanted].tolist() for k in ("cell", "replication"))
            yield from zip(cells, replications, _estimates(batch.filter(is_wanted)), strict=True)


def _estimates(batch: pa.RecordBatch) -> Iterator[KeptEstimate]:
    index, found = distinct(batch, ["form", "run", "cache_key", "keys"])
    cache_keys = [json.loads(text) for _, _, text, _ in found]
    files = [None if key["all_files_of"] else tuple(key["files"].items()) for key in cache_keys]
    values: dict[str, Array] = {}
    contents, seconds = batch["estimate"].to_pylist(), batch["seconds"].to_pylist()
    digests = floats_of(batch, column_name(DIGEST)).tolist()
    for row, kind in enumerate(index.tolist()):
        form, run, _, keys = found[kind]
        # With no bytes, the form refers to the row's own numbers by their positions.
        if (content := contents[row]) is None:
            if keys not in values:
                names = map(column_name, keys_in(keys))
                values[keys] = np.column_stack([floats_of(batch, n) for n in names]).astype("<f8")
            content = values[keys][row].tobytes()
        yield KeptEstimate(form, content, seconds[row], run, files[kind], digests[row])
