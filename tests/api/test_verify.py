"""`verify` passes on a sound folder, and names the place in one that was tampered with."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same_rows, cli, contents, ica, run, tool, write

import simstudy
from simstudy.model.fingerprints import text_checksum

slow = pytest.mark.slow

CODE = """
import os, pathlib, subprocess, time
from simstudy import Estimate, Sample
HERE = pathlib.Path(__file__).parent

def generate(rng, n): return Sample(rng.normal(0.5, 1, n), 0.5)

def mean(data):
    open("fits.log", "a").write(".")
    return Estimate(data.mean(), se=len(data) ** -0.5, diagnostics={"n_iter": data[0] > 0})

def timed(data): return {"x": data[0], "at": time.time()}
def picky(data, replication): return {"x": 1 / (replication % 3) + data[0]}
def crashing(data, replication): return os._exit(1) if replication == 2 else {"x": data[0]}
def rounded(data): return {"x": data[0] * (1 + float(os.getenv("ROUNDING", 0)))}
def urandom(n): return list(map(float, os.urandom(n)))
def spread(frame): return frame["estimate"].max() - frame["estimate"].min()

def scripted(data):
    shift = subprocess.check_output(["sh", HERE / "shift.sh"])
    return {"x": data[0] + float(shift) + float(open("sims/data/private.txt").read())}
