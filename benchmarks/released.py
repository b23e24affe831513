"""This checkout beside release 0.1.0, with a second worker's gain and the checks' cost.

python released.py [cheap] [workers] [checks] [sweep] [scenarios] [paper]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from common import (
    GRID,
    SCENARIOS,
    command,
    folder_bytes,
    print_machine,
    seconds,
    watched_run,
    write_study,
)

import simstudy
from simstudy.execution.checks.preflight import Preflight
from simstudy.execution.checks.reuse import ReuseCheck
from simstudy.worker.process import ENVIRONMENT

ROOT = Path(__file__).parents[1]
RELEASE = "2ec08bc"
ONE_CORE_ROWS, WORKERS_ROWS, PLAIN_ROWS = 400_000, 1_000_000, 150_000
CODE = """
from scipy import special

def generate(rng, n, mu):
    return rng.normal(mu, 1, n)

def t_interval(data, rng, n, mu):
    error = data.mean() - mu
    half_width = special.stdtrit(n - 1, 0.975) * data.std(ddof=1) / n**0.5
    return {
        "error": error,
        "squared_error": error**2,
        "covers": abs(error) <= half_width,
        "rejects": abs(data.mean()) > half_width,
    }
"""
LOOP = """
import numpy as np
for seed in range({}):
    rng = np.random.default_rng(seed)
    t_interval(generate(rng, 5, 0), rng, 5, 0)
"""
# It times the replications of each scenario that it is sent, with names that both versions have.
TIMER = """
import sys, time
from functools import partial
import numpy as np
from simstudy.ica import ICA, SOURCES, c_cross, c_max, fastica

rng, mixing = np.random.default_rng(0), ICA.components["mixing"]["uniform"]
for line in sys.stdin:
    name, *numbers = line.split()
    n, k, count = map(int, numbers)
    source = partial(SOURCES["t"], df=2) if name == "t(df=2)" else SOURCES[name]
    started = time.perf_counter()
    for _ in range(count):
        sample = ICA.generate(rng, source, n, k, mixing=mixing)
        fit = fastica(sample.data, rng)
        c_cross(fit, sample.truth), c_max(fit, sample.truth)
    print((time.perf_counter() - started) / count, flush=True)
"""
STUDY = {
    "experiment": "interval.py:generate",
    "methods": "interval.py:t_interval",
    "grid": {"n": [5, 20], "mu": [0, 0.5]},
}


def timed(source, study, rows, *options, cores=None):
    """The wall seconds of `simstudy run` into a new folder, with the package in `source`."""
    with tempfile.TemporaryDirectory() as out:
        return seconds(
            subprocess.run,
            command("run", study, "--out", out, "--replications", rows // 4, *options),
            cwd=source,
            check=True,
            capture_output=True,
            preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
        )


def compare(repeats, title, first, second):
    """Take turns, so that the machine's drift falls on both."""
    times = [(first(), second()) for _ in range(repeats)]
    a, b = map(statistics.median, zip(*times, strict=True))
    print(f"{title}: {a:.1f} s and {b:.1f} s, a ratio of {a / b:.2f}", flush=True)


def cheap(folder, release):
    (folder / "interval.py").write_text(CODE)
    study, one_core = write_study(folder, STUDY), {min(os.sched_getaffinity(0))}
    for source in (release, ROOT):
        timed(source, study, 80)  # This fills the caches of bytecode and fonts.
    compare(
        3,
        "80 rows with the defaults, 0.1.0 and now",
        lambda: timed(release, study, 80),
        lambda: timed(ROOT, study, 80),
    )
    alone = (study, ONE_CORE_ROWS, "--no-figures", "--workers=0")
    compare(
        3,
        f"{ONE_CORE_ROWS:,} rows on one core, 0.1.0 and now",
        lambda: timed(release, *alone, cores=one_core),
        lambda: timed(ROOT, *alone, cores=one_core),
    )


