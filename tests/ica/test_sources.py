import numpy as np
import pytest
import restatement as plain
from PIL import Image
from scipy import special, stats
from support import ica, run, write

from simstudy import InputError
from simstudy.ica import SOURCES
from simstudy.studyfile.loader import open_study
from simstudy.worker.replication import replicator

# Each source, with its distribution if it has one.
CONTRACT = {
    "t(df=1)": stats.t(1),
    "t(df=2)": stats.t(2),
    "t(df=4.5)": stats.t(4.5),
    "exponential(rate=3)": stats.expon(scale=1 / 3),
    "lognormal(mu=1, sigma=0.5)": stats.lognorm(0.5, scale=np.e),
    "normal(mean=1, sd=2)": stats.norm(1, 2),
    "uniform(low=-1, high=3)": stats.uniform(-1, 4),
    "laplace(loc=1, scale=2)": stats.laplace(1, 2),
    "weibull(shape=0.5, scale=2)": stats.weibull_min(0.5, scale=2),
    "mixture(of=[uniform, uniform(low=1, high=4)], weights=[1, 3])": stats.uniform(0, 4),
    "each(of=[exponential, expon])": stats.expon(),
    "sine": stats.arcsine(-1, 2),
    "sawtooth": stats.uniform(-1, 2),
    "square": stats.rv_discrete(values=([-1, 1], [0.5, 0.5])),
    "csv(file=data.csv)": stats.randint(1, 4),
    "any_of(of=[exponential, expon])": stats.expon(),
    "bach_jordan(density=c)": stats.uniform(-(3**0.5), 2 * 3**0.5),
    "ar(phi=0)": stats.norm(),
    "multivariate_t(df=30)": stats.t(30),
    "chirp": None,
    "brownian": None,
    "images(files=[a.png, a.png, a.png])": None,
    "gamma(a=2, scale=3)": stats.gamma(2, scale=3),
    "beta(a=0.5, b=2)": stats.beta(0.5, 2),
    "logistic": stats.logistic(),
    "pareto(b=3)": stats.pareto(3),
    "truncnorm(a=-1, b=inf)": stats.truncnorm(-1, np.inf),
    "poisson(mu=3)": stats.poisson(3),
    "binom(n=10, p=0.3)": stats.binom(10, 0.3),
    "hypergeom(M=20, n=7, N=12)": stats.hypergeom(20, 7, 12),
}


def sample(replication=0, **grid):
    study = open_study(ica(grid={"n_samples": 10_000} | grid, methods="pca"))
    with replicator(study.program, study.scenarios[0], []) as replicate:
        trace = replicate.run(replication)
    assert not trace.errors
    return trace.truth


def assert_distributed_as(values, distribution):
    """The Dvoretzky-Kiefer-Wolfowitz bound, at a level of 1e-5."""
    points = distribution.ppf(np.linspace(0.02, 0.98, 25))
    gaps = (values.reshape(-1, 1) <= points).mean(axis=0) - distribution.cdf(points)
    assert abs(gaps).max() < np.sqrt(np.log(2 / 1e-5) / (2 * values.size))


@pytest.fixture(autouse=True)
def _files(_in_a_scratch_folder):
    write("data.csv", "x,y\n1,3\n2,1\n3,2\n")
    Image.linear_gradient("L").save("a.png")


@pytest.mark.parametrize("source", CONTRACT)
def test_the_contract(source):
    first, again, other = (sample(number, source=source).sources for number in (0, 0, 1))
    assert first.shape == (10_000, 3)
    assert np.array_equal(first, again)
    assert source.startswith("images") or not np.array_equal(first, other)
    if CONTRACT[source]:
        assert_distributed_as(first, CONTRACT[source])


def test_the_contract_covers_all_of_ours():
    ours = {name for name in SOURCES if not hasattr(SOURCES[name], "is_scipy")}
    assert ours <= {label.partition("(")[0] for label in CONTRACT}
    families = (stats.rv_continuous, stats.rv_discrete)
    assert {name for name, thing in vars(stats).items() if isinstance(thing, families)} <= set(
        SOURCES
    )


@pytest.mark.parametrize(
    "source", [s for s in CONTRACT if CONTRACT[s] and s[:2] not in ("si", "sa", "sq")]
)
def test_the_copula_keeps_the_margins(source):
    sources = sample(source=source, correlation=0.6, dependence="copula").sources
    assert_distributed_as(sources[:, 2], CONTRACT[source])
    if not hasattr(CONTRACT[source], "pmf") or source.startswith("t("):
        assert stats.kendalltau(sources[:, 0], sources[:, 2]).statistic > 0.35


def test_each_takes_its_sources_in_turn():
    sources = sample(source="each(of=[uniform, uniform(low=5, high=6)])", n_components=5).sources
    assert np.floor(sources[0]).tolist() == [0, 5, 0, 5, 0]


def test_brownian_motion_has_independent_normal_steps():
    assert_distributed_as(np.diff(sample(source="brownian").sources, axis=0), stats.norm(0, 0.01))


