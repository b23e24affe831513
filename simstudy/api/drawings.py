"""Making an experiment's drawings. That takes the user's code, so only `run` can."""

import numpy as np

from simstudy.analysis.frames import Analysis
from simstudy.api import errands
from simstudy.engine.runner.supervisor import Supervisor
from simstudy.errors import RunError
from simstudy.model.matching import drawn_scenarios
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

# A drawing repeats its replication on this machine, which may be a login node.
MAX_FIT_SECONDS = 60.0
MAX_DRAWING_SECONDS = 2 * MAX_FIT_SECONDS


def draw_missing(study: Study, analysis: Analysis, folder: Folder, say: Say) -> None:
    with study.program.code.active():
        if study.program.experiment.draw is None:
            return
    current, n_methods = analysis.current, len(analysis.methods)
    with Supervisor(study.program) as supervisor:
        for scenario, key in drawn_scenarios(study.outline).items():
            cells = scenario * n_methods + np.arange(n_methods)
            counts = np.minimum(analysis.counts[cells], 1)
            first = current.rows.read(cells, counts, ["cell", "replication", "note", "seconds"])
            fits = ~current.is_failed[first["note"]]
            n_applying = len(study.outline.methods_of(scenario))
            is_complete = (first["replication"] == 0).sum() == n_applying
            if not is_complete or not fits.any() or folder.drawing(key):
                continue
            name = study.outline.name_of(scenario)
            if first["seconds"][fits].sum() > MAX_FIT_SECONDS:
                say(f"No drawing at {name}: its fits take over {MAX_FIT_SECONDS:.0f} s.")
                continue
            try:
                files = supervisor.call(
                    errands.draw,
                    study.scenarios[scenario],
                    (first["cell"][fits] % n_methods).tolist(),
                    limit=MAX_DRAWING_SECONDS,
                )
            except RunError as error:
                say(f"The drawing at {name} failed: {error}")
                continue
            folder.save_drawing(key, files)
