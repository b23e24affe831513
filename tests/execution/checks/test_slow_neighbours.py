"""The checks have a budget, and a method of half a second beside a quick one must not escape it."""

import decimal
import time

import pytest
from support import assert_same_rows, run, write

from simstudy import InputError

pytestmark = pytest.mark.slow

CODE = """
import os, threading, time, warnings, numpy as np, pandas as pd
from simstudy import Sample
CUT = 0

def noise(): return int.from_bytes(os.urandom(6)) / 2**48
def generate(rng): return Sample(x := rng.random(9), x[0])
def drifting(): return Sample(np.full(9, x := noise()), x)
def reseeded(): return np.random.seed(42) or Sample(np.random.random(9), 0)
def streamed(rng): return Sample(map(float, np.full(9, truth := rng.random())), truth)
def design(): return noise()

class ConvergenceWarning(UserWarning): pass
def quick(data, rng): return list(data)[0] + 0 * rng.random()
def slow(data, rng): return time.sleep(0.5) or quick(data, rng)
def queried(data): return time.sleep(0.5) or pd.DataFrame({"x": data}).query("x > @CUT").x.sum()
def stubborn(data, rng): return warnings.warn("no luck", ConvergenceWarning) or slow(data, rng)
def value(estimate, truth): return estimate
def error(estimate, truth): return estimate - truth
"""


def study(generator="generate", slow="slow", metrics=("value",), file="m.py", code=CODE, **more):
    write(file, code)
    named = {"methods": ["quick", slow], "metrics": metrics}
    named = {key: [f"{file}:{name}" for name in names] for key, names in named.items()}
    return {"experiment": f"{file}:{generator}", "replications": 2} | named | more


@pytest.mark.parametrize("generator", ["drifting", "streamed"])
def test_estimates_are_paired_and_scored_on_their_own_data(generator):
    run(study(generator))
    rows = run(study(generator, metrics=["value", "error"])).replications
    assert rows["error"].tolist() == [0] * 4
    assert rows.groupby("replication")["value"].nunique().tolist() == [1, 1]


def test_a_name_inside_a_query_counts():
    run(study(slow="queried"))
    results = run(edited := study(slow="queried", code=CODE.replace("CUT = 0", "CUT = 0.5")))
    assert results.replications["run"].tolist() == [1, 1, 2, 2]
    assert_same_rows(results, run(edited, "fresh"))


def test_another_files_filter_changes_no_status():
    run(spec := study(slow="stubborn"))
    write("b.py", "import warnings\nwarnings.simplefilter('ignore')\ndef other(data): return 0")
    rows = run(spec | {"methods": ["b.py:other", *spec["methods"]]}, replications=3).replications
    assert rows["status"].eq("not_converged").equals(rows["method"] == "stubborn")


def test_a_renamed_file_keeps_its_rows():
    first = run(study())
    results = run(study(file="final.py", renamed={"m.py": "final.py"}))
    assert_same_rows(results, first)
    assert set(results.replications["run"]) == {1}


def test_a_reset_seed_a_drifting_setup_and_a_scripts_setting_are_refused():
    def exact(data):
        time.sleep(0.5)
        return float(decimal.Decimal(10) ** 40 + 1 - decimal.Decimal(10) ** 40)

    with pytest.raises(InputError, match="sets a seed of its own"):
        run(study("reseeded"))
    with pytest.raises(InputError, match="gives another result each time"):
        run(study(setup="m.py:design"))
    with decimal.localcontext(prec=60), pytest.raises(InputError, match="behaves differently"):
        run(study(methods=["m.py:quick", exact]))
