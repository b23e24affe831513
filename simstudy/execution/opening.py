"""Opening a study and its result folder, as each command starts by doing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from simstudy import terminal
from simstudy.analysis.current import CurrentRows
from simstudy.analysis.frames import Analysis
from simstudy.analysis.reference import read_reference
from simstudy.errors import InputError
from simstudy.execution.history import history_of
from simstudy.model.manifest import Manifest
from simstudy.store.folder import Folder
from simstudy.store.inventory import Inventory, inventory_of
from simstudy.store.provenance import RunRecord
from simstudy.store.runs import numbered, with_unrecorded
from simstudy.studyfile import bundled
from simstudy.studyfile.loader import load_study
from simstudy.studyfile.study import Study
from simstudy.terminal import Say

StudySource = str | Path | Mapping[str, Any]


def open_study(
    study: StudySource,
    say: Say = terminal.say,
    homes: Mapping[str, Path] | None = None,
    **overrides: Any,
) -> Study:
    source = study if isinstance(study, Mapping) else bundled.locate(study)
    given = {key: value for key, value in overrides.items() if value is not None}
    loaded = load_study(source, bundled.CATALOG, given, homes or {}, say)
    if loaded.reference:
        read_reference(loaded.reference, loaded.manifest)
    return loaded


@dataclass(frozen=True)
class StoreSnapshot:
    """What a folder holds at one moment, short of the rows themselves."""

    folder: Folder
    inventory: Inventory
    runs: list[RunRecord]

    @classmethod
    def of(cls, folder: Folder) -> Self:
        # A run saves its record before its rows, so this order finds a record for every row.
        inventory = inventory_of(folder.parts)
        return cls(folder, inventory, with_unrecorded(folder.runs.read(), inventory.runs))

    def with_run(self, record: RunRecord) -> Self:
        """Add a run of this process, whose record may be newer than its file."""
        others = (run for run in self.runs if run["started"] and run["id"] != record["id"])
        runs = with_unrecorded(numbered([*others, record]), self.inventory.runs)
        return replace(self, runs=runs)

    def manifest_of(self, study: Study) -> Manifest:
        """Return the study's outline, with the files that it uses as they are now."""
        history = history_of(study, self.folder, self.inventory, self.runs)
        return study.manifest.model_copy(update={"history": history})

    def analysis(self, manifest: Manifest) -> Analysis:
        current = CurrentRows(self.folder.parts, self.inventory, manifest, self.runs)
        return Analysis(current, self.folder.derived())


def read_later(folder: Folder, say: Say) -> Callable[[], Analysis]:
    """Return a function that reads the rows of the study and the runs that a folder has now."""
    manifest, runs = folder.manifest_and_runs()
    known = {run["id"] for run in runs}
    anchored = Folder(folder.path.absolute(), say)

    def read() -> Analysis:
        if not anchored.is_ours():
            raise InputError(f"{folder.path} has been moved or removed since it was loaded")
        snapshot = StoreSnapshot.of(anchored)
        earlier = [run for run in snapshot.runs if run["id"] in known or not run["started"]]
        return replace(snapshot, runs=earlier).analysis(manifest)

    return read
