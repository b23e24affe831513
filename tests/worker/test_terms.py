"""What a method returns is matched to the truth, believed where it is told, and never guessed."""

import dataclasses
import json
import math
import shutil
import warnings
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydantic
import pytest
from support import DATA, cli, computed_row, run, write

import simstudy
from simstudy import Estimate, InputError, Sample
from simstudy.ica import Separation
from simstudy.model.rows import DIGEST, label_of
from simstudy.studyfile.loader import open_study

BLANKS = [np.nan, None, np.ma.masked, pd.NA]
Pair = namedtuple("Pair", "b a")
Fields = dataclasses.make_dataclass("Fields", ["b", "a"])
Model = pydantic.create_model("Model", b=(float, ...), a=(float, ...))


class ConvergenceWarning(UserWarning):
    pass


def row_of(method, truth=None, **changes):
    row = computed_row(method, truth, **changes)
    values = {label_of(key): number for key, number in row.numbers.items() if key != DIGEST}
    return SimpleNamespace(**dataclasses.asdict(row), values=values)


def faults_of(row):
    return "; ".join(filter(None, [row.message, *row.errors.values()]))


@pytest.mark.parametrize(
    "named",
    [
        Pair(b=2, a=1),
        Fields(b=2, a=1),
        Model(b=2, a=1),
        SimpleNamespace(b=2, a=1),
        pd.Series({"b": 2, "a": 1}, dtype="Float64"),
        pd.DataFrame({"b": [2], "a": [1]}),
        pd.DataFrame({"coef": {"b": 2, "a": 1}}),
        np.array((2, 1), [("b", float), ("a", float)]),
        {"b": np.array([2]), "a": pd.Series([1])},
    ],
    ids=lambda named: type(named).__name__,
)
def test_any_container_with_names_is_matched_by_name(named):
    plain = {"a": 1, "b": 2}
    for estimate, truth in ((Estimate(plain, se=named), named), (Estimate(named, se=plain), plain)):
        values = row_of(estimate, truth).values
        for prefix in ("", "(se) ", "(truth) "):
            assert {term: values[prefix + term] for term in plain} == plain


@pytest.mark.parametrize(
    ("estimate", "truth", "message"),
    [
        (Estimate([1, 2], se={"a": 1, "b": 2}), Pair(2, 1), "se has .'a', 'b'. where the truth"),
        (Estimate([1, 2], se=Pair(1, 1), df={"a": 5, "b": 6}), 0, "se has .'b', 'a'. where df"),
        (Estimate(pd.Series([0, 1, 1]).value_counts()), [1, 2], "out of order: .'1', '0'."),
        (Estimate(pd.Series([1.0, 2.0])[::-1]), [1, 2], "out of order"),
        (Estimate(pd.Series([1, 2])[::-1], se=pd.Series([3, 4])), 0, "se has no names, and the"),
        (Estimate(pd.Series([1, 2]), se=pd.Series([3, 4])[::-1]), 0, "estimate has no names"),
        (Estimate(1, converged="False"), 0, "not 'False'"),
        (Estimate(pd.Series([1, 2], ["a", "a"])), 0, "has a name twice"),
        (Estimate(1.0), {"a": 1, "b": 2}, "the truth names"),
        (Estimate({"a": 1}, converged={"b": True}), 0, "converged names .'b'."),
        (Estimate(1, converged="no"), 0, "converged must be a number"),
        (Estimate(1, diagnostics={"solver": "lbfgs"}), 0, "the diagnostic solver must be"),
        (Estimate(1, diagnostics=[3]), 0, "diagnostics must be a mapping"),
        (Estimate(), 0, "there is no interval or p-value"),
    ],
)
def test_a_doubtful_pairing_or_field_is_an_error(estimate, truth, message):
    assert pd.Series(faults_of(row_of(estimate, truth))).str.contains(message).item()


