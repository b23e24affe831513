"""Reads and writes that happen whole or not at all, also beside other programs.

A file is written under a temporary name and then renamed. Two systems get in the way of that. On
NFS, reading a file that another node has just replaced fails with ESTALE. On Windows, a file cannot
be replaced while any program has it open, be that Excel, a virus scanner or `simstudy status`.
Both usually pass at once, so each read and each renaming is tried again for a moment.
"""

import errno
import filecmp
import hashlib
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from uuid import uuid4

from simstudy.errors import RunError

T = TypeVar("T")
TEMPORARY_PREFIX = ".simstudy-"
# With fewer tries, a virus scanner would outlast them. With more, each open output delays a run.
TRIES, PAUSE_SECONDS = 20, 0.05
FileContent = bytes | Callable[[BinaryIO], None]
"""Bytes, or a function that writes them. It may be called more than once."""


class FileInUse(RunError):
    """A file cannot be replaced, as when another program has it open."""


def is_transient(error: OSError) -> bool:
    """Whether the same operation may well succeed a moment later."""
    is_shared = sys.platform == "win32" and isinstance(error, PermissionError)
    return is_shared or error.errno in (errno.ESTALE, errno.EBUSY)


def retried(operation: Callable[[], T]) -> T:
    """Call `operation`, and again while it fails for a transient reason, up to TRIES times."""
    for _ in range(TRIES - 1):
        try:
            return operation()
        except OSError as error:
            if not is_transient(error):
                raise
        time.sleep(PAUSE_SECONDS)
    return operation()


def read_bytes(path: Path) -> bytes:
    return retried(path.read_bytes)


def write_atomically(path: Path, content: FileContent, *, waits: bool = True) -> None:
    """Write a file whole. If another program holds it, wait for that or else raise FileInUse."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        while not _try_to_write(path, content, waits=waits):
            pass
    except OSError as error:
        raise RunError(_cannot_write(path, error)) from error


def _cannot_write(path: Path, error: OSError) -> str:
    return (
        f"cannot write {path}: {error.strerror}. What was stored before is safe; "
        "put that right, then run the same command again"
    )


def _try_to_write(path: Path, content: FileContent, *, waits: bool) -> bool:
    """Write and rename a temporary file. Returns False if a starting run removed that meanwhile."""
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{uuid4().hex}")
    file = temporary.open("wb")
    try:
        with file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
            file.flush()
            os.fsync(file.fileno())  # On a network file system, a full quota may show only here.
        _replace(temporary, path, waits=waits)
    except OSError:
        if temporary.exists():
            raise
        return False
    finally:
        with suppress(OSError):
            temporary.unlink()
    return True


def _replace(temporary: Path, path: Path, *, waits: bool) -> None:
    is_announced = False
    while True:
        try:
            retried(lambda: temporary.replace(path))
            return
        except OSError as error:
            if not (is_transient(error) or isinstance(error, PermissionError)):
                raise
            with suppress(OSError):
                if filecmp.cmp(temporary, path, shallow=False):
                    return
            is_read_only = path.exists() and not os.access(path, os.W_OK)
            if not waits or is_read_only or not is_transient(error):
                raise FileInUse(_cannot_write(path, error)) from error
        if not is_announced:
            logging.getLogger("simstudy").warning("Waiting for another program to close %s.", path)
            is_announced = True


def write_if_different(path: Path, content: bytes, *, waits: bool = True) -> None:
    with suppress(OSError):
        if read_bytes(path) == content:
            return
    write_atomically(path, content, waits=waits)


def checksum_of(path: Path) -> str:
    """Return a file's SHA-256."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return retried(read)


def as_json(value: Any) -> bytes:
    return f"{json.dumps(value, indent=1)}\n".encode()


def remove_temporaries(folder: Path) -> None:
    """Remove the temporary files of killed writers. A live writer just writes its file again."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(TEMPORARY_PREFIX):
                with suppress(OSError):
                    Path(parent, name).unlink()


def sync_folder(folder: Path) -> None:
    """Flush a folder's new names to the disk, if its file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
