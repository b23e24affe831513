"""Loading a result folder's copy of its study, in a temporary folder that the code may write to.

The folder keeps no data file that the code opened by itself. Each is looked for where the study was
run and in the working folder, and linked in where the code will look for it.
"""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path, PurePosixPath

from simstudy.errors import InputError
from simstudy.model.fingerprints import file_fingerprint, text_checksum
from simstudy.model.manifest import STUDY_FILE, History, Manifest
from simstudy.store.compatibility import MergeSource, incompatibilities
from simstudy.store.folder import Folder
from simstudy.studyfile.loader import open_study
from simstudy.studyfile.study import Study
from simstudy.terminal import Say
from simstudy.usercode.other_files import matches, pattern_fingerprint

_SETTINGS = ("replications", "measures", "timeout")


@contextmanager
def archived_study(
    folder: Folder, stored: Manifest, problems: list[str], notes: list[str], say: Say
) -> Iterator[Study | None]:
    """Yield the folder's study, or None if it did not make the rows. Adds to the two lists."""
    copies, history = folder.study_copies(), stored.history
    for name, checksum in history.checksums.items():
        if name not in copies or text_checksum(copies[name]) != checksum:
            state = "has changed since the run" if name in copies else "is missing"
            problems.append(f"study/{name} {state}.")
    found = _files_that_were_read(folder, history, problems, notes)
    files = {name: path.resolve() for name, path in found}
    with tempfile.TemporaryDirectory(prefix="simstudy-", ignore_cleanup_errors=True) as scratch:
        # The code may have opened ../data/x.csv, which must stay inside too.
        depth = max((PurePosixPath(name).parts.count("..") for name in files), default=0)
        working = Path(scratch, *["up"] * depth).resolve()
        home = working / history.started_above.replace("..", "up").lstrip("/")
        for name, content in copies.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)
        _link(files, home)
        try:
            with chdir(working):  # The code may read its files as it is imported.
                study = open_study(home / STUDY_FILE, say)
        except InputError as error:
            problems.append(f"The study does not load: {str(error).replace(str(home), 'study')}")
            yield None
            return
        differences = list(_differences(study.manifest, stored))
        problems += differences
        yield None if differences else study


def _files_that_were_read(
    folder: Folder, history: History, problems: list[str], notes: list[str]
) -> Iterator[tuple[str, Path]]:
    """Yield the name and present path of each file that the code used, if it is found unchanged."""
    homes = [folder.study, folder.path / history.study_folder, Path.cwd()]
    lacking = []
    for name, then in history.files.items():
        scripts = (folder.store / "scripts").glob(f"*-{glob.escape(PurePosixPath(name).name)}")
        found = [path for path in (*(home / name for home in homes), *scripts) if path.is_file()]
        # The archived copy is the one that a rerun would use, so no other may stand in for it.
        found = found[:1] if found[:1] == [folder.study / name] else found
        if same := next((path for path in found if file_fingerprint(path) == then), None):
            yield name, same
        elif found == [folder.study / name]:
            problems.append(f"study/{name} has changed since the run.")
        else:
            lacking.append(name)
    for pattern, then in history.depends.items():
        if same := next((h for h in homes if pattern_fingerprint(h, pattern) == then), None):
            yield from ((name, same / name) for name in matches(same, pattern))
        else:
            lacking.append(pattern)
    if lacking:
        more = f" and {len(lacking) - 1:,} more" * (len(lacking) > 1)
        notes.append(
            f"The code uses {lacking[0]}{more}, which was not found as it was during the run. If "
            "rows fail for that, verify from a working folder that has it under that path."
        )


def _link(files: dict[str, Path], home: Path) -> None:
    """Link `files` into `home`, also with their leading folders cut off, as modules' copies are."""
    # On Windows, making a link takes a privilege.
    link = shutil.copyfile if sys.platform == "win32" else os.symlink
    names = {Path(os.path.normpath(name)).parts: path for name, path in files.items()}
    for cut in range(max(map(len, names), default=0)):
        for parts, path in names.items():
            target = home.joinpath(*parts[cut:])
            if parts[cut:] and not Path(*parts).anchor and not os.path.lexists(target):
                with suppress(OSError):  # A shorter path may lead through another file.
                    target.parent.mkdir(parents=True, exist_ok=True)
                    link(path, target)


def _differences(archived: Manifest, stored: Manifest) -> Iterator[str]:
    ours, theirs = MergeSource("study/", archived), MergeSource("the stored rows", stored)
    found = [*incompatibilities(ours, theirs)] or [*incompatibilities(theirs, ours)]
    found += [
        f"`{name}` differs between study/ and the stored rows"
        for name in _SETTINGS
        if getattr(archived, name) != getattr(stored, name)
    ]
    if not found and list(ours.entries) != list(theirs.entries):
        found.append("the order of the grid or the methods differs from that of the stored rows")
    return (f"The study is not the one that was run: {line}." for line in found)
