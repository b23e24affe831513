"""Limits on input, far above real use. docs/study-files.md states them."""

from pathlib import Path

from simstudy.errors import InputError

STUDY_BYTES = 2**20
NESTING = 24
VALUES = 100_000
SCENARIOS = 100_000
METHODS = 1_000
ROWS = 50_000_000
GIVEN_BYTES = 100 * 2**20
REFERENCE_BYTES = 20 * 2**20
REPLICATION_BYTES = 16 * 2**30


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return content
