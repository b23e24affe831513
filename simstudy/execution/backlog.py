"""The work that the queue has yet to hand out, under three priorities.

READY, the highest, is ordinary work. DOUBTFUL is that of cells whose fits may all be stuck, and
PUT_OFF single rows that were stuck or kept losing their workers. Scenarios take turns, so that each
is timed early and a partial run covers the grid. Until a cell has had a success, its work beyond
the trial (`store/counts.py`) is held back, since the cell may be given up.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from simstudy.model.batch import Cell, Span

READY, DOUBTFUL, PUT_OFF = range(3)


def _split(span: Span, test: Callable[[Cell], bool]) -> Iterator[tuple[bool, Span]]:
    """Yield the span's part for the methods that pass `test`, and that for the others."""
    for passes in (True, False):
        methods = tuple(m for m in span.methods if test((span.scenario, m)) == passes)
        if methods:
            yield passes, replace(span, methods=methods)


class Backlog:
    def __init__(self, is_doubtful: Callable[[Cell], bool], trial_end: int) -> None:
        self._is_doubtful, self._trial_end = is_doubtful, trial_end
        self.waiting: list[deque[Span]] = [deque(), deque(), deque()]
        self.proven: set[Cell] = set()
        """The cells with a fit that did not fail. Other cells get only their trial."""
        self.dropped: set[int] = set()
        """The methods whose work is no longer wanted."""
        self._held: dict[int, list[Span]] = defaultdict(list)
        self._priorities: dict[int, dict[tuple[int, int], int | None]] = defaultdict(dict)
        """PUT_OFF, or None if dropped, for single rows, by scenario, method and replication."""

    @property
    def has_held(self) -> bool:
        return bool(self._held)

    def refill(self, spans: Iterable[Span]) -> None:
        """Replace all the waiting work with `spans`."""
        self._held.clear()
        self.waiting = [deque(), deque(), deque()]
        for span in spans:
            if all((span.scenario, method) in self.proven for method in span.methods):
                self.add(span)
                continue
            trial, rest = span.split(self._trial_end)
            if trial.n_rows:
                self.add(trial)
            if rest.n_rows:
                self._held[span.scenario].append(rest)
        for scenario in self._held.keys() - {span.scenario for span in self.waiting[READY]}:
            self.release(scenario)

    def add(self, span: Span) -> None:
        if not self._priorities.get(span.scenario):
            self._add_ordinary(span)
            return
        ordinary, put_off = span.everything(), ~span.everything()
        for (method, replication), priority in self._priorities[span.scenario].items():
            at = int(np.searchsorted(span.replications, replication))
            if method in span.methods and replication in span.replications[at : at + 1]:
                place = span.methods.index(method), at
                ordinary[place], put_off[place] = False, priority == PUT_OFF
        self.waiting[PUT_OFF] += span.parts(put_off)
        for part in span.parts(ordinary):
            self._add_ordinary(part)

    def _add_ordinary(self, span: Span) -> None:
        span = replace(span, methods=tuple(m for m in span.methods if m not in self.dropped))
        for is_doubtful, part in _split(span, self._is_doubtful):
            self.waiting[DOUBTFUL if is_doubtful else READY].append(part)

    def set_priority(self, span: Span, priority: int | None) -> None:
        """Have `add` give the span's rows this priority from now on or, with None, drop them."""
        rows = ((m, r) for m in span.methods for r in span.replications.tolist())
        self._priorities[span.scenario].update(dict.fromkeys(rows, priority))

    def release(self, scenario: int) -> None:
        """Add a scenario's held work to `waiting`, for each method that has had a success."""
        for span in self._held.pop(scenario, []):
            for is_proven, part in _split(span, self.proven.__contains__):
                (self.add if is_proven else self._held[scenario].append)(part)

    def sort_again(self) -> None:
        """Move work between READY and DOUBTFUL, after a cell has changed sides or was dropped."""
        spans = [*self.waiting[READY], *self.waiting[DOUBTFUL]]
        self.waiting[READY].clear()
        self.waiting[DOUBTFUL].clear()
        for span in spans:
            self._add_ordinary(span)

    def take(self, priority: int, most_rows: float) -> Span:
        """Take `most_rows` of the next span of a priority, and at least one replication."""
        span = self.waiting[priority].popleft()
        size = max(int(most_rows / len(span.methods)), 1)
        if size < len(span.replications):
            self.waiting[priority].append(replace(span, replications=span.replications[size:]))
        return replace(span, replications=span.replications[:size])
