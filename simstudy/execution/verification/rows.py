"""Computing a folder's rows again for `verify`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy import software, terminal
from simstudy.execution.backends.base import Backend, RunContext
from simstudy.execution.checks.comparing import HAS_FAILED, Checker
from simstudy.execution.checks.recomputing import Mismatch, Recomputation
from simstudy.execution.interrupts import Interrupts
from simstudy.execution.progress import ProgressMeter
from simstudy.model.rows import DIGEST, FAILED, TIMED_OUT, Key, label_of
from simstudy.stats.columns import cell_positions
from simstudy.store.counts import RowCounts
from simstudy.store.current import CurrentRows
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
    stored: CurrentRows,
    backend: Backend,
    problems: list[str],
    notes: list[str],
    *,
    every_row: bool,
    quiet: bool,
) -> int:
    """Compute stored rows again, add to `problems` and `notes`, and return how many there were."""
    manifest, total = stored.manifest, sum(len(rows) for rows in _chosen(stored, every_row))
    done, doubtful, unrepeatable = 0, list[Mismatch](), set[tuple[int, Key]]()
    hints: set[str] = set()
    meter, versions = ProgressMeter(quiet=quiet), software.machine()["versions"]
    run = RunContext(study, Interrupts(), terminal.voice(quiet=quiet), Path(), lambda: total)
    checker = Checker(study.manifest, partial(run.drain, backend=backend))
    with meter.shown(), run.interrupts.caught(), run.workers:
        for rows in _chosen(stored, every_row):
            again = Recomputation(checker, versions, with_diagnostics=True)
            again.compute_all(rows[~rows["has_failed"]])
            again.compute_all(rows[rows["has_failed"]], each_may_crash=True)
            mismatches = [each for each in again.mismatches(stored, rows) if each.key != DIGEST]
            sure = [each for each in mismatches if not each.may_be_rounding]
            problems += (f"R{each.text[1:].rstrip('.')}." for each in sure)
            if any(each.key == HAS_FAILED for each in sure):
                hints.add(_OF_FILES)
            if any(each.has_other_data for each in sure):
                hints.add(_OF_DATA)
            doubtful += (each for each in mismatches if each.may_be_rounding)
            if manifest.history.unrepeatable:
                again.try_to_repeat(rows.drop_duplicates("method"))
            unrepeatable |= again.unrepeatable
            done += len(rows)
            meter.update(done, total - done, done, total - done)
            if len(problems) > MOST_MISMATCHES:
                break
    methods = {method.key: index for index, method in enumerate(manifest.methods)}
    unrepeatable |= {(methods[m], k) for _, m, k in manifest.history.unrepeatable if m in methods}
    problems += _unrepeatable_data(manifest.method_labels, unrepeatable)
    notes += _allowances(stored.counts, doubtful, unrepeatable)
    notes += sorted(hints)
    return done


def _chosen(stored: CurrentRows, every_row: bool) -> Iterator[pd.DataFrame]:
    """Yield the rows to compute, in pieces. A sample is spread evenly over a cell's rows."""
    statuses = stored.outcomes["status"].to_numpy()
    counts, tally = stored.counts.stored, stored.counts.tally
    longest = tally[tally["status"] != TIMED_OUT].groupby("cell")["longest"].max()
    longest = longest.reindex(range(len(counts)), fill_value=0).to_numpy(float)
    sizes = np.clip(SAMPLE_SECONDS // np.maximum(longest, 1e-9), 1, SAMPLE_ROWS).astype(int)
    steps = np.ones_like(sizes) if every_row else np.maximum(-(-counts // sizes), 1)
    starts, seen = np.cumsum(counts) - counts, 0
    for some in stored.stream("cell", "replication", "outcome", "seconds", "run", "fit_run"):
        rows = (
            pd.DataFrame(some)
            .join(cell_positions(some["cell"], stored.n_methods))
            .assign(is_estimate=False)
        )
        from_the_end = (starts + counts - 1)[some["cell"]] - seen - np.arange(len(rows))
        seen += len(rows)
        status = statuses[some["outcome"]]
        rows = rows.assign(has_failed=status == FAILED)
        # Whether a fit passes its timeout depends on the machine.
        rows = rows[(from_the_end % steps[some["cell"]] == 0) & (status != TIMED_OUT)]
        yield from (rows[at : at + PIECE_ROWS] for at in range(0, len(rows), PIECE_ROWS))


def _unrepeatable_data(labels: list[str], unrepeatable: set[tuple[int, Key]]) -> Iterator[str]:
    """Yield a problem for the methods whose data differ every time, so that nothing is verified."""
    methods = {m for m, name in unrepeatable if name != DIGEST and (m, DIGEST) in unrepeatable}
    if names := ", ".join(labels[method] for method in sorted(methods)):
        yield f"The data do not follow from the seed, so the rows of {names} cannot be verified."


def _allowances(
    counts: RowCounts, doubtful: list[Mismatch], unrepeatable: set[tuple[int, Key]]
) -> Iterator[str]:
    if names := [
        f"{label_of(name)} of {counts.manifest.methods[method].label}"
        for method, name in sorted(unrepeatable)
        if name != DIGEST
    ]:
        yield f"These differ every time, and were not compared: {', '.join(names)}."
    if doubtful:
        yield (
            f"{len({each.place for each in doubtful}):,} rows from another CPU differ, as a few "
            f"chaotic fits may, such as {doubtful[0].text}."
        )
    if count := counts.tally.loc[counts.tally["status"] == TIMED_OUT, "count"].sum():
        yield f"{count:,} rows that timed out were not computed again."