def test_a_truth_that_cannot_be_matched_is_reported_also_beside_metrics():
    given = Estimate({"slope": 1.5}), {"beta": 2}
    alone, scored = row_of(*given), row_of(*given, metrics=lambda estimate, truth: truth["beta"])
    assert "the truth names ['beta'], and the estimate ['slope']" in faults_of(alone)
    assert "the truth names ['beta'], and the estimate ['slope']" in scored.warnings
    assert (alone.values["slope"], scored.values["slope"], faults_of(scored)) == (1.5, 1.5, "")


@pytest.mark.parametrize("blank", BLANKS, ids=repr)
def test_a_blank_in_any_spelling_is_missing_and_takes_nothing_else_along(blank):
    vectors = [[1, blank], {"a": 1, "b": blank}, np.ma.array([1, 9], mask=[0, 1])]
    for vector in [*vectors, pd.array([1, None], "Float64")]:
        estimate = Estimate({"a": 3, "b": 4}, vector, blank, blank, blank, blank, blank)
        row = row_of(estimate, vector)
        assert (faults_of(row), row.status) == ("", "ok")
        present = {key: value for key, value in row.values.items() if not math.isnan(value)}
        assert present == {"a": 3, "b": 4, "(se) a": 1, "(truth) a": 1}
    test = row_of(Estimate(blank, p_value={"x": 0.1, "y": 0.2}))
    assert (faults_of(test), test.values["(p_value) y"]) == ("", 0.2)
    undefined = row_of(np.ones(2), blank, metrics=lambda estimate, truth: truth)
    assert (faults_of(undefined), np.isnan([*undefined.values.values()]).all()) == ("", True)


@pytest.mark.parametrize(
    "estimate",
    [
        None,
        np.array([1, np.nan]),
        {"fit": [np.inf]},
        pd.Series([1, None], dtype="Float64"),
        np.ma.array([1, 2], mask=[0, 1]),
        Estimate({"a": 1, "b": np.nan}),
    ],
    ids=lambda estimate: type(estimate).__name__,
)
def test_an_undefined_metric_of_an_estimate_that_is_not_finite_fails(estimate):
    row = row_of(lambda *_: estimate, metrics=lambda estimate, truth: np.nan)
    assert "the estimate is not finite" in faults_of(row)


@pytest.mark.parametrize(
    ("estimate", "status"),
    [
        (Estimate(1), "not_converged"),
        (Estimate(1, converged=None), "not_converged"),
        (dataclasses.replace(Estimate(1), se=2), "not_converged"),
        (Estimate(1, converged=True), "ok"),
        (Estimate(1, converged=np.True_), "ok"),
        (Estimate({"a": 1, "b": 2}, converged={"a": True}), "not_converged"),
        (Estimate([1, 2], converged=[True, True]), "ok"),
        (Separation(np.eye(2)), "not_converged"),
        (Separation(np.eye(2), converged=True), "ok"),
        ({"x": 1, "converged": True}, "ok"),
        (SimpleNamespace(converged=True), "ok"),
    ],
)
def test_a_stated_converged_wins_over_a_warning_and_a_default_does_not(estimate, status):
    def method(*_):
        warnings.warn("on the boundary", ConvergenceWarning, stacklevel=1)
        return estimate

    assert row_of(method, metrics=lambda estimate, truth: 0).status == status
    assert Estimate(1).converged is Separation(np.eye(2)).converged is True


METHODS = """
import numpy as np, pandas as pd
from simstudy import Estimate, Sample

def generate(rng, n=1): return Sample(rng.normal(size=n), 0)
def exact(x): return Estimate(x[0], se=1)
def limits_only(x): return Estimate(x[0], lower=x[0] - 1.959964, upper=x[0] + 1.959964)
def wide_limits(x): return Estimate(x[0], se=1, lower=x[0] - 3, upper=x[0] + 3)
def stated(x): return Estimate(x[0], lower=x[0] - 1.281552, upper=x[0] + 1.281552, level=0.8)
def only_p(x): return Estimate(p_value=0.01 if x[0] > 0 else 0.9)
def mapping(x): return {"p_value": 0.5}
def diverges(x): return Estimate(x[0] if x[0] < 1 else 1000, se=1, converged=x[0] < 1)
def wild(x, replication): return Estimate(x[0] + 60 * (replication == 0), se=1 + 1e9 * (x[0] > 2))

def two(rng): return Sample(rng.normal(size=2), [0, 5])
def forwards(x): return Estimate({"a": x[0], "b": x[1] + 5}, converged={"b": x[0] > 0})
def backwards(x): return Estimate({"b": x[1] + 5, "a": x[0]})
def reporting(x): return Estimate([x[0], x[1] + 5], diagnostics={"seconds": 7, "weight": x[0]})

def selection(rng): return Sample(rng.normal(1.5, size=3), np.ones(3))
def strict(x): return x > 2.5
def lax(x): return x > -9
def tpr(chosen, truth): return chosen.mean()
def ppv(chosen, truth): return truth[chosen].mean() if chosen.any() else None
"""


