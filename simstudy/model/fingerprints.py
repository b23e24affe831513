"""Fingerprints of code and files: hashes that change when an edit could change a result.

Python source is hashed by its syntax tree, so comments, docstrings and layout do not count. Stored
rows hold these fingerprints, so a change to how they are made would redo every user's rows.
"""

import ast
import hashlib
import os
import warnings
from contextlib import suppress
from pathlib import Path

from simstudy.model.values import digest

# A larger file goes by its size and date, since hashing it would delay every run.
HASHED_BYTES = 256 * 2**20
# The fields that may be 0 or False in Python 3.11, where that is part of released fingerprints.
_COUNTS_WHEN_FALSE = ("level", "simple", "is_async", "value")


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def behaviour(node: object) -> object:
    """Return a syntax tree as plain data, without comments, docstrings and layout.

    Unlike `ast.dump` and `ast.unparse`, it gives the same on each version of Python.
    """
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        # Python 3.12 puts empty texts into some f-strings.
        return ["f", *(piece for piece in map(behaviour, node.values) if piece != "''")]
    if isinstance(node, ast.AST):
        # Later versions add fields, which are empty or 0 in code that earlier ones can read.
        fields = (
            (name, value)
            for name, value in ast.iter_fields(node)
            if name != "ctx" and (value or (value is not None and name in _COUNTS_WHEN_FALSE))
        )
        return [
            type(node).__name__,
            {name: kept for name, v in fields if (kept := behaviour(v)) != []},
        ]
    if isinstance(node, list):
        return [behaviour(item) for item in node if not _is_docstring(item)]
    return node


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


def text_checksum(content: bytes) -> str:
    """Hash a file's bytes, whichever line endings a checkout has given it."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:32]


def relative_path(path: Path, start: Path) -> str:
    """Return the name by which stored records know a file: its path from `start`, with slashes."""
    with suppress(ValueError):  # Windows has no path between two drives.
        path = Path(os.path.relpath(path, start))
    return path.as_posix()
