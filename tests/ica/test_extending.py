"""What an author of a new distribution or method relies on."""

import time
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import ica, run, write

import simstudy
from simstudy.ica import SOURCES, Separation, Truth, amari, mdi, nonlinear_pca
from simstudy.ica.sources.bach_jordan import _laws
from simstudy.report.text import for_latex
from simstudy.studyfile.loader import open_study
from simstudy.worker.replication import replicator

GAMERS = """
from simstudy.ica import jade, whiten

def guessing(data, rng):
    matrix = whiten(data)[1]
    return rng.standard_normal((data.shape[1], len(matrix))) @ matrix

def repeating(data, rng):
    unmixing = jade(data, rng).unmixing
    return unmixing[[0] * len(unmixing)] * rng.normal(size=(len(unmixing), 1))
"""
# Those of a, which is infinite, and of d, whose sample value never settles, are left out.
KURTOSES = {"b": 3, "c": -1.2, "e": 6, "f": -1.16, "g": -1.68, "h": -0.74, "i": -0.5, "j": -0.53}
KURTOSES |= {
    "k": -0.67,
    "l": -0.47,
    "m": -0.82,
    "n": -0.62,
    "o": -0.8,
    "p": -0.77,
    "q": -0.29,
    "r": -0.67,
}


def truth_of(replication=0, **grid):
    loaded = open_study(ica(grid=grid, methods="pca"))
    with replicator(loaded.program, loaded.scenarios[0], [0]) as replicate:
        return replicate.run(replication).truth


@pytest.mark.parametrize("density", "abcdefghijklmnopqr")
def test_bach_and_jordans_densities_have_their_kurtoses(density):
    (law,) = _laws(1, density)
    draws = SOURCES["bach_jordan"](np.random.default_rng(0), (100_000, 1), density).ravel()
    parts = list(zip(law.parts, law.shares, strict=True))
    assert stats.kstest(draws, lambda x: sum(s * part.cdf(x) for part, s in parts)).pvalue > 1e-4
    assert sum(s * part.moment(2) for part, s in parts) == pytest.approx(1)
    if density == "a":
        assert not law.has_moment(4)
    else:
        kurtosis = law.mean_of(law.standard**4) - 3
        assert kurtosis == pytest.approx((KURTOSES | {"d": 6})[density], abs=0.006)


def test_sources_picked_at_random_vary_by_column_and_replication():
    grid = {"source": "any_of(of=[uniform, uniform(low=5, high=6)])", "n_components": 2}
    picks = {tuple(truth_of(number, **grid).sources[0] > 2) for number in range(25)}
    assert len(picks) == 4


def test_the_dependent_sources_have_their_dependence():
    series = truth_of(source="ar(phi=0.8, of=laplace)", n_samples=50_000).sources
    assert np.corrcoef(series[1:, 0], series[:-1, 0])[0, 1] == pytest.approx(0.8, abs=0.01)
    assert series.var() == pytest.approx(2, rel=0.05)
    first = SOURCES["ar"](np.random.default_rng(0), (1, 5000), 0.9)
    assert first.var() == pytest.approx(1, rel=0.1)
    shared = truth_of(source="multivariate_t(df=6)", n_samples=20_000).sources
    assert stats.kstest(shared[:, 1], stats.t(6).cdf).pvalue > 1e-3
    assert stats.kstest((shared**2).mean(axis=1), stats.f(3, 6).cdf).pvalue > 1e-3


def test_a_range_of_condition_numbers_and_outliers():
    mixing = "conditioned(condition=1, up_to=2)"
    conditions = [np.linalg.cond(truth_of(number, mixing=mixing).mixing) for number in range(20)]
    assert 1 <= min(conditions) < 1.3 < 1.7 < max(conditions) <= 2
    truth = truth_of(outliers=0.05, outlier_size=7)
    clean = truth.sources @ truth.mixing.T
    shifts = ((truth.data - clean) / clean.std(axis=0)).round(6)
    assert (np.count_nonzero(shifts), shifts.any(axis=1).sum()) == (10, 10)
    assert set(shifts.ravel()) == {-7, 0, 7}


@pytest.mark.parametrize(
    "source", ["each(of=[exponential, uniform])", "each(of=[uniform, exponential])"]
)
def test_a_correlation_holds_for_sources_of_unequal_variance(source):
    sources = truth_of(source=source, correlation=0.5, n_samples=20_000).sources
    np.testing.assert_allclose(np.corrcoef(sources.T)[np.triu_indices(3, 1)], 0.5, atol=0.02)


def test_a_signal_that_is_named_twice_runs_faster_the_second_time():
    sources = truth_of(source="each(of=[sine, laplace, sine])", n_samples=1000).sources
    assert abs(np.fft.rfft(sources[:, ::2], axis=0)).argmax(axis=0).tolist() == [7, 12]