def study(*methods, experiment="generate", **changes):
    write("m.py", METHODS)
    named = [f"m.py:{name}" for name in methods]
    return {"experiment": f"m.py:{experiment}", "methods": named, "replications": 400} | changes


def wide(results, column="estimate"):
    of_the_term = results.measures.query("metric == 'estimate'")
    return of_the_term.pivot(index="measure", columns="method", values=column)


def test_limits_serve_at_their_own_level_alone_and_no_method_drops_out():
    measures = ["coverage(level=0.8)", "coverage", "rejection_rate", "rejection_rate(alpha=0.2)"]
    methods = "exact", "limits_only", "wide_limits", "stated", "only_p", "mapping"
    results = run(study(*methods, measures=[*measures, "rejection_rate(null=1)"]))
    found, x = wide(results), results.estimates.query("method == 'exact'")["estimate"]
    usual, narrow = (x.abs() < 1.959964).mean(), (x.abs() < 1.281552).mean()
    expected = {
        "exact": [narrow, usual, 1 - usual, 1 - narrow],
        "limits_only": [np.nan, usual, 1 - usual, np.nan],
        "wide_limits": [narrow, (x.abs() < 3).mean(), 1 - usual, 1 - narrow],
        "stated": [narrow, np.nan, np.nan, 1 - narrow],
        "only_p": [np.nan, np.nan, (x > 0).mean(), (x > 0).mean()],
        "mapping": [np.nan] * 4,
    }
    np.testing.assert_allclose(found.loc[measures, list(expected)], pd.DataFrame(expected))
    assert np.isnan(found.loc["rejection_rate(null=1)", "only_p"])
    assert (results.complete, list(results.table())) == (True, list(methods))
    remarks = "\n".join(results.remarks)
    assert (
        "limits_only has no interval at the level 0.8. Left blank: coverage(level=0.8)" in remarks
    )
    assert "For wide_limits, coverage(level=0.8) is that of the interval from `se`" in remarks
    assert "state `level=0.8`" in remarks
    assert "mapping returns no estimate. A term must come in an Estimate" in remarks
    assert set(results.estimates["level"].dropna()) == {0.8}
    # With no measures named, a stated level gets its coverage.
    assert wide(run(study("stated")))["stated"]["coverage(level=0.8)"] == narrow


@pytest.mark.slow
def test_a_folder_of_format_2_keeps_the_level_that_it_reported_until_it_is_run():
    shutil.copytree(DATA / "format-2", "out")
    manifest = json.loads(Path("out/store/outline.json").read_text())
    before = simstudy.load("out").measures.query("method == 'picky one' and measure == 'coverage'")
    manifest["measures"][1] |= {"label": "coverage(level=0.5)", "params": {"level": 0.5}}
    write("out/store/outline.json", json.dumps(manifest))
    file = Path("out/study/study.yaml")
    write(file, file.read_text().replace("coverage", "coverage(level=0.5)"))
    query = "method == 'picky one' and measure == 'coverage(level=0.5)'"
    opened = simstudy.load("out")
    assert opened.measures.query(query)["estimate"].tolist() == before["estimate"].tolist()
    assert any("are taken to have the level 0.5" in line for line in opened.remarks)
    assert run(file).measures.query(query)["estimate"].isna().all()


