"""The versions that decide a result's bits. Workers must have the driver's."""

import hashlib
from importlib.metadata import version
from pathlib import Path

import numba
import numpy
import scipy


def _own_version() -> str:
    """With a hash of the source, since two checkouts may differ under one version number."""
    package = Path(__file__).parent
    files = sorted(
        file for file in package.rglob("*.py") if "configs" not in file.relative_to(package).parts
    )
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    return f"{version('simstudy')}+{hashlib.sha256(source.encode()).hexdigest()[:8]}"


VERSIONS = {
    "simstudy": _own_version(),
    "numpy": numpy.__version__,
    "scipy": scipy.__version__,
    "numba": numba.__version__,
}


def differences(theirs: dict[str, str]) -> str:
    """How `theirs` differ from this process's versions, or empty text."""
    return ", ".join(
        f"{name} {theirs.get(name)} (here {ours})"
        for name, ours in VERSIONS.items()
        if theirs.get(name) != ours
    )
