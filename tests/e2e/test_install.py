"""The package as users get it: built, installed in a new environment, and run somewhere else."""

import json
import shutil
import subprocess
import sys

import pytest
from support import GIT_USER, ROOT, toy, write

import simstudy
from simstudy.studyfile import bundled

pytestmark = pytest.mark.slow


def call(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def test_installed_from_a_wheel_and_from_a_git_url(tmp_path):
    call(sys.executable, "-m", "venv", "env")
    pip, command = (tmp_path / "env" / "bin" / name for name in ("pip", "simstudy"))

    # A repository of the files as they are now, committed or not.
    git = ["git", "--git-dir=repository", f"--work-tree={ROOT}", *GIT_USER]
    call("git", "init", "--bare", "repository")
    call(*git, "add", "--all")
    call(*git, "commit", "--message=Add everything")
    call(pip, "install", f"git+{(tmp_path / 'repository').as_uri()}")
    assert "Agrees with all 72" in call(command, "run", "quick", "--replications=100")
    refused = subprocess.run([command, "run", "denoising"], capture_output=True, text=True)
    assert (refused.returncode, 'pip install ".[sklearn]"' in refused.stderr) == (2, True)

    call(pip, "uninstall", "--yes", "simstudy")
    call(pip, "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    call(pip, "install", wheel)
    assert "Agrees with all 72" in call(command, "run", "quick", "--replications=200")

    script = (
        "import simstudy; [help(x) for x in (simstudy.run, simstudy.Results, simstudy.ica.fastica)]"
    )
    manual = call(pip.with_name("python"), "-c", script)
    assert all(text in manual for text in ("scheduler : ", "brackets : ", "contrast : ", ">>> "))

    call(pip, "install", f"{wheel}[picard,sklearn]")
    for name in bundled.studies():
        said = call(command, "run", name, "--replications=3", "--out", name)
        assert "could not be drawn" not in said
        assert simstudy.load(name).replications["status"].ne("failed").all()
        assert name == "survival" or (tmp_path / name / "figures" / "drawing-1.png").exists()
        assert "Verified" in call(command, "verify", name)

    # A reviewer has the folder and our wheel, and lacks the package that the study's code uses.
    write(
        "m.py",
        "import sklearn.covariance as c\ndef f(data): return {'x': c.oas(data[:, None])[0][0, 0]}",
    )
    call(command, "run", write("s.yaml", json.dumps(toy(methods="m.py:f"))))
    shutil.move("results/s", "reviewer/s")
    call(sys.executable, "-m", "venv", "reviewer/env")
    call(
        "reviewer/env/bin/pip",
        "install",
        "--find-links=.",
        "-r",
        "reviewer/s/study/requirements.txt",
    )
    assert "Verified" in call("reviewer/env/bin/simstudy", "verify", "reviewer/s", "--every-row")
