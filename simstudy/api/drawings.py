"""Making an experiment's drawings. That takes the user's code, so only `run` can."""

from simstudy.analysis.frames import Analysis
from simstudy.api import errands
from simstudy.engine.runner.supervisor import Supervisor
from simstudy.errors import RunError
from simstudy.model.matching import drawn_scenarios
from simstudy.model.rows import FAILURES
from simstudy.report.terminal import Say
from simstudy.store.files import write_atomically
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

# A drawing repeats its replication on this machine, which may be a login node.
MAX_FIT_SECONDS = 60.0
MAX_DRAWING_SECONDS = 2 * MAX_FIT_SECONDS


def draw_missing(study: Study, analysis: Analysis, folder: Folder, say: Say) -> None:
    with study.program.code.active():
        if study.program.experiment.draw is None:
            return
    first = analysis.rows[analysis.rows["replication"] == 0]
    with Supervisor(study.program) as supervisor:
        for scenario, key in drawn_scenarios(study.outline).items():
            rows = first[first["scenario"] == scenario]
            fits = rows[~rows["status"].isin(FAILURES)]
            is_complete = len(rows) == len(analysis.methods)
            if fits.empty or not is_complete or (folder.drawings / f"{key}.png").exists():
                continue
            name = study.outline.name_of(scenario)
            if fits["seconds"].sum() > MAX_FIT_SECONDS:
                say(f"No drawing at {name}: its fits take over {MAX_FIT_SECONDS:.0f} s.")
                continue
            try:
                files = supervisor.call(
                    errands.draw,
                    study.scenarios[scenario],
                    fits["method"].tolist(),
                    limit=MAX_DRAWING_SECONDS,
                )
            except RunError as error:
                say(f"The drawing at {name} failed: {error}")
                continue
            for suffix in ("pdf", "png"):
                write_atomically(folder.drawings / f"{key}.{suffix}", files[suffix])
