"""Storing a run's rows, each with the files that it may have used, and the run's record."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from simstudy.engine.pace import Pace
from simstudy.errors import InputError
from simstudy.model import limits
from simstudy.model.outline import History, Outline
from simstudy.model.rows import Rows
from simstudy.model.usage import Usage
from simstudy.model.values import merged
from simstudy.store import provenance
from simstudy.store.folder import Folder
from simstudy.store.heartbeats import BEAT_SECONDS, Heartbeat
from simstudy.store.writer import Writer
from simstudy.studyfile.study import Study

# Other files are not copied, since the code may read passwords or private data.
SCRIPT_SUFFIXES = (".py", ".r", ".jl", ".m", ".sh", ".do", ".sas", ".stan", ".c", ".cpp", ".f90")


class Recorder:
    def __init__(self, study: Study, folder: Folder, earlier: list[str], shard: str | None) -> None:
        """`earlier` has the ids of the folder's runs, in order."""
        self._study, self._folder, self._beat_at = study, folder, 0.0
        self.record = provenance.new_record(earlier, study.folder, shard)
        self._writer = Writer(folder.parts, study.outline, self.record["id"])
        self._stamped: set[tuple[str, str]] = set()
        """Each file and fingerprint that a row of this run carries."""
        self._is_record_due = False

    def begin(self, origin: Path | None, outline: Outline) -> None:
        folder, study = self._folder, self._study
        folder.save_study(study.text, study.copies)
        folder.save_origin(origin)
        folder.save_outline(outline)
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
        if not study.outline.has_user_code(rows.kind.scenario, rows.kind.method):
            self._writer.add(rows, {})
            return
        used = study.program.used_by(study.scenarios[rows.kind.scenario], rows.kind.method)
        files = usage.files_for(frozenset().union(*(each.modules for each in used)))
        # A file that has changed between the fit and the scoring matches neither fingerprint.
        self._writer.add(rows, merged(files, dict(rows.kind.fit_files)))
        written = usage.written.difference(record["written"])
        new = files.items() - self._stamped
        if new or written or not usage.packages.items() <= record["packages"].items():
            self._stamped |= new
            record["files"] |= files
            record["written"] += sorted(written)
            record["packages"] |= usage.packages
            self._is_record_due = True
            self._keep_scripts([Path(name) for name, _ in new])

    def _keep_scripts(self, paths: list[Path]) -> None:
        for path in (path for path in paths if path.suffix.lower() in SCRIPT_SUFFIXES):
            with suppress(InputError):  # It may be on the workers alone.
                content = limits.read_bytes(self._study.folder / path, limits.GIVEN_BYTES)
                self._folder.save_script(path.name, content)

    def changed_files(self, history: History) -> list[str]:
        """Return the files that are no longer as this run's rows used them."""
        return sorted(
            {name for name, then in self._stamped if history.files.get(name, then) != then}
        )

    def flush_if_due(self) -> None:
        if self._writer.is_due:
            self.flush()

    def beat_if_due(self, left: float | None, in_all: float | None, jobs: Sequence[str]) -> None:
        """`left` and `in_all` are the run's estimated seconds, and `jobs` its workers'."""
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

    def end(self, pace: Pace, *, is_hurried: bool) -> None:
        runs, compactor = self._folder.runs, self._writer.compactor
        try:
            self.flush()
            if self.record["shard"] and not is_hurried:
                compactor.join_all()
        finally:
            self._folder.heartbeats.remove(self.record["id"])
            runs.save(provenance.ended(self.record, pace.rows_done, pace.compute_seconds))
            runs.publish()
            compactor.close(is_hurried=is_hurried)

    def save_history(self, outline: Outline) -> None:
        """A shard that began later may have brought an edited study, and that one stands."""
        with suppress(InputError):
            stored, ours = (
                each.model_dump_json(exclude={"history"})
                for each in (self._folder.outline(), outline)
            )
            if stored != ours:
                return
        self._folder.save_outline(outline)
