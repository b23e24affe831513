"""Storing what a run makes: the study's copies, the rows, the run's record and its heartbeat.

Each row is stored with the fingerprints of the files that its code may have used, so that an edit
to one of them makes the row stale.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from simstudy.errors import InputError
from simstudy.execution.assignment import Shard
from simstudy.execution.pace import Pace
from simstudy.model import limits
from simstudy.model.fingerprints import text_checksum
from simstudy.model.manifest import History, Manifest
from simstudy.model.rows import Rows
from simstudy.model.usage import CHANGED, Usage
from simstudy.model.values import merged
from simstudy.store import provenance
from simstudy.store.current import CurrentRows
from simstudy.store.heartbeats import BEAT_SECONDS, Heartbeat
from simstudy.store.writer import Writer
from simstudy.studyfile.study import Study
from simstudy.usercode.other_files import copy_paths, is_script

# A row lists up to this many files. With more it names its run, whose record lists them once, or
# else a study with a file for each replication would grow with the square of their number.
MOST_FILES_OF_A_ROW = 20


class Recorder:
    def __init__(self, study: Study, stored: CurrentRows, shard: Shard | None) -> None:
        """Begin the record of a run that adds to the `stored` rows."""
        folder, manifest = stored.snapshot.folder, stored.manifest
        self._study, self._folder, self._beat_at = study, folder, 0.0
        earlier = (run["id"] for run in stored.runs)
        self.record = provenance.new_record(earlier, study.folder, shard and "{}/{}".format(*shard))
        self.record["sources"] = manifest.history.sources
        self._writer = Writer(folder.parts, manifest, self.record["id"])
        self._depended_on = set(manifest.history.depends.items())
        """The names and fingerprints of the files and patterns that this run's rows depend on."""
        self._is_record_due = False

    def begin(self, origin: Path | None, manifest: Manifest) -> None:
        folder, study = self._folder, self._study
        folder.save_study(study.text, study.copies)
        self._keep_scripts(manifest.history.files)
        folder.save_origin(origin)
        folder.save_manifest(manifest)
        folder.runs.save(self.record)
        # Shards keep to their own parts, or all of them would compact the same ones.
        if not self.record["shard"]:
            folder.runs.publish()
            self._writer.compactor.offer(folder.parts.paths())

    def add(self, rows: Rows, usage: Usage) -> None:
        study, record = self._study, self.record
        if usage.machine and usage.machine not in record["workers"]:
            record["workers"].append(usage.machine)
            self._is_record_due = True
        files: dict[str, str] = {}
        if study.manifest.has_user_code(rows.kind.scenario, rows.kind.method):
            used = study.program.used_by(study.scenarios[rows.kind.scenario], rows.kind.method)
            files = usage.files_for(frozenset().union(*(each.modules for each in used)))
            self._note_files(files, usage.written)
        if not usage.packages.items() <= record["packages"].items():
            record["packages"] |= usage.packages
            record["distributions"] |= usage.distributions
            self._is_record_due = True
        all_files_of = [rows.kind.fit_run] if rows.kind.fit_files is None else []
        if len(files) > MOST_FILES_OF_A_ROW:
            files, all_files_of = {}, [*all_files_of, record["id"]]
        # A file that has changed between the fit and the scoring matches neither fingerprint.
        self._writer.add(rows, merged(files, dict(rows.kind.fit_files or ())), all_files_of)

    def _note_files(self, files: dict[str, str], written: set[str]) -> None:
        record, new = self.record, files.items() - self._depended_on
        if new or not written.issubset(record["written"]):
            self._depended_on |= new
            for name, fingerprint in sorted(new):
                record["files"][name] = CHANGED if name in record["files"] else fingerprint
            record["written"] += sorted(written.difference(record["written"]))
            self._is_record_due = True
            self._keep_scripts(name for name, _ in new)

    def _keep_scripts(self, names: Iterable[str]) -> None:
        study = self._study
        for name in filter(is_script, names):
            with suppress(InputError):  # The file may be on the workers alone.
                content = limits.read_bytes(study.folder / name, limits.GIVEN_BYTES)
                places = copy_paths(name, study.folder, study.program.code)
                self._folder.save_script(Path(name).name, content, places)

    def changed_files(self, history: History) -> list[str]:
        """Return the files that are no longer as this run's rows used them."""
        now = history.files | history.depends
        return sorted({name for name, then in self._depended_on if now.get(name, then) != then})

    def tick(self, left: float | None, in_all: float | None, jobs: Sequence[str]) -> None:
        """Store the waiting rows and a `Heartbeat` with these fields, if either is due."""
        if self._writer.is_due:
            self.flush()
        if monotonic() > self._beat_at:
            beat = Heartbeat(seconds_left=left, seconds_in_all=in_all, worker_jobs=list(jobs))
            self._folder.heartbeats.save(self.record["id"], beat)
            self._beat_at = monotonic() + BEAT_SECONDS

    def flush(self) -> None:
        # The record goes first, so that a kill leaves no row without its packages.
        if self._is_record_due:
            self._folder.runs.save(self.record)
            self._is_record_due = False
        self._writer.flush()

    def end(self, pace: Pace, *, is_aborted: bool) -> None:
        runs, compactor = self._folder.runs, self._writer.compactor
        try:
            self.flush()
            if self.record["shard"] and not is_aborted:
                compactor.join_all()
        finally:
            self._folder.heartbeats.remove(self.record["id"])
            runs.save(provenance.ended(self.record, pace.rows_done, pace.compute_seconds))
            runs.publish()
            compactor.close(is_aborted=is_aborted)

    def save_history(self, manifest: Manifest) -> None:
        """Store the manifest with its history, unless a later shard has stored an edited study."""
        with suppress(InputError):
            stored, ours = (
                each.model_dump_json(exclude={"history"})
                for each in (self._folder.manifest(), manifest)
            )
            if stored != ours:
                return
        # Another shard's copies of the same study may differ in a comment or in a pickle's bytes.
        copies, checksums = self._folder.study_copies(), manifest.history.checksums
        now = {name: text_checksum(copies[name]) for name in checksums if name in copies}
        manifest = manifest.with_history(checksums=checksums | now)
        self._folder.save_manifest(manifest)
