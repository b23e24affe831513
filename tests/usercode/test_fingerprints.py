"""An edit changes the fingerprints of what it can reach, and of nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import made_by_run, run, toy, write

import simstudy.ica
from simstudy.model.values import digest
from simstudy.studyfile.loader import open_study

MODULE = """
import functools, warnings
import numpy as np
import helper
from lab import tools as kit

A, B = 1, 2
TABLE = np.array([3])
SETTINGS = {"scale": 4}
SETTINGS["shift"] = 5
warnings.simplefilter("default")

@functools.cache
def inner(x): return x + A

class Model:
    def fit(self): return 6

def first(data, rng): return inner(1) + helper.one() + TABLE[0]
def second(data, rng): return Model().fit() + kit.two()
def third(data, rng, by=7):
    from helper import three
    return three()

if __name__ == "__main__":
    print(first(8, 8))
"""
FILES = {
    "m.py": MODULE,
    "helper.py": "K = 10\ndef one(): return 11\n"
    "def three(): return 12 + K\ndef unused(): return 13\n",
    "lab/__init__.py": "",
    "lab/tools.py": "def two(): return 14\ndef spare(): return 15\n",
}
ALL = {"first", "second", "third"}


def fingerprints(files):
    for name, text in files.items():
        write(name, text)
    methods = open_study(toy(methods=[f"m.py:{name}" for name in sorted(ALL)])).program.methods
    return {method.label: method.fingerprint for method in methods}


def changed_by(old, new, extra=""):
    files = FILES | {"m.py": MODULE + extra}
    assert sum(text.count(old) for text in files.values()) == 1
    before = fingerprints(files)
    after = fingerprints({name: text.replace(old, new) for name, text in files.items()})
    return {name for name in ALL if before[name] != after[name]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x + A", "x - A", {"first"}),
        ("= 1, 2", "= 0, 2", {"first"}),
        ("[3]", "[0]", {"first"}),
        ("return 6", "return 0", {"second"}),
        ("by=7", "by=0", {"third"}),
        ("return 11", "return 0", {"first"}),
        ("K = 10", "K = 0", {"third"}),
        ("return 14", "return 0", {"second"}),
        ("= 5", "= 0", ALL),
        ('"default"', '"error"', ALL),
        ("return 13", "return 0", set()),
        ("return 15", "return 0", set()),
        ("(8, 8)", "(0, 0)", set()),
        ("import functools, warnings", "import warnings, json\nimport functools  # Sorted.", set()),
        (
            "class Model:",
            "from math import pi\nE = dict(a=pi)\ndef new(): return E\nclass Model:",
            set(),
        ),
    ],
)
def test_an_edit_reaches_only_what_uses_it(old, new, expected):
    assert changed_by(old, new) == expected


@pytest.mark.parametrize(
    ("extra", "old"),
    [
        ("def third(data, rng): return globals()['inner'](1)", "x + A"),
        ("def third(data, rng): return eval('inner(1)')", "x + A"),
        ("def third(data, rng): return getattr(helper, 'unu' + 'sed')()", "return 13"),
        ("from helper import *\ndef third(data, rng): return unused()", "return 13"),
        ("import lab.tools\ndef third(data, rng): return lab.tools.spare()", "return 15"),
        (
            "import importlib\ndef third(data): return importlib.import_module('helper').unused()",
            "return 13",
        ),
        (
            "ALL = []\n@ALL.append\ndef listed(): return 16\ndef third(d, rng): return ALL[0]()",
            "return 16",
        ),
        ("class Sub(Model): x = 16\ndef third(d, rng): return Model.__subclasses__()[0].x", "16"),
        ("Y = np.random.random(16)\nX = np.random.random()\ndef third(d, rng): return X", "16"),
        (
            "R = np.random.default_rng(0)\nY = R.random(16)\nX = R.random()\n"
            "def third(d, rng): return X",
            "16",
        ),
        ("helper.K = 16", "16"),
        ("CUT = 16\ndef third(d, rng): return d.query('x > @CUT')", "16"),
        ("def bend(x): return 16\ndef third(d, rng): return ols(f'y ~ bend({d})', d)", "16"),
        ("def third(d, rng): return ols('y ~ helper.unused()', helper.one())", "return 13"),
        ("def init():\n    global Z\n    Z = 16\ninit()\ndef third(d, rng): return Z", "16"),
    ],
)
def test_an_edit_is_seen_through_any_detour(extra, old):
    assert "third" in changed_by(old, old + "0", extra)


OBJECTS = """
import collections, contextlib, dataclasses, functools
import simstudy.ica

def helper(c): return c
def tuned(): return tuned.c

class Scaled:
    def __init__(self, function, c):
        functools.update_wrapper(self, function)
        self.c = c
    def __call__(self): return self.__wrapped__(self.c)

