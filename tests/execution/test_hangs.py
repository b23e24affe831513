"""A run ends, or says what it is waiting for."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    BACK_ENDS,
    SIMSTUDY,
    cli,
    is_gone,
    made_by_run,
    run,
    said,
    started,
    stored_rows,
    toy,
    wait_for,
    write,
)

import simstudy
from simstudy.execution import pace, pilot, stragglers

HANGING = """
import os, pathlib, subprocess, sys, time

def mark(name): pathlib.Path(name).write_text(str(os.getpid()))
def first(data, rng): return {"x": data[0]}

def generate(rng, n):
    data = rng.normal(size=n)
    return time.sleep(1e6) if data[0] > 1 else data

def asleep(data, rng): return time.sleep(1e6) if data[0] > 1 else {"x": 1}
def holding_the_gil(data, rng): return sum(range(10**15)) if data[0] > 1 else {"x": 1}

def compiled(data, rng):
    import numba
    @numba.njit
    def spin(x):
        while x > 1: x += 1.0
        return x
    return {"x": spin(data[0])}

def slow(data, rng): return time.sleep(1.5 * (data[0] > 1)) or {"x": 1}
def importing(data, rng): return {"x": __import__("slow_to_import").X}

def is_a_check(): return not os.path.exists("out/provenance.json")

def sticky(data, rng):
    if is_a_check():
        return {"x": 1}
    if data[0] > 1:
        open("order", "a").write("S")
        time.sleep(3.5)
    open("order", "a").write(".")
    return {"x": 1}

def family(data, rng):
    if is_a_check():
        return {"x": 1}
    if data[0] > 1:
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1e6)"])
        subprocess.Popen(["sleep", "1000000"], start_new_session=True)
        mark("hanging")
        sum(range(10**15))
    with open("finished", "a") as file:
        file.write(".")
    return {"x": 1}
"""


@pytest.fixture(autouse=True)
def _hanging(_in_a_scratch_folder):
    write("hanging.py", HANGING)


def study(*methods, **changes):
    names = [f"hanging.py:{name}" for name in (*methods, "first")]
    return toy(**{"methods": names, "grid": {"n": 3}, "replications": 12} | changes)


def by_method(results):
    return dict(list(results.replications.set_index("replication").groupby("method")))


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.parametrize(
    "method", ["asleep", "holding_the_gil", pytest.param("compiled", marks=pytest.mark.slow)]
)
def test_a_timeout_stops_any_fit_and_costs_no_other_row(method, workers):
    results = run(study(method, timeout="0.5s"), workers=workers)
    rows = by_method(results)
    hangs = rows["first"]["x"] > 1
    assert 0 < hangs.sum() == results.n_failed == results.summary["n_failed"].sum()
    assert rows[method]["status"].tolist() == np.where(hangs, "timed_out", "ok").tolist()
    assert set(rows[method]["message"][hangs]) == {f"{method}: the fit passed the timeout of 0.5 s"}
    assert f"\u2021{hangs.sum()}" in str(results)
    assert not results.complete


@pytest.mark.parametrize("workers", BACK_ENDS)
def test_a_timeout_stops_a_hang_while_drawing_the_data(workers):
    results = run(study("asleep", experiment="hanging.py:generate", timeout=0.5), workers=workers)
    rows = results.replications.query("status != 'ok'")
    assert set(rows["message"]) == {"generate: drawing the data passed the timeout of 0.5 s"}
    assert set(rows["replication"].value_counts()) == {2}
    assert len(results.replications) == 24


@pytest.mark.slow
def test_a_row_that_timed_out_is_tried_again_only_under_a_longer_limit(capsys):
    count = run(study("slow", timeout="0.4 s")).n_failed
    for limit in ("400ms", 0.2):
        assert run(study("slow", timeout=limit)).replications["run"].eq(1).all()
    assert f"0 to compute.\nLeaving {count} that timed out" in capsys.readouterr().out
    results = run(study("slow", timeout="1min"))
    assert results.complete
    assert len(made_by_run(results, 4)) == count > 0


def test_importing_and_compiling_do_not_count_against_a_fit(monkeypatch):
    write("slow_to_import.py", "import time\ntime.sleep(1)\nX = 1")
    monkeypatch.syspath_prepend(".")
    results = run(study("importing", timeout=0.4))
    assert results.complete


@pytest.mark.slow
def test_a_suspended_run_times_nothing_out():
    write(
        "m.py",
        "import time\ndef f(d, rng):\n  open('in', 'w')\n  time.sleep(0.5)\n  return {'x': 1}",
    )
    file = write("study.yaml", json.dumps(toy(methods="m.py:f", timeout=2, replications=1)))
    with started([*SIMSTUDY, "run", file, "--workers=0", "--no-figures"]) as process:
        wait_for(Path("in").exists)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        for member in family:
            member.suspend()
        time.sleep(3)
        family[0].resume()
        time.sleep(0.2)
        for member in family[1:]:
            member.resume()
        assert process.wait(60) == 0


@pytest.mark.parametrize("typed", ["0", "-5s", "soon", "1:30", "5 weeks", "true", "inf"])
def test_a_faulty_timeout_is_refused(typed):
    text = f"timeout: {typed}\ngrid: {{source: normal, n_samples: 9, n_components: 2}}"
    with pytest.raises(simstudy.InputError, match="line 1: timeout: should be"):
        run(write("study.yaml", text))


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.slow
def test_a_stuck_fit_is_named_put_off_and_then_left_to_run(workers, monkeypatch, capsys):
    monkeypatch.setattr(stragglers, "STUCK_SECONDS", 1.0)
    monkeypatch.setattr(pace, "BATCH_SECONDS", 0.25)
    results = run(study("sticky", replications={"mcse": 9, "min": 12, "max": 12}), workers=workers)
    rows, printed = by_method(results), capsys.readouterr().out
    stuck = rows["sticky"]["id"][rows["first"]["x"] > 1]
    assert results.complete
    assert len(stuck) > 0
    for row_id in stuck:
        assert printed.count(f"Row {row_id} (sticky at n=3") == 2
    assert printed.rindex("It is put off") < printed.index("It is left to run")
    before_the_second_tries = Path("order").read_text().split("S")[: len(stuck) + 1]
    assert len("".join(before_the_second_tries)) == 12 - len(stuck)


@pytest.mark.slow
def test_a_fit_that_hangs_in_the_checks_only_puts_them_off(monkeypatch, capsys):
    monkeypatch.setattr(stragglers, "STUCK_SECONDS", 1.0)
    assert run(study("slow", replications=4)).complete
    assert "It is put off" in capsys.readouterr().out


def test_plan_ends_whatever_the_code_does(monkeypatch):
    monkeypatch.setattr(pilot, "LONGEST_STEP_SECONDS", 0.5)
    write(
        "m.py", "import os\ndef f(data, rng): os.abort() if len(data) == 3 else sum(range(10**15))"
    )
    notes = " ".join(simstudy.plan(toy(methods="m.py:f")).notes)
    assert "The pilot was stopped at n=6" in notes
    assert "the fit crashed with SIGABRT" in notes


def hanging_run(workers):
    file = write("study.yaml", json.dumps(study("family", replications=20)))
    return [*SIMSTUDY, "run", file, "--out=out", "--no-figures", f"--workers={workers}"]


def settled_family(pid):
    """A run's processes, once every runner that has work hangs."""
    wait_for(Path("hanging").exists)
    finished = None
    while finished != (finished := Path("finished").read_text()):
        time.sleep(1)
    return psutil.Process(pid).children(recursive=True)


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_stores_all_that_has_finished_while_a_fit_holds_the_gil(number, workers):
    with started(hanging_run(workers)) as process:
        family = settled_family(process.pid)
        os.killpg(process.pid, number)
        assert process.wait(60) == 130
        wait_for(lambda: all(map(is_gone, family)), 20)
    assert len(by_method(simstudy.load("out"))["family"]) == len(Path("finished").read_text()) > 0
    assert not said("Traceback")


