"""The versions of installed packages, read from the names of their dist-info folders.

`importlib.metadata` opens a file for each, which would take a runner too long.
"""

import re
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.usercode.places import is_installed


class Package(NamedTuple):
    version: str
    distribution: tuple[str, str]
    """The name and version that pip knows it by, such as scikit_learn for sklearn."""


def _distributions_in(folder: Path) -> dict[str, tuple[str, Path]]:
    """Return the version and the dist-info folder of each, by its name in lower case."""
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
