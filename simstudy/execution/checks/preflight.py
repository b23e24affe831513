"""When a user's code is checked for state between replications, and what follows from that."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL
from simstudy.analysis.frames import Analysis
from simstudy.execution import stragglers
from simstudy.execution.checks.comparing import Prober
from simstudy.execution.checks.independence import REPLICATIONS, RefusedCode, check_independence
from simstudy.execution.checks.sampling import reusable_rows
from simstudy.model import limits
from simstudy.model.batch import Span
from simstudy.model.manifest import Discard
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study
from simstudy.terminal import Say

# Among this many rows of each cell, some replications should have all their methods.
LOOKED_AT = 100


class Preflight:
    """The check of a user's code before its rows are stored. Its findings go into `record`."""

    def __init__(self, study: Study, record: RunRecord, say: Say, here: Prober | None) -> None:
        """`here` computes on this machine, and is given where the workers may be on several."""
        self._here = here
        self._study, self._record, self._say = study, record, say
        self._unchecked: set[int] = set()
        """The scenarios whose code is to be checked once it has rows."""

    def before_storing(self, missing: Iterable[Span], prober: Prober) -> None:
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
        if candidates and not self._passes(candidates, prober, stragglers.STUCK_SECONDS / 4):
            self._unchecked = scenarios
        # Only now is it known how many numbers the methods return.
        limits.check_size(manifest.most_rows, prober.width)

    def after_storing(self, analysis: Analysis, prober: Prober) -> None:
        """Make the check that had to wait, on replications that are now known to end."""
        if not self._unchecked:
            return
        pieces = [
            rows[rows["scenario"].isin(self._unchecked)].groupby(CELL).head(LOOKED_AT)
            for rows in reusable_rows(analysis)
        ]
        if not pieces:
            return
        rows, candidates = pd.concat(pieces), {}
        for scenario, group in rows.groupby("scenario"):
            methods, counts = group["method"].unique(), group.groupby("replication").size()
            whole = counts.index[counts == len(methods)].to_numpy(dtype=int)[:REPLICATIONS]
            if len(whole):
                candidates[int(scenario)] = Span(int(scenario), tuple(methods.tolist()), whole)
        if not candidates:
            return
        longest = max(
            stragglers.STUCK_SECONDS, stragglers.TIMES_THE_LONGEST * rows["seconds"].max()
        )
        try:
            if not self._passes(candidates, prober, longest):
                self._say("The code could not be checked for state between replications.")
        except RefusedCode:
            discard = Discard(reason="their code was refused", runs=[self._record["id"]])
            self._record["discarded"].append(discard.model_dump())
            raise

    def _users(self, scenario: int) -> tuple[int, ...]:
        manifest = self._study.manifest
        return tuple(
            m for m in manifest.methods_of(scenario) if manifest.has_user_code(scenario, m)
        )

    def _passes(self, candidates: dict[int, Span], prober: Prober, longest_step: float) -> bool:
        try:
            found = check_independence(self._study, prober, candidates, longest_step)
        except RefusedCode:
            # Data that differ between the workers' machines look like state, and are no fault.
            if self._here is None:
                raise
            found = check_independence(self._study, self._here, candidates, longest_step)
            if found is None or not self._here.width:  # The code does not run on this machine.
                raise
        run, methods = self._record["id"], self._study.program.methods
        self._record["unrepeatable"] += [
            (run, methods[m].key, name) for m, name in sorted(found or ())
        ]
        return found is not None
