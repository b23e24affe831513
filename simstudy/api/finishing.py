"""From a filled folder to its report. The user's measures and drawings need the study's code."""

from collections.abc import Iterator
from time import monotonic

import pandas as pd

from simstudy.analysis import own_measures, remarks
from simstudy.analysis.blocks import blocks
from simstudy.analysis.frames import Analysis
from simstudy.api import errands
from simstudy.engine.runner.supervisor import Supervisor
from simstudy.errors import RunError
from simstudy.model.outline import OwnMeasure
from simstudy.model.values import digest
from simstudy.report.outputs import Reporter
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

# This is for one cell, with all its resamples.
MEASURE_SECONDS = 600.0


def finish(study: Study, analysis: Analysis, folder: Folder, *, figures: bool, say: Say) -> None:
    if any(measure.own for measure in study.outline.measures):
        analysis.own_measures = _own_measures(study, analysis)
        folder.save_own_measures(analysis.own_measures)
    if figures:
        from simstudy.api.drawings import draw_missing

        draw_missing(study, analysis, folder, say)
    Reporter(folder, analysis).update(figures=figures, say=say)


def _own_measures(study: Study, analysis: Analysis) -> dict[str, OwnMeasure]:
    """Each is called once, and resampled only if that gives another value than the stored one."""
    found: dict[str, OwnMeasure] = {}
    pairs = zip(study.measures, study.outline.measures, strict=True)
    with Supervisor(study.program) as supervisor:
        for component, measure in (pair for pair in pairs if pair[1].own):
            for seed, rows in _rows_to_measure(analysis):
                key, started = own_measures.key_of(analysis, measure, rows), monotonic()
                before = analysis.own_measures.get(key, OwnMeasure())
                try:
                    estimate, mcse = supervisor.call(
                        errands.measure,
                        component,
                        rows,
                        seed,
                        before.estimate,
                        limit=MEASURE_SECONDS,
                    )
                except RunError as error:
                    found[key] = OwnMeasure(problem=f"{measure.label}: {error}")
                    if monotonic() - started > MEASURE_SECONDS:
                        break  # It would take as long on the other cells.
                else:
                    is_same = estimate == before.estimate
                    found[key] = before if is_same else OwnMeasure(estimate=estimate, mcse=mcse)
    return found


def _rows_to_measure(analysis: Analysis) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the rows of each cell and metric, with the seed of their resamples."""
    outline = analysis.outline
    for is_common in {False, remarks.compares_on_common(analysis)}:
        for block in blocks(analysis.counts, analysis.metrics):
            values = analysis.values(*block, is_common=is_common)
            for cell, metric, rows in own_measures.frames_of(analysis, values):
                name = outline.cell(*divmod(cell, len(outline.methods)))
                yield int(digest([outline.seed, name, metric]), 16), rows
