"""What a study's code was seen to use."""

import ast
import hashlib
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from simstudy.model.syntax import behaviour
from simstudy.model.values import digest

# A runner's news is one of these, a name, and two texts.
READ, WRITTEN, PACKAGE = range(3)
News = tuple[int, str, str, str]
ANY_MODULE = "*"
# This stands for the fingerprint of a file that changed while a runner was using it.
CHANGED = "changed"
HASHED_BYTES = 256 * 2**20


def relative_path(path: Path, start: Path) -> str:
    with suppress(ValueError):  # Windows has no path between two drives.
        path = Path(os.path.relpath(path, start))
    return path.as_posix()


def file_fingerprint(path: Path) -> str | None:
    """Hash a file, or return None if it cannot be read. A huge one goes by its size and date."""
    try:
        status = path.stat()
        if status.st_size > HASHED_BYTES:
            return digest([status.st_size, status.st_mtime_ns])
        if path.suffix == ".py":
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                return digest(behaviour(ast.parse(path.read_bytes())))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return None


class Machine(TypedDict):
    """What decides a result's bits, besides the study."""

    versions: dict[str, str]
    blas: list[str]
    cpu: str
    system: str


@dataclass
class Usage:
    machine: Machine | None = None
    files: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each file that was read or run, by its path from the study's folder."""
    readers: dict[str, set[str]] = field(default_factory=dict)
    """For each of those, the study's modules that were running then, or else ANY_MODULE."""
    written: set[str] = field(default_factory=set)
    packages: dict[str, str] = field(default_factory=dict)

    def take_in(self, news: News) -> None:
        kind, name, value, module = news
        if kind == PACKAGE:
            self.packages[name] = value
        elif kind == WRITTEN:
            self.written.add(name)
            self.files.pop(name, None)
        elif name not in self.written:
            self.files[name] = value if self.files.get(name, value) == value else CHANGED
            self.readers.setdefault(name, set()).add(module)

    def files_for(self, modules: frozenset[str]) -> dict[str, str]:
        """Return the files that code in these modules may have used, if only through a cache."""
        reach = {ANY_MODULE, *modules}
        return {k: v for k, v in self.files.items() if not reach.isdisjoint(self.readers[k])}
