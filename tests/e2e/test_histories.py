"""Whatever has happened to a folder, a run ends with the rows of a fresh one."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import (
    ROOT,
    SIMSTUDY,
    assert_same_rows,
    run,
    started,
    write,
)

import simstudy

MODEL = """
import os, pathlib, sys, time
import numpy as np
import helper

SHIFT = float((pathlib.Path(__file__).parent / "shift.txt").read_text())

HIDDEN = {hidden}

def design(rng): return rng.random() {harmless}

def generate(rng, setup, n, mu):
    time.sleep(float(os.environ.get("TOY_SECONDS", 0)))
    return np.full(n, mu) + setup + SHIFT + {noise} * np.random.default_rng().normal(size=n)

def mean(data, rng): return {{"x": helper.weight() * data.mean()}}
def slow(data):
    time.sleep(0.45)
    return {{"x": data[0] * getattr(sys._getframe(), "f_glo" + "bals")["HID" + "DEN"]}}
def drawn(data, rng, mu):
    return {{"x": np.random.choice(data) + {offset}, "float": type(mu) is float}}
def doubled(estimate, truth): return 2 * estimate["x"] + estimate.get("float", 0)
"""
CHOICES = {
    "noise": [1, 2],
    "offset": [0, 1],
    "weight": [1, 2],
    "shift": [0, 10],
    "mu": [1, 1.0, [1.0, 2]],
    "seed": [0, 1],
    "replications": [4, 9, 40],
    "methods": [["mean"], ["drawn", "mean"], ["slow", "mean"], ["slow", "mean"]],
    "hidden": [1, 2],
    "harmless": ["", "+ 0", "* 1"],
    "file": ["m.py", "final.py"],
    "common_random_numbers": [[], ["n"]],
    "metrics": [[], ["doubled"]],
}


def write_project(state):
    file = state["file"]
    write(file, MODEL.format(**state))
    write("helper.py", f"def weight(): return {state['weight']}")
    write("shift.txt", str(state["shift"]))
    study = {key: state[key] for key in ("seed", "replications", "common_random_numbers")}
    study |= {"experiment": f"{file}:generate", "setup": f"{file}:design"}
    study |= {key: [f"{file}:{n}" for n in state[key]] or None for key in ("methods", "metrics")}
    study |= {"grid": {"n": [3, 5], "mu": state["mu"]}, "renamed": {"m.py": file}}
    if "slow" in state["methods"]:
        study |= {"replications": min(state["replications"] // 2, 3)}
        study |= {"exclude": {"method": "slow", "n": 5}}
    return write("s.yaml", json.dumps(study))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_edits_renames_overrides_kills_and_back_ends_in_any_order(seed):
    rng = random.Random(seed)
    state = {name: rng.choice(options) for name, options in CHOICES.items()}
    for step in range(8):
        # Every other step changes only what could pass for the same code.
        names = ["hidden", "harmless", "file", "offset"] if step % 2 else list(CHOICES)
        state |= {name: rng.choice(CHOICES[name]) for name in rng.sample(names, 2)}
        file, workers = write_project(state), rng.choice([0, 0, 2])
        override = rng.choice([{}, {}, {"keep": True}, {"keep": True}, {"redo": True}])
        if rng.random() < 0.4:
            command = [*SIMSTUDY, "run", file, "--out=out", "--no-figures", "--workers=0"]
            with started([*command, *(f"--{o}" for o in override)], TOY_SECONDS="0.05") as process:
                time.sleep(rng.uniform(2, 6))
                process.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM]))
                process.wait(60)
        if rng.random() < 0.7 or step % 4 == 3:
            results = run(file, workers=workers, **override)
            assert_same_rows(results, run(write_project(state | {"file": "m.py"}), f"fresh-{step}"))
            assert_same_rows(results, simstudy.load("out"))


RELEASED_CODE = """
import random, numpy as np
from scipy import stats
KEPT, DESIGN = np.random.default_rng(3), np.random.normal(size=3)
def generate(rng, n, mu): return np.full(n, mu) + DESIGN[0] + rng.normal(size=n) + KEPT.random()
def mean(data, rng, mu): return {"x": data.mean() + random.random(), "float": type(mu) is float}
"""
RELEASED_SCRIPT = """
import sys, numpy as np, simstudy
from scipy import stats
FROZEN, OWN = stats.gamma(2), np.random.default_rng(5)
def noisy(data, rng): return {"x": data[0] + FROZEN.rvs() + OWN.random() + rng.random()}
study = {"experiment": "m.py:generate", "methods": ["m.py:mean", noisy]}
study["grid"] = {"n": 4, "mu": [0.5, 2, 3.0]}
simstudy.run(study, sys.argv[1], replications=int(sys.argv[2]), workers=0, figures=False)
"""


@pytest.mark.slow
def test_a_study_stored_by_the_release_is_topped_up_and_gives_its_numbers():
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", "2ec08bc", "simstudy"], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the release's commit")
    Path("release").mkdir()
    subprocess.run(["tar", "-x", "-C", "release"], input=archive.stdout, check=True)
    write("m.py", RELEASED_CODE)
    write("script.py", RELEASED_SCRIPT)

    def script(out, count, **environment):
        command = [sys.executable, "script.py", out, str(count)]
        subprocess.run(command, env=os.environ | environment, check=True)
        return simstudy.load(out).replications.set_index("id")

    released = script("out", 3, PYTHONPATH="release")
    assert json.loads(Path("out/simstudy.json").read_text()) == {"format": 1}
    topped, fresh = script("out", 5), script("fresh", 5)
    assert topped["x"].equals(fresh["x"])
    assert topped.loc[released.index, "x"].equals(released["x"])
    # Rows of format 1 open whole, and a run computes those of a user's code again.
    assert topped["run"].eq(2).all()
    write("m.py", RELEASED_CODE + "def more(data, rng): return 0")
    assert script("out", 5)["run"].equals(topped["run"])
