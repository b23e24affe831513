"""Telling a user's own files from those of packages and of the operating system."""

import os
import site
import sysconfig
import zoneinfo
from pathlib import Path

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
