"""Real signals, sent to real processes."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest
from support import (
    SIMSTUDY,
    assert_same_rows,
    listening,
    run,
    started,
    stored_rows,
    toy,
    wait_for,
    workers_of,
    write,
)

import simstudy


def command(workers, **changes):
    study = write("study.yaml", json.dumps(toy(**{"replications": 600} | changes)))
    return [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--workers", workers]


def test_after_kills_the_rows_are_those_of_an_undisturbed_run():
    for workers in (2, 0):
        before = stored_rows("out")
        with started(command(workers), TOY_SECONDS="0.03"):
            wait_for(lambda: stored_rows("out") > before)  # noqa: B023
    results = run("study.yaml")
    assert set(results.replications["run"]) == {1, 2, 3}
    assert_same_rows(results, run("study.yaml", "undisturbed"))


def test_killed_workers_are_replaced_and_cost_no_rows():
    with started(command(2), TOY_SECONDS="0.01") as process:
        wait_for(lambda: stored_rows("out"))
        assert listening(process.pid) == {"127.0.0.1"}
        for worker in workers_of(process):
            worker.kill()
        assert stored_rows("out") < 1200
        assert process.wait(200) == 0
    assert_same_rows(simstudy.load("out"), run("study.yaml", "undisturbed"))


@pytest.mark.parametrize(
    ("workers", "send", "number"),
    [(0, os.kill, signal.SIGTERM), (2, os.killpg, signal.SIGINT), (1, os.killpg, signal.SIGTERM)],
)
def test_a_signal_stores_what_has_finished_and_stops_the_workers(workers, send, number):
    with started(command(workers), TOY_SECONDS="0.05") as process:
        before = wait_for(lambda: stored_rows("out"))
        ours = workers_of(process)
        send(process.pid, number)
        assert process.wait(60) == 130
        assert len(ours) == workers
        assert not psutil.wait_procs(ours, timeout=10)[1]
    said = Path("log.txt").read_text()
    assert "type the same command to go on" in said
    assert "Traceback" not in said
    (record,) = json.loads(Path("out/provenance.json").read_text())
    assert stored_rows("out") == record["rows_computed"] >= before
    assert "Partial results" in Path("out/report.html").read_text()
    assert_same_rows(run("study.yaml"), run("study.yaml", "undisturbed"))


def test_workers_do_not_outlive_a_killed_driver():
    with started(command(1), TOY_SECONDS="0.05") as process:
        wait_for(lambda: stored_rows("out"))
        (worker,) = workers_of(process)
        process.kill()
        wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_precision_run_does_not_depend_on_workers_or_kills():
    goal = {"mcse": 0.02, "min": 20, "max": 2000}
    with started(command(0, replications=goal), TOY_SECONDS="0.02"):
        wait_for(lambda: stored_rows("out") > 100)
    resumed, plain = run("study.yaml", workers=2), run("study.yaml", "plain")
    assert set(resumed.replications["run"]) == {1, 2}
    assert resumed.summary.equals(plain.summary)
