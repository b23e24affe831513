"""From a filled folder to its report. Own measures, theory and drawings need the study's code."""

from collections.abc import Iterator
from itertools import product
from time import monotonic

import pandas as pd

from simstudy.analysis import own_measures, theory
from simstudy.analysis.blocks import blocks
from simstudy.analysis.frames import Analysis
from simstudy.analysis.needs import MARKED, VALUE, usable
from simstudy.analysis.values import Selection
from simstudy.api import errands
from simstudy.engine.runner.supervisor import Supervisor
from simstudy.errors import RunError
from simstudy.model.outline import Derived, OwnMeasure, TheoryValue
from simstudy.model.values import digest
from simstudy.report.outputs import Reporter
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

# This is for a scenario's theory, and for a measure of one cell with all its resamples.
LONGEST_SECONDS = 600.0


def finish(study: Study, analysis: Analysis, folder: Folder, *, figures: bool, say: Say) -> None:
    analysis.derived = derive(study, analysis, say)
    analysis.remembered.clear()  # The checks may have measured with the earlier values.
    folder.save_derived(analysis.derived)
    if problems := [each.problem for each in analysis.derived.measures.values() if each.problem]:
        say(f"A measure failed. {problems[0]}")
    if figures:
        from simstudy.api.drawings import draw_missing

        draw_missing(study, analysis, folder, say)
    Reporter(folder, analysis).update(figures=figures, say=say)


def derive(study: Study, analysis: Analysis, say: Say) -> Derived:
    """Work out the user's own measures and the theory. What `analysis.derived` has is reused."""
    return Derived(measures=_own_measures(study, analysis), theory=_theory(study, analysis, say))


def _own_measures(study: Study, analysis: Analysis) -> dict[str, OwnMeasure]:
    """Each is called once, and resampled only if that gives another value than the stored one."""
    found: dict[str, OwnMeasure] = {}
    pairs = zip(study.measures, study.outline.measures, strict=True)
    with Supervisor(study.program) as supervisor:
        for component, measure in (pair for pair in pairs if pair[1].own):
            for seed, rows in _rows_to_measure(analysis):
                key, started = own_measures.key_of(analysis, measure, rows), monotonic()
                if key in found:  # Another selection has had the same rows.
                    continue
                before = analysis.derived.measures.get(key, OwnMeasure())
                try:
                    estimate, mcse = supervisor.call(
                        errands.measure,
                        component,
                        rows,
                        seed,
                        before.estimate,
                        limit=LONGEST_SECONDS,
                    )
                except RunError as error:
                    found[key] = OwnMeasure(problem=f"{measure.label}: {error}")
                    if monotonic() - started > LONGEST_SECONDS:
                        break  # It would take as long on the other cells.
                else:
                    is_same = estimate == before.estimate
                    found[key] = before if is_same else OwnMeasure(estimate=estimate, mcse=mcse)
    return found


def _rows_to_measure(analysis: Analysis) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the rows of each cell and metric, with a seed for resamples that the methods share."""
    outline = analysis.outline
    cells = analysis.cells
    has_unconverged = bool(cells["n_not_converged"].any())
    differs_in_common = bool(cells[MARKED].any(axis=None))
    for flags in product({False, differs_in_common}, {False, has_unconverged}):
        for block in blocks(analysis.counts, analysis.metrics):
            values, _ = usable(analysis.values(*block, Selection(*flags)), [VALUE], {})
            for cell, metric, rows in own_measures.frames_of(analysis, values):
                scenario = outline.scenarios[cell // len(outline.methods)]
                yield int(digest([outline.seed, scenario.key, metric]), 16), rows


def _theory(study: Study, analysis: Analysis, say: Say) -> dict[str, dict[str, TheoryValue]]:
    with study.program.code.active():
        metrics = [name for name in analysis.metrics if name in study.program.experiment.theory]
    outline, stored = study.outline, analysis.derived.theory
    found: dict[str, dict[str, TheoryValue]] = {}
    with Supervisor(study.program) as supervisor:
        for (index, scenario), metric in product(enumerate(study.scenarios), metrics):
            methods = outline.methods_of(index)
            keys = [theory.key_of(outline, index, method, metric) for method in methods]
            if all(key in stored for key in keys):
                found |= {key: stored[key] for key in keys}
                continue
            try:
                values = supervisor.call(
                    errands.theory, scenario, methods, metric, limit=LONGEST_SECONDS
                )
            except RunError as error:
                say(f"The theory failed at {outline.name_of(index)}, and ends there: {error}")
                break
            found |= zip(keys, values, strict=True)
    return found
