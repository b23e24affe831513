"""The main paths, on any system. test_platforms.py runs these on the newest Python and Wine."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import (
    DATA,
    ROOT,
    SIMSTUDY,
    assert_same_rows,
    run,
    stored_rows,
    toy,
    wait_for,
    write,
)
from test_docs import BLOCK

import simstudy

pytestmark = pytest.mark.slow
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks open files")


def command(*arguments, status=0):
    done = subprocess.run([*SIMSTUDY, *map(str, arguments)], capture_output=True)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False), done
    return done.stdout.decode()


def test_the_readmes_study_and_a_top_up():
    for _, title, text in BLOCK.findall((ROOT / "README.md").read_text("utf-8")):
        if title:
            write(title, text)
    assert "Coverage" in command("run", "study.yaml")
    assert list(Path("results/study/figures").glob("*.pdf"))
    assert "Reusing 6,000 of 6,300" in command(
        "run", "study.yaml", "--replications=2100", "--no-figures"
    )
    assert_same_rows(simstudy.load("results/study"), run("study.yaml", replications=2100))


FAULTY = """
import os, time
def crashing(data, rng, replication): return os.abort() if replication == 1 else {"x": 1}
def hanging(data, rng, replication): return time.sleep(999 * (replication == 2)) or {"x": 1}
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_a_crash_and_a_timeout_cost_a_row_each(workers):
    write("faulty.py", FAULTY)
    methods = ["faulty.py:crashing", "faulty.py:hanging", "toy.py:mean"]
    rows = run(toy(methods=methods, grid={"n": 3}, timeout=2), workers=workers).replications
    faulty = rows.query("status != 'ok'")
    assert faulty[["method", "replication", "status"]].to_numpy().tolist() == [
        ["crashing", 1, "failed"],
        ["hanging", 2, "timed_out"],
    ]
    assert len(rows) == 30


def test_part_of_quick_on_dask_workers_has_the_published_bits():
    command("run", "quick", "--where=n_samples=100", "--workers=2", "--no-figures")
    lines = Path("results/quick/summary.csv").read_bytes().splitlines()
    published = (ROOT / "results/published/quick/summary.csv").read_bytes().splitlines()
    computed = [line for line in lines if b",100," in line and not line.endswith(b",0,0,0")]
    assert len(computed) > 10
    assert set(computed) <= set(published)


def test_fingerprints_are_those_of_python_3_11():
    printed = subprocess.check_output([sys.executable, DATA / "fingerprinted" / "script.py"])
    assert json.loads(printed) == json.loads((DATA / "fingerprinted/expected.json").read_text())


def test_marks_and_letters_are_readable_in_a_pipe():
    write("m.py", "def \u03c3(data, rng): return {'x': data[0], 'converged': data[0] > 0}")
    write("s.yaml", json.dumps(toy(methods=["m.py:\u03c3", "toy.py:mean"])))
    text = command("run", "s.yaml", "--no-figures")
    assert "\u2020" in text
    assert "\u03c3" in text


CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole(), kernel.AttachConsole(int(sys.argv[1])), kernel.SetConsoleCtrlHandler(None, 1)
sys.exit(not kernel.GenerateConsoleCtrlEvent(0, 0))
"""


def interrupted(arguments, until):
    """Press Ctrl-C in a command's own terminal after `until()`. Returns what it printed."""
    is_windows = sys.platform == "win32"
    if is_windows:
        apart = {"creationflags": subprocess.CREATE_NEW_CONSOLE}
    else:  # Tests that run in the background ignore the signal, and would pass that on.
        apart = {"process_group": 0, "preexec_fn": lambda: signal.signal(2, signal.SIG_DFL)}
    with Path("log.txt").open("w") as log:
        process = subprocess.Popen([*SIMSTUDY, *arguments], stdout=log, stderr=log, **apart)
    try:
        until()
        if is_windows:
            subprocess.run([sys.executable, "-c", CTRL_C, str(process.pid)], check=True)
        else:
            os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
    printed = Path("log.txt").read_text("utf-8")
    assert "Traceback" not in printed
    return printed


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_stores_what_has_finished(workers):
    write("s.yaml", json.dumps(toy(replications=1000)))
    brake = write("brake", "")
    arguments = ["run", "s.yaml", "--out=out", "--no-figures", f"--workers={workers}"]
    printed = interrupted(arguments, lambda: wait_for(lambda: stored_rows("out")))
    assert "type the same command to go on" in printed
    (record,) = json.loads(Path("out/provenance.json").read_text())
    assert stored_rows("out") == record["rows_computed"] > 0
    brake.unlink()
    assert_same_rows(run("s.yaml"), run("s.yaml", "undisturbed"))


@pytest.mark.parametrize("seconds", [0, 0.05, 0.15, 0.4, 0.8])
def test_ctrl_c_during_start_up_prints_no_traceback(seconds, monkeypatch):
    # Python names each module once it has been imported, and before ours no handler is ours.
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    def until():
        while "simstudy.patches" not in Path("log.txt").read_text("utf-8"):
            time.sleep(0.001)
        time.sleep(seconds)

    interrupted(["run", "quick"], until)


@on_windows
def test_files_that_another_program_has_open_end_no_run():
    write("s.yaml", json.dumps(toy()))
    arguments = ["run", "s.yaml", "--out=out", "--no-figures"]
    command(*arguments, "--replications=5")
    before = Path("out/measures.csv").read_bytes()
    part = next(Path("out/store/parts").iterdir())
    with Path("out/summary.csv").open(), Path("out/provenance.json").open(), part.open():
        text = command(*arguments, status=1)
    assert set(re.findall(r"(\w+\.\w+) is out of date", text)) == {"summary.csv", "provenance.json"}
    assert Path("out/measures.csv").read_bytes() != before
    assert "0 to compute" in command(*arguments)
    assert (
        Path("out/summary.csv").read_bytes()
        == (run("s.yaml", "new").folder / "summary.csv").read_bytes()
    )


LATE_ANNOTATIONS = """
import dataclasses, typing
if typing.TYPE_CHECKING:
    from pandas import DataFrame

@dataclasses.dataclass
class Generate:
    frame: DataFrame = None
    def __call__(self, rng, n: int, other: DataFrame | None = None) -> DataFrame: return n

generate = Generate()
def method(data: DataFrame, rng, by: float = 0): return {"x": data + by}
"""
LAZY_IMPORTS = """
lazy import numpy as np
lazy from helper import THREE
def generate(rng, n): return THREE
def method(data, rng, by=0): return {"x": np.sum([data, by])}
"""


@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize(
    ("version", "code"),
    [((3, 14), LATE_ANNOTATIONS), ((3, 15), LAZY_IMPORTS)],
    ids=["annotations", "lazy"],
)
def test_code_that_only_newer_pythons_allow(version, code, is_file):
    if sys.version_info < version:
        pytest.skip("test_platforms.py runs it on a Python that has this")
    write("helper.py", "THREE = 3")
    names = ("'m.py:generate'", "'m.py:method'") if is_file else ("generate", "method")
    study = "{{'experiment': {}, 'methods': {{'name': {}, 'by': 2}}, 'grid': {{'n': 3}}}}".format(
        *names
    )
    running = f"import simstudy\nsimstudy.run({study}, 'out', figures=False)"
    write("m.py", code)
    subprocess.run(
        [sys.executable, write("s.py", running if is_file else code + running)], check=True
    )
    assert simstudy.load("out").summary["mean"].tolist() == [5]
