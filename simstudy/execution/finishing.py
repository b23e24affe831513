"""From a filled folder to its report, with the parts of it that only the study's code can make.

Those parts are the user's own measures and the experiment's theory and drawings. A runner computes
them and the folder keeps them, so that `report` and `load` need to run no user's code.
"""

import math
from collections.abc import Iterator
from itertools import product
from time import monotonic

import numpy as np
import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.analysis.own_measures import measure_inputs, measure_key
from simstudy.analysis.theory import theory_key
from simstudy.errors import RunError
from simstudy.model.manifest import Derived, OwnMeasure, TheoryValue
from simstudy.model.matching import drawn_scenarios
from simstudy.model.values import digest
from simstudy.report.outputs import ReportWriter
from simstudy.stats.columns import MARKED
from simstudy.stats.needs import HAS_VALUE, usable
from simstudy.stats.table import blocks
from simstudy.stats.values import Selection, Values
from simstudy.store.current import CurrentRows
from simstudy.studyfile.study import Study
from simstudy.terminal import Say
from simstudy.worker import tasks
from simstudy.worker.supervisor import Supervisor

# The time limit for a scenario's theory, and for a measure of one cell with all its resamples.
LONGEST_SECONDS = 600.0
# A drawing repeats its replication on this machine, which may be a login node.
MAX_FIT_SECONDS = 60.0
MAX_DRAWING_SECONDS = 2 * MAX_FIT_SECONDS


def finish(study: Study, rows: CurrentRows, *, figures: bool, say: Say) -> Analysis:
    folder = rows.snapshot.folder
    derived = derive(study, rows, folder.derived(), say)
    folder.save_derived(derived)
    if problems := [each.problem for each in derived.measures.values() if each.problem]:
        say(f"A measure failed. {problems[0]}")
    if figures:
        _draw_missing(study, rows, say)
    ReportWriter(folder, analysis := Analysis(rows, derived)).update(figures=figures, say=say)
    return analysis


def derive(study: Study, rows: CurrentRows, earlier: Derived, say: Say) -> Derived:
    """Compute the user's measures and the theory, with the bootstraps and theory of `earlier`."""
    with Supervisor(study.program) as supervisor:
        measures = _own_measures(study, Analysis(rows, earlier), supervisor)
        return Derived(measures=measures, theory=_theory(study, rows, earlier, supervisor, say))


def _own_measures(
    study: Study, analysis: Analysis, supervisor: Supervisor
) -> dict[str, OwnMeasure]:
    """Call each measure once, and resample it only if that gives another value than is stored."""
    found: dict[str, OwnMeasure] = {}
    pairs = zip(study.measures, study.manifest.measures, strict=True)
    for component, measure in (pair for pair in pairs if pair[1].own):
        for seed, frame in _frames_to_measure(analysis):
            key, started = measure_key(analysis.manifest, measure, frame), monotonic()
            if key in found:  # Another selection has had the same rows.
                continue
            before = analysis.derived.measures.get(key, OwnMeasure())
            try:
                estimate, mcse = supervisor.call(
                    tasks.measure, component, frame, seed, before.estimate, limit=LONGEST_SECONDS
                )
            except RunError as error:
                found[key] = OwnMeasure(problem=f"{measure.label}: {error}")
                if monotonic() - started > LONGEST_SECONDS:
                    break  # The measure would time out on the other cells too.
            else:
                is_same = estimate == before.estimate
                found[key] = before if is_same else OwnMeasure(estimate=estimate, mcse=mcse)
    return found


def _frames_to_measure(analysis: Analysis) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the frame of each cell, metric and `Selection`, with a seed that all methods share."""
    manifest, rows, counts = analysis.manifest, analysis.rows, analysis.counts.stored
    has_unconverged = bool(analysis.means["n_not_converged"].any())
    differs_in_common = bool(analysis.means[MARKED].any(axis=None))
    for flags in product({False, differs_in_common}, {False, has_unconverged}):
        for block in blocks(counts, analysis.metrics):
            values, _ = usable(Values(rows, counts, *block, Selection(*flags)), [HAS_VALUE], {})
            for cell, metric, frame in measure_inputs(rows, analysis.levels, values):
                scenario = manifest.scenarios[cell // rows.n_methods]
                yield int(digest([manifest.seed, scenario.key, metric]), 16), frame


def _theory(
    study: Study, rows: CurrentRows, earlier: Derived, supervisor: Supervisor, say: Say
) -> dict[str, dict[str, TheoryValue]]:
    with study.program.code.active():
        metrics = [name for name in rows.metrics if name in study.program.experiment.theory]
    manifest, found = study.manifest, dict[str, dict[str, TheoryValue]]()
    # A value with no bounds can show no contradiction, so the theory is asked for it again.
    stored = {
        key: values
        for key, values in earlier.theory.items()
        if all(each.value is None or each.lowest > -math.inf for each in values.values())
    }
    for (index, scenario), metric in product(enumerate(study.scenarios), metrics):
        methods = manifest.methods_of(index)
        keys = [theory_key(manifest, index, method, metric) for method in methods]
        if all(key in stored for key in keys):
            found |= {key: stored[key] for key in keys}
            continue
        try:
            values = supervisor.call(tasks.theory, scenario, methods, metric, limit=LONGEST_SECONDS)
        except RunError as error:
            say(f"The theory failed at {manifest.name_of(index)}, and ends there: {error}")
            break
        found |= zip(keys, values, strict=True)
    return found


def _draw_missing(study: Study, rows: CurrentRows, say: Say) -> None:
    with study.program.code.active():
        if study.program.experiment.draw is None:
            return
    folder, n_methods = rows.snapshot.folder, rows.n_methods
    with Supervisor(study.program) as supervisor:
        for scenario, key in drawn_scenarios(study.manifest).items():
            cells = scenario * n_methods + np.arange(n_methods)
            counts = np.minimum(rows.counts.stored[cells], 1)
            first = rows.read(cells, counts, ["cell", "replication", "outcome", "seconds"])
            fits = ~rows.is_failed[first["outcome"]]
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
