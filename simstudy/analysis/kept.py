"""Finding the kept estimates from which missing rows can be scored."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from simstudy.analysis.current import CurrentRows
from simstudy.model.batch import Span
from simstudy.model.rows import DIGEST_COLUMN, VALUE, KeptEstimate, KeptEstimates
from simstudy.numeric import Array
from simstudy.store.parts import BATCH_BYTES, Part
from simstudy.store.schema import combinations, numbers_of

# About this much goes with each estimate while it is in memory.
OVERHEAD_BYTES = 400


def kept_estimates(current: CurrentRows, spans: Iterable[Span]) -> Iterator[KeptEstimates]:
    """Yield those of the rows of `spans`, in portions of a bounded size."""
    n_methods, stale = len(current.manifest.methods), current.stale
    if not any(r["can_be_scored"].any() for r in stale.stream(stale.counts, ["can_be_scored"])):
        return
    wanted: dict[int, list[Array]] = defaultdict(list)
    for span in spans:
        for method in span.methods:
            wanted[span.scenario * n_methods + method].append(span.replications)
    if not wanted:
        return
    portion: KeptEstimates = {}
    size = 0
    for cell, replication, kept in current.parts.scan(partial(_read, current, wanted)):
        scenario, method = divmod(cell, n_methods)
        portion.setdefault(scenario, {})[method, replication] = kept
        if (size := size + len(kept.content) + OVERHEAD_BYTES) > 4 * BATCH_BYTES:
            yield portion
            portion, size = {}, 0
    if portion:
        yield portion


def spans_of(kept: KeptEstimates) -> Iterator[Span]:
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
    for batch in part.batches():
        rows = current.judged(batch)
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
    index, found = combinations(batch, ["form", "run", "recipe", "metrics"])
    files = [tuple(json.loads(recipe).get("files", {}).items()) for _, _, recipe, _ in found]
    values: dict[str, Array] = {}
    contents, seconds = batch["estimate"].to_pylist(), batch["seconds"].to_pylist()
    digests = numbers_of(batch, DIGEST_COLUMN).tolist()
    for row, kind in enumerate(index.tolist()):
        form, run, _, metrics = found[kind]
        # A method that returns its own metrics has its estimate in their columns.
        if (content := contents[row]) is None:
            if metrics not in values:
                columns = [numbers_of(batch, VALUE + key) for key in json.loads(metrics)]
                values[metrics] = np.column_stack(columns).astype("<f8")
            content = values[metrics][row].tobytes()
        yield KeptEstimate(form, content, seconds[row], run, files[kind], digests[row])
