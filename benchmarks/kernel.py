"""How time grows at ten times n, and how near FastICA's inner loop is to the memory's speed."""

import numpy as np
from common import keep_freed_memory, our_scenario, print_machine, seconds
from threadpoolctl import threadpool_limits

from simstudy.ica.methods import deflation
from simstudy.ica.methods.contrasts import CUBE
from simstudy.ica.whitening import whitening_of
from simstudy.studyfile.loader import open_study

PASSES = 200


def growth(k):
    sizes = [1000, 10_000, 100_000]
    study = open_study({"grid": {"source": "lognormal", "n_samples": sizes, "n_components": k}})
    times = [our_scenario(study, index, 20) for index in range(len(sizes))]
    ratios = " and ".join(f"{ratio:.1f}" for ratio in np.divide(times[1:], times[:-1]))
    print(f"k = {k}: from n = 1,000 to 10,000 to 100,000, time grows {ratios} times")


def bandwidth(n, k=100):
    rng = np.random.default_rng(0)
    tiles = whitening_of(rng.standard_normal((n, k))).tiles(np.float32)

    def iterate():
        # At a tolerance of zero it makes every pass.
        deflation._iterate(tiles, n, np.eye(k)[0], CUBE, 0.0, PASSES, tiles[0], False)

    def read():
        for _ in range(PASSES):
            np.vdot(tiles, tiles)

    ours, plain = (
        PASSES * tiles.nbytes / min(seconds(action) for _ in range(3)) / 1e9
        for action in (iterate, read)
    )
    print(
        f"{tiles.nbytes / 1e6:.0f} MB: an iteration reads {ours:.1f} GB/s, "
        f"{ours / plain:.2f} times a BLAS dot product's {plain:.1f} GB/s"
    )


def main():
    print_machine()
    keep_freed_memory()
    threadpool_limits(1)
    for k in (10, 100):
        growth(k)
    for n in (10_000, 500_000):
        bandwidth(n)


if __name__ == "__main__":
    main()
