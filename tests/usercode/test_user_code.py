import json
import random
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_same_rows, cli, ica, made_by_run, run, toy, write

import simstudy
from simstudy import InputError

SOURCE = """
import helper

def spiky(rng, size, share=0.1):
    return rng.laplace(size=size) + helper.SHIFT * (rng.random(size) < share)
"""


def redone(study, number):
    return set(made_by_run(run(study), number)["source"])


@pytest.mark.slow
def test_an_edit_recomputes_the_rows_that_use_the_file_and_no_others():
    write("mine.py", SOURCE)
    write("helper.py", "SHIFT = 3")
    write("other.py", "def flat(rng, size): return rng.random(size)")
    study = ica(grid={"source": ["exponential", "mine.py:spiky", "other.py:flat"]})
    first = run(study).replications
    write("mine.py", '"""Ours."""\n# A remark.\n\n' + SOURCE.replace("size=size", " size = size "))
    assert redone(study, 2) == set()
    write("helper.py", "SHIFT = 4")
    assert redone(study, 3) == {"spiky"}
    assert run(study).replications["c_max"].ne(first["c_max"]).sum() == 4
    write("other.py", "def flat(rng, size): return rng.random(size) ** 2")
    assert redone(study, 5) == {"flat"}


@pytest.mark.slow
def test_a_file_given_as_a_parameter_is_part_of_the_fingerprint():
    write("mine.py", "def read(rng, size, file): return rng.random(size) ** len(open(file).read())")
    study = ica(grid={"source": ["normal", {"name": "mine.py:read", "file": "data/power.txt"}]})
    write("data/power.txt", "xx")
    assert run(study).complete
    write("data/power.txt", "xxx")
    assert redone(study, 2) == {"read(file=power.txt)"}


@pytest.mark.slow
def test_moving_a_study_recomputes_nothing():
    write("a/mine.py", SOURCE)
    write("a/helper.py", "SHIFT = 3")
    write("a/study.yaml", json.dumps(ica(grid={"source": "mine.py:spiky"})))
    run("a/study.yaml")
    Path("a").rename("b")
    assert redone("b/study.yaml", 2) == set()


@pytest.mark.slow
def test_functions_from_a_local_package_and_an_installed_module():
    write("lab/__init__.py", "")
    write("lab/helper.py", "SHIFT = 3")
    write("lab/sources.py", SOURCE.replace("import helper", "from . import helper"))
    study = ica(grid={"source": "lab.sources:spiky"}, methods=["fobi", "simstudy.ica:jade"])
    assert run(study).complete
    write("lab/helper.py", "SHIFT = 4")
    assert redone(study, 2) == {"spiky"}


@pytest.mark.slow
def test_a_file_named_like_a_standard_module_does_not_displace_it():
    write(
        "random.py", "import random\ndef flat(rng, size): return rng.random(size) + random.random()"
    )
    assert run(ica(grid={"source": "random.py:flat"})).complete


@pytest.mark.parametrize(
    "draw",
    ["np.random.random()", "random.random()", "KEPT.random()", "FROZEN.rvs()", "stats.norm.rvs()"],
)
@pytest.mark.slow
def test_other_generators_give_reproducible_distinct_replications(draw):
    write(
        "mine.py",
        "import random, numpy as np\nfrom scipy import stats\n"
        "KEPT, FROZEN = np.random.default_rng(), stats.norm()\n"
        f"def generate(rng, n): return {draw}\n"
        f"def both(data, rng): return {{'data': data, 'own': {draw}}}\n",
    )
    study = toy(experiment="mine.py:generate", methods="mine.py:both")
    np.random.seed(1)
    random.seed(1)
    run(study, replications=3)
    results = run(study)
    assert np.random.random() == np.random.RandomState(1).random()
    assert random.random() == random.Random(1).random()
    assert len(np.unique(results.replications[["data", "own"]])) == 40
    assert_same_rows(results, run(study, "again"))


def test_a_method_cannot_alter_what_the_next_one_sees():
    def vandal(data, rng):
        data[:] = np.arange(data.size).reshape(data.shape)
        return np.eye(3)

    alone = run(ica(), "alone").replications["c_max"]
    rows = run(ica(methods=[vandal, "fastica"])).replications
    assert rows.loc[rows["method"] == "fastica", "c_max"].tolist() == alone.tolist()


