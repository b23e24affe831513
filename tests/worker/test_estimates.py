"""A new metric scores kept estimates, and gives what a fresh run would."""

import collections
import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import BACK_ENDS, assert_same_rows, computed_row, ica, run, write

import simstudy
from simstudy import Estimate, software
from simstudy.denoising import Denoised
from simstudy.ica import Separation
from simstudy.model.rows import KeptEstimate, Row
from simstudy.worker import estimates

MODEL = """
import os, warnings
import numpy as np
from simstudy import Sample

def generate(rng, n=4):
    warnings.warn("of the data")
    return Sample(rng.normal(size=(n, 3)) + np.random.normal(), rng.random())

def fit(data, rng, replication):
    if os.path.exists("counting"):
        with open("counting", "a") as calls: calls.write(f"{replication}\\n")
    if replication % 3 == 0: warnings.warn("of the fit")
    shift = float(os.environ.get("SHIFT", 0))
    mean = data.mean() + shift + rng.random()
    return {"columns": data[::-1, 1], "count": replication, "mean": mean}

def own(data, rng): return {"mean": data.mean(), "count": 3, "is_large": data.mean() > 0}
def error(estimate, truth): return estimate["mean"] - truth
"""
MORE = """
def more(estimate, truth):
    warnings.warn("of the metric")
    return np.random.random() + sum(estimate.get("columns", [])) + len(range(estimate["count"]))
"""


def study(*metrics, **changes):
    named = {"experiment": "m.py:generate", "methods": "m.py:fit", "grid": {"n": [4, 5]}}
    return (
        named
        | {"metrics": [f"m.py:{name}" for name in metrics] or None, "replications": 60}
        | changes
    )


def fits_during(action):
    """The checks fit each scenario's first 4 replications, and at most 30 stored ones."""
    write("counting", "")
    results = action()
    fitted = set(map(int, Path("counting").read_text().split()))
    Path("counting").unlink()
    return results, fitted - {*range(4), *range(30, 60)}


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.slow
def test_a_new_or_edited_metric_calls_no_method_and_equals_a_fresh_run(workers, capsys):
    write("m.py", MODEL)
    first = run(study("error"))
    for code, metrics, reason in [
        (MODEL + MORE, ["error", "more"], "the metric more is new"),
        (MODEL.replace("- truth", "+ truth"), ["error"], "m.py:error changed"),
    ]:
        write("m.py", code)
        results, fitted = fits_during(lambda: run(study(*metrics), workers=workers))  # noqa: B023
        assert len(fitted) <= 2  # The file has changed, so a row of each cell is checked.
        said = capsys.readouterr().out
        assert f"Scoring 120 kept estimates, with no fit, because {reason}." in said
        assert_same_rows(results, run(study(*metrics), f"fresh-{len(metrics)}"))
        assert results.replications["seconds"].equals(first.replications["seconds"])


@pytest.mark.slow
def test_what_was_not_kept_is_fitted_again():
    write("m.py", MODEL + MORE)
    run(study("error", keep_estimates=False, replications=20))
    run(study("error"))
    results, fitted = fits_during(lambda: run(study("more", replications=62)))
    assert fitted == {*range(4, 20), 60, 61}
    assert_same_rows(results, run(study("more", replications=62), "fresh"))


@pytest.mark.slow
def test_a_method_that_returned_its_own_metrics_can_be_given_some(capsys):
    write("m.py", MODEL + MORE)
    run(study(methods="m.py:own"))
    results = run(study("more", methods="m.py:own"))
    assert "Scoring 120 kept" in capsys.readouterr().out
    assert results.complete
    assert_same_rows(results, run(study("more", methods="m.py:own"), "fresh"))


@pytest.mark.slow
def test_separations_are_scored_again_and_an_edited_method_is_not(capsys):
    run(ica(methods=["fastica", "jade"]))
    wider = ica(methods=["fastica", "jade", "fastica(contrast=tanh)"], metrics=["mdi", "c_max"])
    results = run(wider)
    assert "Scoring 8 kept estimates" in capsys.readouterr().out
    assert_same_rows(results, run(wider, "fresh"))


@pytest.mark.slow
def test_a_stale_estimate_is_not_scored(monkeypatch):
    write("m.py", MODEL + MORE)
    run(study("more"))
    monkeypatch.setenv("SHIFT", "10")
    with pytest.raises(simstudy.RunError, match="no longer come out the same"):
        run(study("error"))
    assert_same_rows(run(study("error"), redo=True), run(study("error"), "fresh"))