def test_unconverged_fits_show_everywhere_and_can_be_left_out():
    results = run(study("exact", "diverges", measures=["bias", "coverage"]))
    x = results.estimates.query("method == 'exact'")["estimate"]
    count, kept = (x >= 1).sum(), f"{x[x < 1].mean():.3f} "
    assert wide(results, "n_not_converged")["diverges"].tolist() == [count] * 2
    assert pd.read_csv("out/tables/differences.csv")["n_not_converged"].tolist() == [count]
    for common in (False, True):
        every, sound = (
            results.table(measure="bias", common=common, converged=flag).iloc[0]
            for flag in (False, True)
        )
        assert every["diverges"].endswith(f"\u2020{count}")
        assert sound["diverges"].startswith(kept)
        assert sound["diverges"].endswith(f"\u2020{count}")
        assert sound["exact"].startswith(kept) == common
    assert "unconverged fits, which are left out" in results.latex(converged=True)
    for kind in ("mean", "zip"):
        assert "\u2020 Some fits did not converge" in results.plot(kind=kind).get_supxlabel()
    figure = results.plot(measure="bias", common=True, converged=True)
    points = [line.get_xdata()[0] for line in figure.axes[0].lines if len(line.get_xdata()) == 2]
    assert points[0] == pytest.approx(x[x < 1].mean())
    assert "finished and converged in" in figure.get_supxlabel()


@pytest.mark.slow
def test_convergence_by_term_diagnostics_and_each_terms_truth():
    results = run(study("forwards", "reporting", experiment="two", measures=["bias", "mean"]))
    rows = results.estimates.query("method == 'forwards'").pivot(
        index="replication", columns="term", values=["status", "estimate"]
    )
    is_unconverged = rows["estimate", "a"] <= 0
    assert (rows["status", "a"] == "ok").all()
    assert (rows["status", "b"] == "not_converged").equals(is_unconverged)
    counts = results.summary.query("method == 'forwards'")["n_not_converged"]
    assert counts.tolist() == [0, is_unconverged.sum()]
    means = results.measures.query("method == 'reporting' and measure == 'mean'")
    means = means.set_index("metric")["estimate"]
    assert (means["reported_seconds"], means["seconds"] < 1) == (7, True)
    assert {"weight", "reported_seconds"} <= set(results.replications)
    assert "The truth of b is 5." in results.markdown("b")
    assert "The truth of each term" in Path("out/report.html").read_text()
    assert pd.read_csv("out/tables/truth.csv")["truth"].tolist() == [0, 5, 0, 5]


def test_terms_in_two_orders_are_not_held_against_a_truth_with_no_names():
    results = run(study("forwards", "backwards", experiment="two", measures="bias"))
    assert results.measures["estimate"].isna().all()
    assert any("a, b come in different orders" in line for line in results.remarks)


def test_an_undefined_metric_is_no_failure_and_leaves_the_others_alone():
    spec = study("strict", "lax", experiment="selection", metrics=["m.py:tpr", "m.py:ppv"])
    result = cli("run", write("s.yaml", json.dumps(spec)), "--out=out", "--no-figures")
    results = simstudy.load("out")
    count = results.replications["ppv"].isna().sum()
    assert (result.exit_code, results.n_failed) == (0, 0)
    assert f"ppv is undefined for strict in {count} replications" in result.stdout
    assert results.table("ppv", brackets="none")["strict"].item() == f"1.0000 \u00b6{count}"
    assert results.table("tpr", common=True).equals(results.table("tpr", measure="mean"))


@pytest.mark.slow
def test_intervals_stay_in_range_and_an_outlier_takes_no_other_cells_digits():
    measures = ["model_se", "rmse", "sd", "relative_error", "relative_precision", "iqr", "mse"]
    results = run(study("exact", "wild", "diverges", measures=measures, replications=60))
    least = results.measures["measure"].str.startswith("relative_") * -100
    assert (results.measures["lower"] >= least).all()
    assert wide(results)["exact"]["relative_precision"] == 0
    alone = run(study("exact", measures=measures, replications=60))
    assert results.table()["exact"].equals(alone.table()["exact"])


