"""Code that crashes, forks, prints and changes its process gives the same rows everywhere."""

import hashlib
import json
import os
import random
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from support import BACK_ENDS, SIMSTUDY, assert_same_rows, cli, run, toy, write

import simstudy
from simstudy.execution import progress
from simstudy.studyfile.loader import open_study
from simstudy.worker.process import OUTPUT_BYTES

CARELESS = """
import ctypes, io, multiprocessing, os, signal, sys, tempfile, warnings
import numpy as np

def generate(rng, n=4): return rng.normal(size=n)
def square(x): return x * x
def plain(data, rng): return {"x": sum(map(square, data))}

def over_a_set(data, rng):
    draws = {name: rng.normal() for name in {"ant", "bee", "cat", "dog", "eel", "fox"}}
    return {"x": draws["ant"], "hash": hash("ant") % 1000}

def pooled(data, rng):
    with multiprocessing.Pool(1) as pool:
        return {"x": sum(pool.map(square, data))}

def spawned(data, rng):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return {"x": sum(pool.map(square, data))}

def loky(data, rng):
    import joblib
    return {"x": sum(joblib.Parallel(2)(joblib.delayed(square)(x) for x in data))}

def forking(data, rng):
    if (child := os.fork()) == 0:
        sys.exit(7)
    return {"x": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}

def messy(data, rng):
    print("a remark"), print("a complaint", file=sys.stderr), os.system("echo from a shell")
    os.chdir(tempfile.gettempdir())
    warnings.simplefilter("error")
    np.seterr(all="raise")
    sys.stdout = io.StringIO()
    sys.stdout.close()
    return {"x": 1}

def after_the_mess(data, rng):
    print(np.ones(1) / 0)
    return {"x": os.path.exists("careless.py"), "threads": int(os.environ["OMP_NUM_THREADS"])}

def keyboard(data, rng): return {"x": float(input("How many? "))}
def exiting(data, rng): return os._exit(3) if data[0] > 0 else {"x": 1}
def segfault(data, rng): return ctypes.string_at(1) if data[0] > 0 else {"x": 1}
def aborting(data, rng): return os.abort() if data[0] > 0 else {"x": 1}
def killed(data, rng): return os.kill(os.getpid(), signal.SIGKILL) if data[0] > 0 else {"x": 1}
def first(data, rng): return {"x": data[0]}
"""
METHODS = [line[4:].partition("(")[0] for line in CARELESS.splitlines() if "(data, rng)" in line]


@pytest.fixture(scope="module", params=BACK_ENDS)
def careless(request, tmp_path_factory):
    """The rows of each method, the folder, and what the command printed."""
    with chdir(tmp_path_factory.mktemp("careless")):
        write("careless.py", CARELESS)
        methods = [f"careless.py:{name}" for name in METHODS]
        study = {"experiment": "careless.py:generate", "methods": methods, "replications": 3}
        command = ["run", write("s.yaml", json.dumps(study)), "--out=out", "--no-figures"]
        printed = cli(*command, "--workers", request.param).stdout
        rows = simstudy.load("out").replications.set_index("replication")
        return dict(list(rows.groupby("method"))), Path("out").absolute(), printed


@pytest.mark.parametrize("method", ["pooled", "spawned", "loky"])
def test_a_fit_may_start_processes(careless, method):
    rows, *_ = careless
    assert rows[method]["x"].tolist() == rows["plain"]["x"].tolist()


def test_a_forked_child_that_exits_does_just_that(careless):
    assert careless[0]["forking"]["x"].tolist() == [7] * 3


def test_the_hash_seed_is_that_of_dasks_workers_in_the_release(careless):
    command = [sys.executable, "-c", "print(hash('ant') % 1000)"]
    expected = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "6640"})
    assert careless[0]["over_a_set"]["hash"].tolist() == [int(expected)] * 3


def test_a_fit_leaves_no_mess_for_the_next(careless):
    rows = careless[0]["after_the_mess"]
    assert rows[["x", "threads"]].eq(1).all(axis=None)
    assert rows["message"].str.startswith("RuntimeWarning: divide by zero").all()


def test_what_is_printed_goes_to_a_log(careless):
    _, folder, printed = careless
    assert "prints goes to out/logs/output.log" in printed
    text = (folder / "logs" / "output.log").read_text()
    for line in ("a remark", "a complaint", "from a shell"):
        assert (text.count(line), printed.count(line)) == (3, 0)
    assert "in segfault" in text


