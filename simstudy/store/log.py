"""The log of what a study's code prints."""

from contextlib import suppress
from pathlib import Path

MAX_LOG_BYTES = 2**20


def append_to_log(path: Path, text: str) -> None:
    """Add `text`. A full log becomes the one earlier log that is kept."""
    with suppress(OSError):  # No row may depend on the log.
        path.parent.mkdir(exist_ok=True)
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".earlier.log"))
        with path.open("ab") as file:
            file.write(text.encode(errors="backslashreplace"))
