"""Units of work: the planner lists `Span`s, and the queue sends them to workers as `Batch`es."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.model.rows import KeptEstimates

Cell = tuple[int, int]
"""The positions in the study of a scenario and a method."""

SETTING_UP, DRAWING, FITTING, SCORING = "setup", "drawing", "fitting", "scoring"
DRAWING_AND_FITTING = "drawing_and_fitting"
STAGE_WORDS = {
    SETTING_UP: "the setup",
    DRAWING: "drawing the data",
    FITTING: "the fit",
    SCORING: "scoring",
    DRAWING_AND_FITTING: "the fit, with drawing its data,",
}
"""The stages of a replication, each with the words that messages use for it."""


@dataclass(frozen=True, eq=False)
class Span:
    """Some replications of one scenario, in rising order, for some methods.

    The scenario and the methods are given by their positions in the study.
    """

    scenario: int
    methods: tuple[int, ...]
    replications: NDArray[np.intp]

    @classmethod
    def of_one(cls, scenario: int, methods: tuple[int, ...], replication: int) -> "Span":
        return cls(scenario, methods, np.array([replication]))

    @property
    def n_rows(self) -> int:
        return len(self.methods) * len(self.replications)

    def split(self, replication: int) -> tuple["Span", "Span"]:
        """Return the span's part before `replication`, and the rest. Both are views, not copies."""
        before, rest = np.split(
            self.replications, [np.searchsorted(self.replications, replication)]
        )
        return replace(self, replications=before), replace(self, replications=rest)

    def everything(self) -> NDArray[np.bool_]:
        """Return a mask of all the span's rows, with methods down and replications across."""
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


@dataclass(frozen=True)
class Check:
    """How to run a batch whose rows are compared with others, and not stored."""

    longest_step: float = math.inf
    """After this many seconds a step is stopped, and its rows come back as timed out."""
    is_traced: bool = False
    """Whether rows also tell where their random numbers came from, which takes far longer."""
    needs_new_runner: bool = False
    has_fake_clock: bool = False
    """Whether the runner's clocks jump ahead, which shows the values that depend on a clock."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The task that a runner is given at once."""

    spans: Sequence[Span]
    time_limit: float = math.inf
    """No replication is begun after this many seconds, so a wrong estimate of cost does no harm."""
    kept: KeptEstimates = field(default_factory=dict)
    """Estimates for some of the rows, which are then scored and not fitted."""
    check: Check | None = None


class Step(NamedTuple):
    """The stage that a runner is at, and the rows that wait for it."""

    scenario: int
    methods: tuple[int, ...]
    replication: int
    stage: str
    """A key of STAGE_WORDS."""
