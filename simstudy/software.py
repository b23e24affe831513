"""The versions that decide a result's bits. Workers must have the driver's."""

import platform
from importlib.metadata import version
from pathlib import Path

import numpy
import scipy
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from simstudy.model.fingerprints import text_checksum
from simstudy.model.usage import Machine
from simstudy.model.values import digest

# The parts of the package that cannot change a result, and so are left out of its hash.
_WITHOUT_EFFECT = ("cli", "configs", "report", "terminal.py")


def source_hash(package: Path) -> str:
    """Hash the files that can change a result, since checkouts may differ under one version.

    It goes by their text. Parsing them, to leave comments out, would slow each process's start.
    """
    files = {file.relative_to(package): file for file in package.rglob("*.py")}
    hashes = {
        name.as_posix(): text_checksum(file.read_bytes())
        for name, file in files.items()
        if name.parts[0] not in _WITHOUT_EFFECT
    }
    return digest(hashes)[:8]


VERSIONS = {
    "simstudy": f"{version('simstudy')}+{source_hash(Path(__file__).parent)}",
    "numpy": numpy.__version__,
    "scipy": scipy.__version__,
    "numba": version("numba"),
}


def differences(theirs: dict[str, str]) -> str:
    """Say how the versions `theirs` differ from this process's, or return empty text."""
    return ", ".join(
        f"{name} {theirs.get(name)} (here {ours})"
        for name, ours in VERSIONS.items()
        if theirs.get(name) != ours
    )


def draws_alike(theirs: dict[str, str]) -> bool:
    """Whether NumPy and SciPy are as in `theirs`, so that a stream gives the same data."""
    return all(theirs.get(name) == VERSIONS[name] for name in ("numpy", "scipy"))


def software_and_cpu() -> dict[str, str]:
    """Return what decides the last digits of the outputs."""
    here = machine()
    return here["versions"] | {"cpu": here["cpu"], "system": here["system"]}


def machine() -> Machine:
    others = {name: version(name) for name in ("pandas", "pyarrow", "distributed")}
    blas = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return {
        "versions": VERSIONS | others | {"python": platform.python_version()},
        "blas": sorted(f"{b['internal_api']} {b['version']} {b.get('architecture')}" for b in blas),
        "cpu": f"{platform.machine()} {get_host_cpu_name()}",
        "system": platform.system(),
    }
