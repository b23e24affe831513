"""SLURM as other sites set it up: two clusters, limits, preemption by signal, other clients."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from slurm import running_site
from support import SIMSTUDY, assert_same_rows, run, started, stored_rows, toy, wait_for, write
from test_submit import files, status_at_the_end, submit

import simstudy

pytestmark = pytest.mark.slow
FINISHED = "0 failed, 0 missing.\nThe submitted jobs have finished"


@pytest.fixture(scope="module")
def _site():
    with running_site() as clusters:
        yield clusters


@pytest.fixture
def site(_site):
    yield _site
    for cluster in _site:
        cluster.clear()


@contextmanager
def most_submitted(slurm, limit):
    def set_limit(value):
        slurm("sacctmgr", "--immediate", "modify", "user", "root", "set", f"MaxSubmitJobs={value}")

    set_limit(limit)
    wait_for(lambda: f"MaxSubmitJobs={limit}(0)" in slurm("scontrol", "show", "assoc_mgr"))
    try:
        yield
    finally:
        set_limit(-1)


def test_submitted_jobs_are_followed_cancelled_and_continued_on_another_cluster(site):
    home, far = site
    files(toy(replications=600), jobs=2, job_extra_directives="--clusters=far")
    brake = write("brake", "")
    submit(home, "--no-figures")
    wait_for(lambda: stored_rows("out"))
    assert (len(far.jobs()), home.jobs()) == (4, [])
    text = home.simstudy("status", "out")[1]
    assert "2 pending (Dependency)" in text
    assert "Submit the study again" not in text
    assert "already in the queue" in submit(home, "--no-figures")
    assert home.simstudy("cancel", "out") == (0, "Jobs ended: 4.\n")
    assert not far.jobs()

    submit(home, "--no-figures")
    far("scancel", *wait_for(lambda: len(jobs := far.jobs("R")) == 2 and jobs))
    wait_for(lambda: far.jobs(named="round2"))
    brake.unlink()
    wait_for(lambda: not far.jobs(), 200)
    assert FINISHED in home.simstudy("status", "out")[1]
    assert_same_rows(simstudy.load("out"), run("study.yaml", "here"))


def test_worker_jobs_on_another_cluster_are_kept_and_ended_and_no_namesake_is(site):
    home, far = site
    files(toy(replications=1500), job_extra_directives="--clusters=far")
    brake = write("brake", "")
    command = [*SIMSTUDY, "run", "study.yaml", "--out=out", "--no-figures", "--cluster=slurm.yaml"]
    with started([*home.inside, *command], HOME=str(Path.cwd())) as process:
        (job,) = wait_for(lambda: far.jobs())
        while int(max(home.jobs(), key=int, default=0)) < int(job):
            home("sbatch", "--hold", "--wrap=true")
        wait_for(lambda: stored_rows("out") > 150)
        assert f"Job {job}, simstudy: 1 running" in home.simstudy("status", "out")[1]
        bystanders = home.jobs()
        brake.unlink()
        assert process.wait(200) == 0
    assert "has ended" not in Path("log.txt").read_text()
    wait_for(lambda: not far.jobs(), 30)
    assert home.jobs() == bystanders


def test_a_limit_that_admits_the_first_round_admits_the_later_ones(site):
    home, _ = site
    files(toy(replications=600), jobs=2)
    brake = write("brake", "")
    with most_submitted(home, 4):
        submit(home, "--no-figures")
        assert not home("sbatch", "--hold", "--wrap=true")
        for number in (1, 2):
            before = stored_rows("out")
            wait_for(lambda before=before: stored_rows("out") > before)
            home("scancel", *home.jobs(named=f"round{number}-shard"))
            wait_for(lambda number=number: home.jobs(named=f"round{number + 1}-closing"))
        # The closing job had no room for its spare, and queues that itself.
        assert len(home.jobs(named="round3-closing")) == 1
        wait_for(lambda: len(home.jobs(named="round3-closing")) == 2 or brake.unlink(True))
        assert FINISHED in status_at_the_end(home)
    assert "cannot be submitted" not in "".join(map(Path.read_text, Path("out/logs").iterdir()))


@pytest.mark.parametrize(("queue", "walltime"), [("low", "10:00"), ("graceful", "1:00")])
def test_a_preemption_with_the_time_limits_signal_is_not_taken_for_that_limit(
    site, queue, walltime
):
    home, _ = site
    study = toy(methods="waiting.py:method", grid={"n": 3}, replications=2)
    files(study, queue=queue, walltime=walltime)
    write(
        "waiting.py",
        "import os, time\ndef method(data, rng):\n"
        "    while 'SLURM_JOB_ID' in os.environ and not os.path.exists('go'):\n"
        "        open('waiting', 'w').close(), time.sleep(0.1)\n"
        "    return {'x': data[0]}",
    )
    submit(home, "--no-figures")
    wait_for(Path("waiting").exists)
    (job,) = home.jobs("R")
    options = ["--partition=high", f"--nodelist={home.field(job, 'NodeList')}", "--exclusive"]
    home("sbatch", *options, "--output=/dev/null", "--wrap=true")
    wait_for(lambda: job not in home.jobs("R"))
    # Without this, SLURM's own requeuing would hide what the shard had said of its end.
    home("scancel", job)
    wait_for(lambda: home.jobs(named="round2") or not home.jobs())
    write("go", "")
    assert FINISHED in status_at_the_end(home)


OTHER_CLIENT = """#!/bin/sh
case " $* " in *" --me "*) echo "unrecognized option '--me'" >&2; exit 1;; esac
[ "$SLURM_SACK_SOCKET" = sack.socket ] || { echo "cannot connect to sack" >&2; exit 1; }
exec REAL "$@"
"""


def test_clients_that_lack_new_options_or_need_new_variables(slurm, monkeypatch):
    """Wrappers give the real commands these two traits of older and newer releases."""
    for name in ("sbatch", "squeue", "scancel"):
        write(f"bin/{name}", OTHER_CLIENT.replace("REAL", shutil.which(name))).chmod(0o755)
    monkeypatch.setenv("SLURM_SACK_SOCKET", "sack.socket")
    files()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
        submit(slurm, "--no-figures")
    assert FINISHED in status_at_the_end(slurm)
    logs = {path.name[-13:]: path.read_text() for path in Path("out/logs").glob("*closing*")}
    assert "Error" not in json.dumps(logs)
    assert list(logs) == ["closing-1.log"]
