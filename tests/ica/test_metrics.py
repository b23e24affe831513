import tracemalloc

import numpy as np
import pytest
import restatement as plain
from scipy import linalg, stats

from simstudy.ica import (
    Separation,
    Truth,
    amari,
    c_cross,
    c_max,
    fastica,
    ise,
    mdi,
    mse,
    scaled_mdi,
)

# Three sources that are exactly uncorrelated, at unit variance.
SOURCES = linalg.hadamard(4)[:, 1:].astype(float)


def truth(noiseless=True):
    return Truth(SOURCES, np.eye(3), SOURCES, noiseless)


@pytest.mark.parametrize("noiseless", [True, False])
def test_the_papers_metrics_go_by_column(noiseless):
    # Sources in rows:  .8  .6  0    Column maxima .8 .8 .8; row maxima .8 .8 .6.
    #                   .6  .8  .8   The rest by column is .6 + .6 + .6, over 6 entries.
    #                   0   0   .6
    separation = Separation(np.array([[8, -6, 0], [-0.6, -0.8, 0], [0, 4, 3]]))
    assert c_max(separation, truth(noiseless)) == pytest.approx(0.8)
    assert c_cross(separation, truth(noiseless)) == pytest.approx(0.3)


def test_the_short_cut_equals_forming_the_components():
    sources, mixing, data = plain.mixed(0, 3000, 8, "standard_cauchy")
    separation = fastica(data, 0)
    ours = abs(Truth(sources, mixing, data, noiseless=True).correlations(separation))
    np.testing.assert_allclose(
        ours, plain.correlations(sources, separation.transform(data)), atol=1e-9
    )


@pytest.mark.parametrize("metric", [amari, mdi, scaled_mdi, mse, c_cross])
def test_order_sign_and_scale_cost_nothing(metric):
    separation = Separation(np.array([[0, -5, 0], [0, 0, 0.1], [2, 0, 0]]))
    assert metric(separation, truth()) == pytest.approx(0, abs=1e-12)


def test_values_worked_out_by_hand():
    turned = Separation(np.array([[4, 3, 0], [-3, 4, 0], [0, 0, 1]]))
    assert mdi(turned, truth()) == pytest.approx(np.sqrt((3 - 2 * 0.64 - 1) / 2))
    assert scaled_mdi(turned, truth()) == pytest.approx(4 * 0.72)
    assert amari(turned, truth()) == pytest.approx(4 * 0.75 / 12)
    assert mse(turned, truth()) == pytest.approx(2 * 0.36 / 3)
    assert amari(Separation(np.ones((3, 3))), truth()) == pytest.approx(1)


def test_a_missing_component_is_paid_for():
    two = Separation(np.eye(3)[:2])
    assert mdi(two, truth()) == pytest.approx(np.sqrt(1 / 2))
    assert mse(two, truth()) == pytest.approx(1 / 3)
    assert amari(two, truth()) == pytest.approx((2 + 2 / np.sqrt(3)) / 12)
    assert (c_max(two, truth()), c_cross(two, truth())) == (1, 0)
    with pytest.raises(ValueError, match="two components"):
        ise(Separation(np.eye(3)[:1]), truth())


def test_ise_equals_numerical_integration():
    sources, mixing, data = plain.mixed(0, 400, 3, "laplace")
    grid = np.linspace(-9, 9, 361)
    standard = (data - data.mean(axis=0)) / data.std(axis=0)
    kernels = [stats.norm.pdf(grid[:, None], column, 400 ** (-1 / 6)) for column in standard.T]
    integrals = [
        ((a @ b.T / 400 - np.outer(a.mean(axis=1), b.mean(axis=1))) ** 2).sum() * 0.05**2
        for i, a in enumerate(kernels)
        for b in kernels[:i]
    ]
    ours = ise(Separation(np.eye(3)), Truth(sources, mixing, data), of="mixed")
    assert ours == pytest.approx(np.mean(integrals), rel=1e-9)


def test_ise_never_forms_the_whole_kernel_matrix():
    n = 5000
    sources, mixing, data = plain.mixed(0, n, 2)
    tracemalloc.start()
    ise(Separation(np.eye(2)), Truth(sources, mixing, data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * n / 10
