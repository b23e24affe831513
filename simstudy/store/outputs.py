"""Writing the *outputs*: the tables, figures and other files that are made from the rows.

store/outputs.json lists their checksums, and a *state*, which is a digest of all they were made
from.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simstudy import software
from simstudy.store.files import (
    FileContent,
    FileInUse,
    as_json,
    checksum_of,
    read_bytes,
    retried,
    write_atomically,
    write_if_different,
)
from simstudy.store.migrations.documents import upgraded_outputs

# Only these are ever removed, whatever the list says.
_REMOVABLE = ("tables/*", "figures/*")


class Output(NamedTuple):
    name: str
    """The file's path in the result folder."""
    content: FileContent
    stamp: str = ""
    """For a figure, a digest of what it shows, so that an unchanged one is not drawn again."""


def _checksum(path: Path) -> str | None:
    with suppress(OSError):
        return checksum_of(path)[:32]
    return None


class Outputs:
    def __init__(self, folder: Path, listing: Path, on_in_use: Callable[[str], None]) -> None:
        """`on_in_use` is given the name of each output that another program keeps from changing."""
        self._folder, self._listing, self._on_in_use = folder, listing, on_in_use
        self._state: Any = None
        self._files: dict[str, tuple[str | None, str]] = {}
        """The checksum and stamp of each output, by its name."""
        self.written_by: dict[str, str] = {}
        """The `software_and_cpu` that wrote the outputs, or nothing if that is unknown."""
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            listed = upgraded_outputs(json.loads(read_bytes(listing)))
            self._files = {name: (a, b) for name, (a, b) in listed["files"].items()}
            self._state, self.written_by = listed["state"], listed["written_by"]

    def are_whole(self, states: Iterable[str]) -> bool:
        """Whether the outputs were saved under one of `states`, and none has changed since."""
        return self._state in states and all(map(self._is_sound, self._files))

    @property
    def have_figures(self) -> bool:
        return any(stamp for _, stamp in self._files.values())

    def kept(self, name: str, stamp: str | None) -> bytes | None:
        """Return a file's content, if it is untouched and has the `stamp`, where one is given."""
        is_kept = name in self._files and stamp in (None, self._files[name][1])
        return read_bytes(self._folder / name) if is_kept and self._is_sound(name) else None

    def listed(self) -> dict[str, bool]:
        """Return whether each file is as it was written, by its path in the folder."""
        return {name: self._is_sound(name) for name in self._files}

    def _is_sound(self, name: str) -> bool:
        return _checksum(self._folder / name) == self._files[name][0]

    def save(self, outputs: Iterable[Output], state: str) -> None:
        """Write `outputs`, and remove our earlier tables and figures that are not among them."""
        written: dict[str, tuple[str | None, str]] = {}
        in_use: list[str] = []
        try:
            for name, content, stamp in outputs:
                path = self._folder / name
                try:
                    if stamp and isinstance(content, bytes):
                        write_if_different(path, content, waits=False)
                    else:
                        write_atomically(path, content, waits=False)
                    written[name] = _checksum(path), stamp
                except FileInUse:
                    in_use.append(name)
        except KeyboardInterrupt:
            self._list(None, self._files | written)
            raise
        stale = self._files.keys() - written.keys() - set(in_use)
        for path in (path for pattern in _REMOVABLE for path in self._folder.glob(pattern)):
            if (name := path.relative_to(self._folder).as_posix()) in stale:
                try:
                    retried(partial(path.unlink, missing_ok=True))
                except OSError:
                    in_use.append(name)
        # With no state, the next run writes or removes what is in use now.
        self._list(None if in_use else state, written | dict.fromkeys(in_use, (None, "")))
        for name in in_use:
            self._on_in_use(name)

    def _list(self, state: str | None, files: dict[str, tuple[str | None, str]]) -> None:
        listed = {"state": state, "written_by": software.software_and_cpu(), "files": files}
        write_atomically(self._listing, as_json(listed))
        self._state, self._files = state, files
