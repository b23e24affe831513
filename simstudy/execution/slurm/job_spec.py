"""What `submit` leaves for the jobs."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simstudy.analysis.frames import Analysis
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.execution.checks.changes import ChangeTracker
from simstudy.execution.overrides import Overrides
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study
from simstudy.usercode.packages import installed_versions


@dataclass(frozen=True)
class JobSpec:
    """The study holds the text of its code and files, so no later edit reaches the jobs."""

    study: Study
    origin: Path | None
    asked: Assignment
    n_shards: int
    cores: int
    overrides: Overrides
    figures: bool

    def shards_with_work(self, folder: Folder, analysis: Analysis, submission: str) -> list[int]:
        """Return the shards that have rows to compute or to check. `submission` is a run's id."""
        by_scenario = defaultdict(list)
        for span in planning.spans(analysis, self.asked, [submission]):
            by_scenario[span.scenario].append(span.replications)
        due = ChangeTracker(self.study, folder, analysis, installed_versions()).rows_to_check()
        for scenario, rows in due.groupby("scenario"):
            by_scenario[scenario].append(rows["replication"].to_numpy(int))
        shards: set[int] = set()
        for scenario, turns in self.asked.turns(
            self.study.manifest, self.study.costs, self.n_shards
        ):
            for replications in by_scenario[scenario]:
                shards.update(turns[np.unique(replications % self.n_shards)].tolist())
        return sorted(shards)
