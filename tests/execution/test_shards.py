"""Shards share the work out without talking, and together give the rows of one run."""

import json
import os
import random
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support import (
    SIMSTUDY,
    assert_same_rows,
    cli,
    run,
    said,
    started,
    stored_rows,
    toy,
    wait_for,
    write,
)

import simstudy
from simstudy.execution.assignment import Assignment
from simstudy.studyfile.loader import open_study


def records(folder="out"):
    return json.loads(Path(folder, "provenance.json").read_text())


@pytest.mark.parametrize(("replications", "n_shards"), [(1000, 7), (10, 8), (4, 8), (3, 16)])
def test_shares_are_disjoint_and_about_equal_in_cost(replications, n_shards):
    study = open_study("paper", replications=replications)
    everything, costs = Assignment.of(study.manifest), np.array(study.costs)
    scenarios, numbers = np.indices((len(costs), replications))
    shares = [
        everything.for_shard(study.manifest, study.costs, (i + 1, n_shards))
        for i in range(n_shards)
    ]
    held = np.array([share.holds(scenarios, numbers) for share in shares])
    assert (held.sum(axis=0) == 1).all()
    wanted = np.full(len(costs), replications)
    assert np.array_equal([share.counts(wanted) for share in shares], held.sum(axis=2))
    loads = held.sum(axis=2) @ costs
    assert loads.max() < 1.1 * loads.mean()


@pytest.mark.slow
def test_a_shard_exits_0_and_the_last_writes_the_report():
    write("s.yaml", json.dumps(toy(replications=2)))
    for number in (3, 1, 5, 2, 4):
        assert Path("out/report.html").exists() == (stored_rows("out") == 4)
        options = ["--out=out", "--workers=0", "--no-figures", f"--shard={number}/5"]
        assert cli("run", "s.yaml", *options).exit_code == 0
    assert_same_rows(simstudy.load("out"), run("s.yaml", "whole"))
    assert Path("out/summary.csv").read_bytes() == Path("whole/summary.csv").read_bytes()
    assert sorted(record["rows_computed"] for record in records()) == [0, 1, 1, 1, 1]
    assert [record["shard"] for record in records()] == ["3/5", "1/5", "5/5", "2/5", "4/5"]


@pytest.mark.parametrize("shard", ["0/4", "5/4", "3", "1/0", "a/b", "/8", (1.5, 2), "1/1000000"])
def test_a_bad_shard_is_refused(shard):
    with pytest.raises(simstudy.InputError, match="I from 1 to N"):
        run(toy(), shard=shard)
    assert not Path("out").exists()


PICKY = """
def generate(rng, replication): return replication
def never(data, rng): raise ValueError("never")
def late(data, rng): return {"x": 1 / (data >= 20)}
def rarely(data, rng): return {"x": 1 / (data == 7 or data > 80)}
"""


@pytest.mark.slow
def test_shards_give_up_on_the_same_methods_as_one_run():
    write("m.py", PICKY)
    methods = ["m.py:never", "m.py:late", "m.py:rarely"]
    study = {"experiment": "m.py:generate", "methods": methods, "replications": 100}
    for number in (1, 3, 2):
        run(study, shard=(number, 3))
    whole = run(study, "whole")
    assert whole.replications["method"].value_counts().to_dict() == {
        "never": 20,
        "late": 20,
        "rarely": 100,
    }
    assert_same_rows(simstudy.load("out"), whole)
    assert Path("out/report.html").exists()


@pytest.mark.slow
def test_rounds_of_shards_reach_a_precision():
    study = toy(replications={"mcse": 0.09, "min": 20, "max": 200})
    for _ in range(10):
        if not Path("out/report.html").exists():
            for number in (1, 2):
                run(study, shard=(number, 2))
    whole = run(study, "whole")
    assert whole.summary["n_used"].max() > 20
    assert_same_rows(simstudy.load("out"), whole)


@pytest.mark.slow
def test_eight_shards_at_once_with_some_killed_give_the_rows_of_one_run():
    study = toy(methods=["toy.py:mean", "toy.py:jittered"], replications=800)
    write("s.yaml", json.dumps(study))
    # Every flush makes a part, and every fourth part a compaction.
    write(
        "shard.py",
        "from simstudy.cli import main\n"
        "from simstudy.store import compaction, writer\n"
        "compaction.FAN_IN, writer.FLUSH_SECONDS = 4, 0.1\n"
        "main()",
    )
    rng = random.Random(0)
    with ExitStack() as stack:

        def start(number):
            options = ["--out=out", "--workers=0", "--no-figures", f"--shard={number}/8"]
            command = [SIMSTUDY[0], "shard.py", "run", "s.yaml", *options]
            return stack.enter_context(started(command, f"{number}.log", TOY_SECONDS="0.1"))

        shards = {number: start(number) for number in range(1, 9)}
        seen = wait_for(lambda: stored_rows("out"))
        for number in rng.sample(sorted(shards), 4):
            time.sleep(rng.uniform(0.5, 2))
            os.killpg(shards[number].pid, signal.SIGKILL)
            assert shards[number].wait() == -signal.SIGKILL
            shards[number] = start(number)
        while any(process.poll() is None for process in shards.values()):
            seen, before = stored_rows("out"), seen
            assert seen >= before
        logs = [path.read_text() for path in Path().glob("*.log")]
        assert [process.returncode for process in shards.values()] == [0] * 8, logs
    assert_same_rows(simstudy.load("out"), run(study, "whole"))
    assert Path("out/summary.csv").read_bytes() == Path("whole/summary.csv").read_bytes()
    assert len({record["id"] for record in records()}) == len(records()) > 8
    assert sum(bool(record["ended"]) for record in records()) == 8
    assert not list(Path("out").rglob(".*"))


@pytest.mark.slow
def test_a_shard_with_older_code_does_not_bring_its_study_back():
    write("s.yaml", json.dumps(toy(replications=60)))
    command = [*SIMSTUDY, "run", "s.yaml", "--out=out", "--workers=0", "--shard=1/2"]
    with started(command, TOY_SECONDS="0.15") as older:
        wait_for(lambda: stored_rows("out"))
        newer = run("s.yaml", seed=5, shard="2/2")
        assert older.poll() is None
        assert older.wait(60) == 0
    assert_same_rows(simstudy.load("out"), newer)


@pytest.mark.slow
def test_a_shard_whose_rows_another_has_discarded_ends():
    write("m.py", "import os\ndef mean(data, rng): return {'x': float(os.getenv('LEVEL', 0))}")
    write("s.yaml", json.dumps(toy(methods="m.py:mean", replications=80)))
    command = [*SIMSTUDY, "run", "s.yaml", "--out=out", "--workers=0", "--shard=1/2"]
    with started(command, TOY_SECONDS="0.15", LEVEL="1") as other:
        wait_for(lambda: stored_rows("out"))
        run("s.yaml", shard="2/2", redo=True)
        assert other.wait(60) == 1
    assert said("another run has discarded this one's rows")
    assert set(simstudy.load("out").replications["x"]) == {0}
