import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    DATA,
    GIT_USER,
    SIMSTUDY,
    assert_same_rows,
    cli,
    run,
    started,
    stored_rows,
    toy,
    wait_for,
    write,
)

import simstudy
from simstudy import InputError
from simstudy.execution import queue
from simstudy.store import buckets, compaction, writer
from simstudy.store.folder import Folder
from simstudy.store.kept import _estimates as kept_in
from simstudy.usercode.importer import UserCode
from simstudy.worker import estimates


def stored_parts():
    return sorted(Path("out/store/parts").iterdir())


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_each_released_format_opens_whole(version):
    """Never remake these folders: they stand for results that users have stored."""
    kept = DATA / f"format-{version}"
    results = simstudy.load(shutil.copytree(kept, "out"))
    expected = pd.read_parquet(kept / "replications.parquet")
    pd.testing.assert_frame_equal(
        results.replications[list(expected)], expected, check_exact=True, check_dtype=False
    )
    summary = pd.read_csv(kept / "summary.csv")
    pd.testing.assert_frame_equal(results.summary[list(summary)], summary, check_dtype=False)
    assert results.compare().table["reference_mean"].tolist() == [0]
    topped = run("out/study/study.yaml", replications=6).replications
    sound = expected.loc[expected[["error", "root"]].notna().all(axis=1), "id"]
    # Rows of format 1 open whole, and a run computes those of a user's code again.
    is_reused = topped.set_index("id").loc[sound, "run"].le(expected["run"].max())
    assert is_reused.eq(version > 1).all()


@pytest.mark.parametrize("name", ["marks", "rerun"])
@pytest.mark.parametrize("is_converted", [False, True])
def test_format_2_reads_as_its_release_showed_it(name, is_converted):
    """Release 0.2.0 made both. One has caveats and timeouts, and the other rows of format 1 too."""
    kept = DATA / f"format-2-{name}"
    shutil.copytree(kept, "out")
    if is_converted:
        old_names = {part.name for part in stored_parts()}
        with Folder("out", print).writing(is_alone=True):
            assert not {part.name for part in stored_parts()} & old_names
    results, expected = simstudy.load("out"), pd.read_parquet(kept / "replications.parquet")
    pd.testing.assert_frame_equal(
        results.replications[list(expected)], expected, check_exact=True, check_dtype=False
    )
    if name == "marks":
        assert "3 fits found fewer components" in " ".join(results.remarks)
        theory = pd.read_csv(kept / "theory.csv")
        np.testing.assert_allclose(results.theory["value"], theory["value"], rtol=1e-15)


@pytest.mark.slow
def test_a_timeout_of_format_2_is_tried_again_only_if_new_metrics_could_end_it():
    shutil.copytree(DATA / "format-2-marks", "out")
    study = Path("out/study/study.yaml")
    study.write_text(study.read_text().replace("slow.py:late", "amari"))
    rows = run(study).replications.set_index(["method", "replication"])
    assert rows.index[rows["status"] == "timed_out"].tolist() == [("stuck", 1)]
    assert rows.loc[("stuck", 1), "run"] == 1


def test_status_keeps_no_rows_and_replay_reads_one_scenario(monkeypatch):
    row = run(toy(replications=50)).replications["id"].iloc[-1]
    sizes, append = [], buckets.CellFile.append

    def counting(file, columns):
        sizes.append(len(columns["cell"]))
        append(file, columns)

    monkeypatch.setattr(buckets.CellFile, "append", counting)
    assert (simstudy.status("out").n_done, sizes) == (100, [])
    assert simstudy.replay("out", row).equals_stored
    assert sum(sizes) == 50


def test_format_2_keeps_its_measures_and_estimates():
    kept = DATA / "format-2"
    measures = simstudy.load(shutil.copytree(kept, "out")).measures
    then = pd.read_csv(kept / "measures.csv")
    pd.testing.assert_frame_equal(measures[then.columns], then, check_dtype=False)
    assert measures.query("measure == 'widest'")["estimate"].count() == 20
    stored = pd.read_parquet(kept / "replications.parquet").dropna(subset="error")
    values = {
        estimates.restored(fit)[0].value
        for part in Folder("out", print).parts.scan(lambda part: part.batches())
        for fit in kept_in(part.filter(part["estimate"].is_valid()))
    }
    assert values >= set(stored["estimate"])