@pytest.mark.parametrize("correlation", [-0.25, 0.3, 0.9])
def test_linear_dependence_gives_the_correlation(correlation):
    sources = sample(source="uniform", n_components=5, correlation=correlation).sources
    np.testing.assert_allclose(
        np.corrcoef(sources.T)[np.triu_indices(5, 1)], correlation, atol=0.04
    )


FIGURE_6 = {
    "linear": [(0.171, 0.971), (0.267, 0.923), (0.360, 0.849), (0.456, 0.719), (0.505, 0.575)],
    "blend": [(0.216, 0.951), (0.362, 0.846), (0.465, 0.700), (0.506, 0.561), (0.510, 0.515)],
}


@pytest.mark.parametrize("dependence", FIGURE_6)
def test_figure_6_agrees_with_a_separate_implementation(dependence):
    """Its values are good to 0.005."""
    grid = {"source": "t(df=2)", "n_samples": 1000, "n_components": 2, "dependence": dependence}
    summary = run(
        {"grid": grid | {"correlation": [0.3, 0.5, 0.7, 0.9, 0.99]}}, replications=1000
    ).summary
    assert (
        abs(summary["mean"] - np.ravel(FIGURE_6[dependence])) < 0.005 + 3 * summary["mcse"]
    ).all()


@pytest.mark.parametrize("correlation", [0.3, 0.5, 0.7, 0.9, 0.99])
@pytest.mark.slow
def test_the_copula_agrees_with_the_restatement(correlation):
    rng, scores = np.random.default_rng(0), []
    for _ in range(1000):
        normal = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 1000)
        u = special.ndtr(normal)
        scores.append(plain.replication(rng, (2 * u - 1) / np.sqrt(2 * u * (1 - u))))
    grid = {"source": "t(df=2)", "n_samples": 1000, "n_components": 2, "dependence": "copula"}
    summary = run({"grid": grid | {"correlation": correlation}}, replications=1000).summary
    error = np.hypot(summary["mcse"], stats.sem(scores))
    assert (abs(summary["mean"] - np.mean(scores, axis=0)) < 3.5 * error).all()


def test_at_correlation_one_there_is_one_component():
    grid = {
        "source": ["t(df=1)", "exponential", "mixture(of=[normal, laplace])"],
        "n_components": [2, 7],
        "dependence": ["linear", "blend", "copula"],
        "correlation": 1,
    }
    rows = run(ica(grid=grid, replications=20)).replications
    assert rows["n_found"].eq(1).all()
    np.testing.assert_allclose(rows[["c_cross", "c_max"]], 1, atol=1e-12)


def test_mixing_matrices():
    def matrix(mixing, **grid):
        return sample(mixing=mixing, n_samples=10, **grid).mixing

    tall = matrix("orthogonal", n_channels=5)
    np.testing.assert_allclose(tall.T @ tall, np.eye(3), atol=1e-12)
    assert np.linalg.cond(matrix("conditioned(condition=250)", n_channels=4)) == pytest.approx(250)
    np.testing.assert_allclose(
        matrix("rotation(angle=30)", n_components=2), [[0.75**0.5, -0.5], [0.5, 0.75**0.5]]
    )
    assert matrix({"name": "fixed", "matrix": [[1, 2], [3, 4]]}, n_components=2).tolist() == [
        [1, 2],
        [3, 4],
    ]
    assert np.array_equal(matrix("identity"), np.eye(3))
    assert_distributed_as(matrix("uniform", n_channels=500), stats.uniform())
    assert_distributed_as(matrix("normal", n_channels=500), stats.norm())


def test_noise_is_a_share_of_each_channels_sd():
    truth = sample(noise=0.2, n_channels=5, mixing="normal")
    clean = truth.sources @ truth.mixing.T
    np.testing.assert_allclose((truth.data - clean).std(axis=0) / clean.std(axis=0), 0.2, rtol=0.04)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"correlation": -0.6}, "impossible for 3 sources.*range is -0.5 to 1"),
        ({"correlation": -0.1, "dependence": "blend"}, "range is 0 to 1"),
        ({"n_channels": 2}, "below n_components"),
        ({"source": "t"}, "t needs a value for df"),
        ({"source": "gamma(a=-1)"}, "outside the range of scipy.stats.gamma"),
        ({"source": "each(of=[normal, gamma(a=-1)])"}, "outside the range"),
        ({"source": "mixture(of=[normal, laplace], weights=[1])"}, "needs 2 weights"),
        ({"source": "uniform(low=2)"}, "low must be below high"),
        ({"source": "csv(file=data.csv, resample=false)"}, "3 rows of 2 numeric columns"),
        ({"source": "csv(file=data.csv, columns=[z])"}, "unknown column 'z'"),
        ({"source": "csv(file=nothing.csv)"}, "cannot read nothing.csv"),
        ({"source": "images(files=[a.png])"}, "a square such as 196"),
        ({"source": "images(files=[data.csv, a.png, a.png])", "n_samples": 100}, "not an image"),
        ({"mixing": "fixed(matrix=[[1, 2], [3, 4]])"}, "3 rows of 3 numbers"),
        ({"n_samples": 10**10}, "GiB of memory; the limit is 16"),
    ],
)
def test_an_impossible_scenario_is_refused(grid, message):
    with pytest.raises(InputError, match=message):
        open_study(ica(grid=grid))
