"""`--redo`, `--keep`, `renamed` and `depends`, and the check of each cell after a change."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import DATA, assert_same_rows, cli, ica, made_by_run, run, write

import simstudy
from simstudy import InputError, RunError
from simstudy.execution import controller, overrides
from simstudy.execution.checks import changes, reuse

slow = pytest.mark.slow

# No fingerprint shows that `hidden` uses CUT, which matters only where n is 30.
CODE = """
import ctypes, os, sys, time
import numpy as np
CUT = {cut}
OWN, AT_IMPORT = np.random.default_rng(1), np.random.random()

def generate(rng, n):
    return rng.normal(size=n) + OWN.random() + AT_IMPORT + np.random.default_rng().random()

def quick(data, rng):
    return {{"x": {quick} + rng.random()}}

def hidden(data, n):
    time.sleep({seconds})
    cut = getattr(sys._getframe(), "f_glo" + "bals")["C" + "UT"]
    return {{"x": data.mean() + cut * (n == 30) + float(os.getenv("SHIFT", 0))}}
"""


def study(file="m.py", cut=0, quick="data.mean()", seconds=0, **settings):
    write(file, CODE.format(cut=cut, quick=quick, seconds=seconds))
    methods = [f"{file}:quick", f"{file}:hidden"]
    names = {"experiment": f"{file}:generate", "methods": methods}
    return names | {"grid": {"n": [10, 20, 30]}, "replications": 3} | settings


def runs_by_method(results):
    return {method: set(runs) for method, runs in results.replications.groupby("method")["run"]}


def records():
    return json.loads(Path("out/provenance.json").read_text())


@pytest.mark.parametrize("seconds", [pytest.param(0.5, marks=slow), 0])
def test_an_edit_that_no_fingerprint_shows_is_found_in_the_one_cell_that_it_changes(
    seconds, capsys, monkeypatch
):
    monkeypatch.setattr(reuse, "MOST_ROWS", 1)
    run(study(seconds=seconds), replications=2)
    results = run(edited := study(seconds=seconds, cut=1), replications=2)
    assert "Redoing 6 because m.py changed." in capsys.readouterr().out
    assert runs_by_method(results) == {"hidden": {2}, "quick": {1}}
    assert_same_rows(results, run(edited, "fresh", replications=2))


@slow
def test_workers_start_for_a_long_check_though_no_row_is_missing(monkeypatch):
    monkeypatch.setattr(controller, "WORTH_WORKERS_SECONDS", 0)
    run(study(seconds=0.4, replications=1))
    assert made_by_run(run(study(seconds=0.4, replications=1, cut=0.0), workers=2), 2).empty
    assert len(records()[-1]["checked"]) == 6


@slow
def test_a_cell_is_checked_once_for_a_change_and_undoing_an_edit_brings_its_rows_back():
    first = run(study())
    run(study(cut=0.0))
    run(study(cut=0.0))
    assert [len(record["checked"]) for record in records()] == [0, 6, 0]
    run(study(cut=1))
    results = run(study())
    assert_same_rows(results, first)
    assert set(results.replications["run"]) == {1}


@slow
def test_any_change_counts_against_a_method_too_slow_to_check_unless_it_is_kept(
    monkeypatch, capsys
):
    for module in (changes, reuse):
        monkeypatch.setattr(module, "LONGEST_FIT_SECONDS", 0.04)
    monkeypatch.setattr(overrides, "WORTH_KEEPING_SECONDS", 0.1)
    monkeypatch.setattr(reuse, "BUDGET_SECONDS", 0.04)
    run(study(seconds=0.05))
    assert runs_by_method(run(study(seconds=0.05))) == {"hidden": {1}, "quick": {1}}
    assert "No stored row of hidden was computed again" in capsys.readouterr().out
    harmless = study(seconds=0.05, cut=0.0)
    run(harmless, where={"n": 10})
    said = capsys.readouterr().out
    assert "Redoing 3 because m.py changed, and their fits are too slow to check." in said
    assert "--keep" in said
    assert len(simstudy.load("out").replications) == 12
    assert runs_by_method(run(harmless, keep=True)) == {"hidden": {1, 3}, "quick": {1}}
    assert made_by_run(run(harmless), 5).empty


@slow
def test_a_folder_of_the_last_release_is_held_against_its_own_copy_of_the_code():
    shutil.copytree(DATA / "format-2", "out")
    file = Path(shutil.copytree("out/study", "project"), "study.yaml")
    before = simstudy.load("out").replications["run"]
    is_sound = ~simstudy.load("out").replications["message"].str.contains("ValueError")
    assert run(file).replications["run"][is_sound].equals(before[is_sound])
    assert records()[-1]["checked"] == []
    write(code := file.with_name("mine.py"), code.read_text() + "\nUNUSED = 1\n")
    assert run(file).replications["run"][is_sound].equals(before[is_sound])
    assert records()[-1]["checked"] != []


@slow
def test_redo_always_computes_again_for_all_or_some_methods_and_scenarios():
    spec = ica(methods=["fastica", "jade"], grid={"n_samples": [100, 200]})
    first = run(spec)
    assert runs_by_method(run(spec, redo=True, method="jade")) == {"fastica": {1}, "jade": {2}}
    assert set(made_by_run(run(spec, redo=True, where={"n_samples": 100}), 3)["n_samples"]) == {100}
    for number in (4, 5):
        results = run(spec, redo=True)
        assert set(results.replications["run"]) == {number}
    assert_same_rows(results, first)
    with pytest.raises(InputError, match="give `redo` with it"):
        run(spec, method="jade")
    result = cli("run", write("s.yaml", json.dumps(spec)), "--redo", "--method=jadee")
    assert (result.exit_code, "did you mean 'jade'" in result.stderr) == (2, True)


@slow
def test_a_redo_goes_on_across_shards_until_it_is_finished(monkeypatch, capsys):
    run(spec := study(replications=4))
    monkeypatch.setenv("SHIFT", "5")
    run(spec, redo=True, shard="1/2")
    assert len(simstudy.load("out").replications) == 12
    run(spec, redo=True, shard="1/2")
    assert "The last --redo is not finished" in capsys.readouterr().out
    results = run(spec, redo=True, shard="2/2")
    assert set(results.replications["run"]) == {2, 4}
    assert_same_rows(results, run(spec, "fresh"))
    run(spec, redo=True, shard="2/2")
    assert set(simstudy.load("out").replications["run"]) == {5}
    # What the unfinished redo has stored is checked like any other rows.
    monkeypatch.setenv("SHIFT", "6")
    assert_same_rows(run(spec, redo=True), run(spec, "fresh-6"))


def test_keep_keeps_for_good_the_rows_of_an_edit_that_changed_nothing(monkeypatch, capsys):
    monkeypatch.setattr(overrides, "WORTH_KEEPING_SECONDS", 0)
    first = run(study())
    edited = study(quick="np.mean(data)")
    assert any("--keep" in note for note in simstudy.plan(edited, "out").notes)
    assert_same_rows(run(edited, keep=True), first)
    assert set(run(edited, replications=4).replications["run"]) == {1, 3}
    assert "Redoing" not in capsys.readouterr().out


@slow
def test_keep_does_not_keep_rows_that_differ_in_one_cell(monkeypatch, capsys):
    monkeypatch.setattr(reuse, "MOST_ROWS", 0)
    run(study())
    wrong = study(quick="data.mean() + (len(data) == 20)")
    results = run(wrong, keep=True)
    assert "Redoing 9 because m.py:quick changed." in capsys.readouterr().out
    assert runs_by_method(results) == {"hidden": {1}, "quick": {2}}
    assert_same_rows(results, run(wrong, "fresh"))
    assert set(run(study()).replications["run"]) == {1}


@slow
def test_keep_sees_other_data_behind_a_coarse_value():
    code = "def g(rng): return rng.random() + {}\ndef f(data): return {{'x': data < 9}}"
    for shift in (0, 1):
        write("m.py", code.format(shift))
        results = run({"experiment": "m.py:g", "methods": "m.py:f"}, keep=True)
    assert set(results.replications["run"]) == {2}


@slow
def test_keep_leaves_the_rows_of_an_earlier_edit_stale():
    run(study(quick="data.mean() + 1e-12"), replications=6)
    run(study())
    results = run(study(quick="np.mean(data)"), keep=True, replications=6)
    assert runs_by_method(results) == {"hidden": {1}, "quick": {2, 3}}


@slow
@pytest.mark.parametrize("undone", [{"quick": "data.mean() + 1e-12"}, {"seconds": 0.001}])
def test_keep_goes_by_the_last_version_that_ran_and_not_by_an_undone_edit(undone):
    for edit in ({}, undone, {}):
        run(study(**edit))
    assert set(run(study(quick="np.mean(data)"), keep=True).replications["run"]) == {1}


@slow
def test_an_edit_is_not_kept_where_no_result_repeats(capsys):
    run(study(quick="int.from_bytes(os.urandom(4))"))
    results = run(study(quick="-int.from_bytes(os.urandom(4))"), keep=True)
    assert runs_by_method(results) == {"hidden": {1}, "quick": {2}}
    assert "those of quick, which differ every time" in capsys.readouterr().out


@slow
def test_shards_split_the_check_of_a_kept_edit():
    run(study(replications=12))
    for shard in ("1/2", "2/2"):
        results = run(study(replications=12, quick="np.mean(data)"), keep=True, shard=shard)
    assert set(results.replications["run"]) == {1}
    first, second = (set(record["checked"]) for record in records()[1:])
    assert (len(first | second), len(first & second), bool(first and second)) == (6, 0, True)


@slow
def test_what_a_shard_has_scored_from_a_kept_edit_goes_when_that_proves_wrong(monkeypatch):
    def study_with(shift, metrics):
        spec = {"experiment": lambda rng: rng.random(), "replications": 4}
        return spec | {"methods": partial(shifted, shift), "metrics": metrics}

    def shifted(shift, data):
        return data + shift

    def value(estimate, truth):
        return estimate

    def twice(estimate, truth):
        return 2 * estimate

    run(study_with(0, [value]))
    with monkeypatch.context() as patch:  # This shard's sample happens to miss the change.
        patch.setattr(reuse.ReuseCheck, "passes", lambda *_: True)
        run(edited := study_with(1, [value, twice]), keep=True, shard="1/2")
    assert_same_rows(run(edited, keep=True), run(edited, "fresh"))


@slow
def test_the_report_says_that_rows_were_kept_though_they_differed(monkeypatch):
    run(spec := study())
    monkeypatch.setenv("SHIFT", "5")
    with pytest.raises(RunError, match="no longer come out the same"):
        run(spec, redo=True, method="quick")
    run(spec, keep=True)
    assert "--keep was used to keep rows of hidden" in Path("out/report.html").read_text()
    assert run(spec, redo=True, method="hidden").remarks == []


@slow
def test_a_renamed_file_keeps_its_numbers_once_the_study_says_so(capsys):
    first = run(write("s.yaml", json.dumps(study("draft.py"))))
    other = run(write("s.yaml", json.dumps(study("final.py"))))
    assert set(other.replications["x"]).isdisjoint(first.replications["x"])
    assert "renamed: {draft.py:generate: final.py:generate}" in capsys.readouterr().out
    results = run(write("s.yaml", json.dumps(study("final.py", renamed={"draft.py": "final.py"}))))
    assert_same_rows(results, first)
    assert set(results.replications["run"]) == {1}


@slow
def test_renames_follow_each_other_and_a_later_edit_is_still_an_edit():
    run(study("a.py"))
    run(study("b.py", renamed={"a.py": "b.py"}))
    spec = study("c.py", renamed={"a.py": "b.py", "b.py": "src/c.py"}, replications=4)
    assert "Reusing 18 of 24 rows; 6 to compute." in simstudy.plan(spec, "out").notes
    assert_same_rows(run(spec), run(study("a.py", replications=4), "fresh"))
    assert simstudy.verify("out").passed
    edited = study("c.py", quick="np.mean(data)", renamed={"a.py": "c.py"})
    assert runs_by_method(run(edited)) == {"hidden": {1}, "quick": {4}}
    # The rows are under the first name, and that file has other code by now.
    back = study("a.py", quick="1 + data.mean()")
    assert_same_rows(run(back), run(back, "fresh-back"))


@slow
def test_a_move_out_of_a_notebook_and_into_an_experiment_keeps_the_rows():
    def generate(rng, n):
        return simstudy.Sample(rng.normal(size=n), 0)

    def average(data, rng):
        return simstudy.Estimate(data.mean() + rng.random())

    def error(estimate, truth):
        return estimate.value - truth

    spec = {"experiment": generate, "methods": average, "metrics": error, "grid": {"n": 5}}
    first = run(spec)
    write(
        "m.py",
        "from simstudy import *\n"
        "def generate(rng, n): return Sample(rng.normal(size=n), 0)\n"
        "def average(data, rng): return Estimate(data.mean() + rng.random())\n"
        "def error(estimate, truth): return estimate.value - truth\n"
        "TRIAL = Experiment(generate, titles={'n': 'Size'})",
    )
    file = write(
        "s.yaml",
        "experiment: m.py:TRIAL\nmethods: m.py:average\nmetrics: m.py:error\ngrid: {n: 5}\n"
        "renamed: {generate: m.py:TRIAL, average: m.py:average, error: m.py:error}",
    )
    assert_same_rows(results := run(file), first)
    assert set(results.replications["run"]) == {1}
    renamed = {"m.py:generate": generate}
    assert_same_rows(
        run(spec | {"renamed": renamed}, "a"), run(spec | {"experiment": "m.py:generate"}, "b")
    )


@slow
def test_a_rename_that_hides_an_edit_is_caught():
    run(study("a.py"))
    spec = study("b.py", quick="1 + data.mean()", renamed={"a.py": "b.py"})
    results = run(spec)
    assert runs_by_method(results) == {"hidden": {1}, "quick": {2}}
    assert_same_rows(results, run(spec, "fresh"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"renamed": {"m.py:generate": "old.py:generate"}}, "write old name: new name"),
        ({"renamed": {"m.py:quick": "m.py:hidden"}}, "would both have the rows"),
        ({"renamed": {"a.py": "m.py", "b.py": "m.py"}}, "both a.py and b.py are renamed"),
        ({"renamed": {"a.py": "m.py:quick"}}, "one is a file and the other a function"),
        ({"renamed": ["a.py", "m.py"]}, "expected keys with values"),
        ({"depends": "dta/*.bin"}, r"no file matches 'dta/\*.bin'"),
    ],
)
def test_a_faulty_declaration_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        run(study(**changes))


@slow
def test_declared_files_count_though_no_read_shows(capsys):
    write("data/a.bin", "1")
    run(study())
    spec = study(depends=["data/*.bin", "**/*.R"])
    write("lib/helpers.R", "x <- 1")
    for _ in range(2):
        assert set(run(spec).replications["run"]) == {1}
    assert Path("out/study/lib/helpers.R").exists()
    assert not Path("out/study/data").exists()
    for number, name in ((4, "data/a.bin"), (5, "data/new.bin")):
        write(name, "2")
        assert set(run(spec).replications["run"]) == {number}
        assert "Redoing 18 because data/*.bin changed." in capsys.readouterr().out
    assert simstudy.verify("out").passed
    assert_same_rows(run("out/study/study.yaml", "again"), simstudy.load("out"))
