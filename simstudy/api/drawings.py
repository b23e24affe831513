"""Making an experiment's drawings. That takes the user's code, so only `run` can."""

from collections.abc import Callable
from typing import cast

from simstudy.analysis.frames import Analysis
from simstudy.engine.replication import FAULTS, replicator
from simstudy.errors import describe
from simstudy.experiment import Function, call_with
from simstudy.model.matching import drawn_scenarios
from simstudy.model.rows import FAILED
from simstudy.report.figures import canvas
from simstudy.store.files import write_atomically
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

# A drawing repeats its replication in this process, which may be on a login node.
MAX_FIT_SECONDS = 60.0


def draw_missing(
    study: Study, analysis: Analysis, folder: Folder, say: Callable[[str], None]
) -> None:
    with study.program.code.active():
        if study.program.experiment.draw is None:
            return
    rows = analysis.rows
    # A fit that failed may have killed its worker, and would kill this process too.
    sound = rows[(rows["replication"] == 0) & (rows["status"] != FAILED)]
    for scenario, key in drawn_scenarios(study.outline).items():
        fits = sound[sound["scenario"] == scenario]
        is_complete = len(rows[(rows["replication"] == 0) & (rows["scenario"] == scenario)]) == len(
            analysis.methods
        )
        if fits.empty or not is_complete or (folder.drawings / f"{key}.png").exists():
            continue
        name = study.outline.name_of(scenario)
        if fits["seconds"].sum() > MAX_FIT_SECONDS:
            say(f"No drawing at {name}: its fits take over {MAX_FIT_SECONDS:.0f} s.")
            continue
        try:
            files = _draw(study, scenario, fits["method"].tolist())
        except FAULTS as error:
            say(f"The drawing at {name} failed: {describe(error)}")
            continue
        for suffix in ("pdf", "png"):
            write_atomically(folder.drawings / f"{key}.{suffix}", files[suffix])


def _draw(study: Study, scenario: int, methods: list[int]) -> dict[str, bytes]:
    with (
        replicator(study.program, study.scenarios[scenario], methods) as replicate,
        canvas.styled(),
    ):
        trace = replicate.run(0)
        figure = canvas.blank()
        draw = cast(Function, replicate.experiment.draw)
        with canvas.literal_text():
            call_with(
                draw,
                figure,
                trace.sample,
                trace.estimates,
                **replicate.factors,
            )
        return canvas.both_formats(figure)
