"""The records of a folder's runs. Each has a file of its own, and provenance.json has them all."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy.model.manifest import CacheKey, Change, Discard, Fingerprints, History
from simstudy.model.usage import CHANGED
from simstudy.model.values import merged
from simstudy.store import files
from simstudy.store.migrations.documents import upgraded_record
from simstudy.store.provenance import RunRecord, blank_record, generation_of


def numbered(records: Iterable[RunRecord]) -> list[RunRecord]:
    """Put runs in order of generation and then of time, and give each its number."""
    ordered: list[RunRecord] = []
    for record in sorted(records, key=lambda r: (generation_of(r["id"]), r["started"], r["id"])):
        number = max(generation_of(record["id"]), ordered[-1]["run"] + 1 if ordered else 1)
        ordered.append(record | {"run": number})
    return ordered


def with_unrecorded(records: list[RunRecord], ids: Iterable[str]) -> list[RunRecord]:
    """Add a blank record for each of `ids` that has lost its own. Its rows still count."""
    lost = sorted(set(ids) - {record["id"] for record in records})
    return sorted([*records, *map(blank_record, lost)], key=lambda record: record["run"])


def with_findings(history: History, runs: Sequence[RunRecord]) -> History:
    """Add each run's findings to `history`, which may lack those of runs that overlapped."""
    unrepeatable = {(r, m, (*key,)) for run in runs for r, m, key in run["unrepeatable"]}
    overruled = {(r, m, text) for run in runs for r, m, text in run["overruled"]}
    kept = {Change(*each) for run in runs for each in run["kept"]}
    found = (Discard.model_validate(each) for run in runs for each in run["discarded"])
    discarded = {each.model_dump_json(): each for each in [*history.discarded, *found]}
    return history.model_copy(
        update={
            "discarded": list(discarded.values()),
            "kept": sorted(kept.union(history.kept)),
            "overruled": sorted(overruled.union(history.overruled)),
            "unrepeatable": sorted(unrepeatable.union(history.unrepeatable)),
        }
    )


def files_of(key: CacheKey, runs: Mapping[str, RunRecord]) -> Fingerprints | None:
    """Return all the files that a row depends on, or None if a record that lists some is lost."""
    listing = [runs[run] for run in key["all_files_of"] if run in runs and runs[run]["started"]]
    is_lost = len(listing) < len(key["all_files_of"])
    return None if is_lost else merged(key["files"], *(run["files"] for run in listing))


def files_of_unended(runs: Sequence[RunRecord]) -> Fingerprints:
    """Return the files used by runs that have not ended, and so are not yet in the manifest."""
    written = {name for run in runs for name in run["written"]}
    used = (item for run in runs if not run["ended"] for item in run["files"].items())
    return {name: mark for name, mark in used if name not in written and mark != CHANGED}


class Runs:
    def __init__(self, folder: Path, published: Path, on_damage: Callable[[Path], None]) -> None:
        self._folder, self._published, self._on_damage = folder, published, on_damage

    def read(self) -> list[RunRecord]:
        """Return all records in order. One whose own file is lost is taken from provenance.json."""
        return numbered((self._from_published() | self._from_files()).values())

    def save(self, record: RunRecord) -> None:
        files.write_atomically(self._folder / f"{record['id']}.json", files.as_json(record))

    def restore(self) -> None:
        """Give each record of provenance.json a sound file of its own."""
        published = self._from_published()
        for run in published.keys() - self._from_files().keys():
            self.save(published[run])

    def publish(self) -> bool:
        """Write provenance.json, or return False if another program holds it.

        Of several runs that do so at once, the last leaves it complete.
        """
        written = None
        try:
            while written != (records := self.read()):
                files.write_if_different(self._published, files.as_json(records), waits=False)
                written = records
        except files.FileInUse:
            return False
        return True

    def are_published(self, records: Iterable[RunRecord]) -> bool:
        """Whether provenance.json has these records, apart from their numbers."""
        published = self._from_published()
        return all(each == published.get(each["id"], {}) | {"run": each["run"]} for each in records)

    def _from_files(self) -> dict[str, RunRecord]:
        found = (self._read(path, lambda one: [one]) for path in self._folder.glob("[!.]*.json"))
        return {run: record for records in found for run, record in records.items()}

    def _from_published(self) -> dict[str, RunRecord]:
        with suppress(PermissionError):  # Another program has locked it. It is only a copy.
            return self._read(self._published, list)
        return {}

    def _read(self, path: Path, listed: Callable[[Any], list[Any]]) -> dict[str, RunRecord]:
        try:
            stored: Any = map(upgraded_record, listed(json.loads(files.read_bytes(path))))
            records = (blank_record(record["id"]) | record for record in stored)
            return {record["id"]: record for record in numbered(records)}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, KeyError, AttributeError):
            self._on_damage(path)
            return {}
