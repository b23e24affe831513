"""Reading a folder's rows for a study as it is now, with its files as they are now."""

import json
from pathlib import Path

from simstudy.model.fingerprints import file_fingerprint, relative_path, text_checksum
from simstudy.model.manifest import STUDY_FILE, History, Manifest
from simstudy.store.current import CurrentRows
from simstudy.store.folder import Folder
from simstudy.store.provenance import RunRecord
from simstudy.store.runs import with_findings
from simstudy.store.snapshot import StoreSnapshot
from simstudy.studyfile.study import Study
from simstudy.usercode.other_files import pattern_fingerprint


def read_rows(study: Study, folder: Folder, record: RunRecord | None = None) -> CurrentRows:
    """Return the study's current rows. `record` is that of this process's run, if it has one."""
    snapshot = StoreSnapshot.of(folder)
    snapshot = snapshot.with_run(record) if record else snapshot
    return CurrentRows(snapshot, manifest_now(study, snapshot))


def manifest_now(study: Study, snapshot: StoreSnapshot) -> Manifest:
    """Return the study's manifest, with its files' present fingerprints and the runs' findings."""
    folder, runs = snapshot.folder, snapshot.runs
    keys = list(map(json.loads, {group.cache_key for group in snapshot.ends}))
    listing = {run for key in keys for run in key["all_files_of"]}
    used = {name for key in keys for name in key["files"]}
    used.update(name for run in runs if run["id"] in listing for name in run["files"])
    used -= {name for run in runs for name in run["written"]}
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
        homes={name: folder.seen_from_here(source.path) for name, source in modules.items()},
    )
    return study.manifest.model_copy(update={"history": with_findings(history, runs)})
