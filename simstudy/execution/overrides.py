"""The user's overrides of the rules for reuse: `--redo`, `--keep`, `renamed` and `depends`.

A redo is a `Discard` of all earlier runs, and a kept edit is an entry in the history. Both go into
the run's record before any row is computed, so they hold for other shards and after a kill.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simstudy.errors import InputError
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.model.manifest import METHODS, Change, Discard, Fingerprints, Manifest
from simstudy.model.matching import named_levels
from simstudy.model.usage import CHANGED
from simstudy.model.values import digest
from simstudy.store.current import CurrentRows
from simstudy.studyfile.study import Study
from simstudy.terminal import Say, duration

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
        labels = manifest.method_labels
        named = labels if method in (None, [], ()) else named_levels(manifest, METHODS, method)
        if named is not labels and not redo:
            raise InputError("`method` says which methods to redo, so give `redo` with it")
        return cls(tuple(at for at, label in enumerate(labels) if redo and label in named), keep)


def redo_discards(
    rows: CurrentRows, assignment: Assignment, methods: tuple[int, ...], say: Say
) -> list[Discard]:
    """Return the `Discard` that begins a `--redo`, or nothing if this resumes an unfinished one.

    A discard covers the rows of all shards, so the first of them to start begins it for the others.
    """
    manifest, counts = rows.manifest, rows.counts
    scenarios = np.flatnonzero(assignment.firsts >= 0)
    study = manifest.model_dump(include={"seed", "replications", "scenarios", "methods", "metrics"})
    request = digest([study, manifest.history.depends, scenarios.tolist(), methods])
    last_request, has_same_files = "", True
    for run in rows.runs:
        for discard in (d for d in map(Discard.model_validate, run["discarded"]) if d.request):
            last_request, has_same_files = discard.request, True
        used = run["files"].items()
        has_same_files &= all(manifest.history.files.get(name, then) == then for name, then in used)
    cells = (scenarios[:, None] * rows.n_methods + methods).ravel()
    # A shard that has no rows of its own must not begin anew what the others have finished.
    goes_on = (counts.stored < counts.due)[cells].any() or not assignment.counts(
        counts.wanted
    ).any()
    if request == last_request and has_same_files and goes_on:
        say("The last --redo is not finished, so this goes on with it.")
        return []
    if assignment.step > 1 and rows.runs:
        say("This begins a --redo, so the stored rows of all shards are redone.")
    is_whole = len(scenarios) == len(manifest.scenarios)
    discard = Discard(
        reason="--redo was given",
        runs=[run["id"] for run in rows.runs],
        methods=[manifest.methods[method].key for method in methods],
        scenarios=None if is_whole else [manifest.scenarios[index].key for index in scenarios],
        request=request,
    )
    return [discard]


def _keepable(study: Study, rows: CurrentRows) -> list[set[Change]]:
    """Return the edits that `--keep` would add, for each of the validator's sets of edits."""
    kept = set(rows.manifest.history.kept)
    # We raise a built-in's revision only when its results have changed.
    ours = {each.name for each in study.functions if each.is_builtin}
    return [
        set() if any(e.name in ours or e.then == CHANGED for e in edits) else set(edits) - kept
        for edits in rows.validator.edits
    ]


def edits_to_keep(study: Study, rows: CurrentRows, *, is_asked: bool) -> list[Change]:
    """Return the edits whose rows to keep: any if `--keep` `is_asked`, else only declared ones.

    Of each function or file only the last version is kept, as an earlier edit may have been meant.
    """
    if len(rows.validator.edits) == 1:
        return []
    keepable, latest = _keepable(study, rows), dict[str, tuple[int, Change]]()
    for some in planning.stale_rows(rows):
        for number, run in np.unique(np.c_[some["edits"], some["run"]], axis=0).tolist():
            for edit in keepable[number]:
                latest[edit.name] = max(latest.get(edit.name, (run, edit)), (run, edit))
    edits = {edit for _, edit in latest.values()}
    if is_asked:
        unchecked = (each for each in rows.validator.discards if each.is_unchecked)
        return sorted(edits.union(*(each.changes for each in unchecked)))
    # A rename or a new `depends` is declared once. Any later change is an ordinary edit.
    declared = set(map(_declaration, rows.manifest.history.kept)) | {None}
    return sorted(edit for edit in edits if _declaration(edit) not in declared)


def _declaration(edit: Change) -> tuple[str, str] | None:
    """Return the entry of `renamed` or `depends` that an edit stands for, if it stands for one."""
    return (edit.name, edit.new_name) if edit.new_name or not edit.then else None


def plan_with_offers(study: Study, rows: CurrentRows, assignment: Assignment) -> list[str]:
    """Say what a run reuses and redoes, and how the user could have it reuse more."""
    lines = [*planning.describe_plan(rows, assignment), *_offer_to_keep(study, rows, assignment)]
    with suppress(InputError):  # The folder is new.
        if not planning.is_filled(rows.counts, assignment):
            lines += _offer_to_rename(rows.snapshot.folder.manifest(), rows.manifest)
    return lines


def _offer_to_keep(study: Study, rows: CurrentRows, assignment: Assignment) -> Iterator[str]:
    if len(rows.validator.edits) == 1:
        return
    is_keepable = np.array(list(map(bool, _keepable(study, rows))))
    seconds = sum(
        some["seconds"][is_keepable[some["edits"]] & ~some["can_be_scored"]].sum()
        for some in planning.stale_rows(rows, assignment)
    )
    if seconds > WORTH_KEEPING_SECONDS:
        yield (
            f"Those fits took {duration(seconds)}. If the edit has changed no result, run with "
            "--keep instead, also after stopping this: it checks each cell, and keeps the rows."
        )


def _offer_to_rename(before: Manifest, now: Manifest) -> Iterator[str]:
    """Say which functions of the folder's last study have given way to others in the same role."""
    for old, new in zip(_functions_by_role(before), _functions_by_role(now), strict=True):
        olds = [before.present_name(name) for name in old if name not in new]
        news = [now.present_name(name) for name in new if name not in old]
        if olds and len(olds) == len(news):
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
