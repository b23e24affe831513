"""Known limits of the mean of n (k - 1) mdi^2.

JADE's and FOBI's are from Miettinen, Nordhausen and Taskinen, J. Stat. Softw. 76(2), 2017.
FastICA's follow from the same authors' asymptotic variances: 3/7 for a uniform source, so
1 + 2 (3/7) with deflation and 1/2 + 3/7 with the symmetric scheme.
"""

import pytest
from support import run

THREE = {"source": "each(of=[exponential, uniform, normal])", "n_components": 3}
TWO = {"source": "uniform", "n_components": 2}


@pytest.mark.parametrize("replications", [300, pytest.param(4000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("method", "grid", "limit"),
    [
        ("jade", THREE, 23.03),
        ("fobi", THREE, 40.45),
        ("fastica", TWO, 1.857),
        ("fastica(algorithm=symmetric)", TWO, 0.929),
    ],
)
def test_the_limit_is_met(method, grid, limit, replications):
    study = {"grid": grid | {"n_samples": 32_000}, "methods": method, "metrics": "scaled_mdi"}
    (cell,) = run(study, replications=replications).summary.itertuples()
    print(f"{method}: {cell.mean:.3f} +- {cell.mcse:.3f}, against {limit}")
    assert abs(cell.mean - limit) < 3.5 * cell.mcse < 0.35 * limit
