"""The check before stored rows of a user's code are reused, and what follows from it.

It computes again a quick sample, one row of each method, and one row of each cell that has
unchecked changes behind it. A method whose rows differ after a change is discarded. If nothing is
known to have changed, the run stops, and the user decides with `--redo` or `--keep`. All findings
go into the run's record, from where the folder's history takes them.
"""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from simstudy.analysis.frames import Analysis
from simstudy.analysis.share import Share
from simstudy.api.checks.changes import LONGEST_FIT_SECONDS, ORIGIN, Changes, ChangeSet, origins_of
from simstudy.api.checks.probing import Place
from simstudy.api.checks.recomputing import (
    DATA,
    DID_NOT_END,
    Mismatch,
    Recomputation,
    changed_versions,
    places_of,
)
from simstudy.api.checks.sampling import reusable, sample_of
from simstudy.api.overrides import Overrides
from simstudy.errors import RunError
from simstudy.model.outline import Change, Discard
from simstudy.model.values import present_name
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study

BUDGET_SECONDS, MOST_ROWS = 0.4, 300
# A run that keeps an edit takes this many times the sample, since a coarse metric hides a change.
KEEPING_FACTOR = 10
SHOWN = 4


class ReuseCheck:
    def __init__(
        self,
        study: Study,
        folder: Folder,
        share: Share,
        overrides: Overrides,
        record: RunRecord,
        again: Recomputation,
        say: Say,
    ) -> None:
        self._study, self._folder, self._share, self._overrides = study, folder, share, overrides
        self._record, self._again, self._say = record, again, say

    def passes(self, analysis: Analysis) -> bool:
        """Return False if it has discarded rows. Older ones may then count, so call it again."""
        if (sample := sample_of(analysis)).empty:
            return True
        n_discards = len(self._record["discarded"])
        self._compute_sample(sample)
        changes = Changes(self._study, self._folder, analysis, self._again.versions)
        due = self._compute_due(analysis, changes)
        rows = pd.concat([due, sample]) if len(due) else sample
        mismatches = self._again.mismatches(analysis, rows)
        origins = dict(zip(places_of(rows), origins_of(rows), strict=True))
        self._note_unrepeatable(analysis, origins)
        self._settle(analysis, changes, [(each, origins[each.place]) for each in mismatches])
        if len(self._record["discarded"]) > n_discards:
            return False
        self._record["checked"] += [changes.mark(*origin) for origin in origins_of(due)]
        if unchecked := set(sample["method"]) - {method for _, method, _ in self._again.outcomes}:
            names = ", ".join(analysis.methods[method] for method in sorted(unchecked))
            self._say(
                f"No stored row of {names} was computed again as a check, since a fit takes over "
                f"{LONGEST_FIT_SECONDS / 60:g} minutes or did not end."
            )
        return True

    def _compute_sample(self, sample: pd.DataFrame) -> None:
        factor = KEEPING_FACTOR if self._record["kept"] else 1
        self._again.compute_some(sample.head(factor * MOST_ROWS), factor * BUDGET_SECONDS)
        # The budget is spent on the quick methods, so each of the others gets a row of its own.
        left = sample[~sample["method"].isin([method for _, method, _ in self._again.outcomes])]
        left = left[left["seconds"] <= LONGEST_FIT_SECONDS]
        self._again.compute_all(left.drop_duplicates("method"))

    def _compute_due(self, analysis: Analysis, changes: Changes) -> pd.DataFrame:
        """Compute the rows that have unchecked changes, and discard the cells that are too slow."""
        due = changes.rows_to_check()
        if self._share.step > 1:
            due = due[
                self._share.holds(*(due[n].to_numpy(int) for n in ("scenario", "replication")))
            ]
        kept, too_slow, is_checked = set(analysis.outline.history.kept), defaultdict(list), []
        for origin, seconds in zip(origins_of(due), due["seconds"], strict=True):
            found = changes.of(*origin)
            is_asked = self._overrides.keep or kept.issuperset(found)
            is_checked.append(seconds <= LONGEST_FIT_SECONDS or is_asked)
            if not is_checked[-1]:
                too_slow[origin[1], found].append(origin[0])
        for (method, found), scenarios in too_slow.items():
            origins = self._origins(analysis, method, scenarios)
            origins = [origin for origin in origins if changes.of(*origin) == found]
            own = changes.of_code(*origins[0])
            self._discard(
                analysis,
                origins,
                reason=f"{_in_words(own, found[len(own) :])}, and their fits are too slow to check",
                scenarios=[analysis.outline.scenarios[index].key for index in scenarios],
                changes=[each for each in found if each not in kept],
                is_unchecked=True,
            )
        self._again.compute_all(due := due.loc[is_checked])
        return due

    def _note_unrepeatable(self, analysis: Analysis, origins: dict[Place, list[int]]) -> None:
        runs, methods = analysis.current.runs, analysis.outline.methods
        made = {(o[2], o[1]) for place, o in origins.items() if place in self._again.outcomes}
        found = {
            (runs[run]["id"], methods[method].key, name)
            for run, method in made
            for which, name in self._again.unrepeatable
            if which == method and name != DATA
        }
        known = {*analysis.outline.history.unrepeatable, *self._record["unrepeatable"]}
        self._record["unrepeatable"] += sorted(found - known)

    def _settle(
        self, analysis: Analysis, changes: Changes, mismatches: list[tuple[Mismatch, list[int]]]
    ) -> None:
        runs, unexplained, settled = analysis.current.runs, [], set[int]()
        for mismatch, origin in mismatches:
            scenario, method, run, fit_run, _ = origin
            is_unchecked = changes.is_unchecked(*origin)
            is_weak = mismatch.may_be_rounding or mismatch.name in (DATA, DID_NOT_END)
            if method in settled or (is_weak and not is_unchecked):
                continue
            own = changes.of_code(*origin) if is_unchecked else ()
            software = [
                c for r in {run, fit_run} for c in changed_versions(runs[r], self._again.versions)
            ]
            if self._overrides.keep and not own:
                self._overrule(analysis, mismatch)
            elif own or software:
                self._discard_changed(
                    analysis, changes, mismatch, {c.name for c in own or software}
                )
            elif method in self._overrides.redo and self._share.firsts[scenario] >= 0:
                reason = "they no longer came out the same"
                self._discard(analysis, self._origins(analysis, method), reason=reason)
            else:
                unexplained.append(mismatch)
                continue
            settled.add(method)
        if unexplained:
            raise RunError(_unexplained(unexplained))

    def _overrule(self, analysis: Analysis, mismatch: Mismatch) -> None:
        method, runs = mismatch.place[1], analysis.current.runs
        key, origins = analysis.outline.methods[method].key, self._origins(analysis, method)
        found = {(runs[origin[3]]["id"], key, mismatch.text) for origin in origins}
        if new := found.difference(self._record["overruled"]):
            self._record["overruled"] += sorted(new)
            self._say(f"Keeping stored rows that differ now, such as {mismatch.text}.")

    def _discard_changed(
        self, analysis: Analysis, changes: Changes, mismatch: Mismatch, names: set[str]
    ) -> None:
        """Discard all of the method's rows that were made before one of `names` changed."""
        runs, edits = analysis.current.runs, changes.edits
        groups: dict[tuple[ChangeSet, ChangeSet], list[list[int]]] = defaultdict(list)
        for origin in self._origins(analysis, mismatch.place[1]):
            own = changes.of_code(*origin)
            software = {
                c for r in origin[2:4] for c in changed_versions(runs[r], self._again.versions)
            }
            if not names.isdisjoint(each.name for each in own):
                groups[edits[origin[4]] or own, ()].append(origin)
            elif not names.isdisjoint(each.name for each in software):
                groups[(), tuple(sorted(software))].append(origin)
        self._say(f"Stored rows no longer come out the same, such as {mismatch.text}.")
        for (own, packages), origins in groups.items():
            cause = {"edits" if edits[origins[0][4]] else "changes": own}
            self._discard(analysis, origins, reason=_in_words(own, packages), **cause)

    @staticmethod
    def _origins(
        analysis: Analysis, method: int, scenarios: list[int] | None = None
    ) -> list[list[int]]:
        """Return each distinct ORIGIN among a method's reusable rows."""
        found: set[tuple[int, ...]] = set()
        for rows in reusable(analysis):
            rows = rows[rows["method"] == method]
            rows = rows if scenarios is None else rows[rows["scenario"].isin(scenarios)]
            found.update(map(tuple, origins_of(rows.drop_duplicates(ORIGIN))))
        return list(map(list, sorted(found)))

    def _discard(self, analysis: Analysis, origins: list[list[int]], **fields: object) -> None:
        """Discard one method's rows from the runs that fitted those of `origins`."""
        runs = sorted({analysis.current.runs[origin[3]]["id"] for origin in origins})
        fields |= {"runs": runs, "methods": [analysis.outline.methods[origins[0][1]].key]}
        self._record["discarded"].append(Discard.model_validate(fields).model_dump())


def _in_words(own: Iterable[Change], packages: Iterable[Change]) -> str:
    names = dict.fromkeys(present_name(each.name, each.now) for each in own)
    texts = [f"{name} changed" for name in names]
    texts += [f"{name} changed from {then} to {now}" for name, then, now in packages]
    return ", ".join(texts[:SHOWN])


def _unexplained(mismatches: list[Mismatch]) -> str:
    return "\n".join(
        [
            "stored rows no longer come out the same, though no code, file or package that they "
            "are known to use has changed:",
            *(f"  {mismatch.text}" for mismatch in mismatches[:SHOWN]),
            "The cause may be an environment variable, a database or another program. Nothing was "
            "added. Give --redo to compute the rows again, with --method for those of one method, "
            "or --keep to use them as they are; from Python, redo=True or keep=True.",
        ]
    )
