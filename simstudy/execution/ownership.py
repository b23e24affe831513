"""Choosing a study's result folder, and refusing one that holds another study's results.

A folder notes its *origin*, the study file or script that it was last run from. That file may be
edited freely. A study from anywhere else must have cells in common with the stored one.
"""

import json
import sys
from pathlib import Path

from simstudy.errors import InputError
from simstudy.model.manifest import Manifest
from simstudy.report.text import file_stem
from simstudy.store.folder import Folder
from simstudy.studyfile import bundled
from simstudy.studyfile.study import Study
from simstudy.terminal import Say


def folder_for(study: Study, out: str | Path | None, say: Say) -> tuple[Folder, Path | None]:
    """Return the study's result folder and its origin, or refuse a folder that is another's."""
    default = Path("results", file_stem(study.name, set(), lower=False))
    folder = Folder(default if out is None else out, say)
    folder.refuse_if_foreign()
    origin = _origin_of(study, folder, is_default_folder=out is None)
    _refuse_other_study(study, origin, folder)
    return folder, origin


def _origin_of(study: Study, folder: Folder, *, is_default_folder: bool) -> Path | None:
    """Return the study's file, or the script that gave it as a dict, or None if it has neither."""
    if study.file is None:
        # Scripts that name one folder mean to share it.
        script = getattr(sys.modules["__main__"], "__file__", None)
        return Path(script).resolve() if script and is_default_folder else None
    file = study.file.resolve()
    if file.parent == folder.study.resolve():
        return folder.origin()
    return None if file.parent == bundled.CONFIGS.resolve() else file


def _refuse_other_study(study: Study, origin: Path | None, folder: Folder) -> None:
    try:
        old = folder.manifest()
    except InputError:  # The folder is new, or its manifest is about to be restored.
        return
    new, old_origin = study.manifest, folder.origin()
    if origin and origin == old_origin and study.file:
        return
    old_cells, new_cells = _cells(old), _cells(new)
    advice = ". If only its code has new names, say so under `renamed`"
    if origin and old_origin and origin != old_origin and old_origin.exists():
        # Another file may only extend the study, or it would replace the first one's report.
        is_same, advice = old_cells.items() <= new_cells.items(), ""
    elif study.file or origin != old_origin:
        is_same = not old_cells.keys().isdisjoint(new_cells)
    else:
        # A dict has no file to be known by, and may be edited in every part.
        shared = {m.key for m in old.methods} & {m.key for m in new.methods}
        is_same = old.experiment == new.experiment or bool(shared)
    if not is_same:
        owner = f"the study {old_origin}" if old_origin else f"another study, '{old.name}'"
        raise InputError(
            f"{folder.path} holds the results of {owner}. "
            f"Choose another folder with --out, or give this study another `name`{advice}"
        )


def _cells(manifest: Manifest) -> dict[tuple[str, str], str]:
    return {
        (scenario.key, method.key): json.dumps(
            [manifest.seed, scenario.code, method.code], sort_keys=True
        )
        for scenario in manifest.scenarios
        for method in manifest.methods
    }
