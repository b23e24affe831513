"""When the checks are made, and what follows from them."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL
from simstudy.analysis.frames import Analysis
from simstudy.api.checks.probing import Prober
from simstudy.api.checks.reuse import LONGEST_FIT_SECONDS, Mismatch, changed_packages, check_reuse
from simstudy.api.checks.sampling import reusable_rows, sample_of
from simstudy.api.checks.trust import REPLICATIONS, Untrusted, check_trust
from simstudy.engine import patience
from simstudy.errors import InputError, RunError
from simstudy.model import limits
from simstudy.model.batch import Span
from simstudy.report.terminal import Say
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study

Choice = Literal["redo", "keep"] | None
"""The user's answer when stored rows differ for no known reason."""
SHOWN = 4
# Among this many rows of each cell, some replications should have all their methods.
LOOKED_AT = 100


def choice_of(*, redo: bool, keep: bool) -> Choice:
    if redo and keep:
        raise InputError("give only one of redo and keep")
    return "redo" if redo else "keep" if keep else None


class Gate:
    """It writes what it finds into this run's record."""

    def __init__(self, study: Study, record: RunRecord, say: Say) -> None:
        self._study, self._record, self._say = study, record, say
        self._unchecked: set[int] = set()
        """The scenarios whose code is to be checked once it has rows."""

    def before_reusing(self, analysis: Analysis, prober: Prober, choice: Choice) -> None:
        sample, runs = sample_of(analysis)
        if not runs:
            return
        verdict = check_reuse(analysis, sample, prober, self._record)
        self._record["unrepeatable"] += verdict.unrepeatable
        if verdict.unchecked:
            names = ", ".join(analysis.methods[method] for method in verdict.unchecked)
            self._say(
                f"No stored row of {names} was computed again as a check, since a fit takes over "
                f"{LONGEST_FIT_SECONDS / 60:g} minutes or did not end."
            )
        if not verdict.mismatches:
            return
        now = self._record["versions"] | prober.packages
        causes = {run["id"]: changed_packages(run, now) for run in analysis.current.runs}
        unexplained = [m for m in verdict.mismatches if not any(map(causes.get, m.runs))]
        if choice == "keep":
            self._say(f"Keeping stored rows that differ now, such as {verdict.mismatches[0].text}.")
        elif choice == "redo":
            self._record["discarded"] |= dict.fromkeys(runs, "they no longer came out the same")
        elif unexplained:
            raise RunError(_unexplained(unexplained))
        else:
            self._record["discarded"] |= {run: causes[run] for run in runs if causes[run]}

    def before_storing(self, missing: Iterable[Span], prober: Prober) -> None:
        outline = self._study.outline
        scenarios = {
            span.scenario
            for span in missing
            if any(outline.has_user_code(span.scenario, method) for method in span.methods)
        }
        candidates = {
            s: Span(s, self._users(s), np.arange(REPLICATIONS)) for s in sorted(scenarios)
        }
        # A slow or stuck fit would keep all the workers waiting.
        if candidates and not self._passes(candidates, prober, patience.STUCK_SECONDS / 4):
            self._unchecked = scenarios
        # Only now is it known how many numbers the methods return.
        limits.check_size(outline.most_rows, prober.width)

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
        longest = max(patience.STUCK_SECONDS, patience.TIMES_ITS_FELLOWS * rows["seconds"].max())
        try:
            if not self._passes(candidates, prober, longest):
                self._say("The code could not be checked for state between replications.")
        except Untrusted:
            self._record["discarded"][self._record["id"]] = "their code was refused"
            raise

    def _users(self, scenario: int) -> tuple[int, ...]:
        outline = self._study.outline
        return tuple(m for m in outline.methods_of(scenario) if outline.has_user_code(scenario, m))

    def _passes(self, candidates: dict[int, Span], prober: Prober, longest_step: float) -> bool:
        found = check_trust(self._study, prober, candidates, longest_step)
        run, methods = self._record["id"], self._study.program.methods
        self._record["unrepeatable"] += [
            (run, methods[m].key, name) for m, name in sorted(found or ())
        ]
        return found is not None


def _unexplained(mismatches: list[Mismatch]) -> str:
    return "\n".join(
        [
            "stored rows no longer come out the same, though no code, file or package that they "
            "are known to use has changed:",
            *(f"  {mismatch.text}" for mismatch in mismatches[:SHOWN]),
            "The cause may be an environment variable, a database or another program. Nothing was "
            "added. Give --redo to compute the rows of your code again, or --keep to use them as "
            "they are; from Python, redo=True or keep=True.",
        ]
    )
