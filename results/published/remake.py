"""Run every bundled study afresh, and keep here what is published of it.

python remake.py [FOLDER] leaves the whole results in FOLDER. Given that folder again, it computes
nothing and redoes the reports alone.
"""

import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HERE = Path(__file__).parent
PAPER = ["tables", "figures", "study", "report.html", "provenance.json"]
MORE = {
    "survival": ["measures.csv", "report.html"],
    "benchmark": ["figures/amari-mean-2.png", "figures/amari-tradeoff.png"],
}
KEY_FIGURES = {
    "quick": "published",
    "correlation": "c_cross-mean",
    "independence": "drawing-1",
    "gaussian": "drawing-1",
    "signals": "drawing-1",
    "mixing": "c_cross-mean",
    "parameters": "c_cross-mean",
    "images": "drawing-1",
    "methods": "mdi-mean",
    "denoising": "mse-mean-2",
    "survival": "theta-lollipop",
    "benchmark": "amari-mean-1",
}


def dependencies(package, extras):
    for requirement in map(Requirement, requires(package) or []):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ["", *extras]):
            yield canonicalize_name(requirement.name)
            yield from dependencies(requirement.name, requirement.extras)


def publish(name, kept, scratch):
    command, folder = shutil.which("simstudy", path=Path(sys.executable).parent), f"results/{name}"
    was_there = (scratch / folder).exists()
    subprocess.run([command, "run", name], cwd=scratch, check=True)
    if was_there:
        subprocess.run([command, "report", folder], cwd=scratch, check=True)
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    for path in (scratch / folder / part for part in ["summary.csv", *kept]):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, HERE / name / path.name)


def main(scratch):
    scratch.mkdir(parents=True, exist_ok=True)
    publish("paper", PAPER, scratch)  # First, while the checkout that it records is still clean.
    for name, figure in KEY_FIGURES.items():
        publish(name, [f"figures/{figure}.png", *MORE.get(name, [])], scratch)
    names = sorted(set(dependencies("simstudy", ["picard", "sklearn"])))
    (HERE / "requirements.txt").write_text("".join(f"{n}=={version(n)}\n" for n in names))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "runs"))
