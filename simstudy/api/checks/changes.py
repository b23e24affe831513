"""What has changed since a row was made, though the row is not stale.

Fingerprints cannot show all that a function uses. So a row is in doubt after any change to a module
that its code imports, to a package that its run had loaded, or by an edit that was kept. One such
row of each cell is then computed again. If it is the same, the run's record notes the cell and the
changes, and they are not checked again.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd

from simstudy.analysis.current import CELL
from simstudy.analysis.frames import Analysis
from simstudy.api.checks.sampling import reusable
from simstudy.model.outline import Change
from simstudy.model.usage import file_fingerprint
from simstudy.model.values import digest
from simstudy.store.folder import Folder
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study

# A longer fit is not repeated unasked. Too low, and harmless edits redo slow methods; too high, and
# each run begins with a long wait.
LONGEST_FIT_SECONDS = 600.0
ORIGIN = [*CELL, "run", "fit_run", "edits"]
"""The columns that decide which changes a row has behind it."""

ChangeSet = tuple[Change, ...]


class Changes:
    def __init__(
        self, study: Study, folder: Folder, analysis: Analysis, versions: Mapping[str, str]
    ) -> None:
        """`versions` has those of the packages as they are now, as far as they are known."""
        self._study, self._folder, self._analysis = study, folder, analysis
        runs = analysis.current.runs
        self._modules = [self._changed_modules(run) for run in runs]
        self._packages = [_changed_packages(run, versions) for run in runs]
        kept = set(analysis.outline.history.kept)
        self.edits = [tuple(filter(kept.__contains__, e)) for e in analysis.current.judge.edits]
        """The kept edits by a row's number for them. Any other is a metric's, which is scored."""
        self._checked = {mark for run in runs for mark in run.get("checked", ())}
        self._imported_by = cache(self._find_imported)

    def _changed_modules(self, run: RunRecord) -> ChangeSet:
        now, then = self._analysis.outline.history.sources, run.get("sources")
        if then is None:  # Release 0.2.0 recorded none, but its folders keep the earlier code.
            then = {n: file_fingerprint(self._folder.copy_at(run["id"], n)) or now[n] for n in now}
        return tuple(Change(n, then[n], now[n]) for n in now if then.get(n, now[n]) != now[n])

    def _find_imported(self, scenario: int, method: int) -> set[str]:
        study = self._study
        used = study.program.used_by(study.scenarios[scenario], method)
        return {study.sources[module][0] for each in used for module in each.modules}

    def of_code(self, scenario: int, method: int, run: int, fit_run: int, edits: int) -> ChangeSet:
        """Return a row's changes to the user's own functions and files. It is given by ORIGIN."""
        imported = self._imported_by(scenario, method)
        modules = {c for r in (run, fit_run) for c in self._modules[r] if c.name in imported}
        return (*self.edits[edits], *sorted(modules.difference(self.edits[edits])))

    def of(self, scenario: int, method: int, run: int, fit_run: int, edits: int) -> ChangeSet:
        """Return all of a row's changes, also those to packages."""
        is_users = self._analysis.outline.has_user_code(scenario, method)
        packages = {*self._packages[run], *self._packages[fit_run]} if is_users else set()
        return (*self.of_code(scenario, method, run, fit_run, edits), *sorted(packages))

    def mark(self, *origin: int) -> str:
        """Return what a record notes once a row of this ORIGIN has been found to be the same."""
        return digest([self._analysis.outline.cell(*origin[:2]), self.of(*origin)])[:16]

    def is_unchecked(self, *origin: int) -> bool:
        return bool(self.of(*origin)) and self.mark(*origin) not in self._checked

    def rows_to_check(self) -> pd.DataFrame:
        """Return one row for each cell and set of changes that no run has checked.

        The choice depends on the old rows alone, and is spread over the replications. So each of
        several shards can check the rows in its own share, without talking to the others.
        """
        kinds: dict[object, int] = {((), ()): 0}
        pairs = zip(self._modules, self._packages, strict=True)
        kind_of = np.array([kinds.setdefault(pair, len(kinds)) for pair in pairs], int)
        chosen = pd.DataFrame(columns=[*ORIGIN, "replication", "seconds", "is_estimate"])
        for rows in reusable(self._analysis) if len(kinds) + len(self.edits) > 2 else ():
            rows = rows.assign(kind=kind_of[rows["run"]] * len(kinds) + kind_of[rows["fit_run"]])
            rows = rows[(rows["kind"] > 0) | (rows["edits"] > 0)]
            rows = rows.assign(
                is_slow=rows["seconds"] > LONGEST_FIT_SECONDS,
                lot=pd.util.hash_pandas_object(rows[[*CELL, "replication"]], index=False),
            )
            chosen = pd.concat([chosen, rows], ignore_index=True) if len(chosen) else rows
            chosen = chosen.sort_values(["is_slow", "lot"]).drop_duplicates(
                [*CELL, "kind", "edits"]
            )
        marks = pd.Series([self.mark(*each) for each in origins_of(chosen)], dtype=str)
        is_due = np.array([self.is_unchecked(*each) for each in origins_of(chosen)], bool)
        return chosen[is_due & ~marks.duplicated().to_numpy()]


def origins_of(rows: pd.DataFrame) -> list[list[int]]:
    return list(rows[ORIGIN].to_numpy(int).tolist())


def _changed_packages(run: RunRecord, now: Mapping[str, str]) -> ChangeSet:
    then = run.get("distributions", run.get("packages", {}))
    return tuple(Change(n, then[n], now[n]) for n in sorted(then) if now.get(n, then[n]) != then[n])
