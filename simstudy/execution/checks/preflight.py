"""The preflight check: when a user's code is tested for independence, and what follows.

The test is made before the run stores any row. If the fits are too slow for that, it is made after
the rows are computed, on replications that are then known to end, and a refusal discards the rows.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from simstudy.execution import stragglers
from simstudy.execution.checks.comparing import Checker, Drain
from simstudy.execution.checks.independence import REPLICATIONS, RefusedCode, check_independence
from simstudy.execution.checks.sampling import reusable_rows
from simstudy.model import limits
from simstudy.model.batch import Span
from simstudy.model.manifest import Discard
from simstudy.stats.columns import CELL
from simstudy.store.current import CurrentRows
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study
from simstudy.terminal import Say

# This many rows of each cell are searched for replications that have all their methods.
LOOKED_AT = 100


class Preflight:
    def __init__(
        self, study: Study, record: RunRecord, say: Say, on_workers: Drain, here: Drain | None
    ) -> None:
        """Findings go into `record`. Give `here` too if the workers may be on other machines."""
        self._study, self._record, self._say = study, record, say
        self._checker = Checker(study.manifest, on_workers)
        self._here = Checker(study.manifest, here) if here else None
        self._unchecked: set[int] = set()
        """The scenarios whose code is to be checked once it has rows."""

    def before_storing(self, missing: Iterable[Span]) -> None:
        manifest = self._study.manifest
        scenarios = {
            span.scenario
            for span in missing
            if any(manifest.has_user_code(span.scenario, method) for method in span.methods)
        }
        candidates = {
            s: Span(s, self._users(s), np.arange(REPLICATIONS)) for s in sorted(scenarios)
        }
        # A slow or stuck fit would keep all the workers waiting.
        if candidates and not self._passes(candidates, stragglers.STUCK_SECONDS / 4):
            self._unchecked = scenarios
        # Only now is it known how many numbers the methods return.
        limits.check_size(manifest.most_rows, self._checker.width)

    def after_storing(self, stored: CurrentRows) -> None:
        """Check the code whose fits were too slow to check first, on replications known to end."""
        pieces = [
            rows[rows["scenario"].isin(self._unchecked)].groupby(CELL).head(LOOKED_AT)
            for rows in (reusable_rows(stored) if self._unchecked else ())
        ]
        if not any(map(len, pieces)):
            return
        rows, candidates = pd.concat(pieces), {}
        for scenario, group in rows.groupby("scenario"):
            methods, counts = group["method"].unique(), group.groupby("replication").size()
            whole = counts.index[counts == len(methods)].to_numpy(dtype=int)[:REPLICATIONS]
            if len(whole):
                candidates[int(scenario)] = Span(int(scenario), tuple(methods.tolist()), whole)
        longest = stragglers.TIMES_THE_LONGEST * float(rows["seconds"].max())
        try:
            if candidates and not self._passes(candidates, max(longest, stragglers.STUCK_SECONDS)):
                self._say("The code could not be checked for state between replications.")
        except RefusedCode:
            discard = Discard(reason="their code was refused", runs=[self._record["id"]])
            self._record["discarded"].append(discard.model_dump())
            raise

    def _users(self, scenario: int) -> tuple[int, ...]:
        """Return the methods whose rows in a scenario come from any code of the user's."""
        manifest = self._study.manifest
        return tuple(
            m for m in manifest.methods_of(scenario) if manifest.has_user_code(scenario, m)
        )

    def _passes(self, candidates: dict[int, Span], longest_step: float) -> bool:
        """Return whether enough could be run to decide, or raise RefusedCode."""
        try:
            found = check_independence(self._study, self._checker, candidates, longest_step)
        except RefusedCode:
            # Data that differ between the workers' machines look like state, and are no fault.
            if self._here is None:
                raise
            found = check_independence(self._study, self._here, candidates, longest_step)
            if found is None or not self._here.width:  # The code does not run on this machine.
                raise
        run, methods = self._record["id"], self._study.program.methods
        self._record["unrepeatable"] += [(run, methods[m].key, k) for m, k in sorted(found or ())]
        return found is not None