@pytest.mark.slow
def test_surplus_components_are_refused_and_repeated_ones_are_one():
    write("m.py", GAMERS)
    grid = {"n_components": 2, "n_channels": 20, "noise": 0.1}
    rows = run(
        ica(grid=grid, methods="m.py:guessing", metrics=["mdi", "amari", "mse"])
    ).replications
    assert rows[["mdi", "amari", "mse"]].isna().all(axis=None)
    assert rows["message"].str.contains("20 components for 2 sources").all()
    results = run(ica(methods=["fastica", "m.py:repeating"]), "again")
    assert results.replications["n_found"].tolist() == [3] * 4 + [1] * 4
    assert results.table(brackets="none")["repeating"].str.endswith("\u22174").all()


@pytest.mark.parametrize(
    "grid",
    [
        {"mixing": {"name": "fixed", "matrix": [[1, 0, 0], [0, 1, 0], [1, 1, 0]]}},
        {"source": "t(df=0.1)", "n_samples": 1000, "n_components": 10},
    ],
)
def test_lost_components_are_counted_and_marked(grid):
    results = run(ica(grid=grid, replications=10))
    count = (results.replications["n_found"] < grid.get("n_components", 3)).sum()
    assert results.complete
    assert f"{count} fits found fewer components than there are sources" in " ".join(
        results.remarks
    )
    assert f"\u2217{count} " in results.markdown()
    assert "$*$ counts fits that found fewer components" in results.latex()
    assert "Some fits found fewer components" in results.plot().get_supxlabel()


def test_the_indices_can_be_had_without_scaling():
    rng = np.random.default_rng(0)
    sources, gain = rng.normal(size=(50, 2)) * [1, 9], np.array([[2, 0.5], [0.3, -4]])
    given = Separation(gain), Truth(sources, np.eye(2), sources)
    assert amari(*given, standardise=False) == pytest.approx((0.25 + 0.075 + 0.15 + 0.125) / 4)
    assert mdi(*given, standardise=False) == pytest.approx((0.25 / 4.25 + 0.09 / 16.09) ** 0.5)
    assert mdi(*given) > 0.8


@pytest.mark.slow
def test_a_learning_rule_learns_from_a_small_sample_or_says_that_it_has_not():
    grid = {"source": "uniform", "n_samples": 200, "n_components": 5}
    rows = run(ica(grid=grid, methods="nonlinear_pca", metrics="mdi", replications=20)).replications
    assert rows.query("status == 'ok'")["mdi"].mean() < 0.25
    assert (rows["status"] == "ok").mean() > 0.5
    assert not nonlinear_pca(truth_of().data, 0, rate=1e-6).converged


def test_small_values_get_digits_that_tell_them_apart():
    grid = {"source": "uniform", "n_samples": [20_000, 80_000], "n_components": 2}
    cells = run(ica(grid=grid, methods=["fastica", "jade"], metrics="mse")).table(brackets="none")
    assert len(set(cells.to_numpy().ravel())) == 4
    assert all(len(text.lstrip("0.")) >= 2 for text in cells.to_numpy().ravel())


@pytest.mark.slow
def test_no_figure_leaves_a_source_out():
    names = [f"gamma(a={a}, loc=1.5, scale=2.5)" for a in range(1, 14)]
    grid = {"source": names, "n_samples": [50, 100], "n_components": [2, 3]}
    results = run(ica(grid=grid, methods=["fastica", "jade"], replications=2))
    assert len(results.plot().axes) == 26
    figure = results.plot(where={"n_samples": 50, "n_components": 2})
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert (len(boxes), sum(box.count_overlaps(boxes) for box in boxes)) == (13, 13)


@pytest.mark.slow
def test_letters_that_no_font_has_are_named(capsys):
    from simstudy.report.figures import canvas

    # The second is of Linear B, which no usual font has.
    labels = [
        {"name": "exponential", "label": "\u6307\u6570"},
        {"name": "uniform", "label": "\U00010000"},
    ]
    results = run(ica(grid={"source": labels}, metrics="c_max"), figures=True)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "No installed font" in line)
    assert "\U00010000" in line
    assert ("\u6307" in line) == ("\u6307" in canvas.missing_letters(results.plot()))


def test_a_wrong_parameter_lists_the_right_ones():
    with pytest.raises(simstudy.InputError, match="'shape'; choose from a, loc, scale"):
        run(ica(grid={"source": {"name": "gamma", "shape": 2}}))


def test_latex_sets_greek_letters():
    assert for_latex("\u03bb\u2081 \u03a3 \u0392\u00b5") == r"$\lambda$$_1$ $\Sigma$ B$\mu$"


