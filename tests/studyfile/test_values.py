"""A function gets the values that the study gives, with their types."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_rows, made_by_run, run, write

from simstudy import InputError
from simstudy.studyfile.loader import open_study

CODE = """
import numpy as np

def generate(rng, x{}): return x
def echo(data, rng): return {{"ran": 1}}
"""


def received(study):
    opened = open_study(study)
    with opened.program.code.active():
        return [opened.program.realise(scenario.factors)["x"] for scenario in opened.scenarios]


def study_file(typed, declared=""):
    write("m.py", CODE.format(declared))
    return write("s.yaml", f"experiment: m.py:generate\nmethods: m.py:echo\ngrid:\n  x: {typed}")


@pytest.mark.parametrize(
    ("typed", "declared", "expected"),
    [
        ("[1.0, 2, 0.5, 3., -0.0]", "", [1.0, 2, 0.5, 3.0, 0.0]),
        ("[1e3, 2.5e3, 3.0e3, 1e-3, 1e30]", "", [1000, 2500, 3000.0, 0.001, 1e30]),
        ("[0.0, 1.0]", "=0", [0.0, 1.0]),
        ("[1, 2.0]", "=0.5", [1.0, 2.0]),
        ("[1, 2.0]", ": float", [1.0, 2.0]),
        ("[1, 2.0]", ": int", [1, 2]),
        ("[1, 2.0]", ": int | float", [1, 2.0]),
        ("{from: 0, to: 1, step: 0.5}", "", [0.0, 0.5, 1.0]),
        ("{from: 1.0, to: 2}", "", [1.0, 2.0]),
        ("{from: 1e1, to: 30, step: 10}", "", [10, 20, 30]),
        ("[[1, 0, 0], [1.0, 2, 3]]", "", [[1, 0, 0], [1.0, 2, 3]]),
        ("[[[1, 2], [3, 4]], 5]", "", [[[1, 2], [3, 4]], 5]),
        ("[[1, 2], {from: 3, to: 4}]", "", [[1, 2], 3, 4]),
        ("[[1, 2], 3]", ": int", [1, 2, 3]),
        ("[[1, 2], [3]]", ": list[float]", [[1.0, 2.0], [3.0]]),
        ("[1, 2]", ": tuple[int, ...]", [(1, 2)]),
        ("[1.0, 2.0]", ": np.ndarray", [np.array([1.0, 2.0])]),
        ("{value: {a: 1.0}}", "", [{"a": 1.0}]),
        ("[{tuple: [1, 2]}, {array: [3], dtype: float32}]", "", [(1, 2), np.float32([3])]),
    ],
)
def test_a_value_arrives_as_written(typed, declared, expected):
    assert repr(received(study_file(typed, declared))) == repr(expected)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([(8, 4), (16, 8.0)], None),
        ([np.zeros(2), np.eye(2, dtype="int8"), np.array(["a"])], None),
        ([1e16, 1.5e16, 2.0, [(1,)]], None),
        (np.linspace(0, 1, 3), [0.0, 0.5, 1.0]),
        ((1, 2), [1, 2]),
        ({"value": (1, 2)}, [(1, 2)]),
    ],
)
def test_types_from_python_are_kept_also_in_the_folders_copy(given, expected):
    write("m.py", CODE.format(""))
    study = {"experiment": "m.py:generate", "methods": "m.py:echo", "grid": {"x": given}}
    copy = write("copy.yaml", open_study(study).text)
    assert repr(received(study)) == repr(received(copy)) == repr(expected or given)


def test_a_whole_float_fills_no_array_of_integers():
    write(
        "m.py",
        "import numpy as np\n"
        "def generate(rng, mu): y = np.full(200, mu); y[:] = mu + rng.random(200); return y\n"
        "def bias(data, rng, mu): return {'bias': data.mean() - mu - 0.5}",
    )
    text = "experiment: m.py:generate\nmethods: m.py:bias\ngrid: {mu: [0.5, 1.0]}"
    summary = run(write("s.yaml", text)).summary
    assert (summary["mean"].abs() < 4 * summary["mcse"]).all()


def test_a_methods_parameter_keeps_its_type_even_at_its_default():
    def network(data, rng, layers=(8, 4), rate=0):
        return {"tuple": type(layers) is tuple, "depth": len(layers), "float": type(rate) is float}

    methods = {"name": network, "layers": [(8, 4), (16, 8, 4)], "rate": 0.0}
    study = {"experiment": lambda rng: 0, "methods": methods, "replications": 1}
    assert run(study).summary["mean"].tolist() == [1, 2, 1, 1, 3, 1]


def test_another_type_has_the_same_stream_but_other_rows(capsys):
    code = "def generate(rng, x): return x\n"
    code += "def f(x, rng): return {'u': rng.random(), 'float': type(x) is float}"
    write("m.py", code)
    study = {"experiment": "m.py:generate", "methods": "m.py:f", "replications": 3}
    whole, real = (run(study | {"grid": {"x": [x, 5]}}) for x in (2, 2.0))
    assert "Redoing 3 because the type of x changed." in capsys.readouterr().out
    assert made_by_run(real, 2)["float"].tolist() == [1] * 3
    assert real.replications[["id", "u"]].equals(whole.replications[["id", "u"]])


@pytest.mark.parametrize("role", ["methods", "metrics"])
def test_a_default_that_hides_a_factor_is_refused_with_both_ways_out(role):
    write("m.py", "def generate(rng, mu): return 0\ndef f(*given, mu=0): return {'mu': mu}")
    study = {"experiment": "m.py:generate", "methods": {"name": "m.py:f", "mu": 0}}
    study |= {"grid": {"mu": [0, 5]}, "replications": 1}
    with pytest.raises(InputError, match=r"remove that default.*write \{name: m.py:f, mu: 0\}"):
        run(study | {role: "m.py:f"})
    assert run(study).summary["mean"].tolist() == [0, 0]


SETUP = """
import numpy as np

