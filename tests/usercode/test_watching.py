"""What the code uses is seen, and what cannot be seen is caught by running it again."""

import json
import shutil
import threading
import time
from pathlib import Path

import pytest
from support import BACK_ENDS, cli, contents, made_by_run, run, toy, wait_for, write

import simstudy
from simstudy import InputError, RunError
from simstudy.execution.checks import reuse
from simstudy.store import writer

HEADER = """
import functools, importlib, importlib.util, os, pathlib, sqlite3, subprocess, sys, tempfile, time
import numpy as np
HERE = pathlib.Path(__file__).parent

def by_path(path):
    spec = importlib.util.spec_from_file_location("anything", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
"""


def reading(expression, top="", folder="."):
    write(
        f"{folder}/m.py", f"{HEADER}\n{top}\ndef f(data, rng): return {{'x': float({expression})}}"
    )
    return toy(methods=[f"{folder}/m.py:f", "toy.py:mean"], grid={"n": 3}, replications=3)


def values(results):
    return set(results.replications["x"].dropna())


ROUTES = {
    "at import": ("B", "B = np.loadtxt(HERE / 'beta.txt')", "beta.txt", "{}"),
    "in the fit": ("open('beta.txt').read()", "", "beta.txt", "{}"),
    "cached": (
        "read()",
        "read = functools.cache(lambda: open('beta.txt').read())",
        "beta.txt",
        "{}",
    ),
    "pandas": ("__import__('pandas').read_csv('b.csv').b[0]", "", "b.csv", "b\n{}\n"),
    "script": ("subprocess.check_output(['sh', 'fit.sh'])", "", "fit.sh", "echo {}"),
    "shell": ("os.popen('cd . && sh fit.sh | cat').read()", "", "fit.sh", "echo {}"),
    "sys.path": (
        "far.B",
        "sys.path.insert(0, str(HERE / 'lib'))\nimport far",
        "lib/far.py",
        "B = {}",
    ),
    "importlib": ("importlib.import_module('ne' + 'ar').B", "", "near.py", "B = {}"),
    "by path": ("by_path('lib/far.py').B", "", "lib/far.py", "B = {}"),
}
QUICK_ROUTES = ("at import", "script", "importlib")


@pytest.mark.parametrize(
    "route", [r if r in QUICK_ROUTES else pytest.param(r, marks=pytest.mark.slow) for r in ROUTES]
)
def test_a_changed_file_is_named_and_redoes_the_rows_that_may_have_used_it(route, capsys):
    expression, top, name, text = ROUTES[route]
    study = reading(expression, top)
    write(name, text.format(1))
    run(study)
    write(name, text.format(100))
    results = run(study, replications=4)
    assert f"Redoing 3 because {name} changed." in capsys.readouterr().out
    assert values(results) == values(simstudy.load("out")) == {100}
    assert made_by_run(results, 1)["method"].tolist() == ["mean"] * 3
    assert list(json.loads(Path("out/provenance.json").read_text())[0]["files"]) == [name]
    if not name.endswith((".txt", ".csv")):
        kept = {path.read_text() for path in Path("out/store/scripts").iterdir()}
        assert kept == {text.format(1), text.format(100)}


@pytest.mark.slow
def test_workers_watch_files_too():
    study = reading("open('beta.txt').read()")
    for value in (1, 100):
        write("beta.txt", str(value))
        assert values(run(study, workers=2)) == {value}


def test_changing_a_file_back_or_moving_the_project_redoes_nothing():
    study = reading("B", "B = np.loadtxt(HERE / 'beta.txt')", "a")
    write("a/s.yaml", json.dumps(study | {"methods": "m.py:f"}))
    shutil.move("toy.py", "a")
    for value in "121":
        write("a/beta.txt", value)
        run("a/s.yaml", "a/out")
    Path("a").rename("b")
    rows = run("b/s.yaml", "b/out").replications
    assert rows["run"].eq(1).all()
    assert simstudy.replay("b/out", rows["id"][0]).equals_stored


@pytest.mark.parametrize(
    "action",
    [
        "open('log', 'a').write('.') and open('log').read()",
        "os.system(f'echo {time.time()} > out.txt') or open('out.txt').read()",
        "subprocess.call(['sh', '-c', 'echo . >> $0', 'side.log'])",
        "sqlite3.connect('db', isolation_level=None)"
        ".executescript('create table if not exists t(a); insert into t values (1)')",
    ],
)
@pytest.mark.slow
def test_files_that_the_code_writes_do_not_count(action):
    study = reading(f"[{action}] != []")
    run(study)
    assert run(study, replications=4).replications["run"].tolist() == [1, 1, 1, 2] * 2


@pytest.mark.slow
def test_a_file_that_is_edited_during_a_run_mixes_no_rows(capsys):
    write("beta.txt", "1")
    study = reading("time.sleep(0.1) or B", "B = open('beta.txt').read()")

    def edit():
        wait_for(Path("out/provenance.json").exists)
        time.sleep(0.3)
        write("beta.txt", "100")

    threading.Thread(target=edit).start()
    assert values(run(study, replications=12)) == {100}
    assert "beta.txt changed during the run." in capsys.readouterr().out


@pytest.mark.slow
def test_a_file_for_each_replication_takes_room_in_proportion_and_is_still_watched(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.1)
    code = "import time\ndef g(replication): return float(open(f'data/{replication}').read())\n"
    write("m.py", code + "def f(data): return time.sleep(0.004) or {'x': data}")
    study, sizes = {"experiment": "m.py:g", "methods": "m.py:f"}, []
    for count in (200, 2000):
        for replication in range(count):
            write(f"data/{replication}", str(replication))
        run(study, str(count), replications=count)
        sizes.append(sum(map(len, contents(f"{count}/store").values())))
    assert sizes[1] < 11 * sizes[0]
    write("data/150", "-1")
    assert run(study, "200", replications=200).replications["x"][150] == -1
    for path in [*Path("200/store/runs").iterdir(), Path("200/provenance.json")]:
        path.unlink()
    write("data/150", "-2")
    assert run(study, "200", replications=200).replications["x"][150] == -2


