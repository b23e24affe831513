"""Opening a study and its result folder, as each command starts by doing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simstudy.analysis.current import current_rows
from simstudy.analysis.frames import Analysis
from simstudy.analysis.reference import read_reference
from simstudy.api import bundled
from simstudy.api.history import history_of
from simstudy.report.terminal import Say
from simstudy.report.text import file_stem
from simstudy.store.folder import Folder
from simstudy.store.provenance import RunRecord
from simstudy.studyfile.loader import load_study
from simstudy.studyfile.study import Study

StudySource = str | Path | Mapping[str, Any]


def open_study(
    study: StudySource, homes: Mapping[str, Path] | None = None, **overrides: Any
) -> Study:
    source = study if isinstance(study, Mapping) else bundled.locate(study)
    given = {key: value for key, value in overrides.items() if value is not None}
    loaded = load_study(source, bundled.EXPERIMENTS, given, homes)
    if loaded.reference:
        read_reference(loaded.reference, loaded.outline)
    return loaded


def folder_for(study: Study, out: str | Path | None, say: Say) -> Folder:
    return Folder(
        Path("results", file_stem(study.name, set(), lower=False)) if out is None else out, say
    )


def analyse(folder: Folder, study: Study, runs: Sequence[RunRecord] | None = None) -> Analysis:
    """Hold the stored rows against the study, and the files that it uses, as they are now."""
    stored = folder.rows()
    history = history_of(study, folder, stored, folder.runs() if runs is None else runs)
    outline = study.outline.model_copy(update={"history": history})
    return Analysis(outline, current_rows(stored, outline))
