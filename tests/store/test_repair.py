"""Whatever is lost of a result folder, `run` puts it right."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from support import DATA, assert_same_rows, contents, ica, run, tool, toy, write

import simstudy
from simstudy.store import files
from simstudy.store.folder import Folder

# These tell of the runs, and so of the repair itself.
OF_THE_RUNS = ("provenance.json", "replications.parquet", "report.html")


def outputs(folder):
    found = contents(folder).items()
    return {k: v for k, v in found if not k.startswith("store/") and k not in OF_THE_RUNS}


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["deleted", "halved", "emptied"])
def test_each_file_may_be_lost_or_cut_short(damage):
    figures = damage != "emptied"
    write("ref.csv", "metric,mean,sd\nc_max,0.98,0.1\n")
    study = ica(reference="ref.csv", metrics="c_max")
    run(study | {"replications": 2}, "whole", figures=figures)
    whole = run(study, "whole", figures=figures)
    names, n_pictures = contents("whole"), Path("whole/report.html").read_text().count("<img")
    assert any(name.startswith("store/drawings") for name in names) == figures == bool(n_pictures)
    for name, content in names.items():
        shutil.copytree("whole", "out")
        write(f"out/{name}", content[: len(content) // 2] if damage == "halved" else b"")
        if damage == "deleted":
            Path("out", name).unlink()
        results = run(study, figures=figures)
        assert_same_rows(results, whole)
        assert outputs("out") == outputs("whole"), name
        assert pd.read_parquet("out/replications.parquet").equals(results.replications), name
        page = Path("out/report.html").read_text()
        assert (page.count("<img"), page.strip()[-7:]) == (n_pictures, "</html>"), name
        assert Path("out/provenance.json").read_text().count('"command"') == 3, name
        if not name.startswith("store/parts"):
            assert results.replications.equals(whole.replications), name
        shutil.rmtree("out")


def test_no_temporary_file_outlives_the_next_run():
    run(toy())
    for folder in {path.parent for path in Path("out").rglob("*")}:
        write(folder / f"{files.TEMPORARY_PREFIX}left", "half")
    run(toy(), shard="1/2")
    assert not list(Path("out").rglob(".*"))


def test_a_writer_whose_file_is_swept_away_writes_it_again():
    calls = []

    def content(file):
        calls.append(file.write(b"whole"))
        if len(calls) == 1:
            files.remove_temporaries(Path())

    files.write_atomically(Path("file"), content)
    assert contents(".") == {"file": b"whole"}


@pytest.mark.slow
def test_no_figures_removes_only_those_that_are_out_of_date():
    def figures():
        return {path.name: path.stat().st_mtime_ns for path in Path("out/figures").iterdir()}

    study = ica(grid={"n_samples": [100, 200]}, metrics=["c_max", "c_cross"])
    run(study, figures=True)
    drawn = figures()
    run(study | {"description": "Another text."})
    assert figures() == drawn
    run(study | {"metrics": ["c_max", "mdi"]})
    left = {name: time for name, time in drawn.items() if "c_cross" not in name}
    assert figures() == left != drawn
    assert Path("out/report.html").read_text().count("<img") == len(left) / 2
    run(study | {"replications": 5})
    assert sorted(figures()) == ["drawing-1.pdf", "drawing-1.png"]


@pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_read_only_folder_loads_and_report_says_why_it_cannot(version):
    shutil.copytree(DATA / "format-1", "out")
    if version == 2:
        run("out/study/study.yaml")
    subprocess.run(["chmod", "-R", "a-w", "out"], check=True)
    # Root may write anywhere, unless it gives that up.
    prefix = [tool("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    script = (
        "import simstudy, simstudy.cli; print(len(simstudy.load('out').replications));"
        "merged = simstudy.merge(['out'], 'copy', figures=False, quiet=True);"
        "print(len(merged.replications));"
        "simstudy.cli.main(['report', 'out'])"
    )
    done = subprocess.run([*prefix, sys.executable, "-c", script], capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", "out"], check=True)
    assert (done.stdout.split(), done.returncode) == (["32", "32"], 2)
    assert done.stderr.startswith("Error: out is read-only")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_killed_run_leaves_nothing_in_the_way(number, monkeypatch):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    run(toy())
    write("out/store/lock", "12345\nanother-node\n")
    monkeypatch.setattr(fcntl, "flock", no_locks)
    assert run(toy(replications=5, grid={"n": 3})).complete


def test_a_migration_that_is_killed_at_any_step_loses_nothing(monkeypatch):
    class Killed(BaseException):
        pass

    def counted(step):
        def stepping(*arguments, **options):
            if next(steps) == last:
                raise Killed
            return step(*arguments, **options)

        return stepping

    released = simstudy.load(DATA / "format-1").replications
    for last in count():
        shutil.copytree(DATA / "format-1", out := f"out-{last}")
        steps = count()
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "replace", counted(Path.replace))
            patch.setattr(Path, "unlink", counted(Path.unlink))
            with Folder(out, print).writing(is_alone=True):
                Folder(out, print).runs.publish()
        assert simstudy.load(out).replications.equals(released)
        with Folder(out, print).writing(is_alone=True):
            assert simstudy.load(out).replications.equals(released)
        assert not any(Folder(out, print).parts.scan(lambda part: [part.is_old]))
        if next(steps) <= last:
            break
    assert last > 8
