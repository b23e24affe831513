"""Merging result folders: choosing the study, and copying the rows and records.

Merging a folder twice changes nothing, and none of a user's code is run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from simstudy import software
from simstudy.errors import InputError
from simstudy.model.manifest import STUDY_FILE, Derived
from simstudy.store.compatibility import MergeSource, refuse_different, widest
from simstudy.store.files import as_json, read_bytes, write_if_different
from simstudy.store.folder import Folder
from simstudy.store.parts import Part, Parts
from simstudy.store.provenance import RunRecord
from simstudy.store.schema import distinct
from simstudy.terminal import Say

_KEPT_FILES = ("drawings/[!.]*", "scripts/[!.]*", "earlier/**/[!.]*")


def studies_to_merge(sources: Sequence[Folder], target: Folder) -> dict[Folder, MergeSource]:
    """Return each folder's study, with the target's if it has one. Refuses different studies."""
    # Rows whose manifest is lost cannot be compared, and reading the manifest says so.
    has_results = target.has_study or bool(target.parts.paths()) or not sources
    studies = {}
    for folder in [*sources, target] if has_results else sources:
        studies[folder] = MergeSource(str(folder.path), folder.manifest_and_runs()[0])
        if not (folder.study / STUDY_FILE).is_file():
            raise InputError(f"{folder.study / STUDY_FILE} is missing; run the study to restore it")
    refuse_different(list(studies.values()))
    return studies


def merge_into(target: Folder, studies: Mapping[Folder, MergeSource], say: Say) -> None:
    """Give `target` the widest of `studies`, and the rows and records of all."""
    lead, sources = widest(list(studies.values())), [each for each in studies if each is not target]
    _adopt(lead, studies, target)
    for source in sources:  # Records go first, since they say which rows do not count.
        _copy_records(source, target)
    _copy_rows(sources, target)
    target.runs.publish()
    most = max(each.manifest.most_replications for each in studies.values())
    if most > lead.manifest.most_replications:
        say(f"The study is that of {lead.name}. Further replications are kept for a top-up.")
    used: dict[str, set[str]] = defaultdict(set)
    for run in target.runs.read():
        ours = {name: run["versions"][name] for name in software.VERSIONS}
        for name, version in (ours | run["packages"]).items():
            used[name].add(version)
    for name in (name for name in used if len(used[name]) > 1):
        say(f"The runs used {name} {' and '.join(sorted(used[name]))}, so their bits may differ.")


def _adopt(lead: MergeSource, studies: Mapping[Folder, MergeSource], target: Folder) -> None:
    """Give the target the lead's study, with what the histories of all `studies` know."""
    home = next(folder for folder, study in studies.items() if study is lead)
    copies = home.study_copies()
    target.save_study(copies.pop(STUDY_FILE).decode(), copies)
    if target not in studies:
        target.save_origin(home.origin())
    histories = [study.manifest.history for study in studies.values()]
    discards = {d.model_dump_json(): d for each in histories for d in each.discarded}

    def moved(path: str) -> str:
        return target.seen_from_here((home.path / path).resolve())

    manifest = lead.manifest.with_history(
        files=dict(sorted(item for each in histories for item in each.files.items())),
        discarded=[discards[text] for text in sorted(discards)],
        homes={name: moved(path) for name, path in lead.manifest.history.homes.items()},
        study_folder=moved(lead.manifest.history.study_folder),
    )
    target.save_manifest(manifest)


def _copy_records(source: Folder, target: Folder) -> None:
    known = {record["id"]: record for record in target.runs.read()}
    for record in source.runs.read():
        if (other := known.get(record["id"])) is None or _progress(record) > _progress(other):
            target.runs.save(record)


def _progress(record: RunRecord) -> tuple[bool, int]:
    """Rank copies of a record, since a folder may have been copied while its run went on."""
    return bool(record["ended"]), len(as_json(record | {"run": 0}))


def _copy_rows(sources: Iterable[Folder], target: Folder) -> None:
    """Copy the rows, and the files that are kept with them."""
    # The target may have compacted what an earlier merge brought, so names do not tell.
    present = set(_checksums(target.parts).items())
    for source in sources:
        theirs = set(_checksums(source.parts).items())
        _copy_parts(source.parts, target.parts, {run for run, _ in theirs - present})
        present |= theirs
        ours, added = target.derived(), source.derived()
        target.save_derived(
            Derived(measures=ours.measures | added.measures, theory=ours.theory | added.theory)
        )
        for path in (path for pattern in _KEPT_FILES for path in source.store.glob(pattern)):
            if path.is_file():
                write_if_different(target.store / path.relative_to(source.store), read_bytes(path))


def _copy_parts(source: Parts, target: Parts, runs: set[str]) -> None:
    def wanted(part: Part) -> list[Part]:
        return [part] if any(run in runs for run, _ in _run_checksums(part)) else []

    # A run may still be compacting the source, and `scan` then finds the joined part.
    for part in source.scan(wanted):
        if part.is_old:
            target.add_upgraded(part)
        else:
            with suppress(FileNotFoundError):
                target.add(read_bytes(part.path))


def _checksums(parts: Parts) -> Counter[str]:
    sums: Counter[str] = Counter()
    for run, checksum in parts.scan(_run_checksums):
        sums[run] += checksum
    return sums


def _run_checksums(part: Part) -> Iterator[tuple[str, int]]:
    """Yield runs with partial checksums. A run's sum tells its rows, whichever parts hold them."""
    for batch in part.batches(["run", "replication", "seconds"]):
        index, runs = distinct(batch, ["run"])
        marks = batch["seconds"].to_numpy().view(np.int64) % 2**31 + 2**32
        sums = np.zeros(len(runs), np.int64)
        np.add.at(sums, index, marks + batch["replication"].to_numpy())
        yield from zip((run for (run,) in runs), sums.tolist(), strict=True)
