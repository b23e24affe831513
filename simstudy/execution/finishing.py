"""From a filled folder to its report. Own measures, theory and drawings need the study's code."""

from collections.abc import Iterator
from itertools import product
from time import monotonic

import numpy as np
import pandas as pd

from simstudy.analysis import own_measures, theory
from simstudy.analysis.blocks import blocks
from simstudy.analysis.frames import Analysis
from simstudy.analysis.needs import MARKED, VALUE, usable
from simstudy.analysis.values import Selection
from simstudy.errors import RunError
from simstudy.model.manifest import Derived, OwnMeasure, TheoryValue
from simstudy.model.matching import drawn_scenarios
from simstudy.model.values import digest
from simstudy.report.outputs import ReportWriter
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study
from simstudy.terminal import Say
from simstudy.worker import tasks
from simstudy.worker.supervisor import Supervisor

# This is for a scenario's theory, and for a measure of one cell with all its resamples.
LONGEST_SECONDS = 600.0


def finish(study: Study, analysis: Analysis, folder: Folder, *, figures: bool, say: Say) -> None:
    analysis.derived = derive(study, analysis, say)
    analysis.remembered.clear()  # The checks may have measured with the earlier values.
    folder.save_derived(analysis.derived)
    if problems := [each.problem for each in analysis.derived.measures.values() if each.problem]:
        say(f"A measure failed. {problems[0]}")
    if figures:
        draw_missing(study, analysis, folder, say)
    ReportWriter(folder, analysis).update(figures=figures, say=say)


def derive(study: Study, analysis: Analysis, say: Say) -> Derived:
    """Work out the user's own measures and the theory. What `analysis.derived` has is reused."""
    return Derived(measures=_own_measures(study, analysis), theory=_theory(study, analysis, say))


def _own_measures(study: Study, analysis: Analysis) -> dict[str, OwnMeasure]:
    """Each is called once, and resampled only if that gives another value than the stored one."""
    found: dict[str, OwnMeasure] = {}
    pairs = zip(study.measures, study.manifest.measures, strict=True)
    with Supervisor(study.program) as supervisor:
        for component, measure in (pair for pair in pairs if pair[1].own):
            for seed, rows in _rows_to_measure(analysis):
                key, started = own_measures.key_of(analysis, measure, rows), monotonic()
                if key in found:  # Another selection has had the same rows.
                    continue
                before = analysis.derived.measures.get(key, OwnMeasure())
                try:
                    estimate, mcse = supervisor.call(
                        tasks.measure,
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
    manifest = analysis.manifest
    cells = analysis.cells
    has_unconverged = bool(cells["n_not_converged"].any())
    differs_in_common = bool(cells[MARKED].any(axis=None))
    for flags in product({False, differs_in_common}, {False, has_unconverged}):
        for block in blocks(analysis.counts, analysis.metrics):
            values, _ = usable(analysis.values(*block, Selection(*flags)), [VALUE], {})
            for cell, metric, rows in own_measures.frames_of(analysis, values):
                scenario = manifest.scenarios[cell // len(manifest.methods)]
                yield int(digest([manifest.seed, scenario.key, metric]), 16), rows


def _theory(study: Study, analysis: Analysis, say: Say) -> dict[str, dict[str, TheoryValue]]:
    with study.program.code.active():
        metrics = [name for name in analysis.metrics if name in study.program.experiment.theory]
    manifest, stored = study.manifest, analysis.derived.theory
    found: dict[str, dict[str, TheoryValue]] = {}
    with Supervisor(study.program) as supervisor:
        for (index, scenario), metric in product(enumerate(study.scenarios), metrics):
            methods = manifest.methods_of(index)
            keys = [theory.key_of(manifest, index, method, metric) for method in methods]
            if all(key in stored for key in keys):
                found |= {key: stored[key] for key in keys}
                continue
            try:
                values = supervisor.call(
                    tasks.theory, scenario, methods, metric, limit=LONGEST_SECONDS
                )
            except RunError as error:
                say(f"The theory failed at {manifest.name_of(index)}, and ends there: {error}")
                break
            found |= zip(keys, values, strict=True)
    return found


# A drawing repeats its replication on this machine, which may be a login node.
MAX_FIT_SECONDS = 60.0
MAX_DRAWING_SECONDS = 2 * MAX_FIT_SECONDS


def draw_missing(study: Study, analysis: Analysis, folder: Folder, say: Say) -> None:
    with study.program.code.active():
        if study.program.experiment.draw is None:
            return
    current, n_methods = analysis.current, len(analysis.methods)
    with Supervisor(study.program) as supervisor:
        for scenario, key in drawn_scenarios(study.manifest).items():
            cells = scenario * n_methods + np.arange(n_methods)
            counts = np.minimum(analysis.counts[cells], 1)
            first = current.rows.read(cells, counts, ["cell", "replication", "note", "seconds"])
            fits = ~current.is_failed[first["note"]]
            n_applying = len(study.manifest.methods_of(scenario))
            is_complete = (first["replication"] == 0).sum() == n_applying
            if not is_complete or not fits.any() or folder.drawing(key):
                continue
            name = study.manifest.name_of(scenario)
            if first["seconds"][fits].sum() > MAX_FIT_SECONDS:
                say(f"No drawing at {name}: its fits take over {MAX_FIT_SECONDS:.0f} s.")
                continue
            try:
                files = supervisor.call(
                    tasks.draw,
                    study.scenarios[scenario],
                    (first["cell"][fits] % n_methods).tolist(),
                    limit=MAX_DRAWING_SECONDS,
                )
            except RunError as error:
                say(f"The drawing at {name} failed: {error}")
                continue
            folder.save_drawing(key, files)
