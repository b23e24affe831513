"""Finished work is never lost or repeated, and stale work is never mixed in."""

import json
from pathlib import Path

import pytest
from support import TOY, assert_same_rows, cli, ica, made_by_run, run, toy, write

import simstudy
from simstudy import software
from simstudy.execution.backends import clusters
from simstudy.ica import SOURCES


def test_a_top_up_computes_only_the_rest_and_equals_a_fresh_run(capsys):
    run(ica(replications=200))
    topped = run(ica(replications=300))
    assert "Reusing 200 of 300 rows; 100 to compute." in capsys.readouterr().out
    assert made_by_run(topped, 2)["replication"].tolist() == list(range(200, 300))
    assert_same_rows(topped, run(ica(replications=300), "fresh"))


def test_a_finished_study_starts_no_cluster(monkeypatch):
    run(toy())
    monkeypatch.delattr(clusters, "LocalCluster")
    assert run(toy(), workers=2).replications["run"].eq(1).all()


@pytest.mark.slow
def test_the_outputs_are_written_again_only_if_they_would_differ():
    def written(**changes):
        write("ref.csv", f"n,metric,mean\n3,estimate,{changes.pop('mean', 0)}\n")
        run(toy(reference="ref.csv", **changes))
        return Path("out/report.html").stat().st_mtime_ns

    assert written() == written()
    for change in ({"description": "new"}, {"mean": 9}, {"replications": 11}):
        assert written() != written(**change)
    written()
    Path("out/summary.csv").unlink()
    written()
    assert Path("out/summary.csv").exists()


def test_a_new_level_or_method_is_all_that_is_computed():
    run(toy())
    assert set(made_by_run(run(toy(grid={"n": [3, 4, 6], "sd": 1})), 2)["n"]) == {4}
    results = run(toy(methods=["toy.py:jittered", "toy.py:mean"]))
    assert set(made_by_run(results, 3)["method"]) == {"jittered"}


def test_a_smaller_study_deletes_nothing(capsys):
    first = run(toy())
    assert len(run(toy(grid={"n": 3}, replications=4)).replications) == 4
    assert "stores 16 more rows" in capsys.readouterr().out
    assert len(simstudy.load("out").replications) == 4
    assert run(toy()).replications.equals(first.replications)


def test_another_seed_is_never_mixed_in(capsys):
    first, second = run(toy()), run(toy(seed=1))
    assert "Redoing 20 because the seed changed." in capsys.readouterr().out
    assert set(first.replications["estimate"]).isdisjoint(second.replications["estimate"])
    assert run(toy()).replications.equals(first.replications)


@pytest.mark.slow
def test_one_metric_fewer_computes_nothing_and_the_plan_knows_of_kept_estimates():
    run(ica())
    assert run(ica(metrics="c_max")).replications["run"].eq(1).all()
    notes = simstudy.plan(ica(metrics=["c_max", "mdi"]), "out").notes
    assert "Scoring 4 kept estimates, with no fit, because the metric mdi is new." in notes


def test_a_new_label_recomputes_nothing():
    run(ica())
    rows = run(ica(grid={"source": {"name": "exponential", "label": "waiting"}})).replications
    assert rows[["source", "run"]].drop_duplicates().to_numpy().tolist() == [["waiting", 1]]


@pytest.mark.slow
def test_a_raised_revision_redoes_the_rows_that_use_it(monkeypatch, capsys):
    study = ica(grid={"source": ["normal", "laplace", "each(of=[laplace, uniform])"]})
    run(study)
    monkeypatch.setattr(SOURCES["laplace"], "simstudy_revision", 99)
    assert "normal" not in set(made_by_run(run(study), 2)["source"])
    assert "Redoing 8 because laplace changed." in capsys.readouterr().out


@pytest.mark.slow
def test_where_limits_what_is_computed_not_what_is_summarised():
    write("study.yaml", json.dumps(ica(grid={"source": ["t(df=2)", "t(df=3)", "laplace"]})))
    options = ["--out=out", "--workers=0", "--no-figures"]
    assert cli("run", "study.yaml", *options, "--where", "source=t(df=2.0)").exit_code == 0
    result = cli("run", "study.yaml", *options, "--where", "source=Laplace")
    assert "Partial results: 8 of 12 rows." in result.stdout
    assert simstudy.load("out").summary["n_used"].tolist() == [4, 4, 0, 0, 4, 4]
    result = cli("run", "study.yaml", *options, "--where", "source=laplce")
    assert (result.exit_code, "did you mean 'laplace'" in result.stderr) == (2, True)


def test_rows_from_other_versions_are_pointed_out(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setitem(software.VERSIONS, "numpy", "1.0")
        run(toy())
    run(toy(replications=11))
    assert "Some stored rows were made with numpy 1.0 (here 2." in capsys.readouterr().out


@pytest.mark.parametrize("replications", [10, {"mcse": 0.1, "min": 10}])
@pytest.mark.slow
def test_a_result_folder_reruns_by_itself(replications, tmp_path):
    write("code/toy.py", "import helper\n" + TOY)
    write("code/helper.py", "")
    write("code/ref.csv", "n,metric,mean\n3,estimate,0\n")

    def shifted(data, rng):
        return {"estimate": data.mean() + 1}

    study = toy(experiment="code/toy.py:generate", methods=[shifted], reference="code/ref.csv")
    first = run(study, replications=replications)
    (tmp_path / "code").rename("gone")
    (tmp_path / "toy.py").unlink()
    assert_same_rows(run("out/study/study.yaml", "again"), first)
    assert run("out/study/study.yaml").replications["run"].eq(1).all()
