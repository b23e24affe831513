"""File systems unlike a local Linux disk: whole-second dates, stale handles and held files."""

import errno
import json
import os
import subprocess
from collections import Counter
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import assert_same_rows, cli, contents, run, tool, toy, unavailable, write
from usercode.test_watching import reading, values

import simstudy
from simstudy.store import files
from simstudy.usercode.installed import is_system


@pytest.fixture
def whole_seconds(tmp_path):
    """Work on an ext4 that, like Lustre, drops the fraction of a second from a file's date."""
    image, folder = write("image", bytes(32 * 2**20)), tmp_path / "mounted"
    folder.mkdir()
    subprocess.run([tool("mkfs.ext4"), "-q", "-I", "128", image], check=True, capture_output=True)
    if subprocess.run(["mount", "-o", "loop", image, folder]).returncode:
        unavailable("mounting an image needs root")
    try:
        with chdir(folder):
            assert write("file", "").stat().st_mtime_ns % 10**9 == 0
            yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "action",
    [
        "os.system(f'echo {data[0]:.9e} > out.txt') or open('out.txt').read()",
        "os.system(f'sh fit.sh {data[0]}') or open('out.txt').read()",
        "subprocess.call(['sh', '-c', f'echo {abs(data[0]):.3e} > $0', 'side.log'])",
    ],
)
def test_with_whole_seconds_a_programs_outputs_are_not_inputs(whole_seconds, action):
    write("fit.sh", "echo $1 > out.txt")
    study = reading(action) | {"replications": 300}
    assert run(study).complete
    assert run(study, replications=301).replications["run"].eq(2).sum() == 2


@pytest.mark.slow
def test_with_whole_seconds_an_input_that_was_just_written_is_still_one(whole_seconds, capsys):
    study = reading("os.system('true') or open('beta.txt').read()")
    for value in (1, 2, 3, 4):
        write("beta.txt", str(value))
        assert values(run(study)) == {value}
    assert capsys.readouterr().out.count("because beta.txt changed") == 3


@pytest.fixture
def stale_handles(monkeypatch):
    """Fail every other opening of each file in `out`, as NFS may once it has been replaced."""
    counts = Counter()

    def failing(original, kind):
        def opening(path, *arguments, **options):
            if "out" in Path(path).parts and "w" not in str(arguments[:1]):
                counts[kind, path] += 1
                if counts[kind, path] % 2:
                    raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return original(path, *arguments, **options)

        return opening

    monkeypatch.setattr(files, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(Path, "open", failing(Path.open, "file"))
    monkeypatch.setattr(pq, "ParquetFile", failing(pq.ParquetFile, "part"))
    return counts


def test_a_stale_handle_ends_no_shard_and_is_not_taken_for_damage(stale_handles, capsys):
    for shard in ("1/2", "2/2"):
        assert run(toy(), shard=shard).complete
    assert simstudy.status("out").n_done == 20
    assert_same_rows(simstudy.merge(["out"], "merged", figures=False), run(toy(), "local"))
    assert "damaged" not in capsys.readouterr().out
    names = {Path(path).name for _, path in stale_handles}
    assert {"outline.json", "provenance.json", "simstudy.json"} <= names
    assert "part" in {kind for kind, _ in stale_handles}


def hold(monkeypatch, names, code, times=10**9):
    """Refuse to replace these files. On Windows, test_main_paths.py holds them open for real."""
    replace, refusals = Path.replace, Counter()

    def refusing(source, target):
        refusals[target] += 1
        if target.name in names and refusals[target] <= times:
            raise OSError(code, os.strerror(code))
        return replace(source, target)

    monkeypatch.setattr(files, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(Path, "replace", refusing)


def test_an_output_that_cannot_be_replaced_is_named_and_the_others_are_written(monkeypatch):
    command = ["run", write("s.yaml", json.dumps(toy())), "--out=out", "--no-figures"]
    cli(*command, "--replications=5")
    before = contents("out")
    with monkeypatch.context() as patch:
        hold(patch, ["summary.csv", "provenance.json"], errno.EACCES)
        result = cli(*command)
    assert result.exit_code == 1
    changed = {name for name, content in contents("out").items() if before.get(name) != content}
    assert {"measures.csv", "report.html"} <= changed
    for name in ("summary.csv", "provenance.json"):
        assert name not in changed
        assert f"{Path('out', name)} is out of date" in result.stdout
    result = cli(*command)
    assert (result.exit_code, "0 to compute" in result.stdout) == (0, True)
    assert contents("out")["summary.csv"] == contents(run("s.yaml", "new").folder)["summary.csv"]


def test_a_held_output_that_would_not_change_is_no_fault(monkeypatch):
    results = run(toy())
    hold(monkeypatch, ["summary.csv"], errno.EACCES)
    results.report(figures=False)
    assert results.stale_outputs == []


def test_a_run_waits_for_a_held_file_that_it_needs_and_says_so(monkeypatch, caplog):
    hold(monkeypatch, ["outline.json"], errno.EBUSY, times=3 * files.TRIES)
    assert run(toy()).complete
    assert caplog.messages == [
        f"Waiting for another program to close {Path('out/store/outline.json')}."
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/System/Library/CoreServices/SystemVersion.plist", True),
        ("/private/etc/localtime", True),
        ("/opt/homebrew/bin/Rscript", True),
        ("~/Library/Caches/numba/index", True),
        ("~/.matplotlib/fontlist.json", True),
        ("~/Library/CloudStorage/Dropbox/data.csv", False),
        ("~/Library/Mobile Documents/data.csv", False),
        ("/Volumes/Data/data.csv", False),
        ("/Systematic/data.csv", False),
    ],
)
def test_the_folders_of_macos_are_not_watched_but_a_users_data_is(path, expected):
    assert is_system(Path(path).expanduser()) == expected
