"""An estimate is scored, and methods are paired, only on the data that they were fitted to."""

import json
import os
import random
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import sparse, stats
from support import DATA, assert_same_rows, cli, made_by_run, run, write

import simstudy
from simstudy import InputError
from simstudy.execution.checks.comparing import Checker
from simstudy.worker.digests import digest_of

CODE = """
import os, threading, time, numpy as np
from simstudy import Sample

def noise(): return int.from_bytes(os.urandom(6)) / 2**48
def repeating(rng): return Sample(x := rng.random(), x)
def drifting(rng): return Sample(x := noise(), x)
def sometimes(rng, replication): return drifting(rng) if replication == 5 else repeating(rng)
class Locked(float): __reduce_ex__ = None
def unreadable(rng): return Sample(Locked(x := rng.random()), x)

def first(data): return float(data)
def second(data): return float(data)
def slow(data): return time.sleep(0.05) or float(data)
def picky(data): return float(data) if data < 0.7 else 1 / 0
def crashing(data, replication): return os._exit(3) if replication == 2 else float(data)
def by_machine(rng): return Sample(x := rng.random() + float(os.environ["MACHINE"]), x)
def value(estimate, truth): return estimate
def error(estimate, truth): return estimate - truth

def design(): return np.array([noise()])
def fixed(setup): return Sample(setup[0], 0)
def constant(rng, sigma): return Sample(rng.normal(0, sigma), 0)
def reseeded(rng): return np.random.seed(42) or np.random.random(9)
def bootstrap(data, rng): return rng.choice(data, 9).mean()
"""


def study(generator, methods=("first",), metrics=("value",), **changes):
    write("m.py", CODE)
    named = {"methods": methods, "metrics": metrics}
    named = {key: [f"m.py:{name}" for name in names] for key, names in named.items()}
    return {"experiment": f"m.py:{generator}", "replications": 8} | named | changes


def assert_paired_and_scored_on_own_data(results):
    rows = results.replications
    assert len(rows) == rows["method"].nunique() * rows["replication"].nunique()
    assert rows.groupby("replication")["value"].nunique().max() == 1
    assert "error" not in rows or rows["error"].abs().max() == 0


