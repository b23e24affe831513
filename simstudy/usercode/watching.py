"""Seeing which files and packages a study's code uses, through Python's audit events.

A file that the code reads or runs is an input, and its fingerprint is reported. A file that the
code writes, or that changes while it is being used again and again, is its own output, and is
ignored.
"""

import inspect
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from pathlib import Path
from stat import S_ISREG
from time import time_ns
from traceback import walk_stack
from typing import Any

from simstudy.model import usage
from simstudy.model.fingerprints import file_fingerprint, relative_path
from simstudy.usercode.installed import is_installed, is_system, package_of
from simstudy.usercode.program import Program

_WRITING = os.O_WRONLY | os.O_RDWR
# A file system dates a file by a clock that lags this much at most.
CLOCK_LAG_NS = 20_000_000
SECOND_NS = 10**9
MAX_WRITTEN = 1000


@dataclass
class _Seen:
    stamp: tuple[int, int]
    fingerprint: str
    """The fingerprint of the content that the code has used, or CHANGED if it used several."""
    latest: str
    """The file's fingerprint when it was last used."""
    readers: set[str] = field(default_factory=set)
    has_just_changed: bool = False
    is_racy: bool = False
    """Whether the file could still change within the same second, and so keep its `stamp`."""


def _latest_write_ns(modified_ns: int) -> int:
    """Return when a file with this date may last have been written. Lustre drops the fraction."""
    return modified_ns + (SECOND_NS - 1 if modified_ns % SECOND_NS == 0 else 0)


class Watcher:
    def __init__(
        self,
        program: Program,
        scratch: Path,
        tell: Callable[[usage.UsageEvent], None],
        wait: Callable[[float], None],
    ) -> None:
        """`wait` sleeps for some seconds that are not counted against the running fit."""
        self._wait, self._started_at = wait, time_ns()
        self._modules = program.code.modules
        self._home = Path(program.study_folder)
        self._tell = tell
        self._ignored = {str(source.path.resolve()) for source in self._modules.values()}
        """The study's own modules, and the files and folders that the code has made."""
        self._ignored |= {str(scratch.resolve()), str(Path(sys.executable).resolve())}
        self._seen: dict[str, _Seen] = {}
        self._is_busy, self._n_written, self._spawned_at = False, 0, math.inf
        self._modules_seen: set[str] = set()
        self.has_seen_writing = False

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
            self.has_seen_writing = True
            self._own(name)
        else:
            self._use(name, may_be_output=True)

    def _spawn(self, command: Any, folder: Any = None) -> None:
        if self._spawned_at == math.inf:
            self._wait_for_a_new_second()
        self._spawned_at = time_ns() - CLOCK_LAG_NS
        for word in dict.fromkeys(_words(command)):
            with suppress(OSError, ValueError):
                self._use(Path(os.fsdecode(folder or "."), word).expanduser())

    def _wait_for_a_new_second(self) -> None:
        """Wait if file dates are whole seconds, so that a new input is not taken for an output."""
        if self._home.is_dir() and self._home.stat().st_mtime_ns % SECOND_NS == 0:
            next_second = (self._started_at // SECOND_NS + 1) * SECOND_NS
            self._wait(max(next_second + CLOCK_LAG_NS - time_ns(), 0) / SECOND_NS)

    def _watched(self, path: Any) -> Path | None:
        if "site-packages" in (name := os.fsdecode(path)):
            return None
        real = Path(name).resolve()
        if is_installed(real) or (is_system(real) and not real.is_relative_to(self._home)):
            return None
        return real if self._ignored.isdisjoint(map(str, [real, *real.parents])) else None

    def _own(self, path: Any) -> None:
        if real := self._watched(path):
            self._ignored.add(str(real))
            self._n_written += 1
            if self._n_written < MAX_WRITTEN or str(real) in self._seen:
                self._tell((usage.WRITTEN, relative_path(real, self._home), "", ""))

    def _use(self, path: Any, *, may_be_output: bool = False) -> None:
        if (real := self._watched(path)) is None or not S_ISREG((status := real.stat()).st_mode):
            return
        stamp, seen = (status.st_mtime_ns, status.st_size), self._seen.get(str(real))
        written_by, now = _latest_write_ns(status.st_mtime_ns), time_ns() - CLOCK_LAG_NS
        # No event shows what another program or compiled code writes.
        if may_be_output and written_by >= self._spawned_at:
            self._own(real)
            return
        is_unchanged = seen and seen.stamp == stamp and not seen.is_racy
        latest = seen.latest if seen and is_unchanged else file_fingerprint(real) or usage.CHANGED
        seen = self._seen[str(real)] = seen or _Seen(stamp, latest, latest)
        has_changed = seen.stamp != stamp or latest != seen.latest
        if has_changed and seen.has_just_changed:
            self._own(real)
            return
        if has_changed and latest != seen.fingerprint:
            seen.fingerprint, seen.readers = usage.CHANGED, set()
        seen.stamp, seen.latest, seen.has_just_changed = stamp, latest, has_changed
        seen.is_racy = 0 <= written_by - now < 2 * SECOND_NS
        for module in self._running_modules() - seen.readers:
            seen.readers.add(module)
            self._tell((usage.READ, relative_path(real, self._home), seen.fingerprint, module))

    def _running_modules(self) -> set[str]:
        names = {frame.f_globals.get("__name__") for frame, _ in walk_stack(inspect.currentframe())}
        return (self._modules.keys() & names) or {usage.ANY_MODULE}

    def tell_packages(self) -> None:
        """Tell the version of each installed package that has been loaded since the last call."""
        loaded = {name for name in list(sys.modules) if "." not in name and name[0] != "_"}
        for name in loaded - self._modules_seen - sys.stdlib_module_names:
            if package := package_of(name, getattr(sys.modules[name], "__dict__", {})):
                self._tell((usage.PACKAGE, name, package.version, ""))
                self._tell((usage.DISTRIBUTION, *package.distribution, ""))
        self._modules_seen = loaded


def _words(command: Any) -> Iterator[str]:
    """Yield each part of a command that may be a file's name, also from inside quoted code."""
    for argument in command if isinstance(command, list | tuple) else [command]:
        text = os.fsdecode(argument)
        yield text
        yield from re.findall(r"[^\s'\"=(),;<>|&]+", text[:10_000])
        with suppress(ValueError):
            yield from shlex.split(text[:10_000])
