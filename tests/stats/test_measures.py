"""The measures against published values, plain restatements, and their own repeated use."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import DATA, ROOT, cli, run, tool, write

import simstudy
from simstudy import Estimate, InputError, Sample

REPLAYED = """
import functools, pandas as pd
from simstudy import Estimate, Sample

@functools.cache
def published(): return pd.read_csv("estimates.csv", index_col=[0, 1, 2]).to_dict("index")
def trial(rng, gamma, replication): return Sample((gamma, replication), -0.5)
def fit(data, rng, model):
    row = published()[data[0], model, data[1]]
    return Estimate(row["estimate"], se=row["se"])
"""
MODELS = """
import numpy as np, pandas as pd
from scipy import special
from simstudy import Estimate, Sample

def generate(rng, n=6, copy=0):
    truth = 1 + rng.random()
    return Sample(truth - 1 + rng.exponential(size=n), truth)

def t(data, rng):
    return Estimate(data.mean(), se=data.std(ddof=1) / len(data) ** 0.5, df=len(data) - 1)

def shrunk(data, rng, by=0.8): return Estimate(by * data[1:].mean() + 0.3, se=data.std() / 2)

def with_usual_ends(data, rng):
    plain = t(data, rng)
    half = special.stdtrit(plain.df, 0.975) * plain.se
    return Estimate(plain.value, plain.se, plain.value - half, plain.value + half, plain.df)

def ranged(data, rng): return Estimate(np.median(data), lower=data.min(), upper=data.max())
def tested(data, rng): return Estimate(data.mean(), se=1, p_value=rng.random())

def regression(rng, n):
    x = np.column_stack([np.ones(n), rng.normal(size=n)])
    return Sample((x, x @ [1, 2] + rng.normal(size=n)), {"intercept": 1, "slope": 2})

def vector(data, rng):
    x, y = data
    return Estimate(np.linalg.solve(x.T @ x, x.T @ y), se=np.linalg.inv(x.T @ x).diagonal() ** 0.5)

def series(data, rng):
    fit = vector(data, rng)
    value, se = (pd.Series(each, ["intercept", "slope"]) for each in (fit.value, fit.se))
    return Estimate(value[::-1], se=se.to_dict())

def trimmed(frame, cut=0.1):
    return frame["estimate"].clip(*frame["estimate"].quantile([cut, 1 - cut])).mean()
