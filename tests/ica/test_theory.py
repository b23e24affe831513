"""Limits of the mean of n (k - 1) mdi^2, against published values, closed forms and simulation.

JADE's and FOBI's are from Miettinen, Nordhausen and Taskinen, J. Stat. Softw. 76(2), 2017.
FastICA's follow from the same authors' asymptotic variances: 3/7 for a uniform source, so
1 + 2 (3/7) with deflation and 1/2 + 3/7 with the symmetric scheme.
"""

from math import gamma
from pathlib import Path

import pytest
from scipy import stats
from support import run, write

import simstudy
from simstudy.ica import cramer_rao, fastica, limit

THREE = {"source": "each(of=[exponential, uniform, normal])", "n_components": 3}
TWO = {"source": "uniform", "n_components": 2}
LARGE = {"n_samples": 32_000}


def test_the_published_limits():
    three, two = [stats.expon(), stats.uniform(), stats.norm()], [stats.uniform()] * 2
    assert [round(limit(three, method), 2) for method in ("jade", "fobi")] == [23.03, 40.45]
    schemes = [limit(two, "fastica", algorithm=name) for name in ("deflation", "symmetric")]
    assert schemes == pytest.approx([13 / 7, 13 / 14])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "grid", "known"),
    [
        ("jade", THREE, 23.03),
        ("fobi", THREE, 40.45),
        ("fastica", TWO, 1.857),
        ("fastica(algorithm=symmetric)", TWO, 0.929),
    ],
)
def test_the_limit_is_met(method, grid, known):
    study = {"grid": grid | LARGE, "methods": method, "metrics": "scaled_mdi"}
    cell, _ = run(study, replications=4000).theory.itertuples()
    print(f"{method}: {cell.mean:.3f} +- {cell.mcse:.3f}, against {known}")
    assert cell.value == pytest.approx(known, abs=0.005 if known > 10 else 0.0005)
    assert abs(cell.mean - known) < 3.5 * cell.mcse < 0.35 * known


@pytest.mark.slow
def test_simulation_agrees_for_other_sources_and_no_method_beats_the_bound():
    sources = ["laplace", "logistic", "t(df=15)", "gamma(a=6)", "bach_jordan(density=g)"]
    sources += ["each(of=[laplace, bach_jordan(density=h)])", "mixture(of=[normal, normal(sd=3)])"]
    symmetric = {"name": "fastica", "algorithm": "symmetric", "contrast": ["tanh", "gauss"]}
    methods = ["fastica", "fastica(contrast=tanh)", symmetric, "jade", "fobi"]
    grid = LARGE | {"source": sources, "n_components": 2}
    found = run(
        {"grid": grid, "methods": methods, "metrics": "scaled_mdi", "replications": 500}
    ).theory
    found["z"] = (found["mean"] - found["value"]) / found["mcse"]
    limits, bounds = (rows.dropna() for _, rows in found.groupby("theory", sort=False))
    print(limits[["source", "method", "mean", "mcse", "value", "z"]].to_string())
    assert (len(limits), len(bounds)) == (34, 42)
    assert limits["z"].abs().max() < 4
    assert bounds["z"].min() > -4


def test_the_bound_has_its_closed_form():
    # At unit variance, Fisher's information is 2 for Laplace, pi^2 / 9 for the logistic,
    # df (df + 1) / ((df - 2) (df + 3)) for t, and a / (a - 2) for gamma.
    known = {
        stats.laplace(3, 2): 2,
        stats.logistic(): 1.0966227,
        stats.t(5): 1.25,
        stats.gamma(5): 5 / 3,
    }
    for source, information in known.items():
        expected = (information + 1) / (information - 1)
        assert cramer_rao([source, stats.norm(0, 9)]) == pytest.approx(expected, rel=1e-4)
    assert cramer_rao([stats.laplace(1e6, 1e-3)] * 2) == pytest.approx(4 / 3, rel=1e-4)
    assert cramer_rao([stats.gamma(2.5)] * 2) == pytest.approx(10 / 24, rel=1e-3)
    peaked = 0.49 * gamma(3 / 0.7) * gamma(2 - 1 / 0.7) / gamma(1 / 0.7) ** 2
    assert cramer_rao([stats.gennorm(0.7)] * 2) == pytest.approx(
        2 * peaked / (peaked**2 - 1), rel=1e-3
    )
    assert limit([stats.vonmises(2), stats.uniform()], "jade") > 0
    assert limit([stats.bernoulli(0.5)] * 2, fastica) == pytest.approx(1)


@pytest.mark.parametrize(
    ("sources", "method", "params", "reason"),
    [
        ([stats.t(2)] * 2, "fastica", {"contrast": "tanh"}, "no finite variance"),
        ([stats.t(6), stats.uniform()], "jade", {}, "moment of order 6"),
        ([stats.pareto(5), stats.uniform()], "fobi", {}, "moment of order 6"),
        ([stats.laplace()] * 2, "fobi", {}, "same kurtosis"),
        ([stats.norm(), stats.norm(), stats.expon()], "jade", {}, "no excess kurtosis"),
        ([stats.laplace(), stats.uniform()], "fastica", {}, "not alike"),
        ([stats.laplace()] * 2, "fastica", {"contrast": "skew"}, "look normal"),
        ([stats.laplace()] * 2, "infomax", {}, "no formula"),
        ([stats.uniform(), stats.laplace()], None, {}, "not smooth"),
        ([stats.expon(), stats.laplace()], None, {}, "not smooth"),
        ([stats.gamma(1.8), stats.laplace()], None, {}, "not smooth"),
        ([stats.poisson(3), stats.laplace()], None, {}, "not smooth"),
        ([stats.gennorm(0.5)] * 2, None, {}, "not smooth"),
        ([stats.beta(5, 2)] * 2, None, {}, "not smooth"),
        ([stats.t(-1)] * 2, "jade", {}, "outside the range"),
        ([stats.uniform()] * 2, "fastica", {"algoritm": "symmetric"}, "did you mean 'algorithm'"),
        ([stats.norm()] * 2, None, {}, "two sources are normal"),
    ],
)
def test_where_a_condition_fails_there_is_a_reason_and_no_number(sources, method, params, reason):
    with pytest.raises(ValueError, match=reason):
        limit(sources, method, **params) if method else cramer_rao(sources)


def test_the_report_and_the_figure_show_theory():
    grid = {"source": ["laplace", "t(df=2)"], "n_samples": [100, 400], "n_components": 2}
    run({"grid": grid, "methods": ["fastica", "jade"], "metrics": "scaled_mdi", "replications": 5})
    assert "a source has no finite variance" in Path("out/report.html").read_text()
    figure = simstudy.merge(["out"], "copy", figures=False).plot(where={"source": "laplace"})
    level = {(line.get_linestyle(), round(line.get_ydata()[0], 2)) for line in figure.axes[0].lines}
    assert {("--", 13.0), ("--", 6.5), (":", 1.33)} <= level


def test_any_experiment_may_have_a_theory():
    code = """
import simstudy
def generate(rng, n): return rng.normal(size=n)
def squares(data, rng): return {"sum": data @ data}
def expected(method, n): return {"exact": n if method.name.endswith("squares") else "unknown"}
EXPERIMENT = simstudy.Experiment(generate, theory={"sum": expected})
"""
    write("m.py", code)
    results = run(
        {"experiment": "m.py:EXPERIMENT", "grid": {"n": [2, 7]}, "methods": "m.py:squares"}
    )
    assert results.theory["value"].tolist() == [2, 7]
