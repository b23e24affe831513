import json
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from slurm import running_slurm
from support import (
    ROOT,
    SIMSTUDY,
    assert_same_rows,
    run,
    said,
    started,
    stored_rows,
    toy,
    wait_for,
    write,
)

import simstudy
from simstudy.engine.backends import worker_jobs
from simstudy.engine.backends.batch_system import read_cluster_file

EXAMPLES = ROOT / "examples" / "cluster"
KEYLESS_CLIENT = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
with socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=20) as plain:
    wrapped = context.wrap_socket(plain)
    try:
        greeting = wrapped.recv(1)
    except (ssl.SSLError, ConnectionError):
        greeting = b""
print("admitted" if greeting else "refused")
"""


@pytest.fixture(scope="module")
def slurm():
    with running_slurm() as cluster:
        yield cluster


def example(extra=""):
    text = (EXAMPLES / "slurm.yaml").read_text().replace("16", "2").replace("jobs: 4", "jobs: 1")
    return write("slurm.yaml", text + extra)


def driver(slurm, extra=""):
    study = write("study.yaml", json.dumps(toy(replications=300)))
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--cluster", example(extra)]
    return started([*slurm.inside, *command], TOY_SECONDS="0.03", HOME=str(Path.cwd()))


@pytest.mark.slow
def test_a_study_survives_a_cancelled_job_and_leaves_none_behind(slurm):
    with driver(slurm) as process:
        wait_for(lambda: stored_rows("out"))
        (job,) = slurm.jobs()
        slurm("scancel", job)
        assert process.wait(200) == 0
    wait_for(lambda: not slurm.jobs(), 30)
    assert f"Job {job} has ended; submitting another." in Path("log.txt").read_text()
    assert_same_rows(simstudy.load("out"), run("study.yaml", "here"))


@pytest.mark.slow
def test_the_defaults_are_safe_and_a_signal_ends_the_jobs(slurm):
    with driver(slurm, "job_script_prologue: export TOY_SECONDS=0.3\n") as process:
        wait_for(lambda: stored_rows("out"))
        script = " ".join(slurm("scontrol", "write", "batch_script", slurm.jobs()[0], "-"))
        assert "#SBATCH -t 01:00:00" in script
        port = re.search(r"tls://[\w.]+:(\d+)", script)[1]
        (keys,) = Path().glob(".simstudy-keys-*")
        assert [path.stat().st_mode & 0o077 for path in [keys, *keys.iterdir()]] == [0] * 3
        listeners = " ".join(slurm("ss", "--listening", "--tcp", "--numeric", "--processes"))
        ours = re.findall(r'(\S+):(\d+) \S+ users:\(\("(?!slurm)', listeners)
        assert {host for host, _ in ours} == {"127.0.0.1"}
        log = "".join(path.read_text() for path in Path("out/logs").glob("*.err"))
        workers = re.findall(r"Listening to: +tls://[\w.]+:(\d+)", log)
        assert len(workers) == 2
        for exposed in [port, *workers]:
            assert slurm(sys.executable, "-c", KEYLESS_CLIENT, exposed) == ["refused"]
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    wait_for(lambda: not slurm.jobs(), 30)
    assert not keys.exists()


@pytest.mark.slow
def test_a_study_outlasts_a_requeue_a_drained_partition_and_a_slow_squeue(slurm):
    write("bin/squeue", f'#!/bin/sh\nsleep 3\nexec {shutil.which("squeue")} "$@"').chmod(0o755)
    study = write("study.yaml", json.dumps(toy(replications=300)))
    cluster = example("job_extra_directives: --array=0\n")
    command = [*SIMSTUDY, "run", study, "--out=my out", "--no-figures", "--cluster", cluster]
    environment = {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}", "SQUEUE_STATES": "CD"}
    with started(
        [*slurm.inside, *command], TOY_SECONDS="0.1", HOME=str(Path.cwd()), **environment
    ) as process:
        wait_for(lambda: stored_rows("my out"))
        (job,) = slurm.jobs()
        slurm("scontrol", "requeue", job)
        wait_for(lambda: slurm.jobs("PD"))
        time.sleep(worker_jobs.QUEUE_POLL_SECONDS + 5)
        assert len(slurm.jobs()) == 1
        assert not said("has ended")
        try:
            slurm("scontrol", "update", "PartitionName=only", "State=DRAIN")
            slurm("scancel", "--me")
            wait_for(lambda: said("refused a worker job, which is tried again"))
        finally:
            slurm("scontrol", "update", "PartitionName=only", "State=UP")
        assert process.wait(200) == 0
    wait_for(lambda: not slurm.jobs(), 30)
    assert list(Path("my out/logs").glob("*.err"))
    assert_same_rows(simstudy.load("my out"), run(study, "here"))


def test_a_wrong_partition_ends_the_run_with_slurms_message(slurm):
    with driver(slurm, "queue: nowhere\n") as process:
        assert process.wait(100) == 1
    assert said("invalid partition specified: nowhere")
    assert not said("Traceback")


@pytest.mark.slow
def test_jobs_that_cannot_start_a_worker_end_the_run_with_their_log(slurm):
    with driver(slurm, "python: /no/such/python\n") as process:
        assert process.wait(200) == 1
    assert "/no/such/python: No such file" in Path("log.txt").read_text()


@pytest.mark.slow
def test_the_one_node_recipe_resubmits_itself_until_done(slurm, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("TOY_SECONDS", "0.03")
    study = write("study.yaml", json.dumps(toy(replications=300)))
    recipe = write("job.sbatch", (EXAMPLES / "one-node.sbatch").read_text().replace("=32", "=2"))
    (job,) = slurm("sbatch", "--parsable", recipe, study, "--out=out", "--no-figures")
    wait_for(lambda: stored_rows("out"))
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda: not slurm.jobs())
    assert set(simstudy.load("out").replications["run"]) == {1, 2}
    assert_same_rows(simstudy.load("out"), run(study, "here"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: slurm", "kind: slrum", "line 2: unknown kind 'slrum'; did you mean 'slurm'"),
        ("walltime", "wall_time", "line 6: unknown option 'wall_time'; did you mean 'walltime'"),
        ("memory: 2 GB", "", "'memory' is missing"),
    ],
)
def test_a_faulty_cluster_file_is_refused_before_any_work(old, new, message):
    write("slurm.yaml", example().read_text().replace(old, new))
    with pytest.raises(simstudy.InputError, match=message):
        simstudy.run(toy(), "out", cluster="slurm.yaml")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("text", "present", "absent"),
    [
        ("kind: sge", ["#$ -pe smp 4", "#$ -l mem_free=512M"], []),
        (
            "kind: sge\nresource_spec: h_vmem=1G\njob_extra_directives: -pe openmp 4",
            ["#$ -pe openmp 4", "#$ -l h_vmem=1G"],
            ["smp", "mem_free"],
        ),
        ("kind: lsf\nuse_stdin: true\nwalltime: 1-01:29:30", ["#BSUB -W 25:30", "#BSUB -n 4"], []),
        ("kind: lsf\nuse_stdin: true\nwalltime: 3:30", ["#BSUB -W 3:30"], []),
        (
            "kind: htcondor\ndisk: 1 GB\njob_extra_directives: {+MaxRuntime: 3600}",
            ["+MaxRuntime = 3600", "MY.DaskWorkerCores = 4"],
            [],
        ),
    ],
)
def test_other_systems_jobs_ask_in_their_own_way(text, present, absent):
    file = read_cluster_file(write("jobs.yaml", f"cores: 4\nmemory: 2 GiB\n{text}\n"))
    script = file.cluster_class.job_cls("tls://127.0.0.1:1", name="w", **file.options).job_script()
    assert set(present) <= set(script.splitlines())
    assert not any(word in script for word in absent)