@pytest.mark.slow
def test_scored_rows_fall_with_their_fits():
    write("shift.txt", "0")
    write("m.py", MODEL.replace('os.environ.get("SHIFT", 0)', 'open("shift.txt").read()') + MORE)
    run(study("more"))
    run(study("error"))
    write("shift.txt", "10")
    assert_same_rows(run(study("error")), run(study("error"), "fresh"))


@pytest.mark.slow
def test_estimates_are_not_held_against_data_from_another_numpy(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setitem(software.VERSIONS, "numpy", "1.0")
        run(ica())
    run(ica(metrics="mdi"))
    assert "Redoing 4 because the metric mdi is new." in capsys.readouterr().out


@pytest.mark.slow
def test_a_metric_that_crashes_costs_one_row_and_no_estimate():
    crash = "def crash(estimate, truth): return os.abort() if estimate['count'] == 9 else 0"
    write("m.py", MODEL + MORE + crash)
    run(study("error"))
    results, fitted = fits_during(lambda: run(study("crash")))
    assert (results.n_failed, fitted) == (2, set())
    assert fits_during(lambda: run(study("more")))[1] == set()


@pytest.mark.slow
def test_a_precision_run_is_scored_round_by_round(capsys):
    write("m.py", MODEL + MORE)
    run(study("more"))
    goal = study("error", replications={"mcse": 0.2, "min": 10, "max": 60})
    results, fitted = fits_during(lambda: run(goal))
    # Here the checks look at the first round.
    assert fitted <= set(range(10))
    assert results.summary["n_used"].min() > 20
    assert_same_rows(results, run(goal, "fresh"))


def kept(estimate, policy=True, seconds=0.0):
    row = Row(0, 0, seconds=seconds)
    estimates.keep(row, estimate, (), policy)
    return row.form and KeptEstimate(row.form, row.estimate, 0.0, "", (), 0.0)


def described(value):
    if isinstance(value, np.ndarray):
        strides = value.strides if value.size else None
        return value.dtype, value.shape, strides, value.tobytes(), value.flags.writeable
    if isinstance(value, pd.Series):
        return described(value.to_numpy().copy()), repr(value.index), value.name
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if isinstance(value, dict):
        return described(list(value.items()))
    return type(value), described(vars(value)) if hasattr(value, "__dict__") else repr(value)


MATRIX = np.random.default_rng(0).normal(size=(4, 6))


@pytest.mark.parametrize(
    "estimate",
    [
        [
            1,
            True,
            1.0,
            -0.0,
            float("inf"),
            None,
            "\u03b2",
            (np.float32(0.1), np.uint8(3), np.True_),
        ],
        {"a": {0: MATRIX, "0": MATRIX.T}, "b": MATRIX[::-2, 1::2], "c": MATRIX[:0]},
        (np.array(2.5), MATRIX > 0, MATRIX.astype(">f4"), MATRIX * 1j, np.complex128(1j)),
        [pd.Series([1.5, 2], ["a", "b"], name="beta"), pd.Series([1, 2], [4, 2])],
        Separation(MATRIX, converged=False, n_iter=7),
        Denoised(MATRIX),
    ],
)
def test_an_estimate_comes_back_as_it_was(estimate):
    assert described(estimates.restored(kept(estimate))[0]) == described(estimate)


@pytest.mark.parametrize(
    "estimate",
    [
        np.array([None]),
        np.ma.masked_less(MATRIX, 0),
        collections.OrderedDict(a=1),
        {(1, 2): 3},
        2**70,
        [print],
        Denoised(MATRIX, scores=len),
    ],
)
def test_what_would_come_back_otherwise_is_not_kept(estimate):
    assert not kept(estimate)


def computed(estimate, truth=None, **changes):
    """Return the row that a method's result gives, and what a new metric would be given."""
    row = computed_row(estimate, truth, **changes)
    content = row.estimate or np.array([*row.numbers.values()]).tobytes()
    return row, estimates.restored(KeptEstimate(row.form, content, 0.0, "", (), 0.0))[0]


@pytest.mark.parametrize(
    ("estimate", "is_in_columns"),
    [
        ({"a": np.float32(0.1), "b": 3, "c": np.True_, "d": -0.0}, True),
        ({"a": 2**60 + 1}, False),
        ({1: 0.5}, False),
        (Estimate(np.float64(1.5), se=0.5, df=4), True),
        (Estimate(p_value=0.25, converged=np.False_, diagnostics={"n": 7, "ok": True}), True),
        (Estimate(MATRIX[0], se=[1, 2, 3.0, 4, 5, 6], df=np.int32(9), converged=None), True),
        (Estimate(np.array([1, np.nan]), lower=(0, 1), upper=3, level=0.9), True),
        (Estimate({"b": 1, "a": 2.0}, se={"a": 0.5}, converged=True, level=0.95), True),
        (dataclasses.replace(Estimate(1), level=0.8, converged=False), True),
        (Estimate({"a": 1}, se={"a": 0.5, "not a term": 2}), False),
        (Estimate({"a": np.array([1.0])}), False),
        (Estimate(MATRIX[:, 0]), False),
        (Estimate(MATRIX[:1]), False),
        (Estimate(np.array([1, 2])), False),
        (Estimate([1, 2], se=[1, -1]), False),
        (Estimate([1, 2], converged=np.array([2.0, 0])), False),
        (Estimate(1, se=np.nan, level=np.nan), False),
        (Estimate(pd.Series({"a": 1.0})), False),
    ],
)
def test_an_estimate_that_is_in_the_rows_columns_is_not_stored_again(estimate, is_in_columns):
    row, restored = computed(estimate)
    assert described(restored) == described(estimate)
    assert (row.estimate is None) == is_in_columns


def test_the_studys_metrics_do_not_get_into_a_rebuilt_estimate():
    estimate = Estimate(MATRIX[0], se=0.5, diagnostics={"n": 2})
    row, restored = computed(estimate, MATRIX[1], metrics=lambda estimate, truth: 7)
    assert row.estimate is None
    assert described(restored) == described(estimate)


def test_estimates_are_scored_again_from_the_stored_columns(capsys):
    write(
        "m.py",
        """
from simstudy import Estimate, Sample
def generate(rng, n): return Sample(rng.normal(size=(n, 3)), 0)
def fit(data): return Estimate(data.mean(0), data.std(0), df=len(data), diagnostics={"n": 2})
def more(estimate, truth):
    return estimate.value @ estimate.se + len(range(estimate.df + estimate.diagnostics["n"]))
""",
    )
    run(study())
    results = run(study("more"))
    assert "Scoring 120 kept" in capsys.readouterr().out
    assert results.n_failed == 0
    assert_same_rows(results, run(study("more"), "fresh"))


def test_a_stored_form_cannot_name_other_code():
    for name in ("os:system", "simstudy.store.files:os.system"):
        form = f'[["ours", "{name}", ["dict", []]], []]'
        with pytest.raises(ValueError, match="no form of an estimate"):
            estimates.restored(KeptEstimate(form, b"", 0.0, "", (), 0.0))


def test_auto_keeps_what_is_small_or_was_slow():
    small, large = Separation(np.eye(10)), Separation(np.eye(100))
    assert kept(small, "auto")
    assert not kept(large, "auto", seconds=1)
    assert kept(large, "auto", seconds=2)
    assert not kept(small, False)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_estimates_travel_to_workers_and_back(capsys):
    write("m.py", MODEL + "def large(data, rng): return {'mean': 1, 'all': rng.random(2**21)}")
    write("n.py", "def last(estimate, truth): return estimate['all'][-1]")
    large = study("error", methods="m.py:large", replications=2, keep_estimates=True)
    run(large, workers=2)
    results = run(large | {"metrics": "n.py:last"}, workers=2)
    assert "Scoring 4 kept" in capsys.readouterr().out
    assert_same_rows(results, run(large | {"metrics": "n.py:last"}, "fresh"))


@pytest.mark.slow
def test_a_metric_that_always_hangs_is_given_up_and_a_timed_out_fit_stands(capsys):
    code = MODEL.replace("    shift =", "    while replication == 25: pass\n    shift =")
    write("m.py", code + MORE + "def hangs(estimate, truth):\n    while True: pass")
    options = {"grid": {"n": 4}, "timeout": 0.3}
    run(study("error", **options))
    assert run(study("more", **options)).replications["run"].eq(1).sum() == 1
    assert "Leaving 1 that timed out" in capsys.readouterr().out
    assert len(run(study("hangs", **options)).replications) == 20
    assert json.loads(Path("out/provenance.json").read_text())[-1]["rows_computed"] == 20
