"""`submit`, `status` and `cancel`, on a real SLURM."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import (
    SIMSTUDY,
    TOY,
    assert_same_rows,
    cli,
    contents,
    run,
    started,
    stored_rows,
    toy,
    wait_for,
    write,
)

import simstudy

AWKWARD = "50%j of o'clock $HOME"
FAULTY = """
import os, time
def endless(data, rng, replication): return time.sleep(1e6 * (replication == 7)) or {"x": data[0]}
def flaky(data, rng, replication):
    if replication == 9:
        open("tries", "a").write(".")
        raise ValueError("no luck")
    return {"x": data[0]}
def counting(data, rng, seen=[]): return seen.append(1) or {"x": len(seen)}
"""


def files(study=None, **job):
    job = {"kind": "slurm", "jobs": 1, "cores": 1, "memory": "1 GB", "walltime": "10:00"} | job
    write("faulty.py", FAULTY)
    write("slurm.yaml", json.dumps(job))
    write("study.yaml", json.dumps(study or toy()))


def submit(slurm, *options, out="out", status=0):
    code, text = slurm.simstudy(
        "submit", "study.yaml", "--cluster=slurm.yaml", "--out", out, *options
    )
    assert code == status, text
    return text


def status_at_the_end(slurm, out="out"):
    wait_for(lambda: not slurm.jobs(), 300)
    return slurm.simstudy("status", out)[1]


def ours():
    """The processes of simstudy that work in this test's folder."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(Path.cwd()) and "simstudy." in str(process.cmdline()):
                yield process


@pytest.mark.slow
@pytest.mark.parametrize("replications", [1500, {"mcse": 0.0145, "min": 1200}], ids=str)
def test_a_study_survives_preemption_a_kill_and_the_time_limit(slurm, replications):
    files(toy(replications=replications), jobs=3, walltime="1:00")
    expected, brake = run("study.yaml", "here"), write("brake", "")
    submit(slurm, out=AWKWARD)
    write("toy.py", "raise ImportError('edited since')")
    Path("study.yaml").unlink()
    wait_for(lambda: len(simstudy.load(AWKWARD).replications["run"].unique()) == 3)
    assert {"slurmstepd" in [p.name() for p in each.parents()] for each in ours()} == {True}
    preempted, killed, _ = sorted(slurm.jobs("R"))
    slurm.preempt(preempted)
    slurm("scancel", "--full", "--signal=KILL", killed)
    wait_for(lambda: killed not in slurm.jobs())
    assert "Cut off in round 1: shard 2.\nThe end of" in slurm.simstudy("status", AWKWARD)[1]
    wait_for(lambda: slurm.jobs(named="round2"), 200)
    brake.unlink()
    assert "0 failed, 0 missing.\nThe submitted jobs have finished" in status_at_the_end(
        slurm, AWKWARD
    )
    (log,) = Path(AWKWARD).glob("logs/*round1-shard-3.log")
    assert "ending before its share is done" in log.read_text()
    assert_same_rows(simstudy.load(AWKWARD), expected)
    assert Path(AWKWARD, "summary.csv").read_bytes() == Path("here/summary.csv").read_bytes()
    assert "<img" in Path(AWKWARD, "report.html").read_text()
    assert isinstance(replications, int) or list(Path(AWKWARD).glob("logs/*round3*"))


@pytest.mark.slow
def test_a_replication_longer_than_the_wall_time_ends_the_chain(slurm):
    files(toy(methods="faulty.py:endless", grid={"n": 3}, replications=8), walltime="1:00")
    run("study.yaml", replications=7)
    submit(slurm, "--no-figures")
    text = status_at_the_end(slurm)
    assert "7 done, 0 failed, 1 missing" in text
    assert "round 1 added nothing: a replication is longer than the wall time" in text
    assert "replication 7) was stopped: the fit had taken" in text
    assert "Partial results" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_submitting_twice_adds_nothing_and_cancel_leaves_no_job(slurm):
    files(toy(replications=2000), jobs=4, cores=2, queue="low")
    write("brake", "")
    write("slurm.yaml", Path("slurm.yaml").read_text()[:-1] + ', "job_extra_directives": "-w n1"}')
    submit(slurm)
    jobs = set(slurm.jobs())
    assert "already in the queue" in submit(slurm)
    assert "simstudy cancel" in submit(slurm, "--seed=5", status=2)
    assert slurm.simstudy("run", "study.yaml", "--out=out")[0] == 2
    assert (set(slurm.jobs()), len(jobs)) == (jobs, 6)
    text = wait_for(lambda: "about" in (text := slurm.simstudy("status", "out")[1]) and text)
    assert "1 running" in text
    assert "2 pending (Dependency)" in text
    assert sum("worker.runner" in str(each.cmdline()) for each in ours()) == 2

    shutil.copytree("out/store/submission", "copy/store/submission")
    for name in ("simstudy.json", "store/outline.json"):
        shutil.copy(f"out/{name}", f"copy/{name}")
    assert "no submitted job" in slurm.simstudy("cancel", "copy")[1]
    assert slurm.simstudy("cancel", "out") == (0, "Jobs ended: 6.\n")
    assert not slurm.jobs()
    assert "were cancelled" in slurm.simstudy("status", "out")[1]
    assert not slurm.jobs()
    assert 0 < stored_rows("out") < 4000
    assert simstudy.load("out").n_failed == 0


