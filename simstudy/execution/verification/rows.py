"""Computing a folder's rows again for `verify`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy import software, terminal
from simstudy.analysis.frames import Analysis
from simstudy.execution.backends.base import Backend, Run
from simstudy.execution.checks.comparing import HAS_FAILED, Prober
from simstudy.execution.checks.recomputing import DATA, Mismatch, Recomputation
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.pace import Pace
from simstudy.execution.probes import Probes
from simstudy.execution.progress import ProgressMeter
from simstudy.model.rows import DIAGNOSTIC, DIGEST, FAILED, TIMED_OUT
from simstudy.studyfile.study import Study

# A cell's sample has this many rows, or as many as take this long, and at least one.
SAMPLE_ROWS, SAMPLE_SECONDS = 5, 1.0
# This many rows are in memory at once, each as a few dicts.
PIECE_ROWS = 20_000
# Once this many rows have differed, no more are computed.
MOST_MISMATCHES = 100
_OF_FILES = (
    "The code ran in a temporary folder, with the files that it was seen to use. One that only "
    "another program reads is there only if the study names it under `depends`."
)
_OF_DATA = "The generator gives other data here. Try a CPU of the kind that provenance.json names."


def recompute_rows(
    study: Study,
    analysis: Analysis,
    backend: Backend,
    problems: list[str],
    notes: list[str],
    *,
    every_row: bool,
    quiet: bool,
) -> int:
    """Return how many rows were computed again. `problems` and `notes` are added to."""
    diagnostics = [name.removeprefix(DIAGNOSTIC) for name in analysis.current.reported]
    total = sum(len(rows) for rows in _chosen(analysis, every_row))
    done, doubtful, unrepeatable = 0, list[Mismatch](), set[tuple[int, str]]()
    hints: set[str] = set()
    meter, versions = ProgressMeter(quiet=quiet), software.machine()["versions"]
    with meter.shown(), _probing(study, backend, total, quiet) as drain:
        prober = Prober(study.manifest, drain, [*diagnostics, DIGEST])
        for rows in _chosen(analysis, every_row):
            again = Recomputation(prober, versions)
            again.compute_all(rows[~rows["has_failed"]])
            again.compute_all(rows[rows["has_failed"]], each_may_crash=True)
            mismatches = [each for each in again.mismatches(analysis, rows) if each.name != DATA]
            sure = [each for each in mismatches if not each.may_be_rounding]
            problems += (f"R{each.text[1:].rstrip('.')}." for each in sure)
            if any(each.name == HAS_FAILED for each in sure):
                hints.add(_OF_FILES)
            if any(each.has_other_data for each in sure):
                hints.add(_OF_DATA)
            doubtful += (each for each in mismatches if each.may_be_rounding)
            if analysis.manifest.history.unrepeatable:
                again.try_to_repeat(rows.drop_duplicates("method"))
            unrepeatable |= again.unrepeatable
            done += len(rows)
            meter.update(done, total - done, done, total - done)
            if len(problems) > MOST_MISMATCHES:
                break
    keys = {method.key: index for index, method in enumerate(analysis.manifest.methods)}
    known = analysis.manifest.history.unrepeatable
    unrepeatable |= {(keys[key], name) for _, key, name in known if key in keys}
    problems += _unrepeatable_data(analysis, unrepeatable)
    notes += _allowances(analysis, doubtful, unrepeatable)
    notes += sorted(hints)
    return done


@contextmanager
def _probing(
    study: Study, backend: Backend, n_rows: int, quiet: bool
) -> Iterator[Callable[[Probes], None]]:
    """Start workers, and yield a function that computes probes on them."""
    nothing, interrupts = Probes([], 0, 0), Interrupts()
    pace = Pace([1.0])
    pace.left[0] = n_rows
    run = Run(
        study.program,
        study.scenarios,
        nothing,
        pace,
        interrupts,
        terminal.voice(quiet=quiet),
        tick=lambda: None,
        logs=Path(study.program.working_folder),
        keep_output=lambda _: None,
    )
    with interrupts.caught(), backend(run) as drain:

        def compute(probes: Probes) -> None:
            run.queue = probes
            drain()

        yield compute


def _chosen(analysis: Analysis, every_row: bool) -> Iterator[pd.DataFrame]:
    """Yield the rows to compute, in pieces. A sample is spread evenly over a cell's rows."""
    statuses, tally = analysis.current.notes["status"].to_numpy(), analysis.tally
    longest = tally[tally["status"] != TIMED_OUT].groupby("cell")["longest"].max()
    longest = longest.reindex(range(len(analysis.counts)), fill_value=0).to_numpy(float)
    sizes = np.clip(SAMPLE_SECONDS // np.maximum(longest, 1e-9), 1, SAMPLE_ROWS).astype(int)
    steps = np.ones_like(sizes) if every_row else np.maximum(-(-analysis.counts // sizes), 1)
    starts, seen = np.cumsum(analysis.counts) - analysis.counts, 0
    for some in analysis.stream("cell", "replication", "note", "seconds", "run", "fit_run"):
        rows = pd.DataFrame(some).join(analysis.places(some["cell"])).assign(is_estimate=False)
        from_the_end = (starts + analysis.counts - 1)[some["cell"]] - seen - np.arange(len(rows))
        seen += len(rows)
        status = statuses[some["note"]]
        rows = rows.assign(has_failed=status == FAILED)
        # Whether a fit passes its timeout depends on the machine.
        rows = rows[(from_the_end % steps[some["cell"]] == 0) & (status != TIMED_OUT)]
        yield from (rows[at : at + PIECE_ROWS] for at in range(0, len(rows), PIECE_ROWS))


def _unrepeatable_data(analysis: Analysis, unrepeatable: set[tuple[int, str]]) -> Iterator[str]:
    """Data that differ every time would exempt every value, and leave nothing verified."""
    methods = {m for m, name in unrepeatable if name != DATA and (m, DATA) in unrepeatable}
    if names := ", ".join(analysis.methods[method] for method in sorted(methods)):
        yield f"The data do not follow from the seed, so the rows of {names} cannot be verified."


def _allowances(
    analysis: Analysis, doubtful: list[Mismatch], unrepeatable: set[tuple[int, str]]
) -> Iterator[str]:
    if names := [
        f"{name.removeprefix(DIAGNOSTIC)} of {analysis.methods[method]}"
        for method, name in sorted(unrepeatable)
        if name != DATA
    ]:
        yield f"These differ every time, and were not compared: {', '.join(names)}."
    if doubtful:
        yield (
            f"{len({each.place for each in doubtful}):,} rows from another CPU differ, as a few "
            f"chaotic fits may, such as {doubtful[0].text}."
        )
    if count := analysis.tally.loc[analysis.tally["status"] == TIMED_OUT, "count"].sum():
        yield f"{count:,} rows that timed out were not computed again."