@pytest.mark.parametrize(
    ("generator", "n_again"),
    [("drifting", 8), ("repeating", 0), ("sometimes", 1), ("unreadable", 8)],
)
@pytest.mark.slow
def test_only_replications_whose_data_differ_are_fitted_again(generator, n_again, capsys):
    run(study(generator))
    for methods, metrics in (
        (["first", "second"], ["value"]),
        (["first", "second"], ["value", "error"]),
    ):
        results = run(study(generator, methods, metrics))
        assert_paired_and_scored_on_own_data(results)
        assert (results.complete, len(results.replications)) == (True, 16)
        said = capsys.readouterr().out
        assert (f"Redoing {2 * n_again} because their data do not repeat" in said) == (n_again > 0)
        assert_same_rows(results, simstudy.load("out"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_data_that_do_not_repeat_stay_paired_through_any_history(seed):
    rng = random.Random(seed)
    for _ in range(5):
        methods = rng.sample(["first", "second", "slow", "picky"], rng.randint(1, 4))
        spec = study("drifting", methods, ["value", "error"][: rng.randint(1, 2)])
        spec |= {"replications": rng.choice([4, 9]), "keep_estimates": rng.random() < 0.7}
        for shard in rng.choice([[None], ["1/2", "2/2"]]):
            results = run(spec, shard=shard)
        assert len(results.replications) == len(methods) * spec["replications"]
        assert_paired_and_scored_on_own_data(results)


@pytest.mark.slow
def test_methods_on_both_sides_of_a_crash_see_the_same_data():
    results = run(study("drifting", ["first", "crashing", "second"]))
    assert_paired_and_scored_on_own_data(results)
    assert (results.n_failed, len(results.replications)) == (1, 24)


@pytest.mark.slow
def test_data_that_differ_on_another_cpu_are_paired_and_not_refused(monkeypatch, capsys):
    monkeypatch.setenv("MACHINE", "1")
    run(study("by_machine"))
    (path,) = Path("out/store/runs").iterdir()
    write(path, re.sub(r'"cpu": "[^"]*"', '"cpu": "another"', path.read_text()))
    monkeypatch.setenv("MACHINE", "2")
    assert len(made_by_run(run(study("by_machine"), replications=9), 1)) == 8
    assert "gives other data on this CPU" in capsys.readouterr().out
    assert "other data here" in str(simstudy.verify("out"))
    assert_paired_and_scored_on_own_data(run(study("by_machine", ["first", "second"])))


@pytest.mark.slow
def test_data_that_differ_between_workers_are_not_taken_for_state(monkeypatch):
    monkeypatch.setenv("MACHINE", "0")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        compute = Checker.in_order

        def on_a_machine_for_each_order(checker, spans, *arguments, **options):
            machine = str(spans[0].methods[0])
            client.run(lambda: os.environ.update(MACHINE=machine))
            return compute(checker, spans, *arguments, **options)

        monkeypatch.setattr(Checker, "in_order", on_a_machine_for_each_order)
        results = run(study("by_machine", ["first", "second"]), client=client)
        assert_paired_and_scored_on_own_data(results)
        with pytest.raises(InputError, match="gives another result each time"):
            run(study("fixed", setup="m.py:design"), "refused", client=client)


@pytest.mark.slow
def test_merged_rows_of_other_data_are_not_paired():
    run(study("drifting", ["first"]), "one")
    run(study("drifting", ["second"]), "other")
    wider = study("drifting", ["first", "second"])
    run(wider, "both", replications=1)
    assert len(simstudy.merge(["one", "other"], "both", figures=False).replications) <= 2
    assert_paired_and_scored_on_own_data(run(wider, "both"))


@pytest.mark.slow
def test_a_users_rows_of_format_2_are_reused_but_fitted_again_for_a_new_metric(capsys):
    file = Path(shutil.copytree(DATA / "format-2", "out"), "study", "study.yaml")
    write(file, file.read_text().replace("'mine.py:root'", "'mine.py:more'"))
    code = file.with_name("mine.py")
    write(code, code.read_text() + "def more(estimate, truth): return 1")
    assert len(made_by_run(run(file), 1)) == 0
    assert "Scoring" not in capsys.readouterr().out


def test_a_setup_that_does_not_repeat_is_refused():
    with pytest.raises(InputError, match=r"m\.py:design gives another result each time"):
        run(study("fixed", setup="m.py:design"))


def test_a_generator_that_resets_a_seed_is_refused_also_beside_a_random_method():
    with pytest.raises(InputError, match=r"m\.py:reseeded sets a seed of its own"):
        run(study("reseeded", ["bootstrap"]))


def test_data_that_never_vary_are_pointed_out():
    file = write("s.yaml", json.dumps(study("constant", grid={"sigma": [0, 1]})))
    result = cli("run", file, "--out=out", "--no-figures")
    assert result.exit_code == 0
    assert "Every replication has the same data at sigma=0, so" in result.stdout
    results = simstudy.load("out")
    assert "same data at (sigma=0)" in results.latex()
    assert "same data" not in results.latex(where={"sigma": 1})


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.array([[x, 2]]).T,
        lambda x: pd.DataFrame({"x": [x], "group": pd.Categorical(["a"])}),
        lambda x: {"rows": [x, None], "law": stats.norm(x)},
        lambda x: sparse.csr_array([[x]]),
        lambda x: type("Local", (), {"__init__": lambda self: setattr(self, "x", x)})(),
    ],
)
def test_equal_data_have_one_digest_and_other_data_or_truths_another(make):
    one = digest_of(make(1.0), 0)
    np.random.random()  # A frozen distribution holds the global generator.
    assert one == digest_of(make(1.0), 0)
    assert len({one, digest_of(make(np.nextafter(1, 2)), 0), digest_of(make(1.0), 1)}) == 3
    assert digest_of(lock := threading.Lock(), 0) != digest_of(lock, 0)


UNCOPYABLE = """
import numpy as np, pandas as pd, threading, warnings
from scipy import sparse
from scipy.sparse.linalg import splu
from simstudy import Sample

class Tagged(np.ndarray): pass

def generate(rng, kind):
    x, chain = rng.random(3), None
    for _ in range(600): chain = {"parent": chain}
    tagged, frame = x.view(Tagged).copy(), pd.DataFrame({"x": x})
    tagged.info = frame.info_ = threading.Lock()
    kinds = {"splu": splu(sparse.eye(3, format="csc")), "chain": chain, "keys": {1: 1}.keys(),
             "stream": (each for each in x.copy()), "tagged": tagged, "frame": frame}
    return Sample((x, kinds[kind]), kinds[kind] if kind == "splu" else 0)

def greedy(data, kind, turn):
    x, other = data
    total = sum(other) if kind == "stream" else sum(x)
    assert kind not in ("tagged", "frame") or (other.info if kind == "tagged" else other.info_)
    x[:] = 0
    return total, threading.Lock()

def total(estimate, truth): return estimate[0]
"""


def test_data_and_estimates_that_cannot_be_copied_run_and_stay_paired():
    write("m.py", UNCOPYABLE)
    grid = {"kind": ["splu", "chain", "keys", "stream", "tagged", "frame"]}
    spec = {"experiment": "m.py:generate", "methods": {"name": "m.py:greedy", "turn": [1, 2, 3]}}
    results = run(spec | {"grid": grid, "metrics": "m.py:total", "replications": 2})
    assert results.complete
    totals = results.replications.groupby(["kind", "replication"])["total"]
    assert (totals.nunique().eq(1).all(), totals.min().min() > 0) == (True, True)
