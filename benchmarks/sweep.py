"""One sweep of the 60 published scenarios on one thread: `simstudy run` beside its peers.

Ours is the wall time of a long run less that of a short one, which leaves start-up aside.
The two sides take turns, so that a machine whose speed drifts treats them alike.
"""

import gc
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    GRID,
    SCENARIOS,
    cubed,
    keep_freed_memory,
    numpy_replication,
    our_scenario,
    print_machine,
    seconds,
    sklearn_replication,
    timed_run,
    write_study,
)
from threadpoolctl import threadpool_limits

from simstudy.studyfile.loader import open_study

ROUNDS = 3
SHORT, LONG = 2, 42
QUICKEST = {"fun": cubed, "whiten_solver": "eigh"}
PEERS = {
    "scikit-learn with the same settings": sklearn_replication,
    "scikit-learn with y * y * y and eigh": partial(sklearn_replication, **QUICKEST),
    "scikit-learn with those, float32 and its own looser tolerance": partial(
        sklearn_replication, **QUICKEST, dtype=np.float32, tol=1e-4
    ),
    "A plain float32 NumPy loop": numpy_replication,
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


def peer_scenario(rng, scenario, peer):
    # Small scenarios now and then run to the iteration limit, so they need more draws.
    count = 20 if scenario[1] * scenario[2] <= 10_000 and scenario[2] <= 10 else 1
    return sum(seconds(peer, rng, *scenario) for _ in range(count)) / count


def main():
    print_machine()
    keep_freed_memory()  # For scikit-learn too.
    threadpool_limits(1)
    rng = np.random.default_rng(0)
    study = open_study({"grid": GRID})
    gc.freeze()  # One collection over all the imports would outweigh a small scenario's draws.
    each = np.array(
        [our_scenario(study, i, 200 if k <= 10 else 10) for i, (_, _, k) in enumerate(SCENARIOS)]
    )
    ours, theirs = 0.0, {name: np.zeros(len(SCENARIOS)) for name in PEERS}
    for seed in range(ROUNDS):
        ours += our_sweep(seed) / ROUNDS
        for name, peer in PEERS.items():
            theirs[name] += [peer_scenario(rng, s, peer) / ROUNDS for s in SCENARIOS]
    print(f"simstudy run: {ours:.3f} s a sweep")
    for name, times in theirs.items():
        print(f"{name}: {times.sum():.2f} s, {times.sum() / ours:.1f} times ours")
    ratios = theirs["scikit-learn with the same settings"] / each
    for index in np.argsort(ratios)[:3]:
        print(f"Among the worst scenarios: {SCENARIOS[index]}, {ratios[index]:.1f} times")


if __name__ == "__main__":
    main()