@dataclasses.dataclass
class Config:
    values: list = dataclasses.field(default_factory=lambda: [VALUE])

@functools.cache
def cached(n): return VALUE if n == 0 else cached(n - 1)

@contextlib.contextmanager
def managed(): yield VALUE

@functools.wraps(simstudy.ica.jade)
def disguised(): return VALUE

tuned.c = VALUE
named_partial = functools.update_wrapper(functools.partial(helper, VALUE), helper)
decorated = Scaled(helper, VALUE)
pair = collections.namedtuple("Pair", "a b" if VALUE == 1 else "b a")(1, 2)

def by_partial(data, rng): return {"value": named_partial()}
def by_decorator(data, rng): return {"value": decorated()}
def by_attribute(data, rng): return {"value": tuned()}
def by_namedtuple(data, rng): return {"value": pair.a}
def by_dataclass(data, rng): return {"value": Config().values[0]}
def by_cache(data, rng): return {"value": cached(3)}
def by_disguise(data, rng): return {"value": disguised()}
def by_manager(data, rng):
    with managed() as value:
        return {"value": value}
"""


@pytest.mark.slow
def test_a_function_object_is_known_by_all_the_state_that_it_holds(capsys):
    for number, value in enumerate([1, 1, 2], start=1):
        scope = {"__name__": "__main__", "VALUE": value}
        exec(OBJECTS, scope)
        methods = [function for name, function in scope.items() if name.startswith("by_")]
        results = run(toy(methods=methods, replications=1))
        assert results.summary["mean"].tolist() == [value] * 16
        assert made_by_run(results, number).empty == (number == 2)
    cached = results.replications.query("method == 'by_cache'")["id"].iloc[0]
    assert simstudy.replay("out", cached).estimate == {"value": 2}


SCRIPT = """
import dataclasses, pathlib
from simstudy.studyfile.loader import open_study

@dataclasses.dataclass
class Shrink:
    by: float
    def __call__(self, data, rng): return {f"{self.by!r:>{4}}": [x for x in data]}

one, two = lambda data, rng: 1, lambda data, rng: 2
study = {"experiment": lambda rng: 0, "methods": [Shrink(0.5), one, two]}
print(*(method.fingerprint for method in open_study(study).program.methods))
"""


@pytest.mark.slow
def test_a_function_objects_fingerprint_comes_from_its_source_not_its_bytecode():
    """An assert is compiled away under -O, as another Python would compile it differently."""
    script = write("script.py", SCRIPT.replace("rng): return {f", "rng): assert rng; return {f"))
    plain, optimised = (
        subprocess.check_output([sys.executable, *flags, script], text=True)
        for flags in ([], ["-O"])
    )
    assert plain == optimised
    assert len(set(plain.split())) == 3


def test_a_files_fingerprint_is_the_same_on_every_python():
    """The value is restated here from the tree that each supported version parses."""
    write("m.py", "def f(data, rng):\n    return f'{data!r}'")
    arguments = ["arguments", {"args": [["arg", {"arg": "data"}], ["arg", {"arg": "rng"}]]}]
    text = ["f", ["FormattedValue", {"value": ["Name", {"id": "data"}], "conversion": 114}]]
    tree = ["FunctionDef", {"name": "f", "args": arguments, "body": [["Return", {"value": text}]]}]
    (method,) = open_study(toy(methods="m.py:f")).program.methods
    assert method.fingerprint == digest({"m": [[], [tree]]})


def test_mending_one_method_of_a_file_redoes_its_rows_alone():
    study = toy(methods=["toy.py:mean", "toy.py:jittered"])
    run(study)
    write("toy.py", Path("toy.py").read_text().replace("by * rng", "2 * by * rng"))
    assert set(made_by_run(run(study), 2)["method"]) == {"jittered"}


def test_lambdas_in_two_roles_both_count():
    for value in (1, 2):
        scope = {}
        exec(
            f"study = {{'experiment': lambda rng: {value}, 'methods': lambda d, rng: {{'x': d}}}}",
            scope,
        )
        assert run(scope["study"], replications=1, keep=True).summary["mean"].tolist() == [value]


@pytest.mark.slow
def test_a_built_in_in_a_study_of_ones_own_goes_by_its_revision(monkeypatch, capsys):
    write(
        "m.py",
        "def generate(rng): return rng.random((50, 2))\ndef size(fit, truth): return fit.n_found",
    )
    study = {"experiment": "m.py:generate", "methods": "simstudy.ica:jade", "metrics": "m.py:size"}
    run(write("s.yaml", json.dumps(study)), replications=2)
    monkeypatch.setattr(simstudy.ica.jade, "simstudy_revision", 99)
    run("s.yaml", replications=2)
    assert "Redoing 2 because simstudy.ica:jade changed." in capsys.readouterr().out
