"""A result folder's layout, format version and lock. docs/results.md describes the format."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from simstudy.errors import InputError, unknown
from simstudy.model.outline import STUDY_FILE, Outline
from simstudy.model.usage import relative_path
from simstudy.model.values import digest
from simstudy.store.files import TEMPORARY_PREFIX, write_atomically
from simstudy.store.parts import Parts
from simstudy.store.provenance import RunRecord

FORMAT = 2
MARKER = "simstudy.json"
_LITTER = (".DS_Store", "lost+found")


class Folder:
    def __init__(self, path: str | Path, say: Callable[[str], None]) -> None:
        self.path = Path(path).expanduser()
        self.study = self.path / "study"
        self.logs = self.path / "logs"
        self.output_log = self.logs / "output.log"
        self.drawings = self.path / "store" / "drawings"
        self.parts = Parts(self.path / "store" / "parts", self._on_damage)
        self._outline = self.path / "store" / "outline.json"
        self._outputs = self.path / "store" / "outputs.json"
        self._origin = self.path / "store" / "origin"
        self._stamp = self.path / "store" / "reported"
        self._provenance = self.path / "provenance.json"
        self._say = say
        self._is_locked = False

    def is_ours(self) -> bool:
        """Whether it holds our results. A folder that we may not use is refused."""
        return self._format() is not None

    def _format(self) -> int | None:
        marker = self.path / MARKER
        if not marker.exists():
            return None
        try:
            found = int(json.loads(marker.read_bytes())["format"])
        except (OSError, ValueError, TypeError, KeyError):
            raise InputError(f"{marker} is damaged, or is not simstudy's") from None
        if found > FORMAT:
            raise InputError(
                f"{self.path} has format {found}, and this simstudy reads up to format {FORMAT}; "
                "upgrade simstudy"
            )
        return found

    def refuse_if_foreign(self) -> None:
        if self.is_ours() or not self.path.exists():
            return
        names = [entry.name for entry in self.path.iterdir()] if self.path.is_dir() else ["file"]
        if any(name not in _LITTER and not name.startswith(TEMPORARY_PREFIX) for name in names):
            raise InputError(
                f"{self.path} is in use, and is not a simstudy result folder; "
                "choose another with --out"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take the folder for a run. The system frees the lock when the process ends, however."""
        try:
            self.refuse_if_foreign()
            self.path.mkdir(parents=True, exist_ok=True)
            # Format 2 only adds to format 1, so a new marker is all the migration there is.
            if self._format() != FORMAT:
                self._write_json(self.path / MARKER, {"format": FORMAT})
            self._outline.parent.mkdir(exist_ok=True)
            lock = FileLock(self._outline.with_name("lock"), timeout=0).acquire()
        except Timeout:
            raise InputError(f"another run is using {self.path}; wait for it, or stop it") from None
        except OSError as error:
            raise InputError(f"cannot use the folder {self.path}: {error.strerror}") from None
        with lock:
            for leftover in self.path.glob(f"store/parts/{TEMPORARY_PREFIX}*"):
                leftover.unlink()
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def _on_damage(self, part: Path) -> None:
        if not self._is_locked:
            self._say(f"{part} is damaged and left out; `run` computes any missing rows again.")
            return
        aside = self.path / "store" / "damaged" / part.name
        aside.parent.mkdir(exist_ok=True)
        part.replace(aside)
        self._say(f"{part.name} is damaged; set aside in {aside.parent}. Missing rows are redone.")

    def rows(self) -> pd.DataFrame:
        return self.parts.read().to_pandas(use_threads=False)

    def save_study(self, text: str, copies: Mapping[str, bytes], last_run: int) -> None:
        """Keep the study file's `text` beside `copies` of all that it names.

        What they replace made the rows up to `last_run`, so it is kept under that number.
        """
        for name, content in {**copies, STUDY_FILE: text.encode()}.items():
            path = self.study / name
            before = path.read_bytes() if path.is_file() else None
            if before != content:
                if before is not None:
                    write_atomically(self.path / "store/earlier" / f"run-{last_run}" / name, before)
                write_atomically(path, content)

    def save_script(self, name: str, content: bytes) -> None:
        """Keep a script or module that the study's code found by itself."""
        path = self.path / "store/scripts" / f"{hashlib.sha256(content).hexdigest()[:12]}-{name}"
        if not path.exists():
            write_atomically(path, content)

    def save_outline(self, outline: Outline) -> None:
        write_atomically(self._outline, outline.model_dump_json().encode())

    def seen_from_here(self, path: Path) -> str:
        """Return a relative path, which still holds when the whole project is moved."""
        return relative_path(path, self.path.resolve())

    def origin(self) -> Path | None:
        """Return the study file or script that the folder was last run from, if that is known."""
        with suppress(OSError):
            if text := self._origin.read_bytes():
                return (self.path / os.fsdecode(text)).resolve()
        return None

    def save_origin(self, origin: Path | None) -> None:
        write_atomically(self._origin, os.fsencode(self.seen_from_here(origin)) if origin else b"")

    def outline(self) -> Outline:
        if not self.is_ours():
            near = [*self.path.glob(f"*/{MARKER}"), *Path("results").glob(f"*/{MARKER}")]
            raise InputError(
                unknown("result folder", str(self.path), sorted({str(m.parent) for m in near}))
            )
        try:
            return Outline.model_validate(json.loads(self._outline.read_bytes()))
        except (OSError, ValueError):
            raise InputError(
                f"{self._outline} is missing or damaged; run the study again to restore it"
            ) from None

    def runs(self) -> list[RunRecord]:
        return self._read_list(self._provenance)

    def save_run(self, record: RunRecord) -> None:
        earlier = [run for run in self.runs() if run["run"] != record["run"]]
        self._write_json(self._provenance, [*earlier, record])

    def save_outputs(self, outputs: Iterable[tuple[str, bytes]]) -> None:
        """Write files by relative path, and remove those of ours that are now out of date."""
        earlier, written = set(self._read_list(self._outputs)), set()
        self._stamp.unlink(missing_ok=True)
        try:
            for name, content in outputs:
                written.add(name)
                write_atomically(self.path / name, content)
        except KeyboardInterrupt:
            self._write_json(self._outputs, sorted(earlier | written))
            raise
        for pattern in ("report.html", "tables/*", "figures/*"):
            for path in self.path.glob(pattern):
                if path.relative_to(self.path).as_posix() in earlier - written:
                    path.unlink(missing_ok=True)
        self._write_json(self._outputs, sorted(written))

    def _state(self, options: Any) -> bytes:
        """Changes with anything that the outputs are made from, and when one of them is lost."""
        inputs = [self._outline, *sorted(self.study.rglob("*.*"))]
        texts = [hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs if path.is_file()]
        names = sorted(
            path.name for path in [*self.path.glob("store/parts/*"), *self.drawings.glob("*")]
        )
        present = [(self.path / name).exists() for name in self._read_list(self._outputs)]
        return digest([texts, names, present, options]).encode()

    def outputs_are_current(self, options: Any) -> bool:
        return self._stamp.exists() and self._stamp.read_bytes() == self._state(options)

    def mark_outputs_current(self, options: Any) -> None:
        write_atomically(self._stamp, self._state(options))

    def _read_list(self, path: Path) -> list[Any]:
        try:
            return list(json.loads(path.read_bytes()))
        except FileNotFoundError:
            return []
        except (ValueError, TypeError):
            self._on_damage(path)
            return []

    def _write_json(self, path: Path, value: Any) -> None:
        write_atomically(path, f"{json.dumps(value, indent=1)}\n".encode())