@pytest.mark.slow
def test_a_cell_whose_measure_is_undefined_is_blank_with_the_reason():
    def generate(rng, p):
        return Sample(rng.binomial(10, p) / 10 + 0.1, p)

    given = {"experiment": generate, "grid": {"p": [0, 0.3]}, "methods": lambda x: Estimate(x)}
    results = run(given | {"measures": ["relative_bias", "relative_precision"]})
    assert (results.table().iloc[:, 0] == "n/a").tolist() == [True, False] * 2
    assert [line.partition(". ")[0] for line in results.remarks] == [
        "lambda has no truth but 0 at p=0",
        "lambda has no two estimates that differ at p=0",
        "Every replication has the same data at p=0, so the Monte Carlo errors there do not cover "
        "other data",
    ]


@pytest.mark.slow
def test_a_users_measure_loses_no_column_and_follows_the_selection():
    code = """
from simstudy import Estimate
def generate(rng, df, se): return rng.normal()
def fit(x): return Estimate(x, se=1, df=30, converged=x < 1)
def truth(estimate, _): return 4
def shadowed(frame): return frame.eval("1000 * df + 100 * factor_df + 10 * factor_se + se").mean()
def top(frame): return frame["estimate"].max()
"""
    write("own.py", code)
    given = {"experiment": "own.py:generate", "methods": "own.py:fit", "grid": {"df": 3, "se": 2}}
    results = run(given | {"measures": ["own.py:shadowed", "own.py:top"]})
    assert wide(results)["fit"]["shadowed"] == 30321
    tops = [results.table(measure="top", converged=flag).iloc[0, 0] for flag in (False, True)]
    assert [float(text.split()[0]) < 1 for text in tops] == [False, True]


ARGUMENTS = """
import functools
import numpy as np

def generate(n, rng): return rng.normal(size=n)
def usual(data, rng): return {"x": rng.random()}
def first(rng, data): return {"x": rng.random() + 0 * data[0]}
def last(data, n, by=0, *, rng): return {"x": rng.random() + by, "n": n}
def option(data, robust=False): return {"x": robust is False}
def factor(data, n): return {"x": n}
def open_ended(data, *more, **options): return {"x": len(more) + len(options)}
@functools.wraps(option)
def decorated(*arguments, **options): return option(*arguments, **options)

def source(size, rng): return rng.random(size)
def fixed(size): return np.sin(np.arange(size[0])[:, None] * [1, 2.3])
def noisy(estimate, truth, rng): return rng.random()
"""


def test_the_generator_goes_to_rng_wherever_that_stands_and_nowhere_else():
    write("m.py", ARGUMENTS)
    names = ["usual", "first", "last", "option", "factor", "open_ended", "decorated"]
    given = {"experiment": "m.py:generate", "methods": [f"m.py:{name}" for name in names]}
    rows = run(given | {"grid": {"n": 3}, "replications": 4}).replications
    x = rows.groupby("method")["x"].unique()
    assert [len(x[name]) for name in names[:3]] == [4] * 3
    assert [x[name].item() for name in names[3:]] == [1, 3, 0, 1]


@pytest.mark.slow
def test_sources_and_metrics_get_the_generator_by_name_too():
    write("m.py", ARGUMENTS)
    grid = {"source": ["m.py:source", "m.py:fixed"], "n_samples": 50, "n_components": 2}
    given = {"grid": grid, "metrics": "m.py:noisy", "replications": 4}
    assert run(given).replications["noisy"].nunique() == 8
    assert run(given, "again").summary.equals(simstudy.load("out").summary)


@pytest.mark.parametrize(
    "change",
    [
        {"methods": lambda data, generator: 0},
        {"experiment": lambda gen, n: 0},
        {"setup": lambda random_state: 0},
        {"methods": lambda r, data: 0},
    ],
)
def test_a_generator_under_another_name_is_refused_with_the_advice(change):
    given = {"experiment": lambda rng, n: 0, "methods": lambda data: 0, "grid": {"n": 1}}
    with pytest.raises(InputError, match="only to a parameter called `rng`"):
        open_study(given | change)


