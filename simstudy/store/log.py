"""The logs of what a study's code and its jobs print."""

import os
from contextlib import suppress
from pathlib import Path

MAX_LOG_BYTES = 2**20
TAIL_BYTES, TAIL_LINES = 2000, 12


def append_to_log(path: Path, text: str) -> None:
    """Add `text`. A full log becomes the one earlier log that is kept."""
    with suppress(OSError):  # No row may depend on the log.
        path.parent.mkdir(exist_ok=True)
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".earlier.log"))
        with path.open("ab") as file:
            file.write(text.encode(errors="backslashreplace"))


def end_of_log(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").strip().splitlines()[-TAIL_LINES:]
    except OSError:
        return f"There is no {path}. The job never began, or its node cannot write there."
    return "\n  ".join([f"The end of {path}:", *(lines or ["(empty)"])])
