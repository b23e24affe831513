"""The paper's path gives the same bits on any CPU.

To record them anew, run `python -m ica.test_bits` in tests/.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import machines
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__
from support import DATA, ROOT, cli

import simstudy

DIGESTS = DATA / "bits.json"


def digests(python=sys.executable, **environment):
    command = [python, "-m", "simstudy", "run", DATA / "bits.yaml", "--workers=0", "--no-figures"]
    subprocess.run(command, check=True, env=os.environ | environment, stdout=subprocess.DEVNULL)
    rows = simstudy.load("results/bits").replications.drop(columns=["seconds", "run", "message"])
    texts = {"rows": rows.to_csv(float_format=float.hex).encode()}
    texts["summary"] = Path("results/bits/summary.csv").read_bytes()
    return {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()}


def machine():
    return json.loads(Path("results/bits/provenance.json").read_text())[0]["workers"][0]


def test_here():
    assert digests() == json.loads(DIGESTS.read_text())


@pytest.mark.slow
def test_with_the_oldest_kernels_of_blas_numpy_and_the_c_library():
    settings = {
        "OPENBLAS_CORETYPE": "Nehalem",
        "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX512F",
    }
    assert digests(**settings) == json.loads(DIGESTS.read_text())
    assert "Nehalem" in machine()["blas"][0]


@pytest.mark.slow
def test_with_narrow_vectors_and_no_fused_instruction():
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": "cache"}
    assert digests(**settings) == json.loads(DIGESTS.read_text())
    assert list(Path("cache").rglob("kernels/*"))


@pytest.mark.slow
def test_on_arm():
    assert digests(machines.arm_python()) == json.loads(DIGESTS.read_text())
    assert machine()["cpu"].startswith("aarch64")


@pytest.mark.slow
def test_with_the_oldest_libraries():
    assert digests(machines.oldest_python()) == json.loads(DIGESTS.read_text())
    assert machine()["versions"]["numpy"] == "2.0.0"


@pytest.mark.slow
def test_quick_writes_the_published_summary():
    assert cli("run", "quick", "--no-figures").exit_code == 0
    published = ROOT / "results" / "published" / "quick" / "summary.csv"
    assert Path("results/quick/summary.csv").read_bytes() == published.read_bytes()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        DIGESTS.write_text(json.dumps(digests(), indent=1) + "\n")
