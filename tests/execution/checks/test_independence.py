"""Code that would give wrong numbers is refused, and sound code never is."""

from pathlib import Path

import pytest
from scipy import stats
from support import assert_same_rows, run, stored_rows, write

import simstudy
from simstudy import InputError
from simstudy.execution import stragglers

BASE = """
import functools, itertools, os, random, time
import numpy as np

def generate(rng, n): return rng.normal(size=n)
def method(data, rng): return {"x": data.mean()}
"""


def study(code, **changes):
    write("m.py", BASE + code)
    names = {"experiment": "m.py:generate", "methods": "m.py:method"}
    return names | {"grid": {"n": [20, 30]}, "replications": 6} | changes


STATEFUL = {
    "a generator inside an object": (
        "class E: rng = np.random.default_rng(7)\ndef generate(rng, n): return E.rng.random(n)",
        "generate",
    ),
    "a generator as a default": (
        "def method(data, rng, *, g=[random.Random(1)]): return {'x': g[0].random()}",
        "method",
    ),
    "a generator behind a coarse metric": (
        "G = [np.random.default_rng()]\ndef generate(rng, n): return G[0].random(n)\n"
        "def method(data, rng): return {'x': data.mean() < 2}",
        "generate",
    ),
    "a cached design": (
        "R = np.random.default_rng(1)\ndesign = functools.cache(lambda n: R.random(n))\n"
        "def generate(rng, n): return design(n) + rng.random(n)",
        "generate",
    ),
    "a cache that forgets a factor": (
        "C = {}\ndef generate(rng, n): return rng.random(n) + C.setdefault('truth', n)",
        "generate",
    ),
    "a counter as a seed": (
        "N = itertools.count()\n"
        "def generate(rng, n): return np.random.default_rng(next(N)).random(n)",
        "generate",
    ),
    "a warm start": (
        "S = [0]\ndef method(data, rng): S[0] = (S[0] + data.mean()) / 2; return {'x': S[0]}",
        "method",
    ),
    "a shuffled global array": (
        "X = np.arange(50.0)\ndef generate(rng, n): rng.shuffle(X); return X[:n]",
        "generate",
    ),
    "state beside a timing": (
        "L = []\ndef method(data, rng): L.append(1); return {'t': time.time(), 'x': len(L)}",
        "method",
    ),
}


@pytest.mark.parametrize("case", STATEFUL)
def test_state_between_replications_is_refused_before_any_row_is_stored(case):
    code, culprit = STATEFUL[case]
    with pytest.raises(InputError, match=rf"^m.py:{culprit} carries state.*`rng`.*`setup`"):
        run(study(code))
    assert stored_rows("out") == 0


@pytest.mark.slow
def test_state_is_refused_on_workers_too():
    with pytest.raises(InputError, match="carries state"):
        run(study(STATEFUL["a cached design"][0]), workers=2)


def test_a_metric_with_state_is_named():
    code = "L = []\ndef method(d, rng): return d[0]\ndef score(e, t): L.append(e); return sum(L)"
    with pytest.raises(InputError, match=r"m\.py:score carries state"):
        run(study(code, metrics="m.py:score"))


@pytest.mark.slow
def test_slow_code_is_checked_afterwards_and_its_rows_are_then_left_out(monkeypatch):
    code = "L = []\ndef method(d, rng): L.append(time.sleep(0.6)); return {'x': len(L)}"
    monkeypatch.setattr(stragglers, "STUCK_SECONDS", 1.0)
    with pytest.raises(InputError, match="carries state"):
        run(study(code, grid={"n": 3}, replications=2))
    assert stored_rows("out") == 0
    assert "Partial results: 0 of 2" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("culprit", "body"),
    [
        ("generate", "np.random.seed(42); return np.random.normal(size=n)"),
        ("generate", "random.seed(42); return np.array([random.random()])"),
        ("generate", "rng = np.random.default_rng(42); return rng.normal(size=n)"),
        ("generate", "return np.random.RandomState(n).normal(size=n)"),
        ("generate", "return np.random.RandomState(0).permutation(n)"),
        ("generate", "return np.array([random.Random(1).random()])"),
        ("method", "np.random.seed(1); return {'x': np.random.random() < 0.5}"),
    ],
)
def test_a_seed_that_makes_every_replication_the_same_is_refused(culprit, body):
    signature = "generate(rng, n)" if culprit == "generate" else "method(data, rng)"
    code = f"def generate(rng, n): return np.ones(n)\ndef {signature}: {body}"
    with pytest.raises(InputError, match=rf"^m.py:{culprit} sets a seed of its own"):
        run(study(code, replications={"mcse": 0.001}))


