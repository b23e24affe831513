"""What a study's code was seen to use."""

import ast
import hashlib
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from simstudy.model.syntax import behaviour
from simstudy.model.values import digest, merged

# A runner's news is one of these, a name, and two texts.
READ, WRITTEN, PACKAGE, DISTRIBUTION = range(4)
UsageEvent = tuple[int, str, str, str]
ANY_MODULE = "*"
# This stands for the fingerprint of a file that changed while a runner was using it.
CHANGED = "changed"
HASHED_BYTES = 256 * 2**20
# A row lists up to this many files. With more it names its run, whose record lists them once, or
# else a study with a file for each replication would grow with the square of their number.
MOST_FILES_OF_A_ROW = 20
ALL_FILES_OF = "(all files of the run) "


def files_of(listed: Mapping[str, str], of_runs: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Return the files that a row has `listed`. `of_runs` has those of each run, by its id.

    A run whose record is lost stays as it is listed.
    """
    return merged(
        *(
            of_runs.get(name.removeprefix(ALL_FILES_OF), {name: mark})
            if name.startswith(ALL_FILES_OF)
            else {name: mark}
            for name, mark in listed.items()
        )
    )


def relative_path(path: Path, start: Path) -> str:
    with suppress(ValueError):  # Windows has no path between two drives.
        path = Path(os.path.relpath(path, start))
    return path.as_posix()


def text_checksum(content: bytes) -> str:
    """Hash a file's bytes, whichever line endings a checkout has given it."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:32]


def code_fingerprint(source: bytes) -> str:
    """Hash what a module does, which leaves its comments, docstrings and layout out."""
    with warnings.catch_warnings(action="ignore"):
        return digest(behaviour(ast.parse(source)))


def file_fingerprint(path: Path) -> str | None:
    """Hash a file, or return None if it cannot be read. A huge one goes by its size and date."""
    try:
        status = path.stat()
        if status.st_size > HASHED_BYTES:
            return digest([status.st_size, status.st_mtime_ns])
        if path.suffix == ".py":
            with suppress(SyntaxError, ValueError):
                return code_fingerprint(path.read_bytes())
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
    """The version of each installed package that was loaded, by the name that imports it."""
    distributions: dict[str, str] = field(default_factory=dict)
    """The same, by the name that pip installs it under."""

    def take_in(self, event: UsageEvent) -> None:
        kind, name, value, module = event
        if kind == PACKAGE:
            self.packages[name] = value
        elif kind == DISTRIBUTION:
            self.distributions[name] = value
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
