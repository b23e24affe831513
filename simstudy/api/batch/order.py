"""What `submit` leaves for the jobs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simstudy.analysis.share import Share
from simstudy.api.checks.gate import Choice
from simstudy.model.batch import Span
from simstudy.studyfile.study import Study


@dataclass(frozen=True)
class Order:
    """The study holds the text of its code and files, so no later edit reaches the jobs."""

    study: Study
    origin: Path | None
    asked: Share
    n_shards: int
    cores: int
    choice: Choice
    figures: bool

    def shards_for(self, missing: Iterable[Span]) -> list[int]:
        """Return the shards that have a part in `missing`."""
        by_scenario = defaultdict(list)
        for span in missing:
            by_scenario[span.scenario].append(span.replications)
        shards: set[int] = set()
        for scenario, turns in self.asked.turns(
            self.study.outline, self.study.costs, self.n_shards
        ):
            for replications in by_scenario[scenario]:
                shards.update(turns[np.unique(replications % self.n_shards)].tolist())
        return sorted(shards)