@pytest.mark.slow
def test_our_copy_of_a_setup_is_not_in_a_fits_seconds():
    code = """
import time
class Slow:
    def __deepcopy__(self, memo): return time.sleep(0.2) or self
def setup(): return Slow()
def generate(rng): return rng.random()
def method(data, setup): return {"x": data}
"""
    write("m.py", code)
    names = {key: f"m.py:{name}" for key, name in (("experiment", "generate"), ("setup", "setup"))}
    rows = run(names | {"methods": "m.py:method", "replications": 3}).replications
    assert rows["seconds"].min() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("coords", [{"i": ["b", "a"]}, {"term": ("i", ["b", "a"]), "day": 3}])
def test_an_xarray_is_matched_by_its_labels(coords):
    import xarray

    se = xarray.DataArray([2.0, 1.0], dims="i", coords=coords)
    values = row_of(Estimate({"a": 0, "b": 0}, se=se)).values
    assert (values["(se) a"], values["(se) b"]) == (1, 2)


def test_a_failed_term_is_counted_only_where_it_is_left_out():
    def method(data, replication):
        return Estimate(data if replication % 2 else np.nan, se=1)

    study = {"experiment": lambda rng: Sample(rng.normal(), 0), "methods": method}
    cells = simstudy.run(study, replications=6, figures=False).measures.set_index("measure")
    counts = cells.loc[["bias", "model_se"], ["n_used", "n_failed"]]
    assert counts.to_numpy().tolist() == [[3, 3], [6, 0]]


def test_errors_scale_with_values_of_any_size():
    def scaled(data, power):
        return Estimate(data * 2.0**power, se=2.0**power)

    methods = [{"name": scaled, "label": f"by{p}", "power": p} for p in (0, -300, 300)]
    study = {"experiment": lambda rng: Sample(rng.normal(), 0), "methods": methods}
    cells = simstudy.run(study, replications=9, figures=False).measures
    spreads = cells.query("measure == 'empirical_se'")[["estimate", "mcse"]].to_numpy()
    np.testing.assert_allclose(spreads / np.exp2([[0], [-300], [300]]), spreads[[0, 0, 0]], 1e-12)


def test_differences_keep_a_method_that_has_no_pairs():
    def broken(data):
        raise ValueError

    def never(data):
        return Estimate(data, converged=False)

    sound = {"a": lambda data: Estimate(data), "b": lambda data: Estimate(-data)}
    methods = {"broken": broken, **sound, "never": never}
    listed = [{"name": method, "label": label} for label, method in methods.items()]
    study = {"experiment": lambda rng: Sample(rng.normal(), 0), "methods": listed}
    results = simstudy.run(study, replications=4)
    pairs = results.differences("a").set_index("method")["n_pairs"]
    assert pairs.to_dict() == {"broken": 0, "b": 4, "never": 4}
    figure = results.plot("estimate", "differences", baseline="a", converged=True)
    texts = " ".join(each.get_text() for each in figure.findobj(lambda a: hasattr(a, "get_text")))
    assert "broken" in texts
    assert "never" in texts
    for options in ({"baseline": "broken"}, {"baseline": "never", "converged": True}):
        with pytest.raises(InputError, match=f"same replication as {options['baseline']}"):
            results.plot("estimate", "differences", **options)


def test_a_study_agrees_with_its_own_files_whatever_its_names_and_timings():
    study = {
        "experiment": lambda rng, level: Sample(rng.normal(level), level),
        "methods": lambda data: Estimate(data, diagnostics={"level": 1}),
        "grid": {"level": [1, 2]},
        "measures": ["median"],
    }
    results = simstudy.run(study, replications=5, figures=False)
    assert results.compare(results.folder / "summary.csv").agrees
    verdict = results.compare(results.folder / "measures.csv").verdict
    assert verdict.startswith("Agrees")
    assert "2 of timings" in verdict


def test_a_level_in_single_precision_is_the_same_level():
    def method(data):
        return Estimate(data, lower=data - 9, upper=data + 9, level=np.float32(0.9))

    study = {"experiment": lambda rng: Sample(rng.normal(), 0), "methods": method}
    cells = simstudy.run(study, replications=3, figures=False).measures.set_index("measure")
    assert cells.loc["coverage(level=0.9)", "estimate"] == 1