@pytest.mark.slow
def test_a_signal_that_outlasts_the_wait_for_a_runner_does_not_make_it_endless():
    script = (
        "import signal, time; from simstudy.studyfile.loader import open_study;"
        "from simstudy.worker.process import RunnerProcess;"
        "runner = RunnerProcess(open_study('quick').program, has_fake_clock=False);"
        "time.sleep(1);"
        "signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.4));"
        "signal.setitimer(signal.ITIMER_REAL, 0.1, 0.5);"
        "[runner.receive(0.3) for _ in range(4)]; signal.alarm(0); runner.kill()"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=30).returncode == 0


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.slow
def test_nothing_outlives_a_killed_driver(kill, workers, tmp_path):
    (tmp_path / "scratch").mkdir()
    with started(hanging_run(workers), TMPDIR=str(tmp_path / "scratch")) as process:
        family = settled_family(process.pid)
        assert "sleep" in [member.name() for member in family]
        kill(process.pid, signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, family)), 20)
    assert not list(tmp_path.glob("scratch/simstudy-*"))


@pytest.mark.parametrize("nohup", [False, True])
@pytest.mark.slow
def test_a_closed_terminal_harms_nothing(nohup):
    file = write("study.yaml", json.dumps(toy(replications=200)))
    ours, theirs = pty.openpty()

    def take_terminal():
        os.login_tty(theirs)
        signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)

    command = [*SIMSTUDY, "run", file, "--out=out", "--no-figures", "--workers=0"]
    environment = os.environ | {"TOY_SECONDS": "0.01"}
    with subprocess.Popen(command, preexec_fn=take_terminal, env=environment) as process:
        os.close(theirs)
        before = wait_for(lambda: stored_rows("out"))
        os.close(ours)
        assert process.wait(60) == (0 if nohup else 130)
    assert stored_rows("out") >= (400 if nohup else before)
    assert Path("out/report.html").exists()


def test_replay_shows_where_a_fit_timed_out():
    rows = run(study("asleep", timeout=0.4)).replications.query("status == 'timed_out'")
    result = cli("replay", "out", rows["id"].iloc[0])
    assert "in asleep" in result.stdout
    assert "equals the stored row" in result.stdout