SOUND = """
import logging, numba, pandas as pd, tempfile
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso

logging.basicConfig(filename="fits.log")
MODEL = Lasso(0.1)
DESIGN = np.random.default_rng().normal(size=3)

@functools.cache
def critical(n): return stats.t(n - 1).ppf(0.975)

@numba.njit
def compiled(x): return x.sum() + np.random.random() + random.random()

def forest(d, rng): return {"x": RandomForestRegressor(3).fit(d[:, None], d).predict([[0]])[0]}
def seeded(d, rng): return {"x": KMeans(2, random_state=0).fit(d[:, None]).inertia_}
def refitted(d, rng): return {"x": MODEL.fit(d[:, None], d).coef_[0]}
def booted(d, rng): return {"x": stats.bootstrap((d,), np.mean, n_resamples=50).standard_error}
def sampled(d, rng): return {"x": pd.Series(d).sample(5).mean()}
def cached(d, rng): return {"x": d[0] * critical(len(d))}
def jitted(d, rng): return {"x": compiled(d)}
def logged(d, rng): return logging.warning("fit") or {"x": d[0]}
def designed(d, rng): return {"x": DESIGN[0]}
def sobol(d, rng): return {"x": stats.qmc.Sobol(1).random()[0, 0] + stats.Normal().sample()}

def unseeded(d, rng):
    with tempfile.TemporaryFile():
        made = np.random.default_rng(), np.random.RandomState(), random.Random()
        return {"x": sum(generator.random() for generator in made)}

def reseeded(d, rng):
    np.random.seed(), random.seed()
    return {"x": np.random.random() + random.random()}

def timed(d, rng):
    started = time.perf_counter()
    time.sleep(0.02 * (critical.cache_info().currsize < 1))
    critical(5)
    elapsed = time.perf_counter() - started
    return {"x": d[0], "exact": elapsed, "rounded": round(elapsed, 1), "slow": elapsed > 0.01}
"""
SOUND_METHODS = [line[4:].partition("(")[0] for line in SOUND.splitlines() if "(d, rng)" in line]


@pytest.mark.parametrize("workers", [pytest.param(w, marks=pytest.mark.slow) for w in (0, 2)])
def test_sound_code_is_accepted_and_repeats_itself(workers):
    sound = study(SOUND, methods=[f"m.py:{name}" for name in reversed(SOUND_METHODS)])
    run(sound, replications=3, workers=workers)
    topped, fresh = run(sound, workers=workers), run(sound, "fresh")
    assert topped.complete
    assert set(topped.replications["run"]) == {1, 2}
    assert topped.replications["x"].equals(fresh.replications["x"])
    distinct = topped.replications.groupby("method")["x"].nunique()
    assert distinct.drop("designed").eq(12).all()
    assert distinct["designed"] == 1
    (remark,) = (line for line in topped.remarks if "differently each time" in line)
    assert "exact of timed" in remark
    assert "x of" not in remark


def test_a_value_that_cannot_repeat_is_allowed_and_named():
    timed = study("def method(d, rng): return {'x': d[0], 'now': time.time(), 'id': os.getpid()}")
    run(timed, replications=3)
    results = run(timed)
    assert set(results.replications["run"]) == {1, 2}
    assert "cannot repeat them: id of method, now of method." in Path("out/report.html").read_text()
    assert simstudy.replay("out", results.replications["id"][0]).equals_stored


@pytest.mark.parametrize(
    "code",
    [
        "def generate(rng, n): return np.arange(n)",
        "def generate(rng, n): return np.zeros(n)\n"
        "def method(data, rng): return {'x': np.random.default_rng().random() < 1e-9}",
        "def generate(rng, n, replication): np.random.seed(replication); return np.random.rand(n)",
        "def generate(rng, n): return np.frombuffer(os.urandom(n), 'u1')",
    ],
)
@pytest.mark.slow
def test_these_are_no_resets(code):
    assert run(study(code)).complete


@pytest.mark.slow
def test_unseeded_generators_follow_the_studys_seed():
    unseeded = study(
        "X = np.random.default_rng().normal(size=5)\ndef generate(rng, n): return X\n"
        "def method(d, rng): return {'design': d[0], 'own': np.random.default_rng().random()}"
    )
    run(unseeded, replications=3)
    results, other = run(unseeded), run(unseeded, "other", seed=1).replications
    assert_same_rows(results, run(unseeded, "fresh"))
    rows = results.replications
    assert (rows["design"].nunique(), rows["own"].nunique()) == (1, 12)
    assert set(rows["design"]).isdisjoint(other["design"])
    assert set(rows["own"]).isdisjoint(other["own"])


def test_forked_children_do_not_share_a_seed():
    code = (
        "import multiprocessing\n"
        "def draw(queue): queue.put(np.random.default_rng().random())\n"
        "def method(data, rng):\n"
        "    queue = multiprocessing.Queue()\n"
        "    for _ in range(2): multiprocessing.Process(target=draw, args=[queue]).start()\n"
        "    return {'x': queue.get() != queue.get()}"
    )
    assert run(study(code, replications=1)).summary["mean"].eq(1).all()


@pytest.mark.skipif(not hasattr(stats, "Normal"), reason="it is new in SciPy 1.15")
def test_scipys_normal_survives_our_copies():
    population = stats.Normal(mu=50, sigma=10)

    def generate(rng):
        return simstudy.Sample((population.sample(400, rng=rng), population), {"of": population})

    def error(estimate, truth):
        return abs(estimate[0] - 50) + abs(estimate[1] - 50) + abs(truth["of"].mean() - 50)

    study = {"experiment": generate, "methods": lambda d, rng: (d[0].mean(), d[1].mean())}
    assert run(study | {"metrics": error}, replications=5).replications["error"].max() < 2.5
