"""The files of a study besides its modules: those under `depends`, and scripts that it runs."""

import glob
import os
from pathlib import Path, PurePosixPath

from simstudy.model.fingerprints import file_fingerprint, relative_path
from simstudy.model.manifest import MARKER, STUDY_FILE
from simstudy.model.values import digest
from simstudy.usercode.importer import UserCode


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


# Only scripts are copied into a result folder, since other files may hold private data.
SCRIPT_SUFFIXES = (".py", ".r", ".jl", ".m", ".sh", ".do", ".sas", ".stan", ".c", ".cpp", ".f90")


def is_script(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in SCRIPT_SUFFIXES


def copy_paths(name: str, study_folder: Path, code: UserCode) -> list[str]:
    """Return the paths among the study's copies at which its code may look for the file `name`.

    The copies of all modules lie beside the study file. So a file is kept at its path from the
    study's folder, and at that from each module's folder. One that is under none has no place.
    """
    paths = (
        relative_path(study_folder / name, start.resolve())
        for start in (study_folder, *code.folders())
    )
    taken = {STUDY_FILE, *code.files, *code.copies(code.modules)}
    inside = (path for path in paths if not path.startswith("../") and not Path(path).anchor)
    return [path for path in dict.fromkeys(inside) if path not in taken]
