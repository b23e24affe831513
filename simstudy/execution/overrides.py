"""The user's word on stored rows: `--redo`, `--keep`, and what the study declares.

A redo is a `Discard` of all earlier runs, and a kept edit is an entry in the history. Both go into
the run's record before any row is computed, so they hold for other shards and after a kill.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simstudy.analysis.frames import Analysis
from simstudy.errors import InputError
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.model.manifest import METHODS, Change, Discard, Fingerprints, Manifest, read_discards
from simstudy.model.matching import named_levels
from simstudy.model.usage import CHANGED
from simstudy.model.values import components, digest, present_name
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study
from simstudy.terminal import duration

# `--keep` is offered once the fits that an edit redoes had taken this long.
WORTH_KEEPING_SECONDS = 60.0


@dataclass(frozen=True)
class Overrides:
    redo: tuple[int, ...] = ()
    """The positions of the methods whose rows are all to be computed again."""
    keep: bool = False

    @classmethod
    def of(cls, manifest: Manifest, *, redo: bool, keep: bool, method: Any) -> Self:
        if redo and keep:
            raise InputError("give only one of redo and keep")
        labels = [each.label for each in manifest.methods]
        named = labels if method in (None, [], ()) else named_levels(manifest, METHODS, method)
        if named is not labels and not redo:
            raise InputError("`method` says which methods to redo, so give `redo` with it")
        return cls(tuple(at for at, label in enumerate(labels) if redo and label in named), keep)


def redo_discard(
    analysis: Analysis, assignment: Assignment, methods: tuple[int, ...]
) -> Discard | None:
    """Return what a `--redo` discards, or None if it resumes the same one, which was cut off.

    It covers the shares of all shards, so the first of them to start begins it for the others.
    """
    manifest, runs = analysis.manifest, analysis.current.runs
    scenarios = np.flatnonzero(assignment.firsts >= 0)
    study = manifest.model_dump(include={"seed", "replications", "scenarios", "methods", "metrics"})
    request = digest([study, manifest.history.depends, scenarios.tolist(), methods])
    last_request, has_same_files = "", True
    for run in runs:
        for discard in (d for d in read_discards(run.get("discarded", [])) if d.request):
            last_request, has_same_files = discard.request, True
        used = run.get("files", {}).items()
        has_same_files &= all(manifest.history.files.get(name, then) == then for name, then in used)
    cells = (scenarios[:, None] * len(manifest.methods) + methods).ravel()
    has_work = (analysis.counts < analysis.ends)[cells].any()
    # A shard with no share must not begin anew what the others have finished.
    if (
        request == last_request
        and has_same_files
        and (has_work or not assignment.counts(analysis.wanted).any())
    ):
        return None
    is_whole = len(scenarios) == len(manifest.scenarios)
    return Discard(
        reason="--redo was given",
        runs=[run["id"] for run in runs],
        methods=[manifest.methods[method].key for method in methods],
        scenarios=None if is_whole else [manifest.scenarios[index].key for index in scenarios],
        request=request,
    )


def _keepable(study: Study, analysis: Analysis) -> list[set[Change]]:
    """Return the edits that `--keep` would add, for each of the judge's sets of them."""
    program, kept = study.program, set(analysis.manifest.history.kept)
    factors = [scenario.factors for scenario in study.scenarios]
    functions = components([program.generator, program.methods, program.metrics, factors])
    # We raise a built-in's revision only when its results have changed.
    ours = {each.name for each in functions if each.is_builtin}
    return [
        set() if any(e.name in ours or e.then == CHANGED for e in edits) else set(edits) - kept
        for edits in analysis.current.judge.edits
    ]


def edits_to_keep(study: Study, analysis: Analysis, *, is_asked: bool) -> list[Change]:
    """Return the edits that `--keep` keeps if it `is_asked`, or else those that need no asking.

    Of each function or file only the last version is kept, as an earlier edit may have been meant.
    """
    if len(analysis.current.judge.edits) == 1:
        return []
    keepable, latest = _keepable(study, analysis), dict[str, tuple[int, Change]]()
    for rows in planning.stale_rows(analysis, Assignment.of(analysis.manifest)):
        for number, run in np.unique(np.c_[rows["edits"], rows["run"]], axis=0).tolist():
            for edit in keepable[number]:
                latest[edit.name] = max(latest.get(edit.name, (run, edit)), (run, edit))
    edits = {edit for _, edit in latest.values()}
    if is_asked:
        unchecked = (each for each in analysis.current.judge.discards if each.is_unchecked)
        return sorted(edits.union(*(each.changes for each in unchecked)))
    # A rename or a new `depends` is declared once. Any later change is an ordinary edit.
    declared = set(map(_declaration, analysis.manifest.history.kept)) | {None}
    return sorted(edit for edit in edits if _declaration(edit) not in declared)


def _declaration(edit: Change) -> tuple[str, str] | None:
    """Return what of `renamed` or `depends` an edit stands for, if it does."""
    then, now = (present_name(edit.name, fingerprint) for fingerprint in edit[1:])
    is_renamed = now not in (then, edit.name)
    return (edit.name, now) if is_renamed or not edit.then else None


def outlook(study: Study, folder: Folder, analysis: Analysis, assignment: Assignment) -> list[str]:
    """Say what a run reuses and redoes, and how the user could have it reuse more."""
    lines = [*planning.outlook(analysis, assignment), *_offer_to_keep(study, analysis, assignment)]
    with suppress(InputError):  # The folder is new.
        if not planning.is_filled(analysis, assignment):
            lines += _offer_to_rename(folder.manifest(), analysis.manifest)
    return lines


def _offer_to_keep(study: Study, analysis: Analysis, assignment: Assignment) -> Iterator[str]:
    if len(analysis.current.judge.edits) == 1:
        return
    is_keepable = np.array(list(map(bool, _keepable(study, analysis))))
    seconds = sum(
        rows["seconds"][is_keepable[rows["edits"]] & ~rows["can_be_scored"]].sum()
        for rows in planning.stale_rows(analysis, assignment)
    )
    if seconds > WORTH_KEEPING_SECONDS:
        yield (
            f"Those fits took {duration(seconds)}. If the edit has changed no result, run with "
            "--keep instead, also after stopping this: it checks each cell, and keeps the rows."
        )


def _offer_to_rename(before: Manifest, now: Manifest) -> Iterator[str]:
    """Say which functions of the folder's last study have given way to others in the same role."""
    for old, new in zip(_functions_by_role(before), _functions_by_role(now), strict=True):
        gone, come = [n for n in old if n not in new], [n for n in new if n not in old]
        if gone and len(gone) == len(come):
            olds = [present_name(name, old[name]) for name in gone]
            news = [present_name(name, new[name]) for name in come]
            pairs = ", ".join(f"{a}: {b}" for a, b in zip(olds, news, strict=True))
            yield (
                f"The rows of {', '.join(olds)} are not reused, since the study now has "
                f"{', '.join(news)}, and another name gets other random numbers. If only the name "
                f"is new, add to the study: renamed: {{{pairs}}}"
            )


def _functions_by_role(manifest: Manifest) -> Iterator[Fingerprints]:
    """Yield the user's functions that make the data, then the methods, and then the metrics."""
    for entries in (manifest.scenarios, manifest.methods, manifest.metrics):
        yield {
            name: fingerprint
            for entry in entries
            for name, fingerprint in entry.code.items()
            # A built-in's fingerprint is its revision, and a data file's name has a suffix.
            if not fingerprint.isdigit() and (":" in name or "." not in name)
        }
