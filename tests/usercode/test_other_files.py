"""A function's rows depend on its own file and libraries, and on no other file of the study."""

import importlib.util
import subprocess
import sys

import pytest
from support import assert_same_rows, made_by_run, run, toy, write

import simstudy

PLAIN = """
import os, warnings, numpy as np
class ConvergenceWarning(UserWarning): pass
def report(data):
    warnings.warn("careful")
    return {"tiny": (np.ones(1) * 1e-300)[0] ** 2, "flag": len(os.getenv("FLAG", "")),
            "at_home": os.path.exists("toy.py")}
def stubborn(data): return warnings.warn("no luck", ConvergenceWarning) or {"x": 1}
def hushed(data):
    with warnings.catch_warnings(action="ignore"):
        return stubborn(data)
def recovering(data):
    try:
        with warnings.catch_warnings(action="error"):
            return stubborn(data)
    except ConvergenceWarning:
        return {"x": 2}
"""
SETTINGS = """
import os, warnings, numpy as np
warnings.simplefilter("ignore")
np.seterr(under="raise")
os.environ["FLAG"] = "yes"
os.chdir("/")
"""
COLLEAGUE = """
import os, settings, numpy as np
from plain import stubborn
def own(data):
    return {"flag": len(os.getenv("FLAG", "")), "raises": np.geterr()["under"] == "raise"}
def quiet(data): return stubborn(data)
"""


def test_a_files_settings_hold_for_its_own_functions_and_for_no_others():
    write("plain.py", PLAIN), write("settings.py", SETTINGS)
    write("first.py", COLLEAGUE), write("second.py", COLLEAGUE.replace("own", "other"))
    ours = [f"plain.py:{name}" for name in ("report", "stubborn", "hushed", "recovering")]
    methods = ["first.py:own", *ours, "second.py:other", "first.py:quiet"]
    rows = run(toy(methods=methods, replications=2)).replications.groupby("method")
    last = rows.last()
    assert rows[["status", "message"]].nunique().eq(1).all(axis=None)
    assert last.loc["report", ["tiny", "flag", "at_home"]].tolist() == [0, 0, 1]
    assert last.loc["report", "message"] == "UserWarning: careful"
    assert last.loc[["own", "other"], ["flag", "raises"]].to_numpy().tolist() == [[3, 1]] * 2
    statuses = last.loc[["stubborn", "hushed", "quiet", "recovering"], "status"]
    assert statuses.tolist() == ["not_converged"] * 3 + ["ok"]


def test_what_a_library_sets_as_it_loads_holds_for_each_file_that_imports_it(monkeypatch):
    write("site-packages/engine.py", "import os\nos.environ['ENGINE_HOME'] = 'here'")
    monkeypatch.syspath_prepend("site-packages")
    for name in "ab":
        code = f"import os, engine\ndef {name}(data): return {{'x': 'ENGINE_HOME' in os.environ}}"
        write(f"{name}.py", code)
    assert run(toy(methods=["a.py:a", "b.py:b"])).summary["mean"].eq(1).all()


# Each draws numbers from a library's own generator.
LIBRARIES = {
    "polars": "import polars\npolars.set_random_seed(0)\n"
    "def draw(): return polars.Series(range(1000)).sample(9).mean()",
    "polars, imported late": "def draw():\n    import polars\n"
    "    return polars.Series(range(1000)).sample(9).mean()",
    "torch": "import torch\ntorch.manual_seed(0)\ndef draw(): return torch.randn(1).item()",
}
DRAWING = """
from simstudy import Sample
def design(): return draw()
def generate(setup): return Sample(setup + (theta := draw()), theta)
def method(data): return data + draw()
def error(estimate, truth): return estimate - truth
def size(estimate, truth): return truth
"""


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_other_libraries_generators_follow_the_studys_seed(library):
    if not importlib.util.find_spec(library.partition(",")[0]):
        pytest.skip("torch is too large to be among the tests' requirements")
    write("m.py", LIBRARIES[library] + DRAWING)
    names = {"experiment": "generate", "setup": "design", "methods": "method", "metrics": "error"}
    study = {key: f"m.py:{name}" for key, name in names.items()}
    run(study, replications=3)
    study["metrics"] = ["m.py:error", "m.py:size"]
    topped = run(study, replications=6)
    assert_same_rows(topped, run(study, "fresh", replications=6))
    assert (topped.replications["size"].nunique(), topped.remarks) == (6, [])


CACHED = """
import numba
@numba.njit(cache=True)
def shifted(x): return x + 1.0
def fit(data): return {"x": shifted(0 * data[0])}
"""


@pytest.mark.slow
def test_old_code_is_not_compiled_under_the_name_of_the_edited_file():
    write("m.py", CACHED)
    study = toy(methods="m.py:fit", replications=2)
    row = run(study).replications["id"][0]
    write("m.py", CACHED.replace("1.0", "100.0"))
    assert simstudy.replay("out", row).values == {"x": 1}
    assert set(made_by_run(run(study), 2)["x"]) == {100}
    plain = subprocess.check_output([sys.executable, "-c", "import m; print(m.shifted(0.0))"])
    assert float(plain) == 100
