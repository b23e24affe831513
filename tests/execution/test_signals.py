"""Real signals, sent to real processes."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import (
    SIMSTUDY,
    assert_same_rows,
    listening,
    run,
    said,
    started,
    stored_rows,
    toy,
    wait_for,
    workers_of,
    write,
)

import simstudy
from simstudy.execution import queue

pytestmark = pytest.mark.slow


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
    assert said("type the same command to go on")
    assert not said("Traceback")
    (record,) = json.loads(Path("out/provenance.json").read_text())
    assert stored_rows("out") == record["rows_computed"] >= before
    assert "Partial results" in Path("out/report.html").read_text()
    assert_same_rows(run("study.yaml"), run("study.yaml", "undisturbed"))


def test_a_stopped_worker_costs_no_rows():
    with started(command(2), TOY_SECONDS="0.01") as process:
        wait_for(lambda: stored_rows("out"))
        workers_of(process)[0].suspend()
        assert stored_rows("out") < 1200
        assert process.wait(200) == 0
    assert not said("Traceback")
    assert_same_rows(simstudy.load("out"), run("study.yaml", "undisturbed"))


def test_killed_runners_cost_no_rows():
    with started(command(0), TOY_SECONDS="0.01") as process:
        for number in (signal.SIGTERM, signal.SIGKILL):
            before = stored_rows("out")
            wait_for(lambda: stored_rows("out") > before)  # noqa: B023
            for child in psutil.Process(process.pid).children():
                child.send_signal(number)
        assert process.wait(200) == 0
    assert_same_rows(simstudy.load("out"), run("study.yaml", "undisturbed"))


def test_a_fit_that_kills_its_worker_is_named_and_fails_no_row(monkeypatch, capsys):
    monkeypatch.setattr(queue, "DROPPED_AFTER", 4)
    write(
        "m.py",
        "import os, time\n"
        "def f(data, rng):\n"
        "    if data[0] > 1: os.kill(os.getppid(), 9), time.sleep(9)\n"
        "    return {'estimate': 1}\n"
        "def first(data, rng): return {'x': data[0]}",
    )
    study = toy(grid={"n": 3}, replications=8)
    deadly = run(study | {"methods": "m.py:first"}, "first").replications.query("x > 1")
    results = run(study | {"methods": "m.py:f"}, workers=2)
    assert set(range(8)) - set(results.replications["replication"]) == set(deadly["replication"])
    assert (results.n_failed, results.complete) == (0, False)
    printed = capsys.readouterr().out
    for replication in deadly["replication"]:
        assert f"replication {replication}) has lost its worker 3 times" in printed


def test_by_default_only_a_long_study_starts_workers(monkeypatch):
    write("m.py", "import os\ndef f(data, rng): return {'parent': os.getppid()}")
    quick = simstudy.run(toy(methods="m.py:f"), "quick", figures=False)
    assert set(quick.replications["parent"]) == {os.getpid()}
    monkeypatch.setenv("TOY_SECONDS", "0.05")
    long = simstudy.run(toy(methods="m.py:f", replications=120), "long", figures=False)
    assert long.complete
    assert long.replications["parent"].nunique() > 1


def test_a_precision_run_does_not_depend_on_workers_or_kills():
    goal = {"mcse": 0.02, "min": 20, "max": 2000}
    with started(command(0, replications=goal), TOY_SECONDS="0.02"):
        wait_for(lambda: stored_rows("out") > 100)
    resumed, plain = run("study.yaml", workers=2), run("study.yaml", "plain")
    assert set(resumed.replications["run"]) == {1, 2}
    assert resumed.summary.equals(plain.summary)


@pytest.mark.slow
def test_a_low_limit_on_open_files_does_not_cap_the_workers():
    def few_files():
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (40, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

    study = write("study.yaml", json.dumps(toy()))
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--workers=3"]
    subprocess.run(command, preexec_fn=few_files, check=True, timeout=120)
    assert stored_rows("out") == 20