def test_an_unset_parameter_takes_the_factor_of_its_name():
    def echo(data, rng, n, sd=None, by=7):
        return {"got_n": n, "got_sd": sd, "by": by}

    methods = [echo, {"name": echo, "n": 1}]
    summary = run(toy(grid={"n": 4, "sd": 2}, methods=methods)).summary
    assert summary["mean"].tolist() == [4, 2, 7, 1, 2, 7]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(rng): pass", r"source mine.py:f must start with the parameters \(rng, size\)"),
        ("def f(gen, size): pass", r"\(rng, size\), not \(gen, size\). .* called `rng`"),
        ("def f(rng, size, a): pass", "mine.py:f needs a value for a"),
        ("def ff(rng, size): pass", "unknown function of mine 'f'; did you mean 'ff'"),
        ("f = 3", "mine.py:f is not a function"),
        ("def f(:", "mine.py, line 1"),
        ("\nimport nothing_such", r"No module named 'nothing_such' \(mine.py, line 2\)"),
    ],
)
def test_a_function_that_cannot_be_used_is_named(code, message):
    write("mine.py", code)
    with pytest.raises(InputError, match=message):
        run(ica(grid={"source": "mine.py:f"}))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("rng.random(size[0])", "f returned shape (200,), not real numbers of shape (200, 3)"),
        ("rng.random(size) * float('inf')", "f returned NaN or infinite values"),
        ("None", "f returned object values"),
        ("1 / 0", "f raised ZeroDivisionError"),
    ],
)
def test_bad_draws_name_the_function(value, message):
    write("mine.py", f"def f(rng, size): return {value}")
    assert message in run(ica(grid={"source": "mine.py:f"})).remarks[0]


def test_a_method_may_return_a_series_and_be_named_by_its_function():
    def scaled(data, rng, sd):
        return pd.Series({"got": sd})

    results = run(toy(grid={"sd": 5}, methods=scaled))
    assert results.table(where={"method": scaled}).iloc[0, 0] == "5.0000"


def test_no_is_never_passed_as_a_true_word():
    write(
        "mine.py",
        "def generate(rng, flag): return flag\ndef echo(data, rng): return {'x': bool(data)}",
    )
    text = "experiment: mine.py:generate\nmethods: mine.py:echo\ngrid: {flag: [no, yes]}"
    with pytest.raises(InputError, match="line 3: flag: 'no' may be a truth value or a word"):
        run(write("study.yaml", text))
    assert run(write("study.yaml", text.replace("no, yes", "false, 'no'"))).summary[
        "mean"
    ].tolist() == [0, 1]
    assert run("out/study/study.yaml").replications["run"].eq(1).all()


def test_a_method_that_returns_the_components_is_told_so():
    def components(data, rng):
        return data

    assert (
        "components: ValueError: it returned shape (200, 3)"
        in run(ica(methods=components)).remarks[0]
    )


def in_a_notebook(cell, number):
    scope = {"__name__": "__main__"}
    exec(compile(cell, f"<cell {number}>", "exec"), scope)
    return ica(grid={"source": scope["spiky"]})


@pytest.mark.slow
def test_a_notebook_function_is_known_by_its_code_and_the_values_it_uses():
    cell = """
SHIFT, UNUSED = 3, 1
def jump(rng, size): return SHIFT * (rng.random(size) < 0.1)
def spiky(rng, size, scale=1): return rng.laplace(0, scale, size) + jump(rng, size)
"""
    run(in_a_notebook(cell, 1))
    assert redone(in_a_notebook("# Again.\n\n" + cell.replace("3, 1", "3, 2"), 2), 2) == set()
    edits = [("3, 1", "4, 1"), ("0.1", "0.2"), ("scale=1", "scale=2")]
    for number, edit in enumerate(edits, start=3):
        assert redone(in_a_notebook(cell.replace(*edit), number), number) == {"spiky"}


