"""Sources read from a user's files. A run works on its own copies, so each is parsed once."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import isqrt
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from simstudy.errors import unknown
from simstudy.experiment import builtin
from simstudy.numeric import Array, Rng, Size
from simstudy.spreadsheet import Row, heading, is_blank, looks_numeric, read_sheet

MAX_PIXELS = 50_000_000
_FAULTY = re.compile(r"[-+]?inf(inity)?|#.+[!?]|[\W\d]*\d[\W\d]*", re.IGNORECASE)


def _find_data(rows: list[Row]) -> tuple[list[str], int] | None:
    """The header is the last row above the numbers. With none, columns are called 1, 2, ..."""
    for start, ((line, cells), (_, below)) in enumerate(pairwise(rows[:50])):
        header = rows[start - 1][1] if start else []
        if not _is_data(cells, header, below):
            continue
        if start:
            return (header, start) if len(header) >= len(cells) or len(header) > 1 else None
        if all(len(row) == 1 and re.fullmatch(r"-?\d+(,\d+)?", row[0]) for _, row in rows) and (
            any("," in row[0] for _, row in rows)
        ):
            raise ValueError(
                f"line {line} may be two columns, or have a decimal comma; add a header"
            )
        return [str(number) for number in range(1, len(cells) + 1)], 0
    return None


def _is_data(cells: list[str], above: list[str], below: list[str]) -> bool:
    """A row with a faulty value must not pass for the header, or it would be dropped unseen."""
    places = [i for i, cell in enumerate(below[: len(cells)]) if looks_numeric(cell)]
    filled = [cells[i] for i in places if cells[i]]
    numbers = list(filter(looks_numeric, filled))
    words = [c for c in filled if not (c in numbers or is_blank(c) or _FAULTY.fullmatch(c))]
    if not (words and numbers):
        return bool(filled) and not words
    # A header may hold a year or the like beside its words.
    has_header = all(i < len(above) and above[i] for i in places)
    return has_header or not all(map(str.isdigit, numbers))


@lru_cache(maxsize=16)
def _columns(file: Path, wanted: tuple[str, ...] | None) -> Array:
    sheet = read_sheet(Path(file.name), file.read_bytes(), _find_data, "two rows of numbers")
    headings = list(map(heading, sheet.header))
    for name in wanted or ():
        if headings.count(heading(name)) != 1:
            twice = f"the column '{name}' is there twice"
            raise ValueError(
                twice if heading(name) in headings else unknown("column", name, sheet.header)
            )
    if wanted:
        chosen = [headings.index(heading(name)) for name in wanted]
    else:
        # A column with no heading holds row numbers, as R and pandas write them.
        named = (index for index, name in enumerate(headings) if name)
        chosen = [i for i in named if any(looks_numeric(cells[i]) for _, cells in sheet.rows)]
    return np.array(
        [[float(sheet.number(line, cells[i])) for i in chosen] for line, cells in sheet.rows]
    )


def _check_csv(
    file: Path,
    columns: Sequence[str] | None,
    resample: bool,
    n_samples: int = 0,
    n_components: int = 0,
) -> None:
    n_rows, n_columns = _columns(file, tuple(columns) if columns else None).shape
    if not n_columns or (not resample and (n_samples > n_rows or n_components > n_columns)):
        raise ValueError(
            f"the file has {n_rows} rows of {n_columns} numeric columns, "
            f"and {n_samples} of {n_components} are asked for"
        )


@builtin(revision=1, check=_check_csv)
def csv(
    rng: Rng, size: Size, file: Path, columns: Sequence[str] | None = None, resample: bool = True
) -> Array:
    """A CSV file's numeric columns in turn, each resampled by itself, or else taken in order."""
    table = _columns(file, tuple(columns) if columns else None)
    if not resample:
        return table[: size[0], : size[1]].copy()
    return np.asarray(
        table[rng.integers(len(table), size=size), np.arange(size[1]) % table.shape[1]]
    )


@lru_cache(maxsize=64)
def _picture(file: Path, side: int) -> Array:
    try:
        with Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{file.name} has more than the limit of {MAX_PIXELS:,} pixels")
            grey = (ImageOps.exif_transpose(image) or image).convert("F")
    except (OSError, Image.DecompressionBombError):
        raise ValueError(f"{file.name} is not an image that can be read") from None
    return np.array(ImageOps.fit(grey, (side, side)), dtype=float).reshape(-1)


def _check_images(files: Sequence[Path], n_samples: int = 1, n_components: int = 0) -> None:
    if (side := isqrt(n_samples)) ** 2 != n_samples:
        raise ValueError(f"n_samples is the number of pixels, so a square such as {side**2}")
    if n_components > len(files):
        raise ValueError(f"{n_components} components need as many pictures, not {len(files)}")
    for file in files:
        _picture(file, side)


@builtin(revision=1, check=_check_images)
def images(rng: Rng, size: Size, files: Sequence[Path]) -> Array:
    """Pictures in grey, one to a column, cropped to a square and scaled to n_samples pixels."""
    return np.column_stack([_picture(file, isqrt(size[0])) for file in files[: size[1]]])
