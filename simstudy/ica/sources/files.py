"""Tables and pictures as sources. A run works on its own copies of them, so each is read once."""

from collections.abc import Sequence
from functools import lru_cache
from math import isqrt
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field

from simstudy.functions import builtin
from simstudy.numeric import Array, Rng, Size

_NAMED = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "point": "."}
LOOKED_AT = 10_000
MAX_PIXELS = 50_000_000
Separator = Literal[",", ";", "\t", "|", " ", "comma", "semicolon", "tab", "space"]
DecimalMark = Literal[".", ",", "point", "comma"]
Header = bool | Annotated[int, Field(ge=0)]


@lru_cache(maxsize=16, typed=True)
def _read(
    file: Path,
    columns: tuple[str, ...],
    separator: str | None,
    decimal: str | None,
    header: Header | None,
    sheet: str | None,
) -> tuple[Array, str]:
    from simstudy.spreadsheet.data import read_data  # Most studies need none of its libraries.

    separator, decimal = (_NAMED.get(name or "", name) for name in (separator, decimal))
    return read_data(file, columns, header, separator=separator, decimal=decimal, sheet=sheet)


def _table(file: Path, columns: Sequence[str] | None, **given: Any) -> tuple[Array, str]:
    layout = (given[name] for name in ("separator", "decimal", "header", "sheet"))
    return _read(file, tuple(columns or ()), *layout)


def _check(resample: bool, n_samples: int = 0, n_components: int = 0, **given: Any) -> None:
    table, note = _table(**given)
    if not resample and (n_samples > len(table) or n_components > table.shape[1]):
        raise ValueError(
            f"the file has {len(table)} rows of {table.shape[1]} numeric columns, "
            f"and {n_samples} of {n_components} are asked for. {note}"
        )


def _has_order_in_time(table: Array) -> bool:
    """Whether some column goes with its own last value by far more than chance allows."""
    centred = table[:LOOKED_AT] - table[:LOOKED_AT].mean(axis=0)
    lagged, squares = (centred[1:] * centred[:-1]).sum(axis=0), (centred * centred).sum(axis=0)
    return bool((abs(lagged) > 4 / np.sqrt(len(centred)) * squares).any())


def _note(resample: bool, **given: Any) -> str:
    table, note = _table(**given)
    if resample and _has_order_in_time(table):
        note += (
            " Its rows follow each other in time, and resampling destroys that order; give "
            "`resample: false` to keep it."
        )
    return note


@builtin(revision=3, check=_check, note=_note)
def csv(
    rng: Rng,
    size: Size,
    file: Path,
    columns: Sequence[str] | None = None,
    resample: bool = True,
    separator: Separator | None = None,
    decimal: DecimalMark | None = None,
    header: Header | None = None,
    sheet: str | None = None,
) -> Array:
    """The numeric columns of a CSV or xlsx file in turn, resampled or in a random window."""
    table, _ = _read(file, tuple(columns or ()), separator, decimal, header, sheet)
    if not resample:
        start = rng.integers(len(table) - size[0] + 1)
        return table[start : start + size[0], : size[1]].copy()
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