def install(version, value):
    for folder in Path("site-packages").glob("*.dist-info"):
        shutil.rmtree(folder)
    write(f"site-packages/fancy-{version}.dist-info/METADATA", f"Name: fancy\nVersion: {version}\n")
    write("site-packages/fancy/__init__.py", f"VALUE = {value}")
    shutil.rmtree("site-packages/fancy/__pycache__", ignore_errors=True)


def test_an_upgrade_redoes_the_rows_only_if_it_changes_them(monkeypatch, capsys):
    install("1.0", 1)
    monkeypatch.syspath_prepend("site-packages")
    study = reading("__import__('fancy').VALUE * data[0] / data[0]")
    run(study)
    install("1.1", 1 + 1e-12)
    assert run(study).replications["run"].eq(1).all()
    install("2.0", 100)
    assert {round(x) for x in values(run(study, replications=4))} == {100}
    assert "because fancy changed from 1.0 to 2.0." in capsys.readouterr().out
    assert json.loads(Path("out/provenance.json").read_text())[-1]["packages"]["fancy"] == "2.0"
    assert made_by_run(run(study, replications=4), 4).empty


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.slow
def test_rows_that_differ_for_no_known_reason_stop_the_run_until_the_user_chooses(
    workers, monkeypatch
):
    file = write("s.yaml", json.dumps(reading("os.environ['BETA']")))
    command = ["run", file, "--out=out", "--no-figures", f"--workers={workers}"]
    monkeypatch.setenv("BETA", "1")
    run(file)
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*") if path.is_file()}
    monkeypatch.setenv("BETA", "100")
    result = cli(*command, "--replications=4")
    assert result.exit_code == 1
    assert all(text in result.stderr for text in ("x was 1, and is now 100", "--redo", "--keep"))
    assert before == {
        path: path.read_bytes() for path in Path("out").rglob("*.*") if path.is_file()
    }
    assert cli(*command, "--keep").exit_code == 0
    assert values(simstudy.load("out")) == {1}
    assert cli(*command, "--redo", "--replications=2").exit_code == 0
    assert values(simstudy.load("out")) == values(run(file)) == {100}


def test_a_deleted_file_is_caught_by_the_check():
    study = reading("open('beta.txt').read()")
    write("beta.txt", "1")
    run(study)
    Path("beta.txt").unlink()
    with pytest.raises(RunError, match="now fails: f: FileNotFoundError"):
        run(study)


def test_another_cpus_rounding_and_its_few_chaotic_fits_redo_nothing(monkeypatch):
    shift = "float(os.environ['ROUNDING']) * (1e7 if data[0] > 1 else 1)"
    study = reading(f"data[0] + {shift}") | {"replications": 20}
    monkeypatch.setenv("ROUNDING", "0")
    run(study)
    monkeypatch.setenv("ROUNDING", "1e-6")
    with pytest.raises(RunError):
        run(study)
    (path,) = Path("out/store/runs").iterdir()
    record = json.loads(path.read_text())
    record["workers"][0]["cpu"] = "another"
    write(path, json.dumps(record))
    assert run(study).replications["run"].eq(1).all()
    monkeypatch.setenv("ROUNDING", "0.1")
    with pytest.raises(RunError):
        run(study)


def test_a_slow_method_is_checked_beside_a_quick_one_or_else_is_named(monkeypatch, capsys):
    monkeypatch.setattr(reuse, "BUDGET_SECONDS", 0.04)
    study = reading("time.sleep(0.05) or os.environ['BETA']")
    monkeypatch.setenv("BETA", "1")
    run(study)
    monkeypatch.setenv("BETA", "2")
    with pytest.raises(RunError, match="no longer come out the same"):
        run(study)
    monkeypatch.setattr(reuse, "LONGEST_FIT_SECONDS", 0.04)
    run(study)
    assert "No stored row of f was computed again as a check" in capsys.readouterr().out


@pytest.mark.slow
def test_the_check_compares_the_status(monkeypatch):
    code = "import os\nfrom simstudy import Estimate\n"
    write("m.py", code + "def f(data): return Estimate(1, converged='STRICT' not in os.environ)")
    run(toy(methods="m.py:f"))
    monkeypatch.setenv("STRICT", "1")
    with pytest.raises(RunError, match="it had converged, and now does not"):
        run(toy(methods="m.py:f"))


def test_a_folder_belongs_to_one_study_and_keeps_its_earlier_code():
    for folder, value in (("a", 1), ("b", 2)):
        write(
            f"{folder}/m.py", f"def g(rng, n): return 0\ndef f(data, rng): return {{'x': {value}}}"
        )
        write(f"{folder}/study.yaml", "experiment: m.py:g\nmethods: m.py:f\ngrid: {n: 1}")
    first = Path("a/m.py").read_text()
    run("a/study.yaml", None)
    with pytest.raises(InputError, match=r"holds the results of the study .*a.study.yaml.*--out"):
        run("b/study.yaml", None)
    assert values(simstudy.load("results/study")) == {1}
    shutil.copy("b/m.py", "a")
    assert values(run("a/study.yaml", None)) == {2}
    assert next(Path("results/study/store/earlier").glob("1-*/m.py")).read_text() == first
    write("b/study.yaml", Path("b/study.yaml").read_text().replace("n: 1", "n: [1, 2]"))
    assert set(made_by_run(run("b/study.yaml", None), 3)["n"]) == {2}
