"""Telling installed packages and system files from a user's own, and the packages' versions."""

import os
import re
import site
import sys
import sysconfig
import zoneinfo
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

# Found at import, since the audit hook asks for these while any module may be half loaded.
_INSTALLED = [
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        *zoneinfo.TZPATH,
        str(Path(__file__).parents[1]),
    )
]
_LINUX = "/bin /dev /etc /lib /proc /run /sys /usr/bin /usr/lib /usr/share"
# The rest of ~/Library is watched, since iCloud Drive and Dropbox keep a user's data there.
_MACOS = (
    "/Applications /Library /System /opt/homebrew /private/etc /private/var/db /usr/local/Cellar "
    "~/Library/Caches ~/Library/Fonts ~/Library/Preferences ~/.matplotlib"
)
_WINDOWS = "${SystemRoot} ${ProgramFiles} ~/AppData/Local/matplotlib"
_SYSTEM = tuple(
    os.path.normcase(os.path.expanduser(os.path.expandvars(f"{folder}/")))  # noqa: PTH111
    for folder in f"{_LINUX} {_MACOS} {_WINDOWS}".split()
)


def is_installed(real: Path) -> bool:
    """Whether a resolved path belongs to Python, to a package or to us."""
    inside = any(real.is_relative_to(folder) for folder in _INSTALLED)
    return inside or not {"site-packages", "dist-packages"}.isdisjoint(real.parts)


def is_local(path: str | None) -> bool:
    """Whether a module's file is the user's own, as opposed to installed."""
    if not path or "site-packages" in path:
        return False
    return Path(path).exists() and not is_installed(Path(path).resolve())


def is_system(real: Path) -> bool:
    """Whether a resolved path is in a folder of the operating system's, or in a cache."""
    return os.path.normcase(real).startswith(_SYSTEM) or ".cache" in real.parts


class Package(NamedTuple):
    version: str
    distribution: tuple[str, str]
    """The name and version that pip knows it by, such as scikit_learn for sklearn."""


def _distributions_in(folder: Path) -> dict[str, tuple[str, Path]]:
    """Return each distribution's version and dist-info folder. importlib.metadata is too slow."""
    names = ((path, *path.stem.partition("-")) for path in folder.glob("*.dist-info"))
    return {name.lower(): (version, path) for path, name, _, version in names}


_cached_distributions_in = cache(_distributions_in)


def installed_versions() -> dict[str, str]:
    """Return the version of each distribution that this process would import from."""
    found = (_distributions_in(Path(folder)) for folder in reversed(sys.path))
    return {name: version for each in found for name, (version, _) in each.items()}


def package_of(name: str, members: dict[str, Any]) -> Package | None:
    """Describe a loaded top-level module with these `members`, if it belongs to a package."""
    file = Path(members.get("__file__") or "")
    if name == "simstudy" or not file.name or not is_installed(file.resolve()):
        return None
    folder = file.parents[file.stem == "__init__"]
    installed, stated = _cached_distributions_in(folder), members.get("__version__")
    if name.lower() in installed:
        version = installed[name.lower()][0]
        return Package(version, (name.lower(), version))
    # Most distributions are named like their module, and the others' lists of files are short.
    for owner in sorted(installed, key=lambda each: (folder / each).exists()):
        version, record = installed[owner][0], installed[owner][1] / "RECORD"
        files = record.read_text(errors="replace") if record.exists() else ""
        if re.search(rf"^{name}[/.]", files, re.MULTILINE):
            return Package(str(stated or version), (owner, version))
    return Package(str(stated), (name, str(stated))) if stated else None
