"""Symmetric tanh FastICA beside scikit-learn's, on the same data and at the same tolerance."""

import warnings
from collections import Counter

import numpy as np
from common import SCENARIOS, keep_freed_memory, mixed, print_machine, seconds
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

from simstudy.ica import fastica

ROUNDS = 10


def main():
    print_machine()
    keep_freed_memory()
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    rng, spent = np.random.default_rng(0), Counter()
    settings = {"algorithm": "symmetric", "contrast": "tanh"}
    fastica(rng.random((100, 2)), **settings)
    for source, n, k in [s for s in SCENARIOS if s[1] >= 1000 and s[2] <= 50] * ROUNDS:
        data = mixed(rng, source, n, k)[1]
        peer = FastICA(k, tol=5e-9, max_iter=1000, random_state=int(rng.integers(2**31)))
        spent["ours"] += seconds(fastica, data, rng, **settings) / ROUNDS
        spent["theirs"] += seconds(peer.fit, data) / ROUNDS
    print(f"Ours {spent['ours']:.3f} s, scikit-learn {spent['theirs']:.3f} s a sweep")
    print(f"{spent['theirs'] / spent['ours']:.1f} times as fast")


if __name__ == "__main__":
    main()
