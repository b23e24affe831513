import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.decomposition import KernelPCA
from support import run

from simstudy.denoising import Points, kernel_pca, pca
from simstudy.denoising.autoencoder import loss_and_gradient
from simstudy.denoising.experiment import parabola

RNG = np.random.default_rng(0)
POINTS = Points(parabola(RNG, 200), parabola(RNG, 30))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"width": 0.5}, {"kernel": "rbf", "gamma": 1 / POINTS.train.var(axis=0).sum()}),
        (
            {"kernel": "polynomial", "degree": 3},
            {"kernel": "poly", "degree": 3, "gamma": 1, "coef0": 0},
        ),
        (
            {"kernel": "polynomial", "offset": 1},
            {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1},
        ),
    ],
)
def test_kernel_pca_projects_as_scikit_learn_does(ours, theirs):
    expected = (
        KernelPCA(3, eigen_solver="dense", **theirs).fit(POINTS.train).transform(POINTS.noisy)
    )
    scores = kernel_pca(POINTS, n_components=3, **ours).scores(POINTS.noisy)
    np.testing.assert_allclose(scores * np.sign(scores[0] * expected[0]), expected, atol=1e-9)


def test_the_linear_kernels_pre_image_is_the_pca_projection():
    ours = kernel_pca(POINTS, n_components=1, kernel="polynomial", degree=1)
    np.testing.assert_allclose(ours.points, pca(POINTS, n_components=1).points, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"kernel": "polynomial", "degree": 2, "offset": 1}])
def test_a_pre_image_is_nearest_in_feature_space(options):
    """Seen through all components, no nearby point is closer to the projection."""
    fit = kernel_pca(POINTS, n_components=3, tol=1e-9, max_iter=5000, **options)
    features = kernel_pca(POINTS, n_components=200, **options).scores
    target = features(POINTS.noisy)
    target[:, 3:] = 0
    assert fit.converged
    for nudge in 0.02 * np.vstack([np.eye(2), -np.eye(2)]):
        here, there = (
            np.linalg.norm(features(fit.points + by) - target, axis=1) for by in (0, nudge)
        )
        assert (here < there).all()


def test_the_autoencoders_gradient():
    arguments = ([2, 3, 1, 3, 2], POINTS.train, 0.01)
    weights = np.random.default_rng(1).standard_normal(27)
    numerical = approx_fprime(weights, lambda w: loss_and_gradient(w, *arguments)[0])
    np.testing.assert_allclose(loss_and_gradient(weights, *arguments)[1], numerical, atol=1e-5)


@pytest.mark.parametrize(
    ("noise", "expected"), [("gaussian", [0.25, 0.11, 0.065]), ("speckle", [0.34, 0.14, 0.105])]
)
@pytest.mark.slow
def test_the_digits_agree_with_a_separate_implementation(noise, expected):
    grid = {"dataset": "digits", "noise": noise, "n_components": [16, 64, 128]}
    study = {"experiment": "denoising", "grid": grid, "methods": ["untreated", "pca", "kernel_pca"]}
    best = run(study, replications=8).summary.groupby("method", sort=False)["mean"].min()
    np.testing.assert_allclose(best, expected, atol=0.01)


@pytest.mark.parametrize("dataset", ["parabola", "parabola(scatter=0)"])
def test_one_bottleneck_unit_beats_one_principal_component(dataset):
    grid = {"dataset": dataset, "noise": "gaussian(sd=0.2)"}
    study = {"experiment": "denoising", "grid": grid, "methods": ["pca", "autoencoder"]}
    (gain,) = run(study, replications=6).differences().itertuples()
    assert gain.difference < -4 * gain.mcse
