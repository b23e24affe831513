"""Numbers as people write them, with either decimal mark and perhaps groups of thousands."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.numeric import Array

OTHER_MARK = {".": ",", ",": "."}
_BLANKS = {"", "na", "n/a", "nan", "#n/a", "-", "\u2013", "\u2014", "null"}
_SPACES = " '\u00a0\u2009\u202f\u2019"
# By the decimal mark. Python's and Arrow's engines read these alike.
_PATTERNS = {
    mark: (
        f"^[-+\u2212]?(([0-9]+|[1-9][0-9]?[0-9]?([{other}{_SPACES}][0-9][0-9][0-9])+)([{mark}][0-9]*)?"
        f"|[{mark}][0-9]+)([eE][-+]?[0-9][0-9]?[0-9]?|[{_SPACES}]?%)?$"
    )
    for mark, other in OTHER_MARK.items()
}


def _replacements(mark: str) -> dict[str, str]:
    """Return the replacements that turn a number with this decimal mark into a plain one."""
    return dict.fromkeys(OTHER_MARK[mark] + _SPACES, "") | {mark: ".", "\u2212": "-", "%": "e-2"}


def is_blank(text: str) -> bool:
    return text.casefold() in _BLANKS


def readings(text: str) -> dict[str, Decimal]:
    """Return the number under each decimal mark with which it is one."""
    marks = (mark for mark in OTHER_MARK if re.match(_PATTERNS[mark], text))
    return {mark: Decimal(text.translate(str.maketrans(_replacements(mark)))) for mark in marks}


def fit(cells: pa.ChunkedArray) -> dict[str, Array]:
    """Say of each cell, for each decimal mark, whether it is a number."""
    return {m: pc.match_substring_regex(cells, _PATTERNS[m]).to_numpy() for m in OTHER_MARK}


def converted(cells: pa.ChunkedArray, mark: str) -> Array:
    """Convert `cells`, which must all be numbers with the decimal `mark`, to floats."""
    for old, new in _replacements(mark).items():
        if old != new and any(
            old.encode() in bytes(each.buffers()[2] or b"") for each in cells.chunks
        ):
            cells = pc.replace_substring(cells, old, new)
    return np.asarray(pc.cast(pc.utf8_ltrim(cells, "+"), pa.float64()))
