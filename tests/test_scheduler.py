"""Someone else's Dask: a scheduler and workers started as separate commands."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from support import SIMSTUDY, assert_same_rows, cli, ica, run, started, toy, wait_for, write
from threadpoolctl import threadpool_info

import simstudy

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


def said(text):
    return text in Path("log.txt").read_text()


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


def test_a_mistyped_scheduler_is_bad_input():
    with pytest.raises(simstudy.InputError, match="there is no scheduler file"):
        run(toy(), scheduler="schedular.json")
    assert not Path("out").exists()
