"""One sweep of the 60 published scenarios on one thread: `simstudy run` beside scikit-learn.

Ours is the wall time of a long run less that of a short one, which leaves start-up aside.
The two sides take turns, so that a machine whose speed drifts treats them alike.
"""

import tempfile
from pathlib import Path

import numpy as np
from common import (
    GRID,
    SCENARIOS,
    keep_freed_memory,
    our_scenario,
    print_machine,
    seconds,
    sklearn_replication,
    timed_run,
    write_study,
)
from threadpoolctl import threadpool_limits

from simstudy.api.opening import open_study

ROUNDS = 5
SHORT, LONG = 2, 52
PEERS = {
    "the same settings": {},
    "float32 data and eigh whitening": {"dtype": np.float32, "whiten_solver": "eigh"},
    "its default tolerance, 1e-4": {"tol": 1e-4},
    "all of those": {"dtype": np.float32, "whiten_solver": "eigh", "tol": 1e-4},
}


def our_sweep(seed):
    with tempfile.TemporaryDirectory() as folder:
        study = write_study(folder, {"seed": seed, "grid": GRID})
        short, long = (
            timed_run(
                study,
                Path(folder, str(count)),
                "--workers=0",
                "--no-figures",
                f"--replications={count}",
            )
            for count in (SHORT, LONG)
        )
    return (long - short) / (LONG - SHORT)


def peer_scenario(rng, scenario, settings):
    # Small scenarios now and then run to the iteration limit, so they need more draws.
    count = 20 if scenario[1] * scenario[2] <= 10_000 and scenario[2] <= 10 else 1
    return (
        sum(seconds(sklearn_replication, rng, *scenario, **settings) for _ in range(count)) / count
    )


def main():
    print_machine()
    keep_freed_memory()  # For scikit-learn too.
    threadpool_limits(1)
    rng = np.random.default_rng(0)
    study = open_study({"grid": GRID})
    each = np.array(
        [our_scenario(study, i, 200 if k <= 10 else 10) for i, (_, _, k) in enumerate(SCENARIOS)]
    )
    ours, theirs = 0.0, {name: np.zeros(len(SCENARIOS)) for name in PEERS}
    for seed in range(ROUNDS):
        ours += our_sweep(seed) / ROUNDS
        for name, settings in PEERS.items():
            theirs[name] += [peer_scenario(rng, s, settings) / ROUNDS for s in SCENARIOS]
    print(f"simstudy run: {ours:.3f} s a sweep")
    for name, times in theirs.items():
        print(f"scikit-learn with {name}: {times.sum():.2f} s, {times.sum() / ours:.1f} times ours")
    ratios = theirs["the same settings"] / each
    for index in np.argsort(ratios)[:3]:
        print(f"Among the worst scenarios: {SCENARIOS[index]}, {ratios[index]:.1f} times")


if __name__ == "__main__":
    main()
