"""What lets a study outgrow memory: rows in pieces, and parts that are seldom rewritten."""

import os
import shutil
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import contents, ica, run, toy, write

import simstudy
from simstudy.model.rows import OK, RowKind, Rows
from simstudy.stats import table
from simstudy.store import buckets, compaction
from simstudy.store.folder import Folder
from simstudy.store.parts import Parts
from simstudy.store.writer import Writer
from simstudy.studyfile.loader import open_study

RAGGED = """
import warnings
def generate(rng, n): return rng.standard_cauchy(n)
def first(data, rng):
    if data[0] > 3: raise ValueError("large")
    return {"x": data[0], "X": data.sum(), "blank": float("nan") if data[0] < -1 else 1.0}
def second(data, rng):
    if data[0] > 1: warnings.warn("rather large")
    return {"other": rng.random(), "x": data.mean()}
"""


@pytest.mark.parametrize("replications", [150, {"mcse": {"other": 0.03}, "min": 30, "max": 150}])
def test_the_outputs_do_not_depend_on_how_the_rows_lie(replications, monkeypatch):
    write("m.py", RAGGED)
    study = {"experiment": "m.py:generate", "methods": ["m.py:first", "m.py:second"]}
    expected = run(study | {"grid": {"n": [1, 2, 3]}, "replications": replications})
    before = contents("out")

    parts, rng = Folder("out", print).parts, np.random.default_rng(0)
    tables = list(parts.scan(lambda part: map(pa.table, part.batches())))
    rows = pa.concat_tables(tables, promote_options="default").unify_dictionaries()
    shutil.rmtree(parts.folder)
    shuffled = rng.permutation(np.r_[np.arange(len(rows)), rng.integers(len(rows), size=100)])
    for some in np.array_split(shuffled, 7):
        parts.write([rows.take(some)], [name for name in rows.column_names if ":" in name])
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 4000)
    monkeypatch.setattr("simstudy.store.parts.BATCH_BYTES", 9000)
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 200)
    monkeypatch.setattr(table, "NUMBERS_AT_ONCE", 500)

    results = simstudy.load("out")
    results.report(figures=False)
    after = contents("out")
    assert all(after[name] == before[name] for name in before if name.endswith(("csv", "html")))
    pd.testing.assert_frame_equal(results.summary, expected.summary, check_exact=True)
    assert pd.read_parquet("out/replications.parquet").equals(expected.replications)

    wide = expected.replications.pivot(index=["n", "replication"], columns="method", values="x")
    paired = (wide["second"] - wide["first"]).groupby("n").agg(["mean", "count"])
    ours = results.differences()[["difference", "n_pairs"]]
    assert ours.to_numpy() == pytest.approx(paired.to_numpy())


def test_load_reads_rows_when_asked_and_keeps_to_the_runs_it_knew(monkeypatch):
    run(toy(replications=6, grid={"n": 3}), shard="1/2")
    with monkeypatch.context() as patch:
        patch.delattr(Parts, "scan")
        early, moved = simstudy.load("out"), simstudy.load("out")
    finished = run(toy(replications=6, grid={"n": 3}))
    os.chdir("out")
    assert len(early.replications) == 3
    os.chdir("..")
    shutil.rmtree("out")
    assert (early.summary["n_used"].max(), len(finished.replications)) == (3, 6)
    with pytest.raises(simstudy.InputError, match="moved or removed"):
        len(moved.summary)


def rows_numbered(start, count):
    numbers = np.column_stack([np.arange(start, start + count), np.zeros(count)])
    return Rows(RowKind(0, 0, OK), numbers)


def replications_in(parts):
    found = parts.scan(lambda part: (b["replication"].to_pylist() for b in part.batches()))
    return [number for numbers in found for number in numbers]


@pytest.mark.parametrize("n_flushes", [200, pytest.param(18_000, marks=pytest.mark.slow)])
def test_a_long_run_rewrites_a_row_a_few_times_and_leaves_few_parts(n_flushes, monkeypatch):
    """18,000 flushes are those of ten hours."""
    parts, written = Folder("new", print).parts, []
    original = parts.write

    def counting(tables, numbers):
        tables = list(tables)
        written.extend(map(len, tables))
        return original(tables, numbers)

    monkeypatch.setattr(parts, "write", counting)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    writer = Writer(parts, open_study(ica()).manifest, "1-a")
    for flush in range(n_flushes):
        writer.add(rows_numbered(5 * flush, 5), {})
        writer.flush()
    writer.compactor.close(is_aborted=False)
    assert sorted(replications_in(parts)) == list(range(5 * n_flushes))
    assert sum(written) <= 3 * 5 * n_flushes
    assert len(parts.paths()) < 3 * compaction.FAN_IN


def test_compaction_holds_up_no_writer(monkeypatch):
    monkeypatch.setattr(compaction, "FAN_IN", 2)
    is_released = threading.Event()
    monkeypatch.setattr(compaction, "sync_folder", lambda _: is_released.wait(60))
    parts = Folder("new", print).parts
    writer = Writer(parts, open_study(ica()).manifest, "1-a")
    for flush in range(8):
        writer.add(rows_numbered(flush, 1), {})
        writer.flush()
    assert len(parts.paths()) >= 8
    is_released.set()
    writer.compactor.close(is_aborted=False)
    assert (len(parts.paths()), sorted(replications_in(parts))) == (1, list(range(8)))


@pytest.mark.slow
def test_readers_and_two_compactors_of_the_same_parts_lose_no_row(monkeypatch):
    monkeypatch.setattr(compaction, "FAN_IN", 4)
    writer = Writer(Folder("new", print).parts, open_study(ica()).manifest, "1-a")
    rival, n_written = compaction.Compactor(Folder("new", print).parts), 0

    def write_on():
        nonlocal n_written
        for number in range(300):
            writer.add(rows_numbered(number, 1), {})
            writer.flush()
            n_written += 1
            rival.offer(Folder("new", print).parts.paths())

    thread = threading.Thread(target=write_on)
    thread.start()
    while thread.is_alive():
        due = set(range(n_written))
        assert due <= set(replications_in(Folder("new", print).parts))
    for compactor in (writer.compactor, rival):
        compactor.close(is_aborted=False)
    assert set(replications_in(Folder("new", print).parts)) == set(range(300))


WIDE = "def wide(data, rng): return {f'x{i}': data[0] + i for i in range(500)}"


@pytest.mark.filterwarnings("error")
def test_wide_rows_give_no_warnings_and_count_in_the_plan():
    write("m.py", WIDE)
    study = toy(methods="m.py:wide", grid={"n": 2})
    assert run(study).replications.shape == (10, 508)
    made = simstudy.plan(study, "new", replications=100_000)
    assert 8 * 500 * 100_000 < made.disk < 3 * 8 * 500 * 100_000
    for action in (simstudy.plan, run):
        with pytest.raises(simstudy.InputError, match="30,000,000 rows of 500 numbers"):
            action(study, "huge", replications={"mcse": 1, "min": 2, "max": 30_000_000})


def test_the_limit_on_rows_counts_a_precisions_max():
    study = toy(grid={"n": {"from": 1, "to": 100}})
    with pytest.raises(simstudy.InputError, match="2,000,000,000 rows; the limit"):
        run(study, replications={"mcse": 0.1, "max": 20_000_000})