def workers(folder, _):
    """A plain loop, alone and beside a copy of itself, shows what a second core can give here."""
    (folder / "interval.py").write_text(CODE)
    study = write_study(folder, STUDY)
    compare(
        2,
        f"{WORKERS_ROWS:,} rows now, on one worker and on two",
        lambda: timed(ROOT, study, WORKERS_ROWS, "--no-figures", "--workers=1"),
        lambda: timed(ROOT, study, WORKERS_ROWS, "--no-figures", "--workers=2"),
    )

    def loops(processes):
        script = CODE + LOOP.format(PLAIN_ROWS // processes)
        started = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(processes)]
        assert [process.wait() for process in started] == [0] * processes

    compare(
        3,
        "A plain loop, in one process and in two",
        partial(seconds, loops, 1),
        partial(seconds, loops, 2),
    )


def checks(folder, _):
    """What the checks add to a small study, when it is new, topped up, and finished."""
    (folder / "interval.py").write_text(CODE)
    study = write_study(folder, STUDY)
    spent = defaultdict(list)

    def timing(check):
        def timed_check(*arguments, **options):
            started = time.perf_counter()
            result = check(*arguments, **options)
            spent[stage][-1] += time.perf_counter() - started
            return result

        return timed_check

    ReuseCheck.passes, Preflight.before_storing = (
        timing(ReuseCheck.passes),
        timing(Preflight.before_storing),
    )
    for repeat in range(3):
        for stage, count in (("new", 20), ("topped up", 30), ("finished", 30)):
            spent[stage].append(0.0)
            simstudy.run(study, folder / f"{repeat}", replications=count, figures=False, quiet=True)
    for stage, times in spent.items():
        print(f"The checks take {statistics.median(times):.1f} s when the study is {stage}")


def sweep(folder, release):
    """A long run less a short one leaves start-up aside. `timed` divides its rows by four."""
    study = write_study(folder, {"grid": GRID})

    def of(source):
        short, long = (timed(source, study, 4 * n, "--no-figures", "--workers=0") for n in (10, 90))
        return 100 * (long - short) / 80

    for source in (release, ROOT):
        timed(source, study, 4, "--no-figures", "--workers=0")  # This compiles the kernels.
    compare(3, "100 sweeps, 0.1.0 and now", partial(of, release), partial(of, ROOT))


def scenarios(_, release):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    timers = [
        subprocess.Popen(
            [sys.executable, "-c", TIMER], cwd=source, env=os.environ | ENVIRONMENT, **pipes
        )
        for source in (release, ROOT)
    ]

    def ask(timer, *words):
        print(*words, file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    ratios = {}
    for source, n, k in SCENARIOS:
        count = max(20_000 // (n * k // 10 + 200), 1)
        turns = [[ask(timer, source, n, k, count) for timer in timers] for _ in range(16)]
        then, now = map(sum, zip(*turns[1:], strict=True))
        ratios[source, n, k] = then / now
    for timer in timers:
        timer.communicate()
    for scenario in sorted(ratios, key=ratios.get)[:3]:
        print(
            f"Among the scenarios that gain least: {scenario}, {ratios[scenario]:.2f} times as fast"
        )


def paper(folder, release):
    for name, source in (("0.1.0", release), ("Now", ROOT)):
        # This fills Numba's cache.
        watched_run(
            "paper", folder / f"warm-{name}", "--replications=1", "--no-figures", cwd=source
        )
        wall, driver, worker = watched_run("paper", folder / name, cwd=source)
        print(
            f"{name}: `paper` takes {wall:.0f} s; the driver's peak is {driver / 1e6:.0f} MB, "
            f"and that of a worker with its children {worker / 1e6:.0f} MB; "
            f"its folder has {folder_bytes(folder / name) / 1e6:.0f} MB",
            flush=True,
        )


def main(folder):
    print_machine()
    release = folder / "release"
    release.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    parts = {part.__name__: part for part in (cheap, workers, checks, sweep, scenarios, paper)}
    for name in sys.argv[1:] or parts:
        parts[name](folder, release)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
