import numpy as np
import pytest
import restatement as plain
from sklearn.decomposition import FastICA

from simstudy.ica import fastica, sklearn_fastica, whiten
from simstudy.ica.kernels.draws import standard_normal
from simstudy.ica.whitening import whitening_of

SCHEMES = {"deflation": plain.deflation, "symmetric": plain.symmetric}
VARIANTS = [(scheme, contrast) for scheme in SCHEMES for contrast in plain.CONTRASTS]


def both(data, seed, algorithm, contrast, **options):
    """Our rotation and the restatement's, from the same whitened data and start."""
    (white, whitening), rng = whiten(data), np.random.default_rng(seed)
    if algorithm == "symmetric":
        start = rng.standard_normal((len(white), len(white)))
    else:
        # Deflation draws its starts in the coordinates of the triangular whitening.
        turn = whitening_of(data).matrix @ np.linalg.pinv(whitening)
        start = standard_normal(rng, len(white), len(white)) @ turn
    ours = fastica(data, seed, algorithm=algorithm, contrast=contrast, tries=1, **options)
    rotation = ours.unmixing @ np.linalg.pinv(whitening)
    return ours, rotation, white, SCHEMES[algorithm](white, start, contrast, **options)


@pytest.mark.parametrize(("algorithm", "contrast"), VARIANTS)
@pytest.mark.parametrize(("n", "k"), [(200, 2), (1003, 5), (5000, 12)])
def test_agrees_with_the_restatement(algorithm, contrast, n, k):
    compared = 0
    for seed in range(5):
        ours, rotation, _, (theirs, _, _) = both(
            plain.mixed(seed, n, k)[2], seed, algorithm, contrast
        )
        if ours.converged:
            assert plain.moved(rotation, theirs) < 1e-5
            compared += 1
    assert compared >= 4


@pytest.mark.parametrize(
    ("draw", "params"),
    [("standard_t", {"df": 2}), ("lognormal", {}), ("standard_cauchy", {}), ("uniform", {})],
)
@pytest.mark.parametrize(("n", "k"), [(1000, 10), (5000, 50)])
def test_defaults_agree_with_the_restatement_on_other_sources(draw, params, n, k):
    data = plain.mixed(0, n, k, draw, **params)[2]
    ours, rotation, _, (theirs, _, _) = both(data, 1, "deflation", "cube")
    assert ours.converged
    assert plain.moved(rotation, theirs) < 1e-5
    # Near a saddle, float32's rounding may cost or save an iteration, so float64 counts them.
    ours, _, _, (_, _, count) = both(data, 1, "deflation", "cube", tol=1e-6)
    assert ours.n_iter == count


@pytest.mark.parametrize(("algorithm", "contrast"), [("deflation", "tanh"), ("symmetric", "gauss")])
def test_a_tight_tolerance_is_really_met(algorithm, contrast):
    ours, rotation, _, (theirs, _, _) = both(
        plain.mixed(0, 2000, 4)[2], 0, algorithm, contrast, tol=1e-11
    )
    assert ours.converged
    assert plain.moved(rotation, theirs) < 1e-10


@pytest.mark.parametrize(("algorithm", "contrast"), [v for v in VARIANTS if v[1] != "skew"])
def test_agrees_with_scikit_learn(algorithm, contrast):
    _, rotation, white, (_, starts, _) = both(plain.mixed(3, 3000, 6)[2], 3, algorithm, contrast)
    peer = FastICA(
        algorithm={"symmetric": "parallel"}.get(algorithm, algorithm),
        fun={"tanh": "logcosh", "gauss": "exp"}.get(contrast, contrast),
        whiten=False,
        w_init=starts,
        tol=5e-9,
        max_iter=1000,
    ).fit(white.T)
    assert plain.moved(rotation, peer.components_) < 1e-5


def assert_white(separation, data, tolerance=1e-5):
    components = separation.transform(data)
    covariance = components.T @ components / len(data)
    np.testing.assert_allclose(covariance, np.eye(separation.n_found), atol=tolerance)


