import json
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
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
from simstudy.execution.slurm import worker_jobs
from simstudy.execution.slurm.cluster_file import read_cluster_file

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


def example(extra=""):
    text = (EXAMPLES / "slurm.yaml").read_text().replace("16", "2").replace("jobs: 4", "jobs: 1")
    return write("slurm.yaml", text + extra)


def driver(slurm, extra=""):
    study = write("study.yaml", json.dumps(toy(replications=300)))
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--cluster", example(extra)]
    return started([*slurm.inside, *command], TOY_SECONDS="0.03", HOME=str(Path.cwd()))


@pytest.mark.slow
def test_the_defaults_are_safe_and_a_signal_ends_the_jobs(slurm):
    with driver(slurm, "job_script_prologue: export TOY_SECONDS=0.3\n") as process:
        wait_for(lambda: stored_rows("out"))
        script = " ".join(slurm("scontrol", "write", "batch_script", slurm.jobs()[0], "-"))
        assert "#SBATCH -t 01:00:00" in script
        assert f"Job {slurm.jobs()[0]}, simstudy: 1 running" in slurm.simstudy("status", "out")[1]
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
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 130
    wait_for(lambda: not slurm.jobs(), 30)
    assert not keys.exists()


@pytest.mark.slow
def test_a_run_outlasts_preemptions_a_suspended_job_a_drained_partition_and_a_slow_squeue(slurm):
    write("bin/squeue", f'#!/bin/sh\nsleep 3\nexec {shutil.which("squeue")} "$@"').chmod(0o755)
    study = write("study.yaml", json.dumps(toy(replications=3000)))
    cluster = example("job_extra_directives: --array=0\n")
    write(
        cluster, cluster.read_text().replace("jobs: 1", "jobs: 2").replace("cores: 2", "cores: 1")
    )
    command = [*SIMSTUDY, "run", study, "--out=my out", "--no-figures", "--cluster", cluster]
    environment = {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}", "SQUEUE_STATES": "CD"}

    def wait_for_rows():
        before = stored_rows("my out")
        wait_for(lambda: stored_rows("my out") > before)

    def times_connected(job):
        logs = Path("my out/logs").glob(f"*-{slurm.field(job, 'JobID')}.err")
        return sum(log.read_text().count("Registered to") for log in logs)

    brake = write("brake", "")
    with started([*slurm.inside, *command], HOME=str(Path.cwd()), **environment) as process:
        wait_for_rows()
        first, second = wait_for(lambda: len(jobs := slurm.jobs("R")) == 2 and jobs)
        for job in (first, second, first):
            wait_for(lambda job=job: job in slurm.jobs("R") and times_connected(job))
            wait_for_rows()
            slurm.preempt(job)
        wait_for(lambda: second in slurm.jobs("R") and times_connected(second))
        slurm("scontrol", "suspend", second)
        time.sleep(worker_jobs.QUEUE_POLL_SECONDS + 5)
        assert set(slurm.jobs(named="simstudy")) == {first, second}
        assert not said("has ended")
        with slurm.drained():
            slurm("scancel", first)
            wait_for(lambda: said("refused a worker job, which is tried again"))
        brake.unlink()
        assert process.wait(200) == 0
    wait_for(lambda: not slurm.jobs(), 30)
    assert said(f"Job {first.partition('_')[0]} has ended; submitting another.")
    assert simstudy.load("my out").complete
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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: slurm", "kind: slrum", "line 2: unknown kind 'slrum'; did you mean 'slurm'"),
        ("walltime", "wall_time", "line 6: unknown option 'wall_time'; did you mean 'walltime'"),
        ("memory: 2 GB", "memory: 2 GG", "line 5: .*'GG'"),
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
            "kind: slurm\nwalltime: 12:00:00\nqueue: 010",
            [
                "#SBATCH --cpus-per-task=4",
                "#SBATCH --mem=2G",
                "#SBATCH -t 12:00:00",
                "#SBATCH -p 010",
            ],
            [],
        ),
        (
            "kind: pbs\nwalltime: 12:00:00",
            ["#PBS -l select=1:ncpus=4:mem=2048MB", "#PBS -l walltime=12:00:00"],
            [],
        ),
        ("kind: moab", ["#PBS -l nodes=1:ppn=4,mem=2048mb"], ["select"]),
        (
            "kind: oar\nwalltime: 12:00:00\nmemory_per_core_property_name: memcore",
            ["#OAR -l /nodes=1/core=4,walltime=12:00:00", "#OAR -p memcore>=512"],
            [],
        ),
        (
            "kind: htcondor\ndisk: 1 GB\njob_extra_directives: {+MaxRuntime: 3600}",
            ["+MaxRuntime = 3600", "MY.DaskWorkerCores = 4"],
            [],
        ),
    ],
)
def test_each_systems_jobs_ask_in_its_own_way(text, present, absent):
    file = read_cluster_file(write("jobs.yaml", f"cores: 4\nmemory: 2 GiB\n{text}\n"))
    script = file.cluster_class.job_cls("tls://127.0.0.1:1", name="w", **file.options).job_script()
    assert set(present) <= set(script.splitlines())
    assert not any(word in script for word in absent)
