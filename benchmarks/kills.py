"""SIGKILL at 20 seeded moments, then killed workers: the rows, and how much work a kill loses."""

import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from common import command, is_worker, timed_run, write_study

import simstudy

KILLS = 20
STUDY = {
    "replications": 2500,
    "grid": {"source": ["t(df=2)", "exponential"], "n_samples": 5000, "n_components": [5, 50, 100]},
}


def stored(out):
    try:
        return len(simstudy.load(out).replications)
    except simstudy.InputError:
        return 0


def main(folder):
    study, out, rng = write_study(folder, STUDY), folder / "killed", random.Random(0)
    arguments = command("run", study, "--out", out, "--workers=2", "--no-figures")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    ages = []
    for _ in range(KILLS):
        process, before = subprocess.Popen(arguments, start_new_session=True, **quiet), stored(out)
        time.sleep(rng.uniform(0.5, 14))
        assert process.poll() is None, "the study ended before the kill"
        os.killpg(process.pid, signal.SIGKILL)
        killed_at = time.time()
        process.wait()
        assert stored(out) >= before
        if stored(out) > before:
            ages.append(killed_at - max(p.stat().st_mtime for p in out.glob("store/parts/*")))
    print(
        f"{len(ages)} of {KILLS} kills came after new rows, {max(ages):.1f} s at most after a write"
    )
    process = subprocess.Popen(arguments, **quiet)
    for _ in range(3):
        time.sleep(rng.uniform(6, 10))
        rng.choice(list(filter(is_worker, psutil.Process(process.pid).children()))).kill()
    assert process.wait() == 0
    timed_run(study, folder / "undisturbed", "--no-figures")
    killed, undisturbed = (
        simstudy.load(path).replications.drop(columns=["seconds", "run"])
        for path in (out, folder / "undisturbed")
    )
    assert killed.equals(undisturbed)
    print(f"All {len(killed):,} rows equal those of an undisturbed run")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