@pytest.mark.slow
def test_the_benchmark_shows_accuracy_by_density_against_outliers_and_against_time():
    results = run("benchmark", replications=10, figures=True)
    assert results.complete
    drawn = {path.stem for path in Path("out/figures").glob("*.png")}
    assert {"amari-mean-1", "amari-mean-2", "amari-tradeoff"} <= drawn
    assert "At Source = bach_jordan(density=any)" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_a_generator_of_ones_own_keeps_our_methods_metrics_and_drawings():
    code = """
from simstudy import Sample
from simstudy.ica import ICA, Truth

def generate(rng, source, bend):
    sources, mixing = source(rng, (300, 2)), rng.random((2, 2))
    data = sources @ mixing.T
    data += bend * data**2
    return Sample(data, Truth(sources, mixing, data))

BENT = ICA.with_generator(generate)
"""
    write("m.py", code)
    grid = {"source": "uniform", "bend": [0, 2]}
    study = {"experiment": "m.py:BENT", "grid": grid, "methods": "jade", "metrics": "scaled_mdi"}
    results = run(study, replications=5, figures=True)
    assert (results.complete, len(results.theory)) == (True, 0)
    assert Path("out/figures/drawing-1.png").exists()


TWINS = """
import numpy as np
from simstudy.ica import jade

def twice(data, rng):
    rows = jade(data).unmixing
    return np.array([rows[0], rows[0] + 0.1 * rows[1], rows[2]])

def unmixed(data): return np.eye(3)
"""


@pytest.mark.slow
def test_two_components_of_one_source_are_marked_and_correlated_sources_are_not():
    write("m.py", TWINS)
    table = run(ica(methods=["fastica", "m.py:twice"], metrics="c_max")).table(brackets="none")
    assert [text.endswith("\u22174") for text in table.iloc[0]] == [False, True]
    grid = {"correlation": 0.97, "mixing": "identity"}
    assert run(ica(grid=grid, methods=["fastica", "m.py:unmixed"]), "close").remarks == []


def n_outliers(number, share):
    truth = truth_of(number, outliers=share, n_samples=100)
    return (~np.isclose(truth.data, truth.sources @ truth.mixing.T)).sum()


def test_a_share_of_outliers_holds_on_average():
    counts = [n_outliers(number, 0.0125) for number in range(100)]
    assert set(counts) == {1, 2}
    assert stats.binomtest(sum(counts) - 100, 100, 0.25).pvalue > 1e-3
    assert {n_outliers(number, 0.07) for number in range(5)} == {7}


def test_only_the_scenarios_whose_outliers_were_rounded_are_stale():
    scenarios = open_study(ica(grid={"outliers": [0, 0.07, 0.001]})).manifest.scenarios
    assert [bool(scenario.conditions) for scenario in scenarios] == [False, False, True]


@pytest.mark.slow
def test_the_tradeoff_has_the_median_time_and_ranks_that_no_scenario_dominates():
    def generate(rng, k):
        return k + 0.01 * rng.random()

    def steady(x):
        return {"error": x + 1}

    def mostly_better(x, k):
        time.sleep(0.02 * (k == 0))
        return {"error": x + 1e6 * (k == 0)}

    study = {"experiment": generate, "methods": [steady, mostly_better], "replications": 3}
    results = run(study | {"grid": {"k": range(8)}})
    figure = results.plot("error", "tradeoff")
    points = np.vstack([line.get_xydata() for line in figure.axes[0].lines])
    medians = 1000 * results.replications.groupby("method", sort=False)["seconds"].median()
    np.testing.assert_allclose(points[:, 0], medians, atol=1e-3)
    assert points[:, 1].tolist() == [15 / 8, 9 / 8]
    assert "mean rank in 8" in " ".join(figure.get_supylabel().split())


@pytest.mark.slow
def test_a_limit_that_the_simulation_contradicts_is_pointed_out():
    grid = {"source": "bach_jordan(density=j)", "n_samples": 4000, "n_components": 2}
    methods = [{"name": "fastica", "algorithm": "symmetric", "contrast": "tanh"}, "jade"]
    results = run(ica(grid=grid, methods=methods, metrics="scaled_mdi", replications=40))
    doubted = results.theory.query("contradiction != ''")
    assert doubted[["theory", "method"]].to_numpy().tolist() == [
        ["limit", "fastica(algorithm=symmetric, contrast=tanh)"]
    ]
    for text in (results.plot().get_supxlabel(), Path("out/report.html").read_text()):
        assert "The simulation contradicts" in text
        assert "another optimum" in " ".join(text.split())


@pytest.mark.parametrize("method", [simstudy.ica.fastica, simstudy.ica.jade, simstudy.ica.pca])
def test_a_direct_call_warns_of_transposed_data_and_of_too_many_components(method):
    data = truth_of().data
    with pytest.warns(UserWarning, match="3 samples of 20 channels.*transpose"):
        method(data[:20].T, 0)
    with pytest.warns(UserWarning, match="n_components is 10, but 3 channels"):
        method(data, 0, n_components=10)
