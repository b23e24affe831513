"""The README's study beside a hand-written loop, whole and as one of 100 shards, on one core.

Start-up is the time of the same command with few replications, and is taken off.
"""

import os
import runpy
import statistics
import tempfile
from pathlib import Path

import numpy as np
from common import print_machine, seconds, timed_run, write_study

SIZES, REPLICATIONS, FEW, SHARDS, REPEATS = [5, 20, 100], 50_000, 100, 100, 3
CODE = """
from simstudy import Estimate, Sample

def generate(rng, n):
    return Sample(rng.exponential(size=n), truth=1)

def t_interval(data, rng, n):
    return Estimate(data.mean(), se=data.std(ddof=1) / n**0.5, df=n - 1)
"""
STUDY = {"experiment": "model.py:generate", "methods": "model.py:t_interval", "grid": {"n": SIZES}}


def plain_loop(model):
    """Call the study's functions with one generator for all replications, and store nothing."""
    generate, t_interval, rng = model["generate"], model["t_interval"], np.random.default_rng(0)
    for n in SIZES:
        for _ in range(REPLICATIONS):
            t_interval(generate(rng, n).data, rng, n)


def through_the_command(study, shards):
    """Return the seconds that one of `shards` takes for REPLICATIONS of each scenario."""

    def timed(count):
        options = ["--no-figures", "--workers=0", f"--replications={count * shards}"]
        options += [f"--shard=1/{shards}"] if shards > 1 else []
        with tempfile.TemporaryDirectory() as out:
            return timed_run(study, out, *options)

    return timed(REPLICATIONS + FEW) - timed(FEW)


def main(folder):
    print_machine()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    Path(folder, "model.py").write_text(CODE)
    model, study = runpy.run_path(Path(folder, "model.py")), write_study(folder, STUDY)
    # The three take turns, so that the machine's drift falls on all.
    turns = [
        (seconds(plain_loop, model), *(through_the_command(study, n) for n in (1, SHARDS)))
        for _ in range(REPEATS)
    ]
    loop, whole, shard = (
        1e6 * statistics.median(times) / (REPLICATIONS * len(SIZES))
        for times in zip(*turns, strict=True)
    )
    print(f"A plain loop: {loop:.1f} µs a replication")
    print(f"simstudy: {whole:.1f} µs, {whole / loop:.2f} times the loop")
    print(f"One of {SHARDS} shards: {shard:.1f} µs, {shard / whole:.2f} times the whole study's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