"""


def stored(*methods, **settings):
    write("m.py", CODE)
    names = {"experiment": "m.py:generate", "methods": [f"m.py:{name}" for name in methods]}
    figures = settings.pop("figures", False)
    return run(names | {"grid": {"n": [3, 5]}, "replications": 12} | settings, figures=figures)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("sound"))
        stored("mean")
    return folder / "out"


@pytest.fixture
def copy(sound):
    return Path(shutil.copytree(sound, "copy"))


def change_a_digit(path, after=""):
    text = path.read_text()
    at = re.compile(r"\d\.\d*(\d)").search(text, text.index(after)).start(1)
    write(path, f"{text[:at]}{(int(text[at]) + 1) % 10}{text[at + 1 :]}")


def match_checksums(folder):
    """Do what a forger would."""
    listing, manifest = (folder / "store" / name for name in ("outputs.json", "outline.json"))
    listed, study = (json.loads(path.read_text()) for path in (listing, manifest))
    for name, entry in listed["files"].items():
        entry[0] = hashlib.sha256((folder / name).read_bytes()).hexdigest()[:32]
    for name in (checksums := study["history"]["checksums"]):
        checksums[name] = text_checksum((folder / "study" / name).read_bytes())
    write(listing, json.dumps(listed)), write(manifest, json.dumps(study))


def test_a_copied_folder_passes_and_is_left_as_it_is(copy):
    before = contents(".")
    result = cli("verify", copy)
    assert (result.exit_code, "8 of 24 rows" in result.stdout) == (0, True)
    assert contents(".") == before
    assert "simstudy verify ." in (copy / "report.html").read_text()
    assert f"pyarrow=={pa.__version__}\n" in (copy / "study/requirements.txt").read_text()


@pytest.mark.parametrize(
    ("name", "after", "place"),
    [
        ("tables/table.tex", "midrule", "tables/table.tex does not follow from the rows: line"),
        ("study/m.py", "", "m.py:generate differs"),
        pytest.param("summary.csv", "", "summary.csv does not follow .* line 2", marks=slow),
        pytest.param("provenance.json", "numpy", "provenance.json does not agree", marks=slow),
        pytest.param("report.html", "<td", "report.html does not follow", marks=slow),
    ],
)
def test_one_changed_digit_fails_even_if_the_checksums_match(copy, name, after, place):
    change_a_digit(copy / name, after)
    match_checksums(copy)
    result = cli("verify", copy)
    assert (result.exit_code, "Not verified" in result.stdout) == (1, True)
    assert re.search(place, result.stdout)


@slow
def test_any_change_to_the_archive_is_named(copy):
    write(copy / "study/m.py", CODE.replace("% 3", "% 4"))
    assert simstudy.verify(copy).problems == ["study/m.py has changed since the run."]
    write(copy / "study/m.py", CODE.replace("\n", "\r\n"))
    assert simstudy.verify(copy).passed
    write(file := copy / "study/study.yaml", file.read_text().replace("12", "13"))
    match_checksums(copy)
    assert "`replications` differs" in simstudy.verify(copy).problems[0]


@slow
@pytest.mark.parametrize("column", ["value:estimate", "diagnostic:n_iter"])
def test_every_row_finds_one_forged_value_under_outputs_that_follow_from_it(copy, column):
    (part,) = (copy / "store/parts").iterdir()
    table = pq.read_table(part)
    values = table[column].to_numpy().copy()
    values[table["replication"].to_pylist().index(6)] += 1e-3
    pq.write_table(table.set_column(table.column_names.index(column), column, [values]), part)
    assert "damaged" in simstudy.verify(copy).problems[0]
    part.rename(part.with_stem(hashlib.sha256(part.read_bytes()).hexdigest()[:24]))
    assert any("replications.parquet" in line for line in simstudy.verify(copy).problems)
    simstudy.load(copy).report(figures=False)
    assert simstudy.verify(copy).passed
    (problem,) = simstudy.verify(copy, every_row=True).problems
    assert re.match(rf"Row \w+-6 \(mean at n=\d\): {column.partition(':')[2]} was", problem)


@slow
def test_timings_failures_and_crashes_are_allowed_for():
    stored("timed", "picky", "crashing")
    verification = simstudy.verify("out", every_row=True, workers=2)
    assert (verification.problems, verification.n_checked) == ([], 72)
    assert "at of timed" in verification.notes[0]


@slow
def test_another_cpus_rounding_is_allowed_for(monkeypatch):
    stored("rounded")
    monkeypatch.setenv("ROUNDING", "1e-7")
    assert not simstudy.verify("out").passed
    (path,) = Path("out/store/runs").iterdir()
    write(path, re.sub(r'"cpu": "[^"]*"', '"cpu": "another"', path.read_text()))
    simstudy.load("out").report(figures=False)
    change_a_digit(Path("out/summary.csv"))
    listing = Path("out/store/outputs.json")
    write(listing, re.sub(r'"cpu": "[^"]*"', '"cpu": "another"', listing.read_text()))
    assert not simstudy.verify("out").passed
    match_checksums(Path("out"))
    assert simstudy.verify("out").problems == []


@slow
def test_data_that_do_not_follow_from_the_seed_cannot_be_verified():
    stored("rounded", experiment="m.py:urandom")
    assert "do not follow from the seed" in simstudy.verify("out").problems[0]


@slow
def test_figures_and_own_measures_are_checked():
    stored("mean", measures=["bias", "m.py:spread"], figures=True)
    assert simstudy.verify("out").problems == []
    figure = next(Path("out/figures").glob("*.pdf"))
    write(figure, figure.read_bytes() + b" ")
    assert any(figure.name in line for line in simstudy.verify("out").problems)
    derived = Path("out/store/derived.json")
    write(derived, re.sub(r'"estimate":\d', '"estimate":7', derived.read_text(), count=1))
    simstudy.load("out").report(figures=False)
    (problem,) = simstudy.verify("out").problems
    assert "store/derived.json" in problem


@slow
def test_scripts_come_from_the_folder_and_data_from_where_they_are(monkeypatch):
    write("sims/src/m.py", CODE), write("sims/src/shift.sh", "echo 1.5")
    write("sims/data/private.txt", "7")
    write("sims/s.yaml", "experiment: src/m.py:generate\nmethods: src/m.py:scripted\ngrid: {n: 3}")
    run("sims/s.yaml", replications=3)
    write("sims/src/shift.sh", "echo 100")
    assert simstudy.verify("out").problems == []
    assert not list(Path("out").rglob("private.txt"))
    shutil.copytree("out", "elsewhere/out")
    monkeypatch.chdir("elsewhere")
    verification = simstudy.verify("out")
    assert "data/private.txt" in verification.notes[0]
    assert "FileNotFoundError" in verification.problems[0]
    write("data/private.txt", "7")
    assert simstudy.verify("out").problems == []
    change_a_digit(Path("out/study/src/shift.sh"))
    assert "study/src/shift.sh has changed" in simstudy.verify("out").problems[0]


@slow
def test_the_folders_copy_of_a_study_that_runs_an_r_script_gives_the_same_rows():
    tool("Rscript")
    write("project/median.R", 'cat(median(scan(file("stdin"), quiet = TRUE)))')
    write(
        "project/m.py",
        CODE + "def median(data):\n"
        "    command, text = ['Rscript', HERE / 'median.R'], ' '.join(map(str, data))\n"
        "    return Estimate(float(subprocess.check_output(command, input=text, text=True)))",
    )
    file = write("project/s.yaml", "experiment: m.py:generate\nmethods: m.py:median\ngrid: {n: 3}")
    first = run(file, replications=2)
    shutil.rmtree("project")
    assert first.complete
    assert_same_rows(run("out/study/study.yaml", "again"), first)


@slow
def test_function_objects_and_merged_folders_are_verified():
    spec = ica(metrics=["c_max", lambda estimate, truth: estimate.n_iter])
    for shard in (1, 2):
        run(spec, f"share-{shard}", shard=(shard, 2))
    simstudy.merge(["share-1", "share-2"], "whole", figures=False)
    assert simstudy.verify("whole", every_row=True).problems == []
    assert "no report yet" in simstudy.verify("share-1").problems[0]
