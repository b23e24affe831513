"""Finding the kept estimates from which missing rows can be scored with no fit."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from simstudy.model.batch import Span
from simstudy.model.rows import DIGEST, VALUE, KeptEstimate, KeptEstimates
from simstudy.numeric import Array
from simstudy.store.current import CurrentRows
from simstudy.store.parts import BATCH_BYTES, Part
from simstudy.store.schema import column_name, distinct, floats_of, keys_in

# About this much goes with each estimate while it is in memory.
OVERHEAD_BYTES = 400


def kept_estimates(rows: CurrentRows, spans: Iterable[Span]) -> Iterator[KeptEstimates]:
    """Yield the estimates that can be scored for the rows of `spans`, in pieces of bounded size."""
    wanted: dict[int, list[Array]] = defaultdict(list)
    for span in spans:
        for cell in (span.scenario * rows.n_methods + method for method in span.methods):
            if rows.stale.counts[cell]:
                stale = rows.stale.at(cell, span.replications, ["replication", "can_be_scored"])
                if stale["can_be_scored"].any():
                    wanted[cell].append(stale["replication"][stale["can_be_scored"]])
    piece: KeptEstimates = {}
    size, parts = 0, rows.snapshot.folder.parts
    for cell, replication, kept in parts.scan(partial(_read, rows, wanted)) if wanted else ():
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


def _read(
    current: CurrentRows, wanted: dict[int, list[Array]], part: Part
) -> Iterator[tuple[int, int, KeptEstimate]]:
    """Yield the part's estimates of the `wanted` replications, each with its cell and number."""
    for batch in part.batches():
        rows = current.validator.validate(batch)
        is_wanted = np.zeros(len(batch), dtype=bool)
        usable = np.flatnonzero(rows["can_be_scored"] & (rows["cell"] >= 0))
        usable = usable[np.argsort(rows["cell"][usable], kind="stable")]
        cells, firsts = np.unique(rows["cell"][usable], return_index=True)
        for cell, places in zip(cells.tolist(), np.split(usable, firsts[1:]), strict=False):
            stored = rows["replication"][places]
            for numbers in wanted.get(cell, ()):
                nearest = np.searchsorted(numbers, stored).clip(max=len(numbers) - 1)
                is_wanted[places] |= numbers[nearest] == stored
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
        # A method that returns its own metrics has its estimate in their columns.
        if (content := contents[row]) is None:
            if keys not in values:
                names = (column_name(key) for key in keys_in(keys) if key[0] == VALUE)
                values[keys] = np.column_stack([floats_of(batch, n) for n in names]).astype("<f8")
            content = values[keys][row].tobytes()
        yield KeptEstimate(form, content, seconds[row], run, files[kind], digests[row])
