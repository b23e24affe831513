"""Copying one folder's rows and records into another. Doing it twice changes nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from simstudy.model.manifest import Derived
from simstudy.store.files import as_json, read_bytes, write_if_different
from simstudy.store.folder import Folder
from simstudy.store.parts import Part, Parts
from simstudy.store.provenance import RunRecord
from simstudy.store.schema import combinations

_KEPT_FILES = ("drawings/[!.]*", "scripts/[!.]*", "earlier/**/[!.]*")


def copy_records(source: Folder, target: Folder, renamed: Mapping[str, str]) -> None:
    """`renamed` gives fingerprints of the source's rows as the target's study has them."""
    known = {record["id"]: record for record in target.runs.read()}
    for record in source.runs.read():
        if renamed:
            record["renamed"] = record.get("renamed", {}) | dict(renamed)
        if (other := known.get(record["id"])) is None or _progress(record) > _progress(other):
            target.runs.save(record)


def _progress(record: RunRecord) -> tuple[bool, int]:
    """A folder may have been copied while the run was still adding to its record."""
    return bool(record["ended"]), len(as_json(record | {"run": 0}))


def copy_rows(sources: Iterable[Folder], target: Folder) -> None:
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
        if part.is_format_1:
            target.add_converted(part)
        else:
            with suppress(FileNotFoundError):
                target.add(read_bytes(part.path))


def _checksums(parts: Parts) -> Counter[str]:
    sums: Counter[str] = Counter()
    for run, checksum in parts.scan(_run_checksums):
        sums[run] += checksum
    return sums


def _run_checksums(part: Part) -> Iterator[tuple[str, int]]:
    """Yield numbers whose sum tells which rows of a run there are, in whatever parts."""
    for batch in part.batches(["run", "replication", "seconds"]):
        index, runs = combinations(batch, ["run"])
        marks = batch["seconds"].to_numpy().view(np.int64) % 2**31 + 2**32
        sums = np.zeros(len(runs), np.int64)
        np.add.at(sums, index, marks + batch["replication"].to_numpy())
        yield from zip((run for (run,) in runs), sums.tolist(), strict=True)
