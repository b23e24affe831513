"""The versions that decide a result's bits. Workers must have the driver's."""

import ast
from importlib.metadata import version
from pathlib import Path

import numpy
import scipy

from simstudy.model.syntax import behaviour
from simstudy.model.values import digest

# These only show results, or hold the bundled studies.
_WITHOUT_EFFECT = ("cli", "configs", "report")


def source_hash(package: Path) -> str:
    """Hash the code that can change a result, since checkouts may differ under one version."""
    files = {file.relative_to(package): file for file in package.rglob("*.py")}
    hashes = {
        name.as_posix(): digest(behaviour(ast.parse(file.read_bytes())))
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
    """How `theirs` differ from this process's versions, or empty text."""
    return ", ".join(
        f"{name} {theirs.get(name)} (here {ours})"
        for name, ours in VERSIONS.items()
        if theirs.get(name) != ours
    )
