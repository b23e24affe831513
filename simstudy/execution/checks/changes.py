"""What has changed since a row was made, though the row is not stale.

Fingerprints cannot show all that a function uses. So a row is in doubt after any change to a module
that its code imports, to a package that its run had loaded, or by an edit that was kept. One such
row of each cell is then computed again. If it is the same, the run's record notes the cell and the
changes, and they are not checked again.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.execution.checks.recomputing import changed_versions, packages_of, software_of
from simstudy.execution.checks.sampling import reusable
from simstudy.model.fingerprints import file_fingerprint
from simstudy.model.manifest import Change
from simstudy.model.values import digest
from simstudy.stats.columns import CELL
from simstudy.store.current import CurrentRows
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study

# A longer fit is not repeated unasked. Too low, and harmless edits redo slow methods; too high, and
# each run begins with a long wait.
LONGEST_FIT_SECONDS = 600.0
ChangeSet = tuple[Change, ...]


class Lineage(NamedTuple):
    """The columns of a row that decide what has changed since it was made."""

    scenario: int
    method: int
    run: int
    fit_run: int
    edits: int


def lineages_of(rows: pd.DataFrame) -> list[Lineage]:
    return list(map(Lineage._make, rows[list(Lineage._fields)].to_numpy(int).tolist()))


class ChangeTracker:
    def __init__(self, study: Study, stored: CurrentRows, versions: Mapping[str, str]) -> None:
        """`versions` has the present version of each package, as far as it is known."""
        self._study, self._stored = study, stored
        runs = stored.runs
        self._modules = [self._changed_modules(run) for run in runs]
        self._packages = [changed_versions(packages_of(run), versions) for run in runs]
        self._software = [changed_versions(software_of(run), versions) for run in runs]
        kept = set(stored.manifest.history.kept)
        self.edits = [tuple(filter(kept.__contains__, e)) for e in stored.validator.edits]
        """The kept edits among each of `CacheValidator.edits`, at the same positions."""
        self._checked = {mark for run in runs for mark in run["checked"]}
        self._imported_by = cache(self._find_imported)

    def _changed_modules(self, run: RunRecord) -> ChangeSet:
        now, then = self._stored.manifest.history.sources, run["sources"]
        if then is None:  # The folder's copies of the earlier code tell the same.
            folder = self._stored.snapshot.folder
            then = {n: file_fingerprint(folder.copy_at(run["id"], n)) or now[n] for n in now}
        return changed_versions(then, now)

    def _find_imported(self, scenario: int, method: int) -> set[str]:
        study = self._study
        used = study.program.used_by(study.scenarios[scenario], method)
        return {study.sources[module][0] for each in used for module in each.modules}

    def of_code(self, lineage: Lineage) -> ChangeSet:
        """Return a row's changes to the user's own functions and files."""
        imported = self._imported_by(lineage.scenario, lineage.method)
        edits = self.edits[lineage.edits]
        modules = (each for each in _of_runs(self._modules, lineage) if each.name in imported)
        return (*edits, *(each for each in modules if each not in edits))

    def of_packages(self, lineage: Lineage) -> ChangeSet:
        """For a row of a user's code, return the changes to any package that its runs loaded."""
        is_users = self._stored.manifest.has_user_code(lineage.scenario, lineage.method)
        return _of_runs(self._packages, lineage) if is_users else ()

    def of_software(self, lineage: Lineage) -> ChangeSet:
        """Return a row's changes to packages, Python and simstudy, which can explain a mismatch."""
        return _of_runs(self._software, lineage)

    def of(self, lineage: Lineage) -> ChangeSet:
        """Return the changes that put a row in doubt."""
        return self.of_code(lineage) + self.of_packages(lineage)

    def mark(self, lineage: Lineage) -> str:
        """Return the entry of `RunRecord.checked` that says that such a row came out the same."""
        cell = self._stored.manifest.cell(lineage.scenario, lineage.method)
        return digest([cell, self.of(lineage)])[:16]

    def is_unchecked(self, lineage: Lineage) -> bool:
        return bool(self.of(lineage)) and self.mark(lineage) not in self._checked

    def rows_to_check(self) -> pd.DataFrame:
        """Return one row for each cell and set of changes that no run has checked.

        The choice depends on the old rows alone, and is spread over the replications. So each of
        several shards can check the rows in its own share, without talking to the others.
        """
        kinds: dict[object, int] = {((), ()): 0}
        pairs = zip(self._modules, self._packages, strict=True)
        kind_of = np.array([kinds.setdefault(pair, len(kinds)) for pair in pairs], int)
        chosen = pd.DataFrame(columns=[*Lineage._fields, "replication", "seconds", "is_estimate"])
        for rows in reusable(self._stored) if len(kinds) + len(self.edits) > 2 else ():
            rows = rows.assign(kind=kind_of[rows["run"]] * len(kinds) + kind_of[rows["fit_run"]])
            rows = rows[(rows["kind"] > 0) | (rows["edits"] > 0)]
            rows = rows.assign(
                is_slow=rows["seconds"] > LONGEST_FIT_SECONDS,
                lot=pd.util.hash_pandas_object(rows[[*CELL, "replication"]], index=False),
            )
            chosen = pd.concat([chosen, rows], ignore_index=True) if len(chosen) else rows
            chosen = chosen.sort_values(["is_slow", "is_estimate", "lot"])
            chosen = chosen.drop_duplicates([*CELL, "kind", "edits"])
        marks = pd.Series([self.mark(each) for each in lineages_of(chosen)], dtype=str)
        is_due = np.array([self.is_unchecked(each) for each in lineages_of(chosen)], bool)
        return chosen[is_due & ~marks.duplicated().to_numpy()]


def _of_runs(by_run: list[ChangeSet], lineage: Lineage) -> ChangeSet:
    return tuple(sorted({*by_run[lineage.run], *by_run[lineage.fit_run]}))