def average(frame): return frame["estimate"].mean()
def broken(frame): return frame["nothing"].mean()
def distance(estimate, truth): return abs(estimate.value - truth)
"""
EVERY = [
    *("mean", "sd", "median", "quantile(q=0.8)", "iqr", "bias", "relative_bias", "empirical_se"),
    *("mse", "rmse", "relative_precision", "model_se", "relative_error", "coverage"),
    *("bias_eliminated_coverage", "interval_width", "rejection_rate(null=1.2)"),
]


def study(*methods, **changes):
    write("m.py", MODELS)
    named = [f"m.py:{name}" for name in methods]
    return {"experiment": "m.py:generate", "methods": named, "replications": 200} | changes


def by_measure(results, method, column="estimate"):
    return results.measures.query("method == @method").set_index(["metric", "measure"])[column]


def test_the_worked_examples_estimates_give_its_measures():
    shutil.copy(DATA / "morris2019-estimates.csv", "estimates.csv")
    write("replayed.py", REPLAYED)
    expected = pd.read_csv(ROOT / "configs" / "morris2019.csv", skiprows=1)
    methods = [
        {"name": "replayed.py:fit", "model": m, "label": m} for m in expected["method"].unique()
    ]
    spec = {"experiment": "replayed.py:trial", "grid": {"gamma": [1.0, 1.5]}, "methods": methods}
    results = run(spec | {"replications": 1600, "measures": list(expected["measure"].unique())})
    both = expected.merge(
        results.measures, on=["gamma", "method", "measure"], suffixes=("", "_ours")
    )
    assert len(both) == 60
    np.testing.assert_allclose(both["estimate_ours"], both["estimate"], atol=1e-7)
    # These errors allow for kurtosis, where the published formulas take it to be normal.
    is_robust = both["measure"].str.match("empirical_se|relative_")
    np.testing.assert_allclose(*both[~is_robust][["mcse_ours", "mcse"]].T.to_numpy(), atol=1e-7)
    assert (both[is_robust].eval("mcse_ours / mcse").dropna().between(0.7, 2)).all()


@pytest.mark.slow
def test_each_stated_error_is_the_real_spread_over_repeated_studies():
    copies = 400
    grid = {"copy": {"from": 1, "to": copies, "step": 1}}
    found = run(study("t", "shrunk", grid=grid, replications=500, measures=EVERY)).measures
    found = found.query("method == 'shrunk' and metric == 'estimate'")
    assert set(found["measure"]) == set(EVERY)
    for measure, rows in found.groupby("measure"):
        ratio = np.sqrt((rows["mcse"] ** 2).mean()) / rows["estimate"].std()
        # The SD of 400 studies is itself known to 3.5%.
        assert ratio == pytest.approx(1, abs=0.14), measure
        centre = rows["estimate"].mean()
        assert ((rows["lower"] <= centre) & (centre <= rows["upper"])).mean() > 0.91, measure


def test_measures_are_what_their_names_say():
    results = run(study("t", "shrunk", measures=EVERY))
    rows, found = results.estimates.query("method == 't'"), by_measure(results, "t")["estimate"]
    x, truth, se = (rows[name].to_numpy() for name in ("estimate", "truth", "se"))
    error, half = x - truth, stats.t(5).ppf(0.975) * se
    expected = {
        "mean": x.mean(),
        "sd": x.std(ddof=1),
        "median": np.median(x),
        "quantile(q=0.8)": np.quantile(x, 0.8),
        "iqr": stats.iqr(x),
        "relative_bias": (error / truth).mean(),
        "empirical_se": error.std(ddof=1),
        "coverage": (abs(error) <= half).mean(),
        "bias_eliminated_coverage": (abs(error - error.mean()) <= half).mean(),
        "interval_width": 2 * half.mean(),
        "rejection_rate(null=1.2)": (abs(x - 1.2) > half).mean(),
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected)
    summary = results.summary.iloc[0]
    errors = by_measure(results, "t", "mcse")["estimate"]
    assert [errors["mean"], errors["sd"]] == pytest.approx([summary["mcse"], summary["sd_mcse"]])
    covered = stats.binomtest(round(200 * found["coverage"]), 200).proportion_ci(method="wilson")
    ends = [by_measure(results, "t", end)["estimate", "coverage"] for end in ("lower", "upper")]
    assert ends == pytest.approx(list(covered))
    assert by_measure(results, "t")["seconds", "median"] == pytest.approx(
        results.replications.query("method == 't'")["seconds"].median()
    )


def test_intervals_and_tests_come_from_what_a_method_gives():
    measures = ["coverage", "coverage(level=0.5)", "rejection_rate(alpha=0.3)", "model_se"]
    results = run(study("t", "with_usual_ends", "ranged", "tested", measures=measures))
    t, usual, ranged, tested = (
        by_measure(results, m)["estimate"] for m in results.summary["method"]
    )
    assert t.equals(usual)
    assert t["coverage(level=0.5)"] < 0.6 < t["coverage"]
    rows = results.estimates
    own = rows.query("method == 'ranged'").eval("lower <= truth <= upper").mean()
    assert (ranged["coverage"], np.isnan(ranged["model_se"])) == (own, True)
    assert tested["rejection_rate(alpha=0.3)"] == (rows["p_value"] <= 0.3).sum() / 200


@pytest.mark.slow
def test_coefficients_are_terms_by_name_or_by_position_and_a_new_measure_needs_no_fit():
    spec = study("vector", "series", experiment="m.py:regression", grid={"n": 9})
    first = run(spec)
    assert by_measure(first, "vector").sort_index().equals(by_measure(first, "series").sort_index())
    assert list(by_measure(first, "vector")["slope"].index) == [
        *(
            "bias",
            "empirical_se",
            "rmse",
            "model_se",
            "relative_error",
            "coverage",
            "rejection_rate",
        )
    ]
    assert first.estimates.groupby("term")["truth"].mean().to_dict() == {"intercept": 1, "slope": 2}
    assert len(first.estimates) == 2 * len(first.replications) == 800
    assert {p.stem for p in Path("out/tables").glob("*.tex")} == {
        "metric-intercept",
        "metric-slope",
    }
    again = run(spec | {"measures": [{"name": "quantile", "q": [0.1, 0.9]}]})
    assert set(again.replications["run"]) == {1}
    assert set(pd.read_csv("out/measures.csv")["measure"]) == {"quantile(q=0.1)", "quantile(q=0.9)"}


@pytest.mark.slow
def test_terms_stand_beside_metrics_also_when_scored_again():
    run(study("t"))
    results = run(study("t", metrics="m.py:distance"))
    fresh = run(study("t", metrics="m.py:distance"), "fresh")
    pd.testing.assert_frame_equal(results.measures, fresh.measures)
    assert {("distance", "mean"), ("estimate", "bias")} <= set(by_measure(results, "t").index)


@pytest.mark.parametrize(
    ("estimate", "truth", "message"),
    [
        (Estimate([1, 2], se=[1, 2, 3]), None, "se has 3 entries, and the estimate 2"),
        (Estimate({"a": 1, "b": 2}), {"x": 1}, "truth names .'x'., and the estimate .'a', 'b'."),
        (Estimate(1, lower=0), 0, "give both lower and upper"),
        (Estimate(np.nan), 0, "the value is nan"),
        (Estimate(1, lower=0, upper=2, level=95), 0, "its level is 95"),
        (Estimate(1, se=-1), 0, "its se is -1"),
        (Estimate(np.inf), 0, "the value is inf"),
        (Estimate(1, lower=2, upper=0), 0, "lower end is above"),
        (Estimate("one"), 0, "must be a number"),
        (Estimate(np.eye(2)), 0, "must be a number"),
    ],
)
def test_a_faulty_estimate_is_a_failed_row_with_the_cause(estimate, truth, message):
    from simstudy.studyfile.loader import open_study
    from simstudy.worker.replication import replicator

    spec = {"experiment": lambda rng: Sample(0, truth), "methods": lambda data, rng: estimate}
    loaded = open_study(spec)
    with replicator(loaded.program, loaded.scenarios[0], [0]) as replicate:
        trace = replicate.run(0)
    assert trace.rows[0].message or trace.rows[0].errors
    with pytest.raises(Exception, match=message):
        raise trace.errors[0]


@pytest.mark.slow
def test_a_users_measure_has_a_seeded_bootstrap_error_and_is_read_without_its_code():
    measures = ["mean", "m.py:average", {"name": "m.py:trimmed", "cut": 0.2}, "m.py:broken"]
    results = run(spec := study("t", measures=measures))
    found, errors = (by_measure(results, "t", c)["estimate"] for c in ("estimate", "mcse"))
    assert found["average"] == pytest.approx(found["mean"])
    assert errors["average"] == pytest.approx(errors["mean"], rel=0.2)
    assert any("broken: KeyError: 'nothing'" in line for line in results.remarks)
    assert by_measure(run(spec, "again"), "t", "mcse")["estimate"][1:].equals(errors[1:])
    write("m.py", MODELS.replace('return frame["estimate"].mean()', "return 7"))
    assert by_measure(run(spec), "t")["estimate", "average"] == 7
    Path("out/study/m.py").write_text("raise SystemExit")
    assert "(" in simstudy.load("out").table(measure="trimmed(cut=0.2)").iloc[0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"measures": ["covrage"]}, "did you mean 'coverage'"),
        ({"measures": ["coverage(level=95)"]}, "less than 1"),
        ({"measures": ["quantile"]}, "quantile needs 'q'"),
        ({"measures": ["relative_precision(baseline=u)"]}, "unknown method 'u'"),
        (
            {"measures": "m.py:average", "replications": {"mcse": {"average": 1}}},
            "built-in measure",
        ),
        ({"replications": {"mcse": {"coverage(level=2)": 1}}}, "less than 1"),
        ({"exclude": {"method": "u"}}, "unknown method 'u'"),
    ],
)
def test_a_faulty_measure_is_refused_before_any_work(changes, message):
    with pytest.raises(InputError, match=message):
        run(study("t") | changes)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_precision_may_name_a_measure():
    goal = {"mcse": {"coverage": 0.007, "rmse": 0.02}, "min": 100}
    results = run(study("t", replications=goal))
    errors, count = by_measure(results, "t", "mcse")["estimate"], len(results.replications)
    assert (errors["coverage"] <= 0.007, errors["rmse"] <= 0.02, results.remarks) == (
        True,
        True,
        [],
    )
    sooner = by_measure(run(study("t", replications=int(count / 1.25))), "t", "mcse")["estimate"]
    assert sooner["coverage"] > 0.007


@pytest.mark.slow
def test_a_method_may_be_excluded_from_a_scenario():
    methods = ["m.py:t", {"name": "m.py:shrunk", "by": [0.5, 0.9]}]
    exclude = [{"method": "shrunk", "n": 2}, {"method": ["t", "shrunk(by=0.5)"], "n": 4}]
    spec = study(methods=methods, grid={"n": [2, 3, 4]}, exclude=exclude, replications=30)
    write("s.yaml", pd.Series(spec).to_json())
    assert simstudy.plan("s.yaml").scenarios["to_compute"].tolist() == [30, 90, 30]
    for shard in ("1/2", "2/2"):
        assert cli("run", "s.yaml", "--out=out", "--no-figures", "--shard", shard).exit_code == 0
    results = simstudy.load("out")
    assert (results.complete, results.remarks, len(results.summary)) == (True, [], 5)
    assert simstudy.status("out").n_missing == 0
    table = results.table(measure="bias")
    assert list(table) == ["t", "shrunk(by=0.5)", "shrunk(by=0.9)"]
    assert (table == "").to_numpy().tolist() == [[0, 1, 1], [0, 0, 0], [1, 1, 0]]
    by_parameter = results.table(measure="bias", columns="by", where={"n": 3})
    assert list(by_parameter) == ["", "0.5", "0.9"]
    assert list(by_parameter.index.get_level_values("method")) == ["t", "shrunk"]
    (ax,) = results.plot(measure="bias", x="by", where={"n": 3}).axes
    lines = [line.get_xydata() for line in ax.lines[:2]]
    assert [line[:, 0].tolist() for line in lines] == [[0.5, 0.9]] * 2
    assert sorted(len(set(line[:, 1])) for line in lines) == [1, 2]


@pytest.mark.slow
def test_the_bundled_example_agrees_with_its_authors():
    assert cli("init", "survival", "mine").exit_code == 0
    results = simstudy.run("mine/survival.yaml", "out", workers=0)
    assert results.verdict.startswith("Agrees with all 60 reference values")
    table = results.table()
    assert (list(table), len(table)) == (["exponential", "weibull", "cox"], 16)
    drawn = {path.stem for path in Path("out/figures").glob("*.pdf")}
    assert {"theta-lollipop", "theta-zip", "theta-bias-nested_loop"} <= drawn
    head = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    write(
        "paper.tex", head + results.latex() + results.latex(measure="coverage") + r"\end{document}"
    )
    done = subprocess.run([tool("pdflatex"), "-halt-on-error", "paper.tex"], capture_output=True)
    assert (done.returncode, b"Overfull" in done.stdout) == (0, False)
    assert results.compare("out/measures.csv").table["z"].max() == 0
    shifted = pd.read_csv("mine/morris2019.csv", skiprows=1).eval("estimate = estimate + 9 * mcse")
    shifted.to_csv("shifted.csv", index=False)
    assert not results.compare("shifted.csv").agrees


def test_odd_names_and_equal_methods():
    code = """
