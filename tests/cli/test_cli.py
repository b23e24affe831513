import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, SIMSTUDY, cli, ica, made_by_run, run, toy, write

import simstudy
from simstudy.cli import catalog
from simstudy.execution import progress
from simstudy.studyfile import bundled
from simstudy.studyfile.loader import open_study


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "simstudy", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1].partition(".")[0] for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"dask", "distributed", "numba", "pandas", "matplotlib"})


@pytest.mark.slow
def test_run_study_is_simstudy_run():
    arguments = [
        "quick",
        "--replications=2",
        "--where=n_samples=100",
        "--workers=0",
        "--no-figures",
    ]
    result = subprocess.run(
        [sys.executable, ROOT / "run_study.py", *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert "18 reference means" in result.stdout.splitlines()[-1]
    assert len(simstudy.load("results/quick").replications) == 18


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "quick", "--workers=-1"],
        ["run", "quick", "--workers=1", "--scheduler=tcp://127.0.0.1:1"],
        ["run", "quick", "--replications=0"],
        ["run", "quick", "--where=source"],
        ["run", "quick", "--cluster=none.yaml"],
        ["report", "none"],
        ["compare", "none"],
        ["replay", "none", "id"],
        ["init", "none"],
    ],
)
def test_bad_input_exits_2_and_makes_no_folder(arguments, tmp_path):
    result = cli(*arguments)
    assert (result.exit_code, result.stderr[:7]) == (2, "Error: ")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", bundled.studies())
def test_init_copies_a_study_that_loads_and_overwrites_nothing(name):
    assert cli("init", name, "mine").exit_code == 0
    copy, original = (open_study(s).manifest for s in (f"mine/{name}.yaml", name))
    assert copy == original
    write(f"mine/{name}.yaml", "edited")
    assert cli("init", name, "mine").exit_code == 2
    assert Path(f"mine/{name}.yaml").read_text() == "edited"


@pytest.mark.slow
def test_extending_a_copied_study_computes_only_the_new_cells():
    cli("init", "quick")
    run("quick.yaml", replications=2)
    write("mine.py", "def flat(rng, size): return rng.random(size)")
    new = "- lognormal\n    - {name: gamma, a: 2}\n    - mine.py:flat"
    write("quick.yaml", Path("quick.yaml").read_text().replace("- lognormal", new))
    results = run("quick.yaml", replications=2)
    assert made_by_run(results, 2)["source"].value_counts().to_dict() == {
        "gamma(a=2)": 24,
        "flat": 24,
    }
    assert "Source = flat" in str(results)


def test_plan_counts_and_estimates_but_writes_nothing(monkeypatch):
    run(toy(grid={"n": 3}))
    before = sorted(Path().rglob("*"))
    monkeypatch.setenv("TOY_SECONDS", "0.05")
    made = simstudy.plan(toy(grid={"n": [3, 10**6]}, replications=30), "out")
    assert made.scenarios[["stored", "to_compute"]].to_numpy().tolist() == [[10, 20], [0, 30]]
    assert made.seconds >= 50 * 0.05
    assert made.memory == pytest.approx(2 * 8e6, rel=0.01)  # The data, and the method's copy.
    assert sorted(Path().rglob("*")) == before
    assert "Estimated time" in cli("plan", write("study.yaml", json.dumps(ica()))).stdout


def test_output_survives_a_terminal_without_unicode(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = subprocess.run([*SIMSTUDY, "list"], capture_output=True, text=True, check=True)
    assert "Madar\\xe1sz" in result.stdout


def test_list_shows_parameters():
    listing = cli("list").stdout
    for text in (
        "paper",
        "t(df=...)",
        "exponential(rate=1)",
        "gamma(a=...)",
        "jade(tol=",
        "c_cross",
    ):
        assert text in listing


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs" / catalog.SCHEMA_FILE).read_text())
    assert published == json.loads(catalog.json_schema())


def test_progress_in_a_log_is_a_plain_line_weighted_by_cost(monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    progress.ProgressMeter(quiet=False).update(
        rows_done=90, rows_left=10, seconds_done=1, seconds_left=3
    )
    assert capsys.readouterr().err == "25% done: 90 of 100 rows, about 3 s left\n"


def test_progress_never_runs_ahead_of_the_rows(monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    progress.ProgressMeter(quiet=False).update(
        rows_done=3, rows_left=4677, seconds_done=19, seconds_left=1
    )
    assert capsys.readouterr().err.startswith("0% done: 3 of 4,680 rows")


def test_the_time_left_counts_the_first_slow_fit_and_no_wait_before_it(monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[-1])
    meter = progress.ProgressMeter(quiet=True)
    for now, done in ((500, 0), (599, 0), (600, 1)):
        clock.append(now)
        meter.update(done, 10 - done, 100 * done, 100 * (10 - done))
    assert meter.seconds_left == 900


def test_the_version_is_the_changelogs_newest():
    name, version = cli("--version").stdout.split()
    newest = (ROOT / "CHANGELOG.md").read_text().split("## ")[1].split()[0]
    assert (name, version) == ("simstudy", newest)
