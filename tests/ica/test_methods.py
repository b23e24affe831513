import sys
from functools import partial

import numpy as np
import pytest
import restatement as plain
from picard import picard
from sklearn.decomposition import PCA
from support import assert_same_rows, bits, ica, run

from simstudy import InputError
from simstudy.ica import ICA, bigradient, fastica, infomax, jade, nonlinear_pca, pca, whiten

METHODS = dict(ICA.components["method"]) | {
    "symmetric": partial(fastica, algorithm="symmetric", contrast="tanh"),
    "adaptive nonlinear_pca": partial(nonlinear_pca, whitening="adaptive"),
    "adaptive bigradient": partial(bigradient, whitening="adaptive"),
}
every_method = pytest.mark.parametrize("name", METHODS)


def suitable_sources(seed, n=8000):
    """Of three different kurtoses, which FOBI needs."""
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.random(n), rng.laplace(size=n), rng.choice([-1.0, 1.0], n)])


def c_max(sources, separation, data):
    return plain.correlations(sources, separation.transform(data)).max(axis=0).mean()


@every_method
def test_is_reproducible_and_leaves_its_input_alone(name):
    data = plain.mixed(0, 500, 3)[2]
    kept = data.copy()
    first, second = (METHODS[name](data, np.random.default_rng(1)) for _ in range(2))
    assert np.array_equal(first.unmixing, second.unmixing)
    assert np.array_equal(data, kept)


@every_method
def test_copes_with_rank_deficient_data(name):
    sources = suitable_sources(1)
    data = np.column_stack(
        [sources @ np.random.default_rng(1).random((3, 4)), np.ones(len(sources))]
    )
    separation = METHODS[name](data, 1)
    assert separation.unmixing.shape == (3, 5)
    assert name == "pca" or c_max(sources, separation, data) > 0.97
    assert METHODS[name](np.outer(sources[:, 0], [1, 2]), 1).n_found == 1


@pytest.mark.parametrize("name", [name for name in METHODS if name != "pca"])
@pytest.mark.parametrize("singular_values", [[1, 1, 1], [1, 1e-2, 1e-4]])
def test_separates_whatever_the_mixing(name, singular_values):
    for seed in range(3):
        sources = suitable_sources(seed)
        left, _, right = np.linalg.svd(np.random.default_rng(seed).standard_normal((3, 3)))
        data = sources @ (left * singular_values @ right)
        assert c_max(sources, METHODS[name](data, seed), data) > 0.97


@every_method
def test_keeps_fewer_components_than_channels(name):
    rng, sources = np.random.default_rng(2), suitable_sources(2)
    data = sources / sources.std(axis=0) @ rng.standard_normal((3, 8))
    data += 0.05 * rng.standard_normal(data.shape)
    separation = METHODS[name](data, 2, n_components=3)
    assert separation.unmixing.shape == (3, 8)
    assert name == "pca" or c_max(sources, separation, data) > 0.97


@pytest.mark.slow
def test_the_learning_rules_work_with_their_defaults():
    grid = {
        "source": ["uniform", "laplace", "t(df=2)", "exponential", "lognormal"],
        "n_samples": 2000,
    }
    summary = run(
        ica(grid=grid, methods=["nonlinear_pca", "bigradient"], metrics="c_max", replications=30)
    ).summary
    assert (summary["n_used"] == 30).all()
    assert (summary["mean"] > 0.99).all()


@pytest.mark.parametrize("rule", [nonlinear_pca, bigradient])
def test_one_outlier_does_not_make_a_rule_diverge(rule):
    data = plain.mixed(0, 20_000, 3, "laplace")[2]
    data[17] = [1e9, -2e9, 5e8]
    assert np.isfinite(rule(data, 0, epochs=3).unmixing).all()


def test_a_diverging_rule_is_a_failed_row():
    methods = [{"name": "bigradient", "rate": 1e6, "alpha": 1}]
    rows = run(ica(methods=methods, replications=20)).replications
    failed = rows["status"] == "failed"
    assert failed.any()
    assert rows.loc[failed, "message"].str.contains("diverged").all()
    assert np.isfinite(rows.loc[~failed, "c_max"]).all()


@pytest.mark.parametrize("seed", range(3))
def test_infomax_agrees_with_picard(seed):
    data = suitable_sources(seed, 3000) @ np.random.default_rng(seed).random((3, 3))
    ours = infomax(data, seed, tol=1e-8)
    theirs = picard(
        whiten(data)[0], ortho=False, extended=True, whiten=False, tol=1e-10, random_state=seed
    )[2]
    assert 1 - plain.correlations(theirs.T, ours.transform(data)).max(axis=1).min() < 1e-10


@pytest.mark.parametrize("standardise", [False, True])
def test_pca_agrees_with_scikit_learn(standardise):
    data = plain.mixed(0, 500, 4)[2] * [1, 10, 100, 3]
    theirs = PCA(3).fit_transform(data / data.std(axis=0) if standardise else data)
    ours = pca(data, standardise=standardise, n_components=3).transform(data)
    np.testing.assert_allclose(abs(ours), abs(theirs), atol=1e-7)


def test_jade_is_refused_where_it_cannot_finish():
    with pytest.raises(InputError, match=r"jade: .*k\^4.*limit is 80"):
        run(ica(grid={"n_components": 100}, methods="jade"))
    with pytest.raises(ValueError, match="limit is 80"):
        jade(plain.mixed(0, 200, 90)[2])


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(InputError, match=r'pip install "\.\[sklearn\]"'):
        run(ica(methods="sklearn_fastica"))


@pytest.mark.slow
def test_adding_or_reordering_methods_moves_no_other():
    names = list(ICA.components["method"])
    together = run(ica(methods=names), "together")
    assert_same_rows(together, run(ica(methods=names[::-1]), "reversed"))
    for name in names:
        alone = bits(run(ica(methods=name), name))
        assert alone.equals(bits(together).loc[alone.index])
