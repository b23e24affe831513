"""Storing a run's rows, each with the files that it may have used, and the run's record."""

from contextlib import suppress
from pathlib import Path

from simstudy.engine.pace import Pace
from simstudy.errors import InputError
from simstudy.model import limits
from simstudy.model.outline import History, Outline
from simstudy.model.rows import Rows
from simstudy.model.usage import Usage
from simstudy.store import provenance
from simstudy.store.folder import Folder
from simstudy.store.writer import Writer
from simstudy.studyfile.study import Study

# Other files are not copied, since the code may read passwords or private data.
SCRIPT_SUFFIXES = (".py", ".r", ".jl", ".m", ".sh", ".do", ".sas", ".stan", ".c", ".cpp", ".f90")


class Recorder:
    def __init__(self, study: Study, folder: Folder, number: int, *, is_local: bool) -> None:
        self._study, self._folder = study, folder
        self.record = provenance.new_record(number, study.folder, is_local=is_local)
        self._writer = Writer(folder.parts, study.outline, number)
        self._stamped: set[tuple[str, str]] = set()
        """Each file and fingerprint that a row of this run carries."""
        self._is_record_due = False

    def begin(self, origin: Path | None, outline: Outline) -> None:
        self._folder.save_study(self._study.text, self._study.copies, self.record["run"] - 1)
        self._folder.save_origin(origin)
        self._folder.save_outline(outline)
        self._folder.save_run(self.record)

    def add(self, rows: Rows, usage: Usage) -> None:
        study, record = self._study, self.record
        used = study.program.used_by(study.scenarios[rows.kind.scenario], rows.kind.method)
        if all(component.is_builtin for component in used):
            self._writer.add(rows, {})
            return
        files = usage.files_for(frozenset().union(*(component.modules for component in used)))
        self._writer.add(rows, files)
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

    def flush(self) -> None:
        # The record goes first, so that a kill leaves no row without its packages.
        if self._is_record_due:
            self._folder.save_run(self.record)
            self._is_record_due = False
        self._writer.flush()

    def end(self, pace: Pace) -> None:
        try:
            self._writer.flush()
        finally:
            self._folder.save_run(
                provenance.ended(self.record, pace.rows_done, pace.compute_seconds)
            )
