"""Pictures as sources. A run works on its own copies, so each is read once."""

from collections.abc import Sequence
from functools import lru_cache
from math import isqrt
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from simstudy.functions import builtin
from simstudy.numeric import Array, Rng, Size

MAX_PIXELS = 50_000_000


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