from simstudy import Estimate, Sample
def generate(rng, term, measure, estimate):
    return Sample(1e-6 * rng.normal(size=2), {"intercept": 0, "x": 0})
def fit(data, rng, se): return Estimate({"const": data[0], "x": data[1]}, se=se)
"""
    write("odd.py", code)
    grid = {"term": [1, 2], "measure": "a", "estimate": 3}
    methods = {"name": "odd.py:fit", "se": [1, 2]}
    results = run({"experiment": "odd.py:generate", "grid": grid, "methods": methods})
    assert results.remarks == ["The truth names no const, so that has no bias or coverage."]
    assert results.differences()["mcse"].max() == 0
    assert list(results.table("x", where={"se": 2})) == ["fit(se=2)"]
    for name in ("summary", "measures"):
        assert results.compare(f"out/{name}.csv").table["z"].max() == 0


def test_a_swept_default_is_shown_to_people_and_not_put_in_the_data():
    results = run(study(methods=[{"name": "m.py:shrunk", "by": [0.5, 0.8]}]))
    assert list(results.table()) == ["shrunk(by=0.5)", "shrunk"]
    assert "shrunk(by=0.8)" in results.markdown()
    assert "by=0.8" not in results.markdown(columns="by")
    labels = [text.get_text() for text in results.plot().axes[0].get_yticklabels()]
    assert labels == ["shrunk(by=0.5)", "shrunk(by=0.8)"]
    with pytest.raises(InputError, match="give it as measure='coverage'"):
        results.table("coverage")


@pytest.mark.slow
def test_a_users_measure_is_alike_for_equal_estimates_and_outlasts_a_merge(capsys):
    write("own.py", "def top(frame): return frame.estimate.max()\ndef bad(frame): return frame.no")
    given = study("t", "with_usual_ends", measures=["own.py:top"])
    first = run(given, "first").measures
    assert (first["mcse"].nunique(), first["mcse"].min() > 0) == (1, True)
    # These rows win in the merge, and no measure was taken of them.
    run(given | {"measures": "bias"}, "later")
    simstudy.merge(["later"], "first", figures=False)
    assert simstudy.load("first").replications["run"].eq(2).all()
    assert simstudy.load("first").measures.equals(first)
    run(given | {"measures": "own.py:bad"}, "first")
    assert "A measure failed. bad: AttributeError" in capsys.readouterr().out
