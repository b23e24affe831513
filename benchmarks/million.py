"""A million cheap replications over 1,000 scenarios, beside a tenth as many."""

import tempfile
from pathlib import Path

from common import print_machine, watched_run, write_study

CODE = """
def generate(rng, n, mu):
    return rng.normal(mu, 1, n)

def mean(data, rng):
    return {"estimate": data.mean()}
"""
STUDY = {
    "experiment": "cheap.py:generate",
    "methods": "cheap.py:mean",
    "grid": {"n": {"from": 1, "to": 100}, "mu": {"from": 1, "to": 10}},
}


def main(folder):
    print_machine()
    (folder / "cheap.py").write_text(CODE)
    study, walls = write_study(folder, STUDY), {}
    for name, count in (("100,000", 100), ("1,000,000", 1000), ("Resuming", 1000)):
        walls[name], peak, _ = watched_run(study, folder / str(count), "--replications", count)
        print(f"{name}: {walls[name]:.1f} s, with the driver's peak at {peak / 1e6:.0f} MB")
    print(f"Ten times the rows take {walls['1,000,000'] / walls['100,000']:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
