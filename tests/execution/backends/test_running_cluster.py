"""Someone else's Dask: a scheduler and workers started as separate commands."""

import json
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from support import SIMSTUDY, assert_same_rows, cli, ica, run, said, started, toy, wait_for, write
from threadpoolctl import threadpool_info

import simstudy

pytestmark = pytest.mark.slow

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]


@pytest.fixture
def scheduler(tmp_path):
    file = tmp_path / "scheduler.json"
    command = [*DASK, "scheduler", *LOOPBACK, "--port=0", f"--scheduler-file={file}"]
    with started(command, "scheduler.log"):
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield file


@contextmanager
def worker(scheduler, name, *options, **environment):
    Path(name).mkdir()
    command = [*DASK, "worker", *LOOPBACK, f"--scheduler-file={scheduler}", "--nthreads=3"]
    with started([*command, "--no-nanny", *options], f"{name}.log", name, **environment) as process:
        yield process


def process_state(client):
    def state():
        blas = [lib["num_threads"] for lib in threadpool_info() if "numpy" in lib["filepath"]]
        return blas, np.random.get_state()[1].tolist(), "helper" in sys.modules

    return client.run(state)


def test_threaded_workers_that_cannot_see_the_study_give_the_same_rows(scheduler):
    # The pause lets the threads interleave, if they are allowed to.
    write(
        "code/helper.py",
        "import time, numpy as np\n"
        "def draw(size): return time.sleep(0.002) or np.random.laplace(size=size)",
    )
    write("code/mine.py", "import helper\ndef legacy(rng, size): return helper.draw(size)")
    write("code/data.csv", "x\n1\n2\n9\n")
    sources = ["mine.py:legacy", "csv(file=data.csv)", "exponential"]
    study = write("code/study.yaml", json.dumps(ica(grid={"source": sources}, replications=100)))
    expected = run(study, "here")
    assert expected.replications["c_max"].nunique() == 300
    with (
        worker(scheduler, "one"),
        worker(scheduler, "two"),
        Client(scheduler_file=scheduler, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        before = process_state(client)
        assert_same_rows(run(study, "by-client", client=client), expected)
        assert_same_rows(run(study, "by-file", scheduler=scheduler), expected)
        assert process_state(client) == before
        assert not any(client.run(lambda: len(psutil.Process().children())).values())
        wait_for(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )


def test_workers_may_join_and_leave_and_one_with_other_versions_is_refused(scheduler):
    study = write("study.yaml", json.dumps(toy(replications=300)))
    old_numpy = [
        "--preload",
        "import numpy, scipy.linalg, numba, pandas; numpy.__version__ = '2.0.99'",
    ]
    address = json.loads(scheduler.read_text())["address"]
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--scheduler", address]
    with started(command) as driver:
        wait_for(lambda: said(f"Waiting for a usable worker to join the scheduler at {address}"))
        with worker(scheduler, "first", TOY_SECONDS="0.2"):
            wait_for(lambda: Path("out/store/parts").exists())
        with worker(scheduler, "late", *old_numpy):
            wait_for(lambda: said("has numpy 2.0.99 (here 2."))
            refused = cli("run", study, "--out=none", "--scheduler", address)
            assert (refused.exit_code, "no worker can be used" in refused.stderr) == (2, True)
            with worker(scheduler, "last"):
                assert driver.wait(200) == 0
    assert_same_rows(simstudy.load("out"), run(study, "here"))


def test_a_worker_without_simstudy_is_refused_and_unharmed(scheduler):
    hidden = ["--preload", "import sys; sys.modules['simstudy'] = None"]
    with (
        worker(scheduler, "bare", *hidden) as bare,
        Client(scheduler_file=scheduler, set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        with pytest.raises(simstudy.InputError, match="cannot load simstudy"):
            run(toy(), client=client)
        with worker(scheduler, "sound"):
            client.wait_for_workers(2)
            assert run(toy(replications=500), client=client).complete
        assert bare.poll() is None


MEETING = """
import os, pathlib, time

def meet(data, rng):
    if not os.path.exists("out/provenance.json"):  # The checks come first.
        return {"worker": 0}
    pathlib.Path(f"began-{os.getppid()}").touch()
    while len(list(pathlib.Path().glob("began-*"))) < 2:
        time.sleep(0.1)
    return {"worker": os.getppid()}
"""


def test_a_late_worker_gets_one_of_two_long_replications(scheduler):
    write("m.py", MEETING)
    study = write("study.yaml", json.dumps(toy(methods="m.py:meet", grid={"n": 3}, replications=2)))
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--scheduler", scheduler]
    with worker(scheduler, "early", "--nthreads=1") as early, started(command) as driver:
        wait_for(lambda: list(Path().glob("began-*")))
        time.sleep(6)  # By now the second replication waits at the early worker.
        with worker(scheduler, "late", "--nthreads=1") as late:
            assert driver.wait(45) == 0
    assert set(simstudy.load("out").replications["worker"]) == {early.pid, late.pid}


def test_a_killed_driver_leaves_no_fit_running_on_the_cluster(scheduler):
    write("m.py", MEETING)
    study = write("study.yaml", json.dumps(toy(methods="m.py:meet")))
    with worker(scheduler, "only", "--nthreads=1") as only:
        with started([*SIMSTUDY, "run", study, "--out=out", "--scheduler", scheduler]):
            wait_for(lambda: list(Path().glob("began-*")))
        wait_for(lambda: not psutil.Process(only.pid).children(), 30)


def test_an_adaptive_cluster_grows_from_no_workers(monkeypatch):
    monkeypatch.setenv("TOY_SECONDS", "0.02")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        adaptive = cluster.adapt(minimum=0, maximum=2)
        assert run(toy(replications=600), client=client).complete
        assert {"status": "up", "n": 2} in [entry for _, entry in adaptive.log]


def test_a_mistyped_scheduler_is_bad_input():
    with pytest.raises(simstudy.InputError, match="there is no scheduler file"):
        run(toy(), scheduler="schedular.json")
    assert not Path("out").exists()


def test_a_worker_that_cannot_be_reached_is_named_and_its_work_goes_to_another(scheduler):
    study = write("study.yaml", json.dumps(toy(replications=200)))
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", "--scheduler", scheduler]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        contact = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        hidden = [*DASK, "worker", *LOOPBACK[1:], f"--scheduler-file={scheduler}", "--no-nanny"]
        hidden += ["--listen-address=tcp://127.0.0.1:0", f"--contact-address={contact}"]
        with started(hidden, "hidden.log"), started(command) as driver:
            wait_for(lambda: said(f"{contact} has joined, but cannot be reached"))
            with worker(scheduler, "sound"):
                assert driver.wait(100) == 0
    assert_same_rows(simstudy.load("out"), run(study, "here"))