@pytest.mark.slow
def test_function_objects_reach_the_workers():
    frozen = stats.gamma(2)

    def skewed(rng, size, power=1):
        return frozen.rvs(size) ** power

    study = ica(grid={"source": [skewed, partial(skewed, power=2)]})
    results = run(study, workers=1)
    assert set(results.replications["source"]) == {"skewed", "skewed(power=2)"}
    assert results.replications["c_max"].nunique() == 8
    assert_same_rows(results, run(study, "here"))


@dataclass(frozen=True)
class Shrink:
    by: float

    def __call__(self, data, rng):
        return {"by": self.by, "own": rng.random()}


def test_function_objects_of_one_name_are_different_methods():
    labelled = [{"name": Shrink(0.5), "label": "half"}, {"name": Shrink(0.9), "label": "mild"}]
    methods = [*labelled, lambda data, rng: {"by": 2}, lambda data, rng: {"by": 3}]
    call, results = Shrink.__call__, run(toy(methods=methods))
    assert Shrink.__call__ is call
    assert results.replications.groupby("method", sort=False)[
        "by"
    ].mean().tolist() == pytest.approx([0.5, 0.9, 2, 3])
    assert results.replications["own"].nunique() == 40
    assert_same_rows(results, run(toy(methods=methods[::-1]), "reversed"))
    assert run("out/study/study.yaml").replications["run"].eq(1).all()


@pytest.mark.slow
def test_a_script_needs_no_main_guard():
    script = f"""
import simstudy
print("started")
def flat(rng, size): return rng.random(size)
study = {ica()!r}
study["grid"]["source"] = flat
print(simstudy.run(study, workers=1, figures=False, quiet=True).complete)
"""
    result = subprocess.run(
        [sys.executable, write("script.py", script)], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("started\nTrue\n", "")


@pytest.mark.slow
def test_load_and_report_never_import_a_users_code():
    write("mine.py", "open('imported', 'w').close()\ndef f(rng, size): return rng.random(size)")
    run(ica(grid={"source": "mine.py:f"}))
    Path("imported").unlink()
    assert cli("report", "out").exit_code == 0
    assert len(simstudy.load("out").summary) == 2
    assert not Path("imported").exists()


@pytest.mark.slow
def test_a_whole_experiment_with_its_own_parts():
    def generate(rng, shape, n=10):
        return simstudy.Sample(shape(rng, n), truth=0.0)

    def check(n):
        if n < 2:
            raise ValueError("n must be at least 2")

    experiment = simstudy.Experiment(
        generate,
        components={
            "shape": {"ones": lambda rng, size, by=1: by * np.ones(size)},
            "method": {"total": lambda data, rng: data.sum()},
            "metric": {"error": lambda estimate, truth: estimate - truth},
        },
        methods=["total"],
        metrics=["error"],
        check=check,
        draw=lambda figure, sample, estimates: figure.subplots().plot(sample.data),
    )
    study = {"experiment": experiment, "grid": {"shape": "ones(by=2)"}, "replications": 2}
    assert run(study, figures=True).summary["mean"].tolist() == [20]
    assert Path("out/figures/drawing-1.png").exists()
    with pytest.raises(InputError, match="n must be at least 2"):
        run(study | {"grid": {"shape": "ones", "n": 1}})


def test_a_dict_that_holds_an_earlier_definition_is_pointed_out(monkeypatch, capsys):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    cell = "def mine(data, rng): return {'x': data[0] * %d}"
    exec(cell % 1, vars(notebook))
    study = toy(methods=[notebook.mine])
    for factor in (1, 2):
        exec(cell % factor, vars(notebook))
        run(study)
        assert ("holds an earlier mine" in capsys.readouterr().out) == (factor == 2)


CALLABLE = """
import dataclasses

@dataclasses.dataclass
class Constant:
    value: float
    def __call__(self, rng, n): return n * self.value

generate = Constant(2.0)
"""


@pytest.mark.parametrize("is_file", [True, False])
def test_a_callable_object_with_no_hash_is_an_experiment(is_file):
    scope = {"__name__": "__main__"}
    exec(write("m.py", CALLABLE).read_text(), scope)
    study = {"methods": lambda data, rng: {"x": data}, "grid": {"n": [1, 3]}, "replications": 2}
    results = run(study | {"experiment": "m.py:generate" if is_file else scope["generate"]})
    assert results.summary["mean"].tolist() == [2, 6]
