"""The compiled kernels against exact arithmetic, and their cache."""

import os
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import ROOT, tool, write

from simstudy.ica import whiten
from simstudy.ica.kernels import draws
from simstudy.ica.kernels.products import mean_and_covariance, product, tiled_product
from simstudy.ica.whitening import whitening_of

SHAPES = [(1, 1, 1), (5, 3, 2), (6, 8, 8), (7, 9, 17), (13, 2, 1), (70, 7, 13)]


def running_sum(a, b):
    """The terms in their order, each added with one rounding."""
    total = 0.0
    for x, y in zip(a, b, strict=True):
        total = float(Fraction(x) * Fraction(y) + Fraction(total))
    return total


@pytest.mark.parametrize(("n", "depth", "width"), SHAPES)
def test_each_entry_of_a_product_is_one_running_sum(n, depth, width):
    rng = np.random.default_rng(n)
    a = rng.normal(size=(n, depth))
    b = rng.normal(size=(depth, width))
    mean = rng.normal(size=depth)
    assert product(a, b).tolist() == [[running_sum(row, column) for column in b.T] for row in a]
    for matrix in (b.T.copy(), np.tril(b.T).copy()):
        expected = np.array([[running_sum(row, x) for x in a - mean] for row in matrix])
        for kind in (np.float64, np.float32):
            tiles = np.hstack(tiled_product(matrix, a, mean, np.empty(0, kind)))
            assert np.array_equal(tiles[:, :n], expected.astype(kind))
            assert not tiles[:, n:].any()


@pytest.mark.parametrize(("n", "k", "_"), [*SHAPES, (1001, 50, 0)])
def test_the_covariance_is_numpys(n, k, _):
    data = 1e6 + np.random.default_rng(n).normal(size=(n, k))
    mean, covariance = mean_and_covariance(data)
    np.testing.assert_allclose(mean, data.mean(axis=0), rtol=1e-14)
    np.testing.assert_allclose(covariance, np.atleast_2d(np.cov(data.T, ddof=0)), atol=1e-12)


def transformed(function, values):
    function(values := np.array(values, dtype=float))
    return values


def test_the_elementary_functions_are_right_to_a_few_units_in_the_last_place():
    ends = 2.0 ** -np.arange(1, 54)
    u = np.concatenate([np.random.default_rng(0).random(100_000), [0], ends, 1 - ends])
    wide, close = u.astype(np.longdouble), {"rtol": 1e-15, "atol": 0}
    np.testing.assert_allclose(transformed(draws.into_exponential, u), -np.log1p(-wide), **close)
    centred, pi = wide - 0.5 + 2.0**-54, np.arccos(np.longdouble(-1))
    tangent = np.sin(pi * centred) / np.sin(pi * (0.5 - abs(centred)))
    np.testing.assert_allclose(transformed(draws.into_t1, u), tangent, **close)
    x = 1400 * (u - 0.5)
    np.testing.assert_allclose(
        transformed(draws.into_exp, x), np.exp(x.astype(np.longdouble)), **close
    )
    extremes = transformed(draws.into_exp, [-np.inf, -1e9, -745, 0, 710, np.inf])
    assert extremes.tolist() == [0, 0, 5e-324, 1, np.inf, np.inf]


def test_normal_draws_are_normal_and_their_pairs_independent():
    first, second = draws.standard_normal(np.random.default_rng(0), 2, 200_000)
    assert stats.kstest(np.r_[first, second], "norm").pvalue > 0.001
    assert stats.kstest(np.arctan2(first, second), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.001
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 4 / len(first) ** 0.5


@pytest.mark.parametrize(
    ("n", "k", "channels"), [(500, 6, 6), (500, 3, 7), (20, 20, 20), (5, 12, 12)]
)
@pytest.mark.parametrize("condition", [1, 1e5, 1e9])
def test_whitening_is_that_of_the_singular_value_decomposition(n, k, channels, condition):
    rng = np.random.default_rng(k)
    turn = np.linalg.qr(rng.normal(size=(k, k)))[0]
    axes = np.linalg.qr(rng.normal(size=(channels, k)))[0]
    data = rng.laplace(size=(n, k)) @ turn * np.geomspace(1, 1 / condition, k) @ axes.T
    rank, sd, centred = min(k, n - 1), data.std(axis=0), data - data.mean(axis=0)
    _, singular, right = np.linalg.svd(centred / sd / n**0.5, full_matrices=False)
    expected, tolerance = right[:rank] / singular[:rank, None] / sd, 1e-6 + 1e-13 * condition
    found = whitening_of(data).matrix
    np.testing.assert_allclose(np.cov(found @ centred.T, ddof=0), np.eye(rank), atol=tolerance)
    assert np.linalg.norm(found * sd) == pytest.approx(np.linalg.norm(expected * sd), rel=1e-3)
    np.testing.assert_allclose(
        abs(whiten(data, 2)[0]), abs(expected[:2] @ centred.T), atol=10 * tolerance
    )


USE = """
import numpy as np
from simstudy.ica.kernels.vectors import aligned_empty
from simstudy.ica.kernels.draws import into_t2
for kind in np.random.permutation(["f4", "f8"]):
    assert aligned_empty(3, np.empty(0, kind)).dtype == kind
into_t2(values := np.array([0.75]))
print(round(values[0], 3), sum(into_t2.stats.cache_hits.values()))
"""


@pytest.fixture
def use():
    """Start a process on a copy of the package, which says a value and whether it was cached."""
    shutil.copytree(ROOT / "simstudy", "simstudy", ignore=shutil.ignore_patterns("__pycache__"))

    def start(*prefix, **settings):
        environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        environment |= {"XDG_CACHE_HOME": str(Path("home").absolute())} | settings
        command = [*prefix, sys.executable, "-c", USE]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    return start


def said(process):
    return process.communicate()[0].strip()


@pytest.mark.slow
def test_the_cache_is_shared_and_follows_the_code_and_the_cpu(use):
    cache = Path("simstudy/ica/__pycache__/kernels")
    assert {said(process)[:5] for process in [use() for _ in range(4)]} == {"0.816"}
    assert (said(use()), len(list(cache.iterdir()))) == ("0.816 1", 3)
    assert said(use(NUMBA_CPU_NAME="generic")) == "0.816 0"
    for path in cache.iterdir():
        path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    assert said(use()) == "0.816 0"
    # An upgrade may leave a file's date and size as they were.
    file = Path("simstudy/ica/kernels/draws.py")
    before = file.stat()
    write(file, file.read_text().replace("np.sqrt(2 / tails)", "np.sqrt(8 / tails)"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)
    assert (said(use()), len(list(cache.iterdir()))) == ("1.633 0", 3)


@pytest.mark.slow
def test_a_read_only_package_uses_the_users_cache_or_none(use):
    # Root may write anywhere, unless it gives that up.
    prefix = [tool("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", "simstudy"], check=True)
    found = [
        said(use(*prefix, **settings)) for settings in ({}, {}, {"XDG_CACHE_HOME": "/dev/null"})
    ]
    subprocess.run(["chmod", "-R", "u+w", "simstudy"], check=True)
    assert found == ["0.816 0", "0.816 1", "0.816 0"]
