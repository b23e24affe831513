"""Code that is still a script: its settings for the whole process, and its own loop."""

import decimal
import subprocess
import sys

import pytest
from support import run, stored_rows, toy, write

import simstudy
from simstudy.usercode import finder


def test_a_function_object_that_needs_a_setting_of_its_process_is_refused():
    def exact(data):
        return {"one": float(decimal.Decimal(10) ** 40 + 1 - decimal.Decimal(10) ** 40)}

    message = r"exact behaves differently .* one is 1 here, and 0 there"
    with decimal.localcontext(prec=60), pytest.raises(simstudy.InputError, match=message):
        run(toy(methods=exact))
    assert stored_rows("out") == 0
    assert run(toy(methods=exact)).summary["mean"].eq(0).all()


@pytest.mark.slow
def test_a_function_object_that_loops_over_a_set_prints_or_counts_is_not_refused():
    script = """
import simstudy
CALLS = []
def generate(rng): return CALLS.append(print("drawing")) or rng.random(9)
def fit(data): return {"x": data @ [ord(letter) for letter in set("abcdefghi")]}
assert simstudy.run({"experiment": generate, "methods": fit}, figures=False, quiet=True).complete
assert not CALLS
"""
    assert subprocess.check_output([sys.executable, write("script.py", script)]) == b""


def test_a_slow_line_at_import_is_named_with_the_guard_but_a_slow_library_is_not(
    monkeypatch, capsys
):
    monkeypatch.setattr(finder, "SLOW_IMPORT_SECONDS", 0.05)
    write("site-packages/heavy.py", "import time\ntime.sleep(0.3)")
    monkeypatch.syspath_prepend("site-packages")
    write("old.py", "import heavy, time\ndef f(data): return {'x': 1}\ntime.sleep(0.3)")
    simstudy.plan(toy(methods="old.py:f"))
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("old.py is slow to import. Line 3, `time.sleep(0.3)`")
    assert '__name__ == "__main__"' in line
