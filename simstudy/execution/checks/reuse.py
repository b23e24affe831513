"""The check before stored rows of a user's code are reused, and what follows from it.

It computes again a quick sample, one row of each method, and one row of each cell that has
unchecked changes behind it. A method whose rows differ after a change is discarded. If nothing is
known to have changed, the run stops, and the user decides with `--redo` or `--keep`. All findings
go into the run's record, from where the folder's history takes them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from simstudy.errors import RunError
from simstudy.execution.assignment import Assignment
from simstudy.execution.checks.changes import (
    LONGEST_FIT_SECONDS,
    ChangeSet,
    ChangeTracker,
    Lineage,
    lineages_of,
)
from simstudy.execution.checks.recomputing import DID_NOT_END, Mismatch, Recomputation, places_of
from simstudy.execution.checks.sampling import reusable, sample_of
from simstudy.execution.overrides import Overrides
from simstudy.model.manifest import Change, Discard, Manifest
from simstudy.model.rows import DIGEST, VALUE
from simstudy.store.current import CurrentRows
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.study import Study
from simstudy.terminal import Say

BUDGET_SECONDS, MOST_ROWS = 0.4, 300
# A run that keeps an edit takes this many times the sample, since a coarse metric hides a change.
KEEPING_FACTOR = 10
SHOWN = 4


class ReuseCheck:
    def __init__(
        self,
        study: Study,
        assignment: Assignment,
        overrides: Overrides,
        record: RunRecord,
        again: Recomputation,
        say: Say,
    ) -> None:
        self._study, self._assignment, self._overrides = study, assignment, overrides
        self._record, self._again, self._say = record, again, say

    def passes(self, stored: CurrentRows) -> bool:
        """Check the stored rows. False means that some were discarded, so read and check again."""
        if (sample := sample_of(stored)).empty:
            return True
        n_discards = len(self._record["discarded"])
        self._compute_sample(sample)
        changes = ChangeTracker(self._study, stored, self._again.versions)
        due = self._compute_due(stored, changes)
        rows = pd.concat([due, sample]) if len(due) else sample
        mismatches = self._again.mismatches(stored, rows)
        lineages = dict(zip(places_of(rows), lineages_of(rows), strict=True))
        self._note_unrepeatable(stored, lineages.values())
        mismatches += self._uncheckable(stored, changes, due)
        self._act_on(stored, changes, [(each, lineages[each.place]) for each in mismatches])
        if len(self._record["discarded"]) > n_discards:
            if self._assignment.step > 1:
                self._say("Other shards have lost rows too. Run again those that have ended.")
            return False
        self._record["checked"] += [changes.mark(lineage) for lineage in lineages_of(due)]
        if any(each.has_other_data for each in mismatches):
            self._say("The generator gives other data on this CPU, so some rows were not checked.")
        if unchecked := set(sample["method"]) - {method for _, method, _ in self._again.computed}:
            names = ", ".join(stored.manifest.methods[method].label for method in sorted(unchecked))
            self._say(
                f"No stored row of {names} was computed again as a check, since a fit takes over "
                f"{LONGEST_FIT_SECONDS / 60:g} minutes or did not end."
            )
        return True

    def _compute_sample(self, sample: pd.DataFrame) -> None:
        factor = KEEPING_FACTOR if self._record["kept"] else 1
        self._again.compute_some(sample.head(factor * MOST_ROWS), factor * BUDGET_SECONDS)
        # The budget is spent on the quick methods, so each of the others gets a row of its own.
        left = sample[~sample["method"].isin([method for _, method, _ in self._again.computed])]
        left = left[left["seconds"] <= LONGEST_FIT_SECONDS]
        self._again.compute_all(left.drop_duplicates("method"))

    def _compute_due(self, stored: CurrentRows, changes: ChangeTracker) -> pd.DataFrame:
        """Compute the rows that have unchecked changes, and discard the cells that are too slow."""
        due = changes.rows_to_check()
        if self._assignment.step > 1:
            scenarios, replications = (due[n].to_numpy(int) for n in ("scenario", "replication"))
            due = due[self._assignment.holds(scenarios, replications)]
        kept, is_checked = set(stored.manifest.history.kept), []
        too_slow: dict[tuple[int, ChangeSet], set[int]] = defaultdict(set)
        for lineage, seconds in zip(lineages_of(due), due["seconds"], strict=True):
            is_asked = self._overrides.keep or kept.issuperset(changes.of(lineage))
            is_checked.append(seconds <= LONGEST_FIT_SECONDS or is_asked)
            if not is_checked[-1]:
                too_slow[lineage.method, changes.of(lineage)].add(lineage.scenario)
        for (method, found), scenarios in too_slow.items():
            lineages = _lineages_of_method(stored, method)
            lineages = [o for o in lineages if o.scenario in scenarios and changes.of(o) == found]
            cause = _in_words(
                stored.manifest, changes.of_code(lineages[0]), changes.of_packages(lineages[0])
            )
            self._discard(
                stored,
                lineages,
                reason=f"{cause}, and their fits are too slow to check",
                scenarios=[stored.manifest.scenarios[index].key for index in sorted(scenarios)],
                changes=[each for each in found if each not in kept],
                is_unchecked=True,
            )
        due = due.loc[is_checked]
        self._again.compute_all(due)
        return due

    def _note_unrepeatable(self, stored: CurrentRows, lineages: Iterable[Lineage]) -> None:
        runs, methods = stored.runs, stored.manifest.methods
        found = {
            (runs[run]["id"], methods[method].key, name)
            for run, made_by in {(lineage.run, lineage.method) for lineage in lineages}
            for method, name in self._again.unrepeatable
            if method == made_by and name != DIGEST
        }
        known = {*stored.manifest.history.unrepeatable, *self._record["unrepeatable"]}
        self._record["unrepeatable"] += sorted(found - known)

    def _uncheckable(
        self, stored: CurrentRows, changes: ChangeTracker, due: pd.DataFrame
    ) -> Iterator[Mismatch]:
        """Yield the rows of a kept edit that have no result which repeats, and so prove nothing."""
        manifest, computed = stored.manifest, self._again.computed
        known = {
            (k, name)
            for _, k, name in (*manifest.history.unrepeatable, *self._record["unrepeatable"])
        }
        for place, lineage in zip(places_of(due), lineages_of(due), strict=True):
            if changes.edits[lineage.edits] and place in computed:
                method = manifest.methods[lineage.method]
                results = [key for key in computed[place].results if key[0] == VALUE]
                if results and all((method.key, name) in known for name in results):
                    text = f"those of {method.label}, which differ every time"
                    yield Mismatch(place, DIGEST, text, may_be_rounding=False)

    def _act_on(
        self,
        stored: CurrentRows,
        changes: ChangeTracker,
        mismatches: list[tuple[Mismatch, Lineage]],
    ) -> None:
        """Keep or discard the rows of each method that has a mismatch, or else stop the run."""
        unexplained, decided = [], set[int]()
        for mismatch, lineage in mismatches:
            is_unchecked = changes.is_unchecked(lineage)
            # A weak mismatch may have a harmless cause, so it counts only together with a change.
            is_weak = mismatch.may_be_rounding or mismatch.has_other_data
            is_weak |= mismatch.key in (DIGEST, DID_NOT_END)
            if lineage.method in decided or (is_weak and not is_unchecked):
                continue
            own = changes.of_code(lineage) if is_unchecked else ()
            if self._overrides.keep and not own:
                self._overrule(stored, mismatch)
            elif causes := own or changes.of_software(lineage):
                self._discard_changed(stored, changes, mismatch, {each.name for each in causes})
            elif lineage.method in self._overrides.redo:
                lineages = _lineages_of_method(stored, lineage.method)
                self._discard(stored, lineages, reason="they no longer came out the same")
            else:
                unexplained.append(mismatch)
                continue
            decided.add(lineage.method)
        if unexplained:
            raise RunError(_unexplained(unexplained))

    def _overrule(self, stored: CurrentRows, mismatch: Mismatch) -> None:
        method, runs = mismatch.place[1], stored.runs
        key, lineages = stored.manifest.methods[method].key, _lineages_of_method(stored, method)
        found = {(runs[lineage.fit_run]["id"], key, mismatch.text) for lineage in lineages}
        if new := found.difference(self._record["overruled"]):
            self._record["overruled"] += sorted(new)
            self._say(f"Keeping stored rows that differ now, such as {mismatch.text}.")

    def _discard_changed(
        self, stored: CurrentRows, changes: ChangeTracker, mismatch: Mismatch, names: set[str]
    ) -> None:
        """Discard all of the method's rows that were made before one of `names` changed."""
        groups: dict[tuple[str, ChangeSet, ChangeSet], list[Lineage]] = defaultdict(list)
        for lineage in _lineages_of_method(stored, mismatch.place[1]):
            own, software = changes.of_code(lineage), changes.of_software(lineage)
            if not names.isdisjoint(each.name for each in own):
                edits = changes.edits[lineage.edits]
                modules = own[len(edits) :]
                # An edit that an earlier run kept has passed its check, and is not the cause.
                cause = [each for each in edits if each in self._record["kept"]] or modules or edits
                groups[_in_words(stored.manifest, cause, ()), edits, modules].append(lineage)
            elif not names.isdisjoint(each.name for each in software):
                groups[_in_words(stored.manifest, (), software), (), ()].append(lineage)
        self._say(f"Stored rows no longer come out the same, such as {mismatch.text}.")
        for (reason, edits, modules), lineages in groups.items():
            self._discard(stored, lineages, reason=reason, edits=edits, changes=modules)

    def _discard(self, stored: CurrentRows, lineages: list[Lineage], **fields: object) -> None:
        """Discard one method's rows from the runs that fitted those of `lineages`."""
        runs = sorted({stored.runs[lineage.fit_run]["id"] for lineage in lineages})
        fields |= {"runs": runs, "methods": [stored.manifest.methods[lineages[0].method].key]}
        self._record["discarded"].append(Discard.model_validate(fields).model_dump())


def _lineages_of_method(stored: CurrentRows, method: int) -> list[Lineage]:
    """Return each distinct lineage among a method's reusable rows."""
    pieces = (rows[rows["method"] == method] for rows in reusable(stored))
    columns = list(Lineage._fields)
    return sorted({each for rows in pieces for each in lineages_of(rows.drop_duplicates(columns))})


def _in_words(manifest: Manifest, own: Iterable[Change], packages: Iterable[Change]) -> str:
    names = dict.fromkeys(manifest.present_name(each.name) for each in own)
    texts = [f"{name} changed" for name in names]
    texts += [f"{name} changed from {then} to {now}" for name, then, now, _ in packages]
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
