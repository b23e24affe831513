"""Summaries that used to mislead: failures, unconverged fits, rare events and rounding."""

import time
from pathlib import Path

import numpy as np
import pytest
from support import ica, run, write

import simstudy

CARELESS = """
import warnings
import numpy as np

def generate(rng, n=50): return rng.normal(0, 1, n)
def is_hard(data): return abs(data.mean()) > len(data) ** -0.5

def good(data, rng, error=None):
    error = data.mean() if error is None else error
    return {"error": error, "square": error**2, "covers": abs(error) <= 1.96 * len(data) ** -0.5}

def blank(data, rng): return good(data, rng, np.nan if is_hard(data) else None)
def infinite(data, rng): return good(data, rng, np.inf if is_hard(data) else None)
def raising(data, rng): return 1 / 0 if is_hard(data) else good(data, rng)
def omitting(data, rng): return {"ok": 0} if is_hard(data) else good(data, rng)
def hopeless(data, rng): raise ValueError(f"no fit at {data[0]:.3f}")
def flagging(data, rng): return good(data, rng) | {"converged": not is_hard(data)}

def lasso(data, rng):
    from sklearn.linear_model import Lasso
    x = rng.normal(size=(30, 10)) + 3 * rng.normal(size=(30, 1))
    return {"slope": Lasso(0.001, max_iter=5).fit(x, x[:, 0] + data[:30]).coef_[0]}

def event(rng, p): return rng.random() < p
def seen(data, rng): return {"rejects": data}
def fixed(data, rng):
    return {"time": 12.34 + 1e-3 * data[0], "bias": 1e-4 + 1e-6 * data[1], "three": 3}
"""


def careless(*methods, **changes):
    write("m.py", CARELESS)
    named = [f"m.py:{name}" for name in methods]
    return {"experiment": "m.py:generate", "methods": named, "replications": 200} | changes


def n_hard(results):
    return int((results.replications.query("method == 'good'")["error"].abs() > 50**-0.5).sum())


def marks_in(figure):
    return [
        text.get_text() for ax in figure.axes for text in ax.texts if "\u2021" in text.get_text()
    ]


def test_every_cell_and_point_of_a_failing_method_is_marked():
    results = run(careless("good", "blank", "infinite", "raising", "hopeless"))
    count, table = n_hard(results), results.table(brackets="none")
    assert not table["good"].str.contains("\u2021").any()
    for method in ("blank", "infinite", "raising"):
        assert table[method].str.endswith(f"\u2021{count}").all()
        assert set(results.summary.query("method == @method")["n_failed"]) == {count}
    assert results.n_failed == simstudy.status("out").n_failed == 3 * count + 20
    assert sum("no fit at" in line for line in results.remarks) == 1
    for kind in ("mean", "sd", "spread", "heatmap", "lollipop", "nested_loop"):
        figure = results.plot("square", kind)
        assert len(marks_in(figure)) == 4, kind
        assert "Some replications failed" in figure.get_supxlabel()
    for kind in ("differences", "tradeoff"):
        assert len(marks_in(results.plot("square", kind))) >= 3

    common = results.table("square", common=True).drop(columns="hopeless")
    assert len(set(common.to_numpy().ravel())) == 1
    assert common["raising"].item() == results.table("square", measure="mean")["raising"].item()
    assert "that every method finished" in Path("out/report.html").read_text()
    assert Path("out/tables/common.tex").exists()


def test_a_value_that_is_not_returned_has_one_count_everywhere():
    results = run(careless("good", "omitting"))
    count, page = n_hard(results), Path("out/report.html").read_text()
    assert results.table("error", brackets="none")["omitting"].item().endswith(f"\u00b6{count}")
    assert f"omitting returned no error in {count} replications" in page
    assert "None of the" not in page
    assert results.n_failed == results.summary["n_failed"].sum() == 0


@pytest.mark.slow
def test_a_convergence_warning_sets_the_status_and_is_one_message():
    results = run(careless("lasso", replications=30))
    assert set(results.replications["status"]) == {"not_converged"}
    assert [line[:30] for line in results.remarks if "warned" in line] == [
        "30 warned: ConvergenceWarning:"
    ]
    assert "\u202030" in results.markdown()


def test_a_returned_flag_sets_the_status():
    results = run(careless("good", "flagging"))
    count = n_hard(results)
    assert (results.replications["status"] == "not_converged").sum() == count
    assert results.summary.query("method == 'flagging'")["n_not_converged"].eq(count).all()


def test_a_rare_event_goes_on_and_never_has_an_error_of_zero():
    rates = [0, 0.0005, 0.0006, 0.0007, 0.0008, 0.9995]
    goal = {"mcse": 0.0002, "max": 3000}
    results = run(careless("seen", experiment="m.py:event", grid={"p": rates}, replications=goal))
    assert set(results.summary["n_used"]) == {3000}
    assert sum("Reached the maximum" in line for line in results.remarks) == len(rates)
    assert (results.summary["mcse"] > 0).all()
    assert results.measures.eval("lower <= p <= upper").all()
    reference = write(
        "ref.csv",
        "p,metric,mean\n0,rejects,0.0004\n" + "".join(f"{p},rejects,{p}\n" for p in rates[1:]),
    )
    assert results.compare(reference).agrees


@pytest.mark.slow
def test_a_constant_and_a_rate_of_zero_do_not_run_to_the_maximum():
    goal = {"mcse": {"three": 1e-9}, "min": 10}
    assert len(run(careless("fixed", replications=goal)).replications) == 10
    goal = {"mcse": 0.005, "min": 10}
    never = run(
        careless("seen", experiment="m.py:event", grid={"p": 0}, replications=goal), "never"
    )
    assert 1.96 / 0.005 - 4 < len(never.replications) < 1.25 * 1.96 / 0.005


@pytest.mark.slow
def test_a_precision_run_on_cauchy_sources_waits_for_the_rare_bad_fits():
    grid = {"source": "t(df=1)", "n_samples": 5000, "n_components": 2}
    goal = {"mcse": {"c_max": 0.00005}, "max": 40_000}
    results = run({"grid": grid, "metrics": "c_max", "replications": goal}, seed=2)
    (row,) = results.measures.itertuples()
    # A separate run of 40,000 replications gave 0.999895, with an error of 0.000022.
    assert abs(row.estimate - 0.999895) < 3 * np.hypot(row.mcse, 0.000022)
    assert row.n_used > 5000


def test_rounding_is_judged_for_each_metric():
    results, head = run(careless("fixed")), "metric,mean,sd\ntime,12.3,0.001\n"
    for text in (head, head + "bias,0.0001,0.000001\n"):
        assert results.compare(write("ref.csv", text)).table["z"].max() == 0


@pytest.mark.slow
def test_seconds_leave_out_compiling(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    started = time.monotonic()
    results = run(ica(grid={"source": "laplace", "n_components": 2}, methods=["fastica", "jade"]))
    assert list(tmp_path.glob("empty/*/kernels/*"))
    assert results.replications["seconds"].sum() < 0.05 * (time.monotonic() - started)


def test_a_union_of_blocks_makes_no_table_that_is_mostly_empty():
    base = {"source": "uniform", "n_samples": 100, "n_components": 2}
    sweeps = {
        "n_samples": [50, 100, 200, 400],
        "n_components": [2, 3, 4, 5],
        "noise": [0, 0.1, 0.2],
    }
    results = run(
        {"grid": [base | {name: levels} for name, levels in sweeps.items()], "replications": 3}
    )
    assert (results.table(brackets="none") != "").to_numpy().mean() > 0.7
    assert len(list(Path("out/tables").glob("*.tex"))) == 1
