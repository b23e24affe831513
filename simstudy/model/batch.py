"""Units of work: what analysis finds missing, and what the engine computes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.model.rows import KeptEstimates

Cell = tuple[int, int]
"""The positions in the study of a scenario and a method."""

DRAWING, FITTING, SCORING = "drawing the data", "the fit", "scoring"
SETTING_UP = "the setup"
DRAWING_AND_FITTING = "the fit, with drawing its data,"


@dataclass(frozen=True, eq=False)
class Span:
    """Rising replications of one scenario, for some methods. Both are positions in the study."""

    scenario: int
    methods: tuple[int, ...]
    replications: NDArray[np.intp]

    @property
    def n_rows(self) -> int:
        return len(self.methods) * len(self.replications)

    def split(self, replication: int) -> tuple["Span", "Span"]:
        """Return the part before `replication`, and the rest. Neither takes memory of its own."""
        before, rest = np.split(
            self.replications, [np.searchsorted(self.replications, replication)]
        )
        return replace(self, replications=before), replace(self, replications=rest)

    def everything(self) -> NDArray[np.bool_]:
        """Return a mask of all its rows, with methods down and replications across."""
        return np.ones((len(self.methods), len(self.replications)), dtype=bool)

    def parts(self, mask: NDArray[np.bool_]) -> Iterator["Span"]:
        """Yield the fewest spans that hold the rows of `mask` and draw no data twice."""
        left = np.flatnonzero(mask.any(axis=0))
        while len(left):
            pattern = mask[:, left[0]]
            alike = (mask[:, left] == pattern[:, None]).all(axis=0)
            methods = tuple(self.methods[index] for index in np.flatnonzero(pattern))
            places = left[alike]
            # A slice takes no memory of its own.
            is_run = places[-1] - places[0] + 1 == len(places)
            chosen = slice(places[0], places[-1] + 1) if is_run else places
            yield Span(self.scenario, methods, self.replications[chosen])
            left = left[~alike]


def kept_for(spans: Sequence[Span], kept: KeptEstimates) -> KeptEstimates:
    """Return the part of `kept` that belongs to the rows of `spans`."""
    found: KeptEstimates = {}
    for span in spans:
        if theirs := kept.get(span.scenario):
            rows = product(span.methods, span.replications.tolist())
            found.setdefault(span.scenario, {}).update((r, theirs[r]) for r in rows if r in theirs)
    return found


@dataclass(frozen=True, eq=False)
class Batch:
    """The work that a runner is given at once."""

    spans: Sequence[Span]
    time_limit: float
    """No replication is begun after this long, so a wrong guess at the cost does no harm."""
    is_probe: bool = False
    """A probe's rows are compared, and not stored."""
    is_traced: bool = False
    """Whether a probe's rows tell where their random numbers came from, which takes far longer."""
    is_fresh: bool = False
    """Whether it must have a new runner."""
    has_fake_clock: bool = False
    """Whether the clocks of a probe's runner jump ahead."""
    kept: KeptEstimates = field(default_factory=dict)
    """The rows that have one of these are scored, and not fitted."""

    @classmethod
    def of_one(cls, scenario: int, methods: tuple[int, ...], replication: int) -> "Batch":
        return cls([Span(scenario, methods, np.array([replication]))], float("inf"))


class Step(NamedTuple):
    """What a runner is doing, and the rows that wait for it."""

    scenario: int
    methods: tuple[int, ...]
    replication: int
    stage: str
    """One of the stages above."""
