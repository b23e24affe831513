"""Which rows of a batch that is out are still to come."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from simstudy.model.batch import Batch, Span, Step
from simstudy.model.rows import Rows


class Claim:
    def __init__(self, batch: Batch, rank: int) -> None:
        self.rank = rank
        """The line of the queue that the batch was taken from."""
        self.running: Step | None = None
        """The step that has outlasted the batch's time limit, if one has."""
        self.running_seconds = 0.0
        self._open: dict[int, list[tuple[Span, NDArray[np.bool_]]]] = defaultdict(list)
        for span in batch.spans:
            self._open[span.scenario].append((span, span.everything()))

    def settle(self, rows: Rows) -> Rows:
        """Return those of `rows` that were still to come. Dask may run a batch twice."""
        is_new = np.zeros(len(rows), dtype=bool)
        for span, mask in self._open[rows.kind.scenario]:
            if rows.kind.method in span.methods:
                line = mask[span.methods.index(rows.kind.method)]
                is_new |= np.isin(rows.replications, span.replications[line])
                line &= ~np.isin(span.replications, rows.replications)
        return Rows(rows.kind, rows.numbers[is_new], list(compress(rows.estimates, is_new)))

    def give_up(self, kept: Step | None = None) -> Iterator[Span]:
        """Yield the rows that were still to come, but for the replication of `kept`."""
        for scenario, spans in self._open.items():
            for span, mask in spans:
                given = mask.copy()
                if kept and kept.scenario == scenario and kept.methods[0] in span.methods:
                    given[:, span.replications == kept.replication] = False
                mask &= ~given
                yield from span.parts(given)
