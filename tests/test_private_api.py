"""Without any one private name of another library, a study gives the right rows or is refused."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ica.test_bits import DIGESTS, digests
from support import SIMSTUDY, assert_same_rows, run, stored_rows, toy, write

import simstudy
from simstudy import private_api
from simstudy.usercode import copying

# The library's own code goes on using its module, as it would after renaming something in it.
SITE = """
import importlib, sys, types

def hide(module_name, *names, is_readable=False):
    real = importlib.import_module(module_name)

    class View(types.ModuleType):
        def __getattr__(self, name):
            if name in names and not is_readable:
                raise AttributeError(name)
            return getattr(real, name)

        def __setattr__(self, name, value):
            if name not in names:
                setattr(real, name, value)

    view = sys.modules[module_name] = View(module_name)
    parent, _, child = module_name.rpartition(".")
    setattr(sys.modules[parent], child, view)

def hide_in_numba(module_name, *names):
    import numba
    numba.njit(lambda: 1)()
    hide(module_name, *names)

def rename_skeleton():
    from cloudpickle import cloudpickle
    function = vars(cloudpickle)["_new_class"] = cloudpickle._make_skeleton_class
    function.__name__ = function.__qualname__ = "_new_class"

def hide_state():
    import numpy as np
    np.random.set_bit_generator(type("MT19937", (np.random.MT19937,), {})())

def hide_rebuilding():
    from numba.core.compiler import CompileResult
    del CompileResult._rebuild, CompileResult._reduce

def hide_pickler():
    import multiprocessing.pool, multiprocessing.queues, multiprocessing.managers
    hide("multiprocessing.reduction", "ForkingPickler")
"""
CHANGES = {
    "randbits": "hide('numpy.random.bit_generator', 'randbits')",
    "unused randbits": "hide('numpy.random.bit_generator', 'randbits', is_readable=True)",
    "_coerce_to_uint32_array": "hide('numpy.random.bit_generator', '_coerce_to_uint32_array')",
    "MT19937's layout": "hide_state()",
    "_helperlib": "import numba; hide('numba._helperlib', 'rnd_seed', 'rnd_get_state')",
    "_make_skeleton_class": "rename_skeleton()",
    "ForkingPickler": "hide_pickler()",
    "NullCache": "hide_in_numba('numba.core.caching', 'NullCache')",
    "_rebuild": "hide_rebuilding()",
}
CODE = """
import random, numpy as np
def plain(data, rng): return {"x": data[0] + rng.random()}
def shared(data, rng): return {"x": np.random.random() + random.random() if data[0] > 1 else 0}
def unseeded(data, rng): return {"x": np.random.default_rng().random() < 2}
def seeded(rng, n): return np.random.default_rng(1).random(n)
def first(data, rng): return {"x": data[0]}
"""
COMPILED = """
import random, numba, numpy as np
draw = numba.njit(lambda: np.random.random() + random.random())
reset = numba.njit(lambda: (np.random.seed(1), np.random.random())[1])
def method(data, rng): return {"x": draw()}
def seeded(rng, n): return [reset()]
"""
slow = pytest.mark.slow


def without(*names):
    """Return the variables under which every new Python lacks these."""
    write("site/sitecustomize.py", "\n".join([SITE, *(CHANGES[name] for name in names)]))
    path = [str(Path("site").absolute()), *filter(None, [os.getenv("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path)}


def call(name, *command):
    done = subprocess.run(command, env=os.environ | without(name), capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def run_without(name, study, *options):
    write("m.py", CODE), write("compiled.py", COMPILED)
    file = write("s.yaml", json.dumps(study))
    return call(name, *SIMSTUDY, "run", file, "--out=out", "--workers=0", "--no-figures", *options)


def test_the_installed_libraries_have_them_all():
    import numba  # noqa: F401

    assert private_api.can_supply_numpy_entropy()
    assert private_api.can_note_numpy_seeds()
    assert private_api.can_reach_numba_generators()
    assert private_api.numpy_state_view(np.random.get_bit_generator())
    assert copying._unpickles_classes_apart()


@slow
@pytest.mark.parametrize("name", CHANGES)
def test_a_plain_study_gives_the_same_rows(name):
    study = toy(methods=["m.py:plain", "m.py:shared"], replications=100)
    assert run_without(name, study).returncode == 0
    assert_same_rows(simstudy.load("out"), run("s.yaml", "with"))


@slow
@pytest.mark.parametrize("cache", ["NullCache", "_rebuild"])
def test_built_ins_need_none(cache):
    gone = [name for name in CHANGES if name not in ("NullCache", "_rebuild", "unused randbits")]
    assert digests(**without(*gone, cache)) == json.loads(DIGESTS.read_text())


@slow
@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("randbits", {"methods": "m.py:unseeded"}, "cannot seed a generator that is made with no"),
        ("unused randbits", {"methods": "m.py:unseeded"}, "cannot seed a generator"),
    ],
)
def test_what_can_no_longer_be_seeded_is_refused(name, changes, message):
    done = run_without(name, toy(methods="m.py:first") | changes)
    assert (done.returncode, message in done.stderr, stored_rows("out")) == (2, True, 0)


@slow
@pytest.mark.parametrize(
    ("name", "file"), [("_coerce_to_uint32_array", "m.py"), ("_helperlib", "compiled.py")]
)
def test_a_seed_that_can_no_longer_be_seen_shows_in_the_data(name, file):
    done = run_without(name, toy(methods="m.py:first", experiment=f"{file}:seeded"))
    assert "Every replication has the same data" in done.stdout


@slow
def test_numbas_generators_are_seeded_in_the_public_way():
    study = toy(methods="compiled.py:method")
    run_without("_helperlib", study, "--replications=4")
    assert run_without("_helperlib", study).returncode == 0
    assert run_without("_helperlib", study, "--out=fresh").returncode == 0
    assert_same_rows(simstudy.load("out"), simstudy.load("fresh"))
    assert simstudy.load("out").replications["x"].nunique() == 20


SCRIPT = """
import multiprocessing, simstudy
class Method:
    def __call__(self, data, rng): return {"x": data}
def double(x): return 2 * x
def pooled(data, rng):
    with multiprocessing.Pool(1) as pool: return {"x": pool.apply(double, [data])}
before = Method.__call__
try:
    study = {"experiment": lambda rng: rng.random(), "methods": METHOD, "replications": 1}
    simstudy.run(study, "out", workers=0, figures=False)
except simstudy.InputError as error:
    print(error)
assert Method.__call__ is before
"""


@slow
@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("_make_skeleton_class", "Method()", "would alter it. Name the function as file.py:"),
        ("ForkingPickler", "pooled", "Can't pickle <function double"),
    ],
)
def test_what_can_no_longer_be_copied_is_named(name, method, message):
    done = call(name, sys.executable, write("script.py", SCRIPT.replace("METHOD", method)))
    assert message in done.stdout
