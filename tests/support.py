"""Helpers that several test files use."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from typer.testing import CliRunner

import simstudy
from simstudy.cli.commands import app
from simstudy.studyfile.loader import open_study
from simstudy.worker.replication import replicator

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
GIT_USER = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
SIMSTUDY = [sys.executable, "-m", "simstudy"]

# The README's tests leave Dask's start-up out, and CI runs both.
BACK_ENDS = [0, pytest.param(2, marks=pytest.mark.slow)]

# A cheap experiment, which can be told to take time, through the environment or by a file.
TOY = """
import os, time

def generate(rng, n=5, sd=1.0):
    time.sleep(float(os.environ.get("TOY_SECONDS", 0)) + 0.1 * os.path.exists("brake"))
    return rng.normal(0, sd, n)

def mean(data, rng):
    return {"estimate": data.mean()}

def jittered(data, rng, by=1.0):
    return {"estimate": data.mean() + by * rng.random()}
"""


def ica(**changes):
    grid = {"source": "exponential", "n_samples": 200, "n_components": 3} | changes.pop("grid", {})
    return {"replications": 4, "grid": grid} | changes


def toy(**changes):
    if not Path("toy.py").exists():
        write("toy.py", TOY)
    study = {"experiment": "toy.py:generate", "methods": ["toy.py:mean"], "grid": {"n": [3, 6]}}
    return study | {"replications": 10} | changes


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def contents(folder):
    """The bytes of each file, by its path in the folder."""
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def run(study, out="out", **options):
    if not options.keys() & {"workers", "client", "scheduler"}:
        options["workers"] = 0
    return simstudy.run(study, out, **{"figures": False} | options)


def cli(*arguments):
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def bits(results):
    """The rows by id, without the columns that may differ between runs."""
    rows = results.replications.drop(columns=["seconds", "run"]).set_index("id")
    return rows.sort_index().sort_index(axis=1)


def assert_same_rows(a, b):
    assert len(a.replications) > 0
    pd.testing.assert_frame_equal(bits(a), bits(b), check_exact=True)


def made_by_run(results, number):
    rows = results.replications
    return rows[rows["run"] == number]


def stored_rows(folder):
    with suppress(simstudy.InputError):
        return len(simstudy.load(folder).replications)
    return 0


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


@contextmanager
def started(command, log="log.txt", cwd=None, **environment):
    """A process in a group of its own, all of which is gone afterwards."""
    with Path(log).open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env=os.environ | environment,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def workers_of(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("--multiprocessing-fork" in child.cmdline())
    return found


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def said(text):
    return text in Path("log.txt").read_text()


def unavailable(reason):
    (pytest.fail if os.environ.get("SIMSTUDY_REQUIRE_TOOLS") else pytest.skip)(reason)


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def listening(pid):
    """The addresses on which a process and its children listen."""
    parent = psutil.Process(pid)
    sockets = (s for p in [parent, *parent.children(recursive=True)] for s in p.net_connections())
    return {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}


def computed_row(method, truth=None, **changes):
    """Compute one row in this process, from the very objects. `method` may be just its result."""
    loaded = open_study({"experiment": lambda rng: 0, "methods": lambda data: 0} | changes)
    with replicator(loaded.program, loaded.scenarios[0], [0]) as replicate:
        given = method if callable(method) else lambda *_: method
        stages = iter([lambda *_: simstudy.Sample(0, truth), given])
        replicate.wrap_steps(lambda *_: next(stages))
        return replicate.run(0).rows[0]
