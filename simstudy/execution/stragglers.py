"""Straggler detection: deciding when a step of a study with no `timeout` counts as stuck.

A step is stuck once it has run for STUCK_SECONDS, and for TIMES_THE_LONGEST as long as any finished
fit of its cell. Where the cell has none yet, the method's fits in other scenarios are used.
"""

from collections import Counter
from collections.abc import Mapping

from simstudy.model.batch import FITTING, Cell, Step

STUCK_SECONDS = 60.0
TIMES_THE_LONGEST = 10
# A cell with no finished fit may just be slow, so each straggler multiplies its limit by this.
GROWTH = 4


class StragglerDetector:
    def __init__(self) -> None:
        self._longest: dict[Cell | int, float] = {}
        """The seconds of the longest finished fit, by cell and also by method."""
        self._n_stragglers: Counter[Cell | int] = Counter()
        self._whole_rows: dict[int, float] = {}

    def record(self, longest: Mapping[Cell, float]) -> None:
        for cell, seconds in longest.items():
            for group in (cell, cell[1]):
                self._longest[group] = max(self._longest.get(group, 0.0), seconds)

    def record_whole_rows(self, scenario: int, seconds: float) -> None:
        """Note the mean seconds of a scenario's rows, which include drawing and scoring."""
        self._whole_rows[scenario] = seconds

    def _stragglers_of(self, cell: Cell) -> int:
        if cell in self._longest:
            return 0
        return self._n_stragglers[cell if cell[1] in self._longest else cell[1]]

    def is_doubtful(self, cell: Cell) -> bool:
        """Whether all of a cell's fits may be stuck: one was, and none has finished."""
        return self._stragglers_of(cell) > 0

    def limit(self, step: Step) -> float:
        """Return the seconds after which `step` is stuck."""
        limit = max(self._limit((step.scenario, method)) for method in step.methods)
        if step.stage == FITTING:
            return limit
        replication = self._whole_rows.get(step.scenario, 0.0) * len(step.methods)
        return max(limit, TIMES_THE_LONGEST * replication)

    def _limit(self, cell: Cell) -> float:
        longest = self._longest.get(cell, self._longest.get(cell[1], 0.0))
        growth: int = GROWTH ** self._stragglers_of(cell)
        return max(STUCK_SECONDS, TIMES_THE_LONGEST * longest) * growth

    def record_straggler(self, step: Step) -> None:
        for method in step.methods:
            self._n_stragglers.update([(step.scenario, method), method])
