"""A result folder's layout, format version and lock. docs/results.md describes the format."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from simstudy.errors import InputError, unknown
from simstudy.model.fingerprints import relative_path
from simstudy.model.manifest import FORMAT, MARKER, STUDY_FILE, Derived, Manifest
from simstudy.store import files
from simstudy.store.files import as_json, read_bytes, write_atomically, write_if_different
from simstudy.store.heartbeats import Heartbeats
from simstudy.store.migrations.documents import upgraded_derived, upgraded_manifest
from simstudy.store.migrations.parts import PartUpgrade
from simstudy.store.outputs import Outputs
from simstudy.store.parts import Parts
from simstudy.store.provenance import REQUIREMENTS_HEADER, RunRecord, generation_of
from simstudy.store.runs import Runs, files_of_unended, with_findings

_LITTER = (".DS_Store", "lost+found")
# A complete drawing of each suffix has these bytes near its end.
_DRAWING_ENDS = {"png": b"IEND", "pdf": b"%%EOF"}


class Folder:
    def __init__(self, path: str | Path, say: Callable[[str], None]) -> None:
        self.path = Path(path).expanduser()
        self.study = self.path / "study"
        self.logs = self.path / "logs"
        self.output_log = self.logs / "output.log"
        self.store = self.path / "store"
        self.runs = Runs(self.store / "runs", self.path / "provenance.json", self._on_damage)
        self.parts = Parts(self.store / "parts", self._on_damage, self._part_upgrade)
        self.heartbeats = Heartbeats(self.store / "heartbeats")
        self.submission = self.store / "submission"
        self._manifest = self.store / "outline.json"
        self._derived = self.store / "derived.json"
        self._origin = self.store / "origin"
        self._say = say
        self._is_writing = False
        self._damaged: set[Path] = set()
        self.stale_outputs: list[str] = []
        """The outputs that the last writing had to leave, since another program held them."""

    def size(self) -> int:
        """Return the total bytes of the folder's files."""
        total = 0
        for path in self.path.rglob("*"):
            with suppress(OSError):  # A run may just have removed it.
                total += path.stat().st_size
        return total

    def outputs(self) -> Outputs:
        return Outputs(self.path, self.store / "outputs.json", self.stale_outputs.append)

    def is_ours(self) -> bool:
        """Whether the folder holds simstudy's results. One of a newer format raises InputError."""
        return self._format() is not None or self.has_study

    @property
    def has_study(self) -> bool:
        return self._manifest.is_file() and self.study.is_dir()

    def _format(self) -> int | None:
        """Return the marker's number, or None if it is lost or damaged."""
        try:
            found = int(json.loads(read_bytes(self.path / MARKER))["format"])
        except (OSError, ValueError, TypeError, KeyError):
            return None
        if found > FORMAT:
            raise InputError(
                f"{self.path} has format {found}, and this simstudy reads up to format {FORMAT}; "
                "upgrade simstudy"
            )
        return found

    def refuse_if_foreign(self) -> None:
        try:
            if not self.path.exists():
                return
            # The folder is listed before its marker is read, since a shard may be making it now.
            names = [each.name for each in self.path.iterdir()] if self.path.is_dir() else ["file"]
        except OSError as error:
            raise self._unusable(error) from None
        names = [n for n in names if n not in _LITTER and not n.startswith(files.TEMPORARY_PREFIX)]
        if names and not self.is_ours():
            raise InputError(
                f"{self.path} is in use, and is not a simstudy result folder; "
                "choose another with --out"
            )

    @contextmanager
    def writing(self, *, is_alone: bool) -> Iterator[None]:
        """Make, migrate or repair the folder. `is_alone` locks it against other such writers."""
        with ExitStack() as stack:
            self.refuse_if_foreign()
            try:
                self.path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise self._unusable(error) from None
            self.refuse_if_read_only()
            if not self.is_ours():
                self._mark()
            if is_alone:
                self._lock(stack)
            self._is_writing = True
            stack.callback(setattr, self, "_is_writing", False)
            # Earlier releases refuse a folder with this mark, so they never see half a migration.
            self._mark()
            files.remove_temporaries(self.path)
            if is_alone:
                self.heartbeats.clear()
            self.runs.restore()
            self._upgrade_parts()
            yield

    def _unusable(self, error: OSError) -> InputError:
        return InputError(f"cannot use the folder {self.path}: {error.strerror}")

    def refuse_if_read_only(self) -> None:
        if not os.access(self.path, os.W_OK):
            raise InputError(
                f"{self.path} is read-only. Work on a copy; `simstudy.load` reads it as it is"
            )

    def _mark(self) -> None:
        write_if_different(self.path / MARKER, as_json({"format": FORMAT}))

    def _lock(self, stack: ExitStack) -> None:
        """Lock the folder if its file system can. The lock only saves repeated work."""
        # A marker file in its place would outlive a kill.
        lock = FileLock(self.store / "lock", timeout=0, fallback_to_soft=False)
        try:
            stack.enter_context(lock)
        except Timeout:
            raise InputError(f"another run is using {self.path}; wait for it, or stop it") from None
        except (OSError, NotImplementedError):
            pass

    def _part_upgrade(self) -> PartUpgrade:
        with suppress(InputError):
            return PartUpgrade(self.runs.read(), self.manifest())
        return PartUpgrade(self.runs.read(), None)

    def _upgrade_parts(self) -> None:
        """Store old parts anew. Readers take all formats and drop repeats, so a kill is safe."""
        for part in self.parts.scan(lambda part: [part] if part.is_old else []):
            with suppress(OSError):  # Another shard has upgraded and removed it.
                self.parts.add_upgraded(part)
                files.sync_folder(self.parts.folder)
                part.path.unlink()

    def _on_damage(self, path: Path) -> None:
        if not self._is_writing:
            if path not in self._damaged:
                self._say(f"{path} is damaged and left out; `run` makes up for what is missing.")
            self._damaged.add(path)
            return
        aside = self.store / "damaged" / path.name
        aside.parent.mkdir(parents=True, exist_ok=True)
        where = f"set aside in {aside.parent}"
        try:
            path.replace(aside)
        except FileNotFoundError:  # Another shard has moved it.
            pass
        except OSError:
            where = "it is in use, and left out"
        self._say(f"{path.name} is damaged; {where}. What is lost is redone.")

    def save_study(self, text: str, copies: Mapping[str, bytes]) -> None:
        """Store the study file's `text` beside `copies` of all that it names.

        A copy that is replaced goes to store/earlier, under the id of the last run that used it.
        """
        for name, content in {**copies, STUDY_FILE: text.encode()}.items():
            path = self.study / name
            if path.is_file() and (before := read_bytes(path)) != content:
                last_run = ["0", *(run["id"] for run in self.runs.read())][-1]
                write_atomically(self.store / "earlier" / last_run / name, before)
            write_if_different(path, content)

    def study_copies(self) -> dict[str, bytes]:
        """Return the study file and all that it names, by relative path."""
        paths = sorted(path for path in self.study.rglob("[!.]*") if path.is_file())
        copies = {path.relative_to(self.study).as_posix(): read_bytes(path) for path in paths}
        return {
            name: content
            for name, content in copies.items()
            if not content.startswith(REQUIREMENTS_HEADER)
        }

    def copy_at(self, run: str, name: str) -> Path:
        """Return the file that holds `name` of the study's copies as it was during a run."""
        versions = sorted(
            (generation_of(each.name), each / name) for each in (self.store / "earlier").glob("*-*")
        )
        later = (path for until, path in versions if until >= generation_of(run) and path.exists())
        return next(later, self.study / name)

    def save_script(self, name: str, content: bytes, places: Iterable[str]) -> None:
        """Keep a script or module that the code found by itself, also at `places` in `study`."""
        for place in places:
            write_if_different(self.study / place, content)
        checksum = hashlib.sha256(content).hexdigest()[:12]
        write_if_different(self.store / "scripts" / f"{checksum}-{name}", content)

    def drawing(self, key: str) -> dict[str, bytes]:
        """Return a kept drawing's files by suffix, or nothing unless all are whole."""
        found = {}
        for suffix, end in _DRAWING_ENDS.items():
            with suppress(OSError):
                if end in (content := read_bytes(self._drawing_path(key, suffix)))[-8:]:
                    found[suffix] = content
        return found if len(found) == len(_DRAWING_ENDS) else {}

    def save_drawing(self, key: str, contents: Mapping[str, bytes]) -> None:
        for suffix, content in contents.items():
            write_atomically(self._drawing_path(key, suffix), content)

    def _drawing_path(self, key: str, suffix: str) -> Path:
        return self.store / "drawings" / f"{key}.{suffix}"

    def derived(self) -> Derived:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            return Derived.model_validate(upgraded_derived(json.loads(read_bytes(self._derived))))
        return Derived()

    def save_derived(self, derived: Derived) -> None:
        if derived != self.derived():
            write_atomically(self._derived, derived.model_dump_json().encode())

    def save_manifest(self, manifest: Manifest) -> None:
        write_if_different(self._manifest, manifest.model_dump_json().encode())

    def seen_from_here(self, path: Path) -> str:
        """Return `path` relative to the folder, which holds even if the project is moved."""
        return relative_path(path, self.path.resolve())

    def origin(self) -> Path | None:
        """Return the study file or script that the folder was last run from, if that is known."""
        with suppress(OSError):
            if text := read_bytes(self._origin):
                return (self.path / os.fsdecode(text)).resolve()
        return None

    def save_origin(self, origin: Path | None) -> None:
        content = os.fsencode(self.seen_from_here(origin)) if origin else b""
        write_if_different(self._origin, content)

    def manifest_and_runs(self) -> tuple[Manifest, list[RunRecord]]:
        """Return the manifest, with all that the runs have found out, and the runs' records."""
        # A run saves the manifest before its record, so this order finds the newest run's.
        runs = self.runs.read() if self.is_ours() else []
        manifest = self.manifest()
        history = with_findings(manifest.history, runs)
        history = history.model_copy(update={"files": files_of_unended(runs) | history.files})
        return manifest.model_copy(update={"history": history}), runs

    def manifest(self) -> Manifest:
        if not self.is_ours():
            near = [*self.path.glob(f"*/{MARKER}"), *Path("results").glob(f"*/{MARKER}")]
            raise InputError(
                unknown("result folder", str(self.path), sorted({str(m.parent) for m in near}))
            )
        try:
            return Manifest.model_validate(
                upgraded_manifest(json.loads(read_bytes(self._manifest)))
            )
        except (FileNotFoundError, ValueError, AttributeError):
            raise InputError(
                f"{self._manifest} is missing or damaged; run the study again to restore it"
            ) from None
        except OSError as error:
            raise InputError(f"cannot read {self._manifest}: {error.strerror}") from None