def test_format_2_keeps_a_mapping_of_metrics_as_an_estimate():
    kept = DATA / "format-2-metrics"
    shutil.copytree(kept, "out")
    (part,) = Folder("out", print).parts.scan(lambda part: part.batches())
    restored = [estimates.restored(fit)[0] for fit in kept_in(part)]
    stored = pd.read_parquet(kept / "replications.parquet")
    assert restored == stored[["mean", "count", "is_large"]].to_dict("records")
    assert list(map(type, restored[0].values())) == [np.float64, int, bool]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:99] + b"?" + b[100:]]
)
def test_a_damaged_part_is_named_set_aside_and_recomputed(damage, capsys):
    run(toy(replications=5))
    whole = run(toy())
    part = stored_parts()[0]
    part.write_bytes(damage(part.read_bytes()))
    with pytest.warns(UserWarning, match=f"{part.name} is damaged"):
        assert len(simstudy.load("out").replications) == 10
    assert_same_rows(run(toy()), whole)
    assert f"{part.name} is damaged" in capsys.readouterr().out
    assert Path("out/store/damaged", part.name).exists()


@pytest.mark.slow
def test_the_number_of_files_is_bounded(monkeypatch):
    expected = run(toy(replications=100), "plain")
    monkeypatch.setattr(queue, "MAX_BATCH_ROWS", 1)
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0)
    monkeypatch.setattr("simstudy.execution.controller.TICK_SECONDS", 0)
    assert_same_rows(run(toy(replications=100)), expected)
    assert 1 < len(stored_parts()) <= 2 * compaction.FAN_IN


def test_a_row_stored_twice_counts_once():
    first = run(toy())
    run(toy(replications=5), "other")
    shutil.copytree("other/store/parts", "out/store/parts", dirs_exist_ok=True)
    assert_same_rows(simstudy.load("out"), first)


@pytest.mark.slow
def test_a_folder_in_use_is_refused_but_can_be_reported_on():
    study = write("study.yaml", json.dumps(toy(replications=500)))
    command = [*SIMSTUDY, "run", study, "--out=out", "--workers=0"]
    with started(command, TOY_SECONDS="0.2"):
        wait_for(lambda: stored_rows("out"))
        with pytest.raises(InputError, match="another run is using out"):
            run(study)
        assert "Partial results" in cli("report", "out").stdout
        assert 'id="partial"' in Path("out/report.html").read_text()
    assert run(study).complete


def test_rows_count_when_every_record_of_their_run_is_lost():
    first = run(toy())
    shutil.rmtree("out/store/runs")
    Path("out/provenance.json").unlink()
    assert simstudy.load("out").replications.equals(first.replications)
    assert run(toy(replications=11)).replications["run"].value_counts().to_dict() == {1: 20, 2: 2}


def test_a_folder_that_is_not_ours_is_left_alone():
    write("out/summary.csv", "mine")
    with pytest.raises(InputError, match="not a simstudy result folder"):
        run(toy())
    with pytest.raises(InputError, match="not a simstudy result folder"):
        run(toy(), "out/summary.csv")
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


def test_a_users_files_in_a_result_folder_are_kept():
    run(toy())
    mine = write("out/tables/mine.tex", "mine")
    run(toy(grid={"n": [3, 6], "sd": [1, 2]}))
    assert mine.read_text() == "mine"


def test_a_newer_format_is_refused_by_name():
    run(toy())
    write("out/simstudy.json", '{"format": 99}')
    for action in (lambda: run(toy()), lambda: simstudy.load("out")):
        with pytest.raises(InputError, match=r"has format 99.*upgrade simstudy"):
            action()


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_loses_nothing():
    def small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    run(toy())
    study = write("study.yaml", json.dumps(toy(replications=2000)))
    command = [*SIMSTUDY, "run", study, "--out=out", "--workers=0"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_files)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: cannot write out/store/parts")
    assert stored_rows("out") >= 20
    assert_same_rows(run(study), run(study, "fresh"))


def test_provenance():
    write("study.yaml", json.dumps(toy()))
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add the study"]):
        subprocess.run(["git", *GIT_USER, *arguments], check=True, capture_output=True)
    run("study.yaml")
    (record,) = json.loads(Path("out/provenance.json").read_text())
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    assert record["study_commit"] == head.strip()
    assert record["versions"]["pandas"] == pd.__version__
    assert record["started"] <= record["ended"]
    assert record["rows_computed"] == 20
    assert all(record[key] for key in ("blas", "cpu", "command"))
    assert record["workers"] == [{k: record[k] for k in ("versions", "blas", "cpu", "system")}]


def test_a_function_object_that_format_1_pickled_still_loads():
    """It names NumPy's global generator by a module that has moved since."""
    pickled = b"csimstudy.study.generators\nshared_generator\n(I0\ntR]\x86."
    assert UserCode(files={"f.pickle": pickled}).find("f.pickle") is np.random.random.__self__
