"""Telling a user's own files from those that are installed."""

import site
import sysconfig
from functools import cache
from pathlib import Path


@cache
def _installed() -> list[Path]:
    folders = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        str(Path(__file__).parents[1]),
    ]
    return [Path(folder).resolve() for folder in folders]


def is_installed(real: Path) -> bool:
    """Whether a resolved path belongs to Python, to a package or to us."""
    inside = any(real.is_relative_to(folder) for folder in _installed())
    return inside or not {"site-packages", "dist-packages"}.isdisjoint(real.parts)


def is_local(path: str | None) -> bool:
    """Whether a module's file is the user's own, as opposed to installed."""
    if not path or "site-packages" in path:
        return False
    return Path(path).exists() and not is_installed(Path(path).resolve())
