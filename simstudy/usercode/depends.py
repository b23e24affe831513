"""The files that a study declares under `depends`, since we cannot see its code read them."""

import glob
import os
from pathlib import Path

from simstudy.model.fingerprints import file_fingerprint, relative_path
from simstudy.model.manifest import MARKER
from simstudy.model.values import digest


def matches(folder: Path, pattern: str) -> list[str]:
    """Return the files that a name or pattern stands for, as paths from `folder`.

    A folder stands for all the files in it. Result folders are passed over, since they hold copies
    of the study's files, and change with every run.
    """
    pattern = os.path.expanduser(pattern.replace("\\", "/"))  # noqa: PTH111
    pattern = glob.escape(pattern) if (folder / pattern).exists() else pattern
    found = (folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    files = {file for path in found for file in (path.rglob("[!.]*") if path.is_dir() else [path])}
    below = {parent for file in files for parent in file.parents} - {folder, *folder.parents}
    passed = {each for each in below if each.name == "__pycache__" or (each / MARKER).exists()}
    kept = (file for file in files if file.is_file() and passed.isdisjoint(file.parents))
    return sorted(relative_path(file, folder) for file in kept)


def pattern_fingerprint(folder: Path, pattern: str) -> str:
    """Hash the names and contents of a pattern's files, so that a new or lost one counts too."""
    return digest({name: file_fingerprint(folder / name) for name in matches(folder, pattern)})
