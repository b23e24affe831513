"""Reproducible Monte Carlo simulation studies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError, RunError
from simstudy.experiment import Experiment, Sample

if TYPE_CHECKING:
    from simstudy.api import run
    from simstudy.planning import plan
    from simstudy.replaying import replay
    from simstudy.results import Results, load

__all__ = [
    "Experiment",
    "InputError",
    "Results",
    "RunError",
    "Sample",
    "load",
    "plan",
    "replay",
    "run",
]

# Imported on first use, so that `simstudy --help` and the workers start quickly.
_HOMES = {
    "run": "api",
    "plan": "planning",
    "replay": "replaying",
    "load": "results",
    "Results": "results",
}


def __getattr__(name: str) -> Any:
    if name in ("ica", "denoising"):
        return import_module(f"simstudy.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    return getattr(import_module(f"simstudy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
