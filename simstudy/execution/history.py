"""What the stored rows and the records of their runs say about which rows still count."""

import json
import platform
from collections.abc import Sequence
from pathlib import Path

from simstudy.model.manifest import STUDY_FILE, CacheKey, History
from simstudy.model.usage import file_fingerprint, files_of, relative_path, text_checksum
from simstudy.model.values import components
from simstudy.store.folder import Folder
from simstudy.store.inventory import Inventory
from simstudy.store.provenance import RunRecord
from simstudy.store.runs import files_by_run, with_findings
from simstudy.studyfile.study import Study
from simstudy.usercode import format1
from simstudy.usercode.depends import pattern_fingerprint


def history_of(
    study: Study, folder: Folder, inventory: Inventory, runs: Sequence[RunRecord]
) -> History:
    cache_keys: list[CacheKey] = list(map(json.loads, {group.recipe for group in inventory.ends}))
    listed = {name: "" for recipe in cache_keys for name in recipe.get("files", ())}
    used = set(files_of(listed, files_by_run(runs)))
    used -= {name for run in runs for name in run.get("written", ())}
    # A file that is not here may be on the workers alone. If it is gone, the check will show it.
    files = {name: file_fingerprint(study.folder / name) for name in sorted(used)}
    modules = study.program.code.modules
    copies = study.copies | {STUDY_FILE: study.text.encode()}
    below = relative_path(study.folder, Path(study.program.working_folder).resolve())
    history = History(
        depends={each: pattern_fingerprint(study.folder, each) for each in study.settings.depends},
        sources=dict(study.sources.values()),
        checksums={name: text_checksum(content) for name, content in sorted(copies.items())},
        study_folder=folder.seen_from_here(study.folder),
        started_above="." if below.startswith("..") or Path(below).anchor else below,
        files={name: fingerprint for name, fingerprint in files.items() if fingerprint},
        renamed=_unchanged_since_format_1(study, folder, cache_keys, runs),
        homes={name: folder.seen_from_here(source.path) for name, source in modules.items()},
    )
    return with_findings(history, runs)


def _unchanged_since_format_1(
    study: Study, folder: Folder, cache_keys: list[CacheKey], runs: Sequence[RunRecord]
) -> dict[str, str]:
    old = (recipe for recipe in cache_keys if "files" not in recipe)
    pairs = {
        pair for r in old for code in [r["code"], *r["metrics"].values()] for pair in code.items()
    }
    if not pairs:
        return {}
    program = study.program
    factors = [scenario.factors for scenario in study.scenarios]
    now = {
        c.name: c
        for c in components([program.generator, program.methods, program.metrics, factors])
    }
    # Only the Python that made a pickle can read the code in it.
    pythons = {
        run["versions"]["python"].rpartition(".")[0]
        for run in runs
        if "files" not in run and run["versions"]
    }
    copies = folder.study if pythons == {platform.python_version().rpartition(".")[0]} else None
    return {
        f"{name} {then}": now[name].fingerprint
        for name, then in sorted(pairs)
        if name in now and format1.is_unchanged(now[name], then, program.code, copies)
    }
