"""Time and memory of studies that outgrow memory, beside what `plan` expects.

python scale.py [rows] [cell] [wide]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from common import command, folder_bytes, print_machine, watched_run, write_study

import simstudy
from simstudy.model.rows import OK, VALUE, RowKind, Rows
from simstudy.store.folder import Folder
from simstudy.store.writer import Writer
from simstudy.studyfile.loader import open_study

CODE = """
def generate(rng, n, mu):
    return rng.normal(mu, 1, n)

def first(data, rng):
    return {"estimate": data.mean(), "spread": data.std()}

def second(data, rng):
    return first(data[1:], rng)

def wide(data, rng):
    return {f"x{index}": value for index, value in enumerate(rng.normal(size=500))}
"""
STUDY = {
    "experiment": "m.py:generate",
    "methods": ["m.py:first", "m.py:second"],
    "grid": {"n": {"from": 3, "to": 12}, "mu": {"from": 1, "to": 10}},
}
ROWS_OF_A_BATCH, ROWS_OF_A_FLUSH = 2_000, 40_000
# It reports its own peak, which polling from outside could miss.
REPORT = """
import atexit, resource, sys
from simstudy.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr))
main()
"""


def store_rows(study_file, out, replications):
    """Write made-up rows as a run would, with the scenarios taking turns. Fitting takes hours."""
    study, rng = open_study(study_file, replications=replications), np.random.default_rng(0)
    folder = Folder(out, print)
    with folder.writing(is_alone=True):
        folder.save_study(study.text, study.copies)
        folder.save_manifest(study.manifest)
        writer, n_waiting = Writer(folder.parts, study.manifest, "1-0"), 0
        for start in range(0, replications, ROWS_OF_A_BATCH):
            numbers = np.arange(start, min(start + ROWS_OF_A_BATCH, replications))
            for cell in np.ndindex(len(study.scenarios), len(study.program.methods)):
                values = rng.normal(cell[0], 1, (len(numbers), 2))
                columns = np.column_stack([numbers, rng.exponential(2e-5, len(numbers)), values])
                writer.add(
                    Rows(RowKind(*cell, OK, ((VALUE, "estimate"), (VALUE, "spread"))), columns), {}
                )
                if (n_waiting := n_waiting + len(numbers)) >= ROWS_OF_A_FLUSH:
                    writer.flush()
                    n_waiting = 0
        writer.flush()
        writer.compactor.close(is_aborted=False)


def describe(title, study_file, out, replications, seconds, peak):
    planned = simstudy.plan(study_file, out.with_name("none"), replications=replications)
    disk = folder_bytes(out)
    print(
        f"{title}: {seconds:.0f} s, {peak / 1e6:,.0f} MB of memory and {disk / 1e6:,.0f} MB on "
        f"disk; `plan` says {planned.driver_memory / 1e6:,.0f} and {planned.disk / 1e6:,.0f}",
        flush=True,
    )


def report_on(folder, study, n_cells, n_rows):
    study_file, out, replications = write_study(folder, study), folder / "out", n_rows // n_cells
    store_rows(study_file, out, replications)
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", REPORT, "report", out], check=True, capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    assert (pd.read_csv(out / "summary.csv")["n_used"] == replications).all()
    assert pq.read_metadata(out / "replications.parquet").num_rows == n_rows
    # These two figures go through all the rows, where the others need only the summary.
    assert list(out.glob(f"figures/*-{'differences' if n_cells > 1 else 'spread'}.png"))
    title = f"Reporting on {n_rows:,} rows in {n_cells} cells"
    describe(title, study_file, out, replications, seconds, 1024 * int(done.stderr))
    shutil.rmtree(out)
    return seconds


def rows(folder):
    small, large = (report_on(folder, STUDY, 200, n_rows) for n_rows in (10**7, 10**8))
    print(f"Ten times the rows take {large / small:.1f} times as long")


def cell(folder):
    report_on(folder, STUDY | {"methods": "m.py:first", "grid": {"n": 3, "mu": 1}}, 1, 10**7)


def wide(folder):
    for means in ([1], list(range(20))):
        study = write_study(folder, STUDY | {"methods": "m.py:wide", "grid": {"n": 3, "mu": means}})
        out, replications = folder / "out", 100_000 // len(means)
        seconds, peak, _ = watched_run(study, out, "--replications", replications)
        assert not subprocess.run(command("report", out), check=True, capture_output=True).stderr
        title = f"Running 100,000 rows of 500 numbers in {len(means)} cells"
        describe(title, study, out, replications, seconds, peak)
        shutil.rmtree(out)


def main(folder):
    print_machine()
    (folder / "m.py").write_text(CODE)
    parts = {part.__name__: part for part in (rows, cell, wide)}
    for name in sys.argv[1:] or parts:
        parts[name](folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