def test_waiting_for_the_keyboard_is_a_failure(careless):
    assert careless[0]["keyboard"]["message"].str.startswith("keyboard: EOFError").all()


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("exiting", "ended its process with exit status 3"),
        ("segfault", "crashed with SIGSEGV"),
        ("aborting", "crashed with SIGABRT"),
        ("killed", "was killed by SIGKILL, as happens when memory runs out"),
    ],
)
def test_a_crash_is_one_failed_row_with_its_cause(careless, method, cause):
    rows, *_ = careless
    crashes = rows["first"]["x"] > 0
    assert 0 < crashes.sum() < len(crashes) == 3
    assert rows[method]["status"].tolist() == np.where(crashes, "failed", "ok").tolist()
    assert set(rows[method]["message"][crashes]) == {f"{method}: the fit {cause}"}


def test_replay_has_the_right_verdict_and_survives_a_crash(careless):
    rows, folder, _ = careless
    again = simstudy.replay(folder, rows["over_a_set"]["id"][1])
    assert again.equals_stored
    assert again.values["x"] == rows["over_a_set"]["x"][1]
    assert again.data.shape == (4,)
    result = cli("replay", folder, rows["segfault"].query("status == 'failed'")["id"].iloc[0])
    assert result.exit_code == 1
    assert "in segfault" in result.stdout
    assert "equals the stored row" in result.stdout


@pytest.mark.parametrize("workers", BACK_ENDS)
@pytest.mark.slow
def test_a_scenario_of_nothing_but_crashes_costs_no_other(workers):
    write("c.py", "import os\ndef m(data, rng): return os._exit(1) if len(data) == 6 else {'x': 1}")
    summary = run(toy(methods="c.py:m"), workers=workers).summary
    assert summary[["n_used", "n_failed"]].to_numpy().tolist() == [[10, 0], [0, 10]]


@pytest.mark.slow
def test_a_crash_while_drawing_or_scoring_is_named_as_such():
    write(
        "c.py",
        "import os\n"
        "def generate(rng, n): return os.abort() if n == 3 else n\n"
        "def fit(data, rng, by=1): return by\n"
        "def score(estimate, truth): return os.abort() if estimate == 2 else 0",
    )
    study = toy(experiment="c.py:generate", methods={"name": "c.py:fit", "by": [1, 2]})
    rows = run(study | {"metrics": "c.py:score"}, replications=1).replications
    assert rows["message"].tolist() == [
        *["generate: drawing the data crashed with SIGABRT"] * 2,
        "",
        "fit(by=2): scoring crashed with SIGABRT",
    ]


def test_a_crash_that_earlier_fits_brought_about_fails_no_row():
    write(
        "c.py",
        "import os\nLEAK = []\n"
        "def m(data, rng): return LEAK.append(1) or (os.abort() if len(LEAK) > 7 else {'x': 1})",
    )
    assert run(toy(methods="c.py:m")).complete


@pytest.mark.parametrize("workers", BACK_ENDS)
def test_what_a_file_sets_at_import_holds_for_every_fit_and_not_for_us(workers, monkeypatch):
    write(
        "code/strict.py",
        "import os, warnings, numpy as np\n"
        "warnings.simplefilter('error')\nnp.seterr(under='raise')\n"
        "os.chdir(os.path.dirname(__file__))\nos.environ['STRICT'] = '1'\n"
        "def warns(data, rng): warnings.warn('careful')\n"
        "def underflows(data, rng): np.array([1e-300]) ** 2\n"
        "def at_home(data, rng): return {'x': os.path.exists('strict.py')}\n",
    )
    monkeypatch.setattr("simstudy.execution.queue.MAX_BATCH_ROWS", 3)
    folder, methods = Path.cwd(), ("warns", "underflows", "at_home")
    results = run(toy(methods=[f"code/strict.py:{name}" for name in methods]), workers=workers)
    rows = dict(list(results.replications.groupby("method")))
    assert set(rows["warns"]["message"]) == {"warns: UserWarning: careful"}
    assert rows["underflows"]["message"].str.contains("FloatingPointError").all()
    assert set(rows["at_home"]["x"]) == {1}
    assert (Path.cwd(), np.geterr()["under"], os.getenv("STRICT")) == (folder, "ignore", None)
    assert Path("out/summary.csv").exists()
    assert simstudy.replay("out", rows["warns"]["id"].iloc[3]).errors


