"""Nothing is dropped or redrawn silently."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import bits, cli, ica, made_by_run, run, toy, write

import simstudy

FAULTY = """
import os, sys, warnings

def picky(data, rng):
    if data[0] > 0.5 and not os.path.exists("mended"):
        raise ValueError("too large")
    return {"estimate": data.mean()}

def broken(data, rng):
    sys.exit(3)

def grumbling(data, rng):
    if data[0] > 0:
        warnings.warn("careful")
    return {"estimate": 1}

def deadly(data, rng):
    if data[0] == float(os.environ["DEADLY"]):
        os._exit(1)
    return {"estimate": data.mean()}

def first(data, rng):
    return {"estimate": data[0]}

def infinite(separation, truth):
    return float("inf")
"""


@pytest.fixture(autouse=True)
def _faulty(_in_a_scratch_folder):
    write("faulty.py", FAULTY)


def test_a_failure_is_a_row_and_is_retried_on_the_same_data():
    study = write("study.yaml", json.dumps(toy(methods=["faulty.py:picky", "toy.py:mean"])))
    result = cli("run", study, "--out=out", "--workers=0", "--no-figures")
    results = simstudy.load("out")
    failed = results.replications.query("status == 'failed'")
    assert result.exit_code == 1
    assert f"{len(failed)} failed: picky: ValueError: too large" in result.stdout
    assert failed["estimate"].isna().all()
    assert results.summary["n_failed"].sum() == len(failed) > 0
    assert results.summary["n_used"].sum() == 40 - len(failed)
    assert "\u2021" in results.table().to_string()

    write("mended", "")
    results = run(study)
    assert results.complete
    assert made_by_run(results, 2)["id"].tolist() == failed["id"].tolist()
    assert results.differences()["difference"].eq(0).all()


def test_a_method_that_always_fails_is_given_up_and_the_others_go_on():
    results = run(toy(methods=["faulty.py:broken", "toy.py:mean"], replications=100))
    assert results.replications["method"].value_counts().to_dict() == {"mean": 200, "broken": 40}
    remarks = " ".join(results.remarks)
    assert "SystemExit: 3" in remarks
    assert "Gave up on broken at n=3" in remarks
    assert not results.complete


def test_a_study_in_which_everything_fails_still_has_a_report():
    results = run(toy(methods="faulty.py:broken"), figures=True)
    assert results.replications["status"].eq("failed").all()
    assert "SystemExit: 3" in Path("out/report.html").read_text()


def test_warnings_stay_with_their_row_and_are_summed_up_once():
    results = run(toy(methods=["faulty.py:grumbling", "faulty.py:first"]))
    rows = dict(list(results.replications.groupby("method")))
    warned = rows["grumbling"]["message"].eq("UserWarning: careful").to_numpy()
    assert np.array_equal(warned, rows["first"]["estimate"] > 0)
    assert [line.partition(" (")[0] for line in results.remarks] == [
        f"{warned.sum()} warned: UserWarning: careful"
    ]
    assert results.complete


def test_a_failing_metric_blanks_only_its_own_value():
    results = run(ica(metrics=["faulty.py:infinite", "c_max"]))
    assert results.summary[["n_used", "n_failed"]].to_numpy().tolist() == [[0, 4], [4, 0]]
    assert results.replications["message"].str.contains("infinite: .* is inf").all()
    assert not results.complete


def test_an_unconverged_fit_counts_in_the_mean_and_beside_it():
    results = run(ica(methods="fastica(max_iter=1, tries=1)"))
    assert results.summary[["n_used", "n_not_converged"]].eq(4).all(axis=None)
    assert "\u20204" in results.table().to_string()
    assert results.complete


@pytest.mark.slow
def test_a_replication_that_kills_its_process_costs_no_other_row(monkeypatch):
    study = toy(grid={"n": 3}, methods=["faulty.py:deadly", "faulty.py:first"], replications=40)
    monkeypatch.setenv("DEADLY", "nan")
    undisturbed = run(study, "undisturbed")
    monkeypatch.setenv("DEADLY", repr(float(undisturbed.replications["estimate"].iloc[-5])))
    results = run(study, workers=2)
    (failed,) = results.replications.query("status == 'failed'").itertuples()
    assert (failed.method, failed.replication) == ("deadly", 35)
    assert failed.message == "deadly: the fit ended its process with exit status 1"
    assert bits(results).drop(failed.id).equals(bits(undisturbed).drop(failed.id))


def test_replay_returns_the_replication_and_checks_it():
    row = run(ica()).replications.iloc[2]
    again = simstudy.replay("out", row["id"])
    assert again.equals_stored
    np.testing.assert_allclose(again.data, again.truth.sources @ again.truth.mixing.T)
    assert simstudy.ica.c_max(again.estimate, again.truth) == pytest.approx(row["c_max"])
    result = cli("replay", "out", row["id"])
    assert (result.exit_code, "equals the stored row" in result.stdout) == (0, True)
    assert cli("replay", "out", "nothing-1").exit_code == 2


def test_replay_shows_the_traceback_and_notices_a_difference():
    rows = run(toy(methods="faulty.py:picky")).replications
    row_id = rows.loc[rows["status"] == "failed", "id"].iloc[0]
    assert 'raise ValueError("too large")' in cli("replay", "out", row_id).stdout
    write("mended", "")
    assert "differs from the stored row" in cli("replay", "out", row_id).stdout


def test_failures_are_told_from_python_once_for_each_kind_and_add_up_in_status(capsys):
    write("m.py", "def bad(data, rng): raise ValueError(f'singular: {data[:rng.integers(1, 4)]}')")
    results = run(toy(methods=["toy.py:mean", "m.py:bad"], replications=30))
    assert "40 of 100 rows failed. The first says: bad: ValueError" in capsys.readouterr().out
    assert sum("singular" in line for line in results.remarks) == 1
    assert "60 done, 40 failed, 0 missing, 20 given up." in str(simstudy.status("out"))
