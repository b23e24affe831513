"""Seeing which files and packages a study's code uses, through Python's audit events."""

import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from stat import S_ISREG
from types import FrameType
from typing import Any

from simstudy.model.usage import (
    ANY_MODULE,
    CHANGED,
    PACKAGE,
    READ,
    WRITTEN,
    News,
    file_fingerprint,
    relative_path,
)
from simstudy.usercode.places import is_installed
from simstudy.usercode.program import Program

_WRITING = os.O_WRONLY | os.O_RDWR
_SYSTEM = (
    "/bin/",
    "/dev/",
    "/etc/",
    "/lib/",
    "/proc/",
    "/run/",
    "/sys/",
    "/usr/bin/",
    "/usr/lib/",
    "/usr/share/",
)
# A file system dates a file by a clock that lags this much at most.
CLOCK_LAG_NS = 20_000_000
MAX_WRITTEN = 1000


@dataclass
class _Seen:
    stamp: tuple[int, int]
    fingerprint: str
    readers: set[str] = field(default_factory=set)
    has_just_changed: bool = False


class Watcher:
    def __init__(self, program: Program, scratch: Path, tell: Callable[[News], None]) -> None:
        self._modules = program.code.modules
        self._home = Path(program.study_folder)
        self._tell = tell
        self._ignored = {str(source.path.resolve()) for source in self._modules.values()}
        """The study's own modules, and the files and folders that the code has made."""
        self._ignored |= {str(scratch.resolve()), str(Path(sys.executable).resolve())}
        self._seen: dict[str, _Seen] = {}
        self._is_busy, self._n_written, self._spawned_at = False, 0, float("inf")
        self._modules_seen: set[str] = set()

    def listeners(self) -> dict[str, Callable[..., None]]:
        heard: dict[str, Callable[..., None]] = {
            "open": self._open,
            "sqlite3.connect": lambda path: self._use(path),
            "ctypes.dlopen": lambda path: self._use(path),
            "os.mkdir": lambda path, *_: None if Path(path).exists() else self._own(path),
            "os.rename": lambda _, path, *__: self._own(path),
            "os.system": self._spawn,
            "os.posix_spawn": lambda _, arguments, __: self._spawn(arguments),
            "subprocess.Popen": lambda _, arguments, folder, __: self._spawn(arguments, folder),
        }
        return {event: self._guarded(listener) for event, listener in heard.items()}

    def _guarded(self, listener: Callable[..., None]) -> Callable[..., None]:
        def guarded(*arguments: Any) -> None:
            if self._is_busy:  # Hashing a file opens it too.
                return
            self._is_busy = True
            try:
                # The code's own call will say what is wrong with its path.
                with suppress(OSError, TypeError, ValueError):
                    listener(*arguments)
            finally:
                self._is_busy = False

        return guarded

    def _open(self, path: Any, _: object, flags: int) -> None:
        name = os.fsdecode(path)
        if "__pycache__" in name:
            if name.endswith(".pyc"):
                self._use(source_from_cache(name))
        elif flags & _WRITING:
            self._own(name)
        else:
            self._use(name, may_be_output=True)

    def _spawn(self, command: Any, folder: Any = None) -> None:
        self._spawned_at = time.time_ns() - CLOCK_LAG_NS
        for word in dict.fromkeys(_words(command)):
            with suppress(OSError, ValueError):
                self._use(Path(os.fsdecode(folder or "."), word).expanduser())

    def _watched(self, path: Any) -> Path | None:
        if "site-packages" in (name := os.fsdecode(path)):
            return None
        real = Path(name).resolve()
        is_system = str(real).startswith(_SYSTEM) or ".cache" in real.parts
        if is_installed(real) or (is_system and not real.is_relative_to(self._home)):
            return None
        return real if self._ignored.isdisjoint(map(str, [real, *real.parents])) else None

    def _own(self, path: Any) -> None:
        if real := self._watched(path):
            self._ignored.add(str(real))
            self._n_written += 1
            if self._n_written < MAX_WRITTEN or str(real) in self._seen:
                self._tell((WRITTEN, relative_path(real, self._home), "", ""))

    def _use(self, path: Any, *, may_be_output: bool = False) -> None:
        if (real := self._watched(path)) is None or not S_ISREG((status := real.stat()).st_mode):
            return
        stamp, seen = (status.st_mtime_ns, status.st_size), self._seen.get(str(real))
        has_changed = seen is not None and seen.stamp != stamp
        # No event shows what another program or compiled code writes.
        is_output = may_be_output and status.st_mtime_ns >= self._spawned_at
        if is_output or (seen and has_changed and seen.has_just_changed):
            self._own(real)
            return
        if seen is None:
            seen = self._seen[str(real)] = _Seen(stamp, file_fingerprint(real) or CHANGED)
        elif has_changed and file_fingerprint(real) != seen.fingerprint:
            seen.fingerprint, seen.readers = CHANGED, set()
        seen.stamp, seen.has_just_changed = stamp, has_changed
        for module in self._running_modules() - seen.readers:
            seen.readers.add(module)
            self._tell((READ, relative_path(real, self._home), seen.fingerprint, module))

    def _running_modules(self) -> set[str]:
        frame: FrameType | None = sys._getframe()
        names = set()
        while frame:
            names.add(frame.f_globals.get("__name__"))
            frame = frame.f_back
        return (self._modules.keys() & names) or {ANY_MODULE}

    def tell_packages(self) -> None:
        """Tell the version of each installed package that has been loaded since the last call."""
        loaded = {name for name in list(sys.modules) if "." not in name and name[0] != "_"}
        for name in loaded - self._modules_seen - sys.stdlib_module_names:
            members = getattr(sys.modules[name], "__dict__", {})
            if version := _version(name, members):
                self._tell((PACKAGE, name, version, ""))
        self._modules_seen = loaded


def _words(command: Any) -> Iterator[str]:
    """Yield each part of a command that may be a file's name, also from inside quoted code."""
    for argument in command if isinstance(command, list | tuple) else [command]:
        text = os.fsdecode(argument)
        yield text
        yield from re.findall(r"[^\s'\"=(),;<>|&]+", text[:10_000])
        with suppress(ValueError):
            yield from shlex.split(text[:10_000])


@cache
def _versions_in(folder: Path) -> dict[str, str]:
    """Return what is installed there. `importlib.metadata` would take a runner too long."""
    names = (path.stem.partition("-") for path in folder.glob("*.dist-info"))
    return {name.lower(): version for name, _, version in names}


def _version(name: str, members: dict[str, Any]) -> str | None:
    file = Path(members.get("__file__") or "")
    if name == "simstudy" or not file.name or not is_installed(file.resolve()):
        return None
    folder = file.parents[file.stem == "__init__"]
    if version := _versions_in(folder).get(name.lower()) or members.get("__version__"):
        return str(version)
    for record in folder.glob("*.dist-info/RECORD"):
        if re.search(rf"^{name}[/.]", record.read_text(errors="replace"), re.MULTILINE):
            return record.parent.stem.partition("-")[2]
    return None
