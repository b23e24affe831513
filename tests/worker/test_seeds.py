"""A replication depends only on what it is."""

import hashlib
import json
import pickle
import subprocess

import numpy as np
import pytest
from scipy.stats import qmc
from support import SIMSTUDY, assert_same_rows, bits, ica, run, started, toy, write

import simstudy
from simstudy.execution import queue
from simstudy.studyfile.loader import open_study
from simstudy.worker.seeds import Streams

# 50 components are enough for BLAS to use its threads.
STUDY = ica(grid={"source": ["t(df=2)", "lognormal"], "n_samples": 2000, "n_components": [3, 50]})


def sha256(text):
    return hashlib.sha256(text.encode())


@pytest.mark.parametrize("seed", [0, 7, 2**40 + 3])
def test_keys_and_streams_are_as_documented(seed):
    """Restated from docs/results.md. A change here would move every stored result."""
    key = sha256('["toy.py:generate",{"n":3}]').hexdigest()[:32]
    words = [np.frombuffer(sha256(text).digest()[:16], "<u4").tolist() for text in (key, "data")]
    sequence = np.random.SeedSequence(seed, spawn_key=(*words[0], 2, *words[1]))
    expected = np.random.Generator(np.random.PCG64(sequence)).normal(0, 1, 3).mean()
    row = run(toy(grid={"n": 3, "sd": 1.0}, seed=seed)).replications.iloc[2]
    assert row["estimate"] == expected
    method = sha256('{"name":"toy.py:mean","params":{}}').hexdigest()[:32]
    assert row["id"] == sha256(f'["{key}","{method}"]').hexdigest()[:16] + "-2"


@pytest.mark.parametrize(
    "spelling",
    [
        {"source": {"name": "t", "df": 2.0}},
        {"source": {"name": "T", "df": 2, "label": "heavy"}},
        {"source": "t( df = 2e0 )", "n_samples": 2e2},
        {"source": "t(df=2)", "correlation": -0.0, "mixing": "uniform", "n_channels": 3},
    ],
)
def test_spelling_labels_and_defaults_leave_the_key_alone(spelling):
    keys = [open_study(ica(grid=g)).scenarios[0].key for g in (spelling, {"source": "t(df=2)"})]
    assert keys[0] == keys[1]


@pytest.mark.parametrize("seed", [0, 2**63 - 1])
def test_the_streams_are_numpys_in_every_respect(seed):
    streams = Streams(seed, "a scenario", "a purpose", [*range(700), *range(900, 9000, 100)])
    words = [np.frombuffer(sha256(t).digest()[:16], "<u4") for t in ("a scenario", "a purpose")]
    for replication in [*range(700), 5, 5, 850, *range(1000, 9000, 200), 2**31 - 1]:
        key = (*words[0].tolist(), replication, *words[1].tolist())
        theirs = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
        assert streams.generator(replication).random() == theirs.random()
    for use in (
        lambda rng: [child.random() for _ in range(2) for child in rng.spawn(2)],
        lambda rng: pickle.loads(pickle.dumps(rng)).spawn(1)[0].random(),
        lambda rng: np.random.default_rng(rng.bit_generator.seed_seq).random(),
        lambda rng: rng.bit_generator.seed_seq.generate_state(3).tolist(),
        lambda rng: qmc.Sobol(2, seed=rng).random(2).tolist(),
    ):
        prepared = Streams(seed, "a scenario", "a purpose", range(100)).generator(3)
        assert use(prepared) == use(np.random.default_rng(streams.sequence(3)))


@pytest.mark.parametrize(
    "draw",
    [
        "rng.random()",
        "(lambda: rng.random())()",
        "locals()['rng'].random()",
        "eval('rng').random()",
    ],
)
def test_a_method_gets_its_own_stream_however_it_reaches_it(draw):
    write("m.py", f"def f(data, rng): return {{'x': {draw}}}")
    study = toy(methods="m.py:f", grid={"n": 3})
    opened = open_study(study)
    streams = Streams(0, opened.scenarios[0].key, opened.program.methods[0].key)
    expected = [np.random.default_rng(streams.sequence(r)).random() for r in range(10)]
    assert run(study).replications["x"].tolist() == expected


def test_every_scenario_method_replication_and_seed_has_its_own_stream():
    study = toy(grid={"sd": [1e-30, 2e-30]}, methods={"name": "toy.py:jittered", "by": [1, -1]})
    draws = [run(study, seed=seed).replications["estimate"].abs() for seed in (0, 1, 2**32)]
    assert len(set(np.concatenate(draws))) == 3 * 2 * 2 * 10


@pytest.mark.parametrize(
    ("workers", "threads"),
    [(0, "2"), *(pytest.param(*pair, marks=pytest.mark.slow) for pair in [(1, "2"), (2, "4")])],
)
def test_workers_and_blas_threads_leave_the_bits_alone(workers, threads):
    write("study.yaml", json.dumps(STUDY))
    command = [*SIMSTUDY, "run", "study.yaml", "--out=other", "--no-figures", "--workers", workers]
    with started(command, OPENBLAS_NUM_THREADS=threads) as process:
        assert process.wait(200) == 0
    assert_same_rows(simstudy.load("other"), run(STUDY))


def test_the_batch_size_leaves_the_bits_alone(monkeypatch):
    whole = run(STUDY)
    monkeypatch.setattr(queue, "MAX_BATCH_ROWS", 1)
    assert_same_rows(run(STUDY, "single"), whole)


@pytest.mark.slow
def test_the_rest_of_the_grid_leaves_the_bits_alone():
    grid = {"n_components": [50, 4, 3], "n_samples": 2000, "source": ["lognormal", "t(df=2)"]}
    small, large = bits(run(STUDY)), bits(run(STUDY | {"grid": grid}, "large"))
    assert large.loc[small.index].equals(small)


@pytest.mark.slow
def test_a_rerun_gives_the_same_summary_file(tmp_path):
    write("study.yaml", json.dumps(STUDY))
    run(STUDY, "first")
    subprocess.run(
        [*SIMSTUDY, "run", "first/study/study.yaml", "--out=second", "--workers=0", "--no-figures"],
        check=True,
    )
    first, second = (tmp_path / out / "summary.csv" for out in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()