def test_a_warning_shown_once_is_kept_for_every_row():
    write(
        "w.py",
        "import warnings\nwarnings.simplefilter('default')\n"
        "def m(data, rng): return warnings.warn('careful') or {'x': 1}",
    )
    assert set(run(toy(methods="w.py:m")).replications["message"]) == {"UserWarning: careful"}


def test_a_scripts_function_can_be_sent_to_a_pool():
    scope = {"__name__": "__main__"}
    exec(CARELESS, scope)
    study = {"experiment": scope["generate"], "methods": [scope["plain"], scope["pooled"]]}
    assert run(study, replications=2).differences()["difference"].tolist() == [0]


def test_code_that_loads_here_but_not_in_a_runner_ends_the_run_with_its_traceback():
    write(
        "m.py", f"import os\nassert os.getpid() == {os.getpid()}, 'elsewhere'\nf = lambda d, rng: 1"
    )
    with pytest.raises(simstudy.RunError, match=r"(?s)loading the study's code.*elsewhere"):
        run(toy(methods="m.py:f"))


@pytest.mark.parametrize("workers", BACK_ENDS)
def test_no_row_depends_on_our_output_being_read(workers):
    write("m.py", "print('hello')\ndef f(data, rng): return print('.' * 9999) or {'x': data[0]}")
    study = write("study.yaml", json.dumps(toy(methods="m.py:f")))
    reading, writing = os.pipe()
    os.close(reading)
    command = [*SIMSTUDY, "run", study, "--out=out", "--no-figures", f"--workers={workers}"]
    status = subprocess.call(command, stdout=writing, stderr=writing)
    os.close(writing)
    assert status == 0
    assert_same_rows(simstudy.load("out"), run(study, "here"))


def test_the_log_is_bounded(monkeypatch):
    write("m.py", "def f(data, rng): return print('.' * 10**5, 'end') or {'x': 1}")
    monkeypatch.setattr(progress, "MAX_LOG_BYTES", 50_000)
    monkeypatch.setattr("simstudy.execution.queue.MAX_BATCH_ROWS", 1)
    assert run(toy(methods="m.py:f")).complete
    sizes = [path.stat().st_size for path in Path("out/logs").iterdir()]
    assert len(sizes) == 2
    assert max(sizes) < 50_100 + OUTPUT_BYTES
    assert Path("out/logs/output.log").read_text().endswith(". end\n")


def test_a_file_that_the_code_leaves_open_is_flushed():
    write("m.py", "LOG = open('mine.log', 'a')\ndef f(data, rng): return {'x': LOG.write('x')}")
    run(toy(methods="m.py:f"))
    assert len(Path("mine.log").read_text()) >= 20


RARE_USES = {
    "numpy": "np.random.random()",
    "random": "random.random()",
    "copy": "copy.deepcopy(np.random.random.__self__).random()",
    "state": "peek()",
    "fork": "multiprocessing.get_context('fork').Pool(1).apply(draw)",
}


@pytest.mark.parametrize("use", RARE_USES)
@pytest.mark.slow
def test_a_global_generator_that_is_rarely_used_is_seeded_as_in_the_release(use):
    write(
        "m.py",
        "import copy, multiprocessing, random, numpy as np\n"
        "def draw(): return np.random.random()\n"
        "def peek():\n"
        "    state = np.random.get_state(); value = draw(); np.random.set_state(state)\n"
        "    return value\n"
        f"def f(data, rng): return {{'x': {RARE_USES[use]} if data[0] > 2 else -1}}",
    )
    study = toy(methods="m.py:f", grid={"n": 3}, replications=300)
    rows, opened = run(study).replications.query("x >= 0"), open_study(study)
    assert rows["replication"].min() > 0
    for row in rows.itertuples():
        text = f"0 {opened.scenarios[0].key} {row.replication} {opened.program.methods[0].key} "
        if use == "random":
            generator = random.Random(int(hashlib.sha256(f"{text}random".encode()).hexdigest(), 16))
        else:
            words = np.frombuffer(hashlib.sha256(f"{text}numpy".encode()).digest(), "<u4")
            generator = np.random.RandomState(words)
        assert row.x == generator.random()
