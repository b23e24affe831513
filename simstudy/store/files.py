"""Writes that either happen whole or not at all."""

import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from simstudy.errors import RunError

TEMPORARY_PREFIX = ".simstudy-"


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # On a network file system, a full quota may show only here.
        temporary.replace(path)
    except OSError as error:
        raise RunError(
            f"cannot write {path}: {error.strerror}. What was stored before is safe; "
            "put that right, then run the same command again"
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def sync_folder(folder: Path) -> None:
    """Make new names durable. Not every file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