def design(rng, n=2): return rng.normal(size=n)

def generate(rng, setup, replication, n, effect=0):
    first = setup[0]
    setup[0] = 99
    return first, rng.normal() + effect, replication

def look(data, rng, setup, replication=-1):
    return dict(zip(("design", "y", "number"), data), size=len(setup), first=setup[0],
                again=replication, own=rng.random(), legacy=np.random.random())
"""


def designed(**changes):
    write("m.py", SETUP)
    names = {"experiment": "m.py:generate", "setup": "m.py:design", "methods": "m.py:look"}
    return names | {"grid": {"n": [3, 4], "effect": [0, 10]}, "replications": 5} | changes


def test_a_setup_is_fixed_for_each_scenario_and_functions_learn_their_replication():
    run(designed(replications=2))
    results = run(designed())
    rows = results.replications
    assert rows.groupby(["n", "effect"])["design"].nunique().eq(1).all()
    assert rows["design"].nunique() == 4
    assert rows["first"].equals(rows["design"])
    assert rows["size"].eq(rows["n"]).all()
    assert rows[["number", "again"]].eq(rows["replication"], axis=0).all(axis=None)
    assert_same_rows(results, run("out/study/study.yaml", "fresh"))


def test_common_random_numbers_share_every_stream_across_their_factors(capsys):
    run(designed())
    rows = run(designed(common_random_numbers="effect")).replications
    assert "Redoing 10 because the choice of common random" in capsys.readouterr().out
    low, high = (rows[rows["effect"] == level].reset_index() for level in (0, 10))
    assert low[["design", "own", "legacy"]].equals(high[["design", "own", "legacy"]])
    np.testing.assert_allclose(high["y"] - low["y"], 10)
    assert low["own"].nunique() == 10
    with pytest.raises(InputError, match="did you mean 'effect'"):
        run(designed(common_random_numbers=["efect"]))


def test_a_factor_called_replication_wins():
    rows = run(
        designed(grid={"n": 3, "replication": 7}, methods={"name": "m.py:look", "replication": 8})
    )
    assert rows.replications[["number", "again"]].drop_duplicates().to_numpy().tolist() == [[7, 8]]


def test_a_setup_that_fails_fails_its_scenarios_rows():
    results = run(designed(grid={"n": [-1, 3]}))
    assert results.n_failed == 5
    assert "design: ValueError: negative dimensions" in results.remarks[0]


@pytest.mark.slow
def test_a_data_file_and_a_reference_of_one_name_are_both_kept():
    write("data/t.csv", "x\n1\n2\n9\n")
    write("published/t.csv", "metric,mean,sd\nc_max,0.9,0.1\n")
    grid = {"source": "csv(file=data/t.csv)", "n_samples": 50, "n_components": 2}
    first = run({"grid": grid, "reference": "published/t.csv", "replications": 3})
    for folder in ("data", "published"):
        shutil.rmtree(folder)
    again = run(Path("out/study/study.yaml"), "again")
    assert_same_rows(again, first)
    assert again.verdict == first.verdict
    assert "1 reference means" in first.verdict
