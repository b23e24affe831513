"""Where a result folder keeps the scripts that a study's code runs, so that the copy finds them."""

from pathlib import Path, PurePosixPath

from simstudy.model.fingerprints import relative_path
from simstudy.model.manifest import STUDY_FILE
from simstudy.usercode.importer import UserCode

# Other files are not copied, since the code may read passwords or private data.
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
