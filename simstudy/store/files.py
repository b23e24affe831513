"""Writes that either happen whole or not at all, also beside other writers."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from simstudy.errors import RunError

TEMPORARY_PREFIX = ".simstudy-"
Content = bytes | Callable[[BinaryIO], None]
"""Bytes, or a function that writes them. It may be called more than once."""


def write_atomically(path: Path, content: Content) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        while not _try_to_write(path, content):
            pass
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}. What was stored before is safe; "
            "put that right, then run the same command again"
        ) from error


def _try_to_write(path: Path, content: Content) -> bool:
    """Return False if a run that was starting took the temporary file for a leftover."""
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
        temporary.replace(path)
    except OSError:
        if temporary.exists():
            raise
        return False
    finally:
        with suppress(OSError):
            temporary.unlink()
    return True


def write_if_different(path: Path, content: bytes) -> None:
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    write_atomically(path, content)


def as_json(value: Any) -> bytes:
    return f"{json.dumps(value, indent=1)}\n".encode()


def remove_temporaries(folder: Path) -> None:
    """Remove what killed writers have left. One that is still alive just writes its file again."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(TEMPORARY_PREFIX):
                with suppress(OSError):
                    Path(parent, name).unlink()


def sync_folder(folder: Path) -> None:
    """Make new names durable. Not every file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