@pytest.mark.slow
def test_the_chain_outlasts_a_killed_closing_job_and_retries_no_failure(slurm):
    files(toy(methods="faulty.py:flaky", grid={"n": 3}, replications=400), jobs=2)
    brake = write("brake", "")
    submit(slurm, "--no-figures")
    wait_for(lambda: stored_rows("out") > 40)
    with slurm.drained():
        slurm("scancel", *slurm.jobs("R"))
        wait_for(lambda: "cannot be submitted yet" in slurm.simstudy("status", "out")[1])
        brake.unlink()
        slurm("scancel", "--full", "--signal=KILL", *slurm.jobs("R"))
    text = status_at_the_end(slurm)
    assert "399 done, 1 failed, 0 missing.\n1 failed: flaky: ValueError: no luck" in text
    assert Path("tries").read_text() == "."


@pytest.mark.slow
def test_an_error_in_the_jobs_ends_the_chain_with_its_message(slurm):
    write("toy.py", TOY.replace("data.mean()}", "data.mean() + len(os.getenv('SHIFT', ''))}"))
    files(job_script_prologue="export SHIFT=yes")
    run("study.yaml")
    submit(slurm, "--no-figures")
    assert "stored rows no longer come out the same" in status_at_the_end(slurm)
    submit(slurm, "--no-figures", "--redo")
    assert "have finished" in status_at_the_end(slurm)
    assert simstudy.load("out").summary["mean"].min() > 2


@pytest.mark.slow
def test_the_jobs_share_the_check_of_a_kept_edit_and_redo_what_differs(slurm):
    files(toy(methods=["toy.py:mean", "toy.py:jittered"]), jobs=2)
    run("study.yaml")
    edited = TOY.replace("data.mean()}", "sum(data) / len(data)}")
    write("toy.py", edited.replace("by * rng", "(len(data) == 6) + by * rng"))
    submit(slurm, "--no-figures", "--keep")
    assert "have finished" in status_at_the_end(slurm)
    rows, fresh = simstudy.load("out").replications, run("study.yaml", "fresh").replications
    assert rows["estimate"].tolist() == pytest.approx(fresh["estimate"].tolist())
    assert rows["run"].eq(1).equals(rows["method"] == "mean")


@pytest.mark.slow
def test_status_shows_the_log_of_jobs_that_cannot_start(slurm):
    files(python="/no/such/python")
    submit(slurm)
    text = status_at_the_end(slurm)
    assert "No closing job is left" in text
    assert "/no/such/python: No such file" in text


@pytest.mark.slow
def test_functions_of_a_script_are_submitted_with_it(slurm):
    files()
    script = """
import simstudy
study = {"experiment": lambda rng, n: rng.normal(size=n), "grid": {"n": [2, 3]}}
study["methods"] = [lambda data, rng: {"x": data.sum()}]
simstudy.run(study, "here", where={"n": 3}, figures=False)
simstudy.submit(study, "out", cluster="slurm.yaml", where={"n": 3}, figures=False)
"""
    assert "Submitted" in slurm(sys.executable, write("script.py", script))
    assert "have finished" in status_at_the_end(slurm)
    assert_same_rows(simstudy.load("out"), simstudy.load("here"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "method", "status", "message"),
    [
        ({"queue": "nowhere"}, "toy.py:mean", 1, "invalid partition specified: nowhere"),
        ({"partition": "low"}, "toy.py:mean", 2, "write 'queue' for 'partition'"),
        ({"kind": "pbs"}, "toy.py:mean", 2, "needs SLURM"),
        ({}, "faulty.py:counting", 2, "faulty.py:counting"),
    ],
)
def test_a_faulty_study_or_cluster_file_is_refused_at_once(slurm, job, method, status, message):
    files(toy(methods=method), **job)
    assert message in submit(slurm, status=status)
    assert not slurm.jobs()


@pytest.mark.slow
def test_jobs_that_would_wait_for_ever_are_pointed_out(slurm):
    files(queue="short", walltime="2:00:00")
    assert "they never start" in submit(slurm)
    assert "they never start" in slurm.simstudy("status", "out")[1]


def test_without_slurm_nothing_is_written(monkeypatch):
    files()
    monkeypatch.setenv("PATH", "")
    result = cli("submit", "study.yaml", "--cluster=slurm.yaml", "--out=out")
    assert "there is no 'squeue' here" in result.stderr
    assert not Path("out").exists()


@pytest.mark.slow
def test_status_follows_a_local_run_and_writes_nothing():
    files(toy(replications=1000))
    write("brake", "")
    with started([*SIMSTUDY, "run", "study.yaml", "--out=out", "--workers=0"]) as process:
        wait_for(lambda: stored_rows("out") > 80)
        now = simstudy.status("out")
        assert (now.n_running, now.n_done + now.n_missing) == (1, 2000)
        # Each row sleeps for a tenth of a second, so that much is left at least.
        assert now.seconds_left > 0.09 * now.n_missing
        process.terminate()
        process.wait(60)
    before = contents("out")
    assert "No run is at work" in cli("status", "out").stdout
    assert "no submitted job" in cli("cancel", "out").stdout
    assert contents("out") == before
