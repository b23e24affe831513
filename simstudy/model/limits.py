"""Limits on input, far above real use. docs/study-files.md states them."""

from pathlib import Path

from simstudy.errors import InputError

STUDY_BYTES = 2**20
NESTING = 24
VALUES = 100_000
SCENARIOS = 100_000
METHODS = 1_000
ROWS = 1_000_000_000
NUMBERS = 10_000_000_000
# A cell is summarised in memory.
REPLICATIONS = 50_000_000
ESTIMATE_BYTES = 64 * 2**20
GIVEN_BYTES = 100 * 2**20
REFERENCE_BYTES = 20 * 2**20
REPLICATION_BYTES = 16 * 2**30


def check_size(rows: int, width: int) -> None:
    """Refuse a study of too many `rows`, or too many numbers if each row has `width` of them."""
    if rows > ROWS:
        raise InputError(f"this makes {rows:,} rows; the limit is {ROWS:,}")
    if rows * width > NUMBERS:
        raise InputError(
            f"this makes {rows:,} rows of {width:,} numbers; the limit is {NUMBERS:,} numbers"
        )


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return content
