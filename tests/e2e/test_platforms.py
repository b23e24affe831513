"""The wheel on other Pythons and systems."""

import json
import os
import subprocess
from pathlib import Path

import machines
import pytest
from support import ROOT, made_by_run, run, tool, toy, write

import simstudy

pytestmark = pytest.mark.slow
NEWEST = "3.15"


@pytest.fixture(autouse=True)
def _no_path_to_the_source(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def call(*command):
    # Under Wine, Python does not start if its output is a file.
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, printed
    return printed


def pass_end_to_end(python):
    tests = ROOT / "tests" / "e2e" / "test_main_paths.py"
    return call(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", os.path.relpath(tests))


def reuse_our_folder(python):
    write("s.yaml", json.dumps(toy()))
    run("s.yaml", replications=5)
    call(python, "-m", "simstudy", "run", "s.yaml", "--out=out", "--no-figures")
    assert len(made_by_run(simstudy.load("out"), 1)) == 10
    ours, theirs = json.loads(Path("out/provenance.json").read_text())
    assert ours["versions"]["simstudy"] == theirs["versions"]["simstudy"]
    return theirs


def test_on_the_newest_python():
    python = machines.conda_python(NEWEST)
    machines.pip(python, "install", machines.wheel(), "pytest")
    assert " 1 skipped" in pass_end_to_end(python)
    assert reuse_our_folder(python)["versions"]["python"].startswith(NEWEST)


def test_under_wine():
    python = machines.wine_python()
    assert " 4 skipped" in pass_end_to_end(python)
    assert reuse_our_folder(python)["system"] == "Windows"
    # `script` gives Wine a terminal, which it presents to Python as a console.
    write("m.py", "def f(data, rng): return {'x': data[0], 'converged': data[0] > 0}")
    write("s.yaml", json.dumps(toy(methods="m.py:f")))
    shown = call(
        tool("script"), "-qec", f"{python} -m simstudy run s.yaml --no-figures", "/dev/null"
    )
    assert "\u2020" in shown


@pytest.mark.parametrize(
    ("machine", "version"),
    [("x86_64", "3.13"), ("arm64", NEWEST)],
)
def test_what_pip_would_pick_on_a_mac_has_wheels(machine, version):
    """Told to take wheels alone, pip would fall back on older releases, which a user's does not."""
    wanted = list(machines.requirements_on(sys_platform="darwin", platform_machine=machine))
    python = machines.conda_python(version)
    machines.pip(
        python, "install", "--dry-run", "--ignore-installed", "--report=report.json", *wanted
    )
    picked = [each["metadata"] for each in json.loads(Path("report.json").read_text())["install"]]
    pins = [f"{each['name']}=={each['version']}" for each in picked]
    platform = f"--platform=macosx_14_0_{machine}"
    machines.pip(python, "download", "--no-deps", platform, *pins)
    assert len(list(Path().glob("*.whl"))) == len(pins) > 20
