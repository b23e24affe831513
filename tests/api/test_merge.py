import json
import shutil
from itertools import permutations
from pathlib import Path

import pytest
from support import DATA, TOY, assert_same_rows, cli, contents, run, toy, write

import simstudy
from simstudy import InputError, software
from simstudy.store.compaction import Compactor
from simstudy.store.folder import Folder


def merge(*folders, out="merged"):
    return simstudy.merge(folders, out, figures=False)


def n_stored(folder):
    return sum(Folder(folder, print).parts.scan(lambda part: [part.n_rows]))


@pytest.mark.slow
def test_three_folders_in_any_order_give_the_rows_of_one_run():
    study = toy(methods=["toy.py:mean", "toy.py:jittered"])
    run(study, "a", shard="1/2")
    run(study, "b", shard="2/2", where={"n": 3})
    run(study | {"grid": {"n": 6}}, "c")
    run(study, "b", shard="1/2", where={"n": 3})
    whole, before = run(study, "whole"), [contents(name) for name in "abc"]
    for order in permutations("abc"):
        at_once, in_turn = "".join(order), "-".join(order)
        assert_same_rows(merge(*order, out=at_once), whole)
        for name in order:
            results = merge(name, out=in_turn)
        assert_same_rows(results, whole)
        for name in ("replications.parquet", "provenance.json", "summary.csv"):
            assert Path(in_turn, name).read_bytes() == Path("abc", name).read_bytes()
    assert [contents(name) for name in "abc"] == before
    assert Path("abc/summary.csv").read_bytes() == Path("whole/summary.csv").read_bytes()
    assert [each["run"] for each in json.loads(Path("abc/provenance.json").read_text())] == [
        1,
        2,
        3,
        4,
    ]
    assert run(study, "abc").replications["run"].max() <= 4


def test_merging_again_adds_nothing_also_after_compaction():
    for count in (3, 6):
        run(toy(replications=count, grid={"n": 3}), "a")
    merge("a", "a", "./a")
    parts = Folder("merged", print).parts
    compactor = Compactor(parts)
    compactor.offer(parts.paths())
    compactor.join_all()
    compactor.close(is_aborted=False)
    assert len(parts.paths()) == 1
    assert cli("merge", "a", "merged", "--out=merged", "--no-figures").exit_code == 0
    assert n_stored("merged") == 6
    topped = run(toy(replications=9, grid={"n": 3}), "a")
    assert_same_rows(merge("a"), topped)


READS = "def mean(data, rng): return {'x': float(open('beta.txt').read())}"


@pytest.mark.parametrize(
    ("changes", "files", "message"),
    [
        ({"seed": 4}, {}, "the seed is 4 in b, and 0 in a"),
        ({}, {"toy.py": TOY.replace("normal(0", "normal(1")}, "toy.py:generate differs between"),
        ({}, {"beta.txt": "2"}, "the file beta.txt differs between"),
        ({"grid": {"n": [3, 7, 8]}}, {}, "a has the scenario n=6, and b does not"),
        ({"experiment": "other.py:generate"}, {"other.py": TOY}, "the experiment is"),
    ],
)
def test_another_study_is_refused_with_the_difference(changes, files, message):
    write("m.py", READS)
    write("beta.txt", "1")
    run(study := toy(methods="m.py:mean"), "a")
    for name, text in files.items():
        write(name, text)
    run(study | changes, "b")
    before = contents("a")
    for out in ("merged", "a"):
        with pytest.raises(InputError, match=message):
            merge("a", "b", out=out)
    assert not Path("merged").exists()
    assert contents("a") == before


def test_what_is_no_result_folder_is_refused():
    run(toy(), "a")
    write("mine/notes.txt", "mine")
    for folders, out, message in [
        (["a", "aa"], "merged", "unknown result folder 'aa'"),
        (["a"], "mine", "not a simstudy result folder"),
        (["a"], "a/inner", "is inside a"),
        (["new"], "new", "unknown result folder"),
    ]:
        with pytest.raises(InputError, match=message):
            merge(*folders, out=out)


def test_merging_runs_none_of_the_code():
    write("toy.py", TOY + "\nopen('was-imported', 'w').close()")
    run(toy(), "a")
    Path("was-imported").unlink()
    assert merge("a").complete
    assert not Path("was-imported").exists()


@pytest.mark.slow
def test_rows_that_were_discarded_stay_so(monkeypatch):
    write("m.py", "import os\ndef mean(data, rng): return {'x': float(os.environ['LEVEL'])}")
    study = toy(methods="m.py:mean")
    monkeypatch.setenv("LEVEL", "1")
    run(study, "a")
    shutil.copytree("a", "copy")
    monkeypatch.setenv("LEVEL", "2")
    run(study, "a", redo=True, where={"n": 3})
    assert merge("copy", "a").replications["x"].tolist() == [2] * 10


@pytest.mark.slow
def test_format_1_is_merged_with_itself_and_with_a_new_folder():
    for name in ("old", "twin"):
        shutil.copytree(DATA / "format-1", name)
    before, released = contents("old"), simstudy.load("old")
    assert merge("old", "twin").replications.equals(released.replications)
    assert n_stored("merged") == n_stored("old")
    study = "old/study/study.yaml"
    run(study, "new", replications=6, where={"n": 8})
    with pytest.raises(InputError, match="If the code is the same, run those first"):
        merge("old", "new", out="both")
    assert contents("old") == before
    run(study, "twin")
    assert len(merge("twin", "new", out="both").replications) == 16 + 24
    assert_same_rows(run(study, "both", replications=6), run(study, "fresh", replications=6))


@pytest.mark.slow
def test_two_grids_are_joined_in_a_study_that_has_both(capsys):
    for n in (3, 6):
        run(toy(grid={"n": n}), f"n{n}")
    with pytest.raises(InputError, match="begin a study that has both"):
        merge("n3", "n6")
    run(toy(replications=1), "merged")
    merge("n3", "n6")
    assert "Further replications are kept" in capsys.readouterr().out
    assert run(toy(), "merged").complete
    assert "0 to compute" in capsys.readouterr().out


def test_other_versions_are_pointed_out(monkeypatch, capsys):
    run(toy(), "a", shard="1/2")
    monkeypatch.setitem(software.VERSIONS, "scipy", "1.0")
    run(toy(), "b", shard="2/2")
    assert merge("a", "b").complete
    assert "The runs used scipy 1.0 and 1." in capsys.readouterr().out


def test_a_runs_id_cannot_lead_out_of_the_folder():
    run(toy(), "a")
    (path,) = Path("a/store/runs").iterdir()
    write(path, json.dumps(json.loads(path.read_text()) | {"id": "1-/../../../../escaped"}))
    assert merge("a").complete
    assert not list(Path().rglob("escaped*"))


def test_a_target_whose_outline_is_lost_is_not_taken_for_a_new_folder():
    run(toy(), "ours")
    run(toy(seed=5), "theirs")
    Path("ours/store/outline.json").unlink()
    with pytest.raises(simstudy.InputError, match="run the study again"):
        simstudy.merge(["theirs"], "ours")