@pytest.mark.parametrize(("n", "k", "rank"), [(100, 100, 99), (10, 10, 9), (2, 2, 1), (5, 20, 4)])
def test_no_more_components_than_samples_allow(n, k, rank):
    for seed in range(5):
        data = plain.mixed(seed, n, k)[2]
        separation = fastica(data, seed)
        assert separation.n_found == rank
        assert_white(separation, data)


@pytest.mark.parametrize(
    "extra",
    [
        lambda x: x[:, 0],
        lambda x: x @ [0.3, -2, 1e3] + 7,
        lambda x: np.full(len(x), 0.1),
        lambda x: 0 * x[:, 0],
    ],
)
def test_a_redundant_channel_is_dropped(extra):
    for seed in range(10):
        sources, _, data = plain.mixed(seed, 5000, 3, "laplace")
        data = np.column_stack([data, extra(data)])
        separation = fastica(data, seed)
        assert separation.n_found == 3
        assert plain.correlations(sources, separation.transform(data)).max(axis=1).min() > 0.98


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_rank_is_judged_at_the_precision_of_the_data(kind):
    rng = np.random.default_rng(0)
    data = (rng.laplace(size=(3000, 4)) @ rng.random((4, 8))).astype(kind)
    separation = fastica(data, 0)
    assert (separation.n_found, abs(separation.unmixing).max() < 100) == (4, True)
    assert fastica(plain.mixed(0, 3000, 50)[2].astype(kind), 0).n_found == 50


@pytest.mark.parametrize("units", [[1e-6, 1, 1e6], [1e-200, 1, 1e200]])
def test_the_channels_units_do_not_matter(units):
    sources, _, data = plain.mixed(0, 5000, 3)
    separation = fastica(data * units, 0)
    assert_white(separation, data * units)
    assert plain.correlations(sources, separation.transform(data * units)).max(axis=1).min() > 0.99


@pytest.mark.parametrize("condition", [1, 1e4, 1e8])
def test_cauchy_sources_keep_their_rank_under_any_mixing(condition):
    for seed in range(20):
        sources, mixing, _ = plain.mixed(seed, 5000, 10, "standard_cauchy")
        left, _, right = np.linalg.svd(mixing)
        data = sources @ (left * np.geomspace(1, 1 / condition, 10) @ right).T
        separation = fastica(data, seed)
        assert separation.n_found == 10
        assert_white(separation, data, 1e-3)
        assert plain.correlations(sources, separation.transform(data)).max(axis=0).mean() > 0.9


@pytest.mark.parametrize("algorithm", SCHEMES)
def test_an_unconverged_fit_keeps_its_last_iterate(algorithm):
    data = plain.mixed(0, 1000, 4)[2]
    ours, rotation, _, (theirs, _, _) = both(data, 0, algorithm, "cube", max_iter=2)
    assert (ours.converged, ours.n_iter, ours.n_found) == (False, 2, 4)
    assert plain.moved(rotation, theirs) < 1e-5
    assert fastica(data, 0, algorithm=algorithm, max_iter=1, tries=6).n_iter == 6


@pytest.mark.parametrize("algorithm", SCHEMES)
def test_the_peers_failure_to_converge_is_told(algorithm):
    data = plain.mixed(0, 1000, 4)[2]
    assert not sklearn_fastica(data, 0, algorithm=algorithm, max_iter=2).converged
    assert sklearn_fastica(data, 0, algorithm=algorithm).converged


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(5), {}, "n_samples >= 2"),
        (np.ones((5, 2)), {}, "constant"),
        ([[1, 2], [3, np.nan], [0, 1]], {}, "NaN"),
        (np.eye(4), {"contrast": "cubic"}, "'cube'"),
        (np.eye(4), {"tries": 0}, "greater than"),
    ],
)
def test_bad_arguments_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        fastica(data, **options)
