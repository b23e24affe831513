"""Reproducible Monte Carlo simulation studies."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would delay the command's handler for Ctrl-C.
if TYPE_CHECKING:
    from typing import Any

    from simstudy.analysis.compare import Comparison
    from simstudy.api.merging import merge
    from simstudy.api.planning import Plan, plan
    from simstudy.api.replaying import Replay, replay
    from simstudy.api.results import Results, load
    from simstudy.api.running import run
    from simstudy.api.status import Status, status
    from simstudy.api.submitting import cancel, submit
    from simstudy.api.verifying import Verification, verify
    from simstudy.errors import InputError, RunError
    from simstudy.experiment import Estimate, Experiment, Sample

__all__ = [
    "Comparison",
    "Estimate",
    "Experiment",
    "InputError",
    "Plan",
    "Replay",
    "Results",
    "RunError",
    "Sample",
    "Status",
    "Verification",
    "cancel",
    "load",
    "merge",
    "plan",
    "replay",
    "run",
    "status",
    "submit",
    "verify",
]

# Imported on first use, so that `simstudy --help` and the workers start quickly.
_HOMES = {
    "Comparison": "analysis.compare",
    "Estimate": "experiment",
    "Experiment": "experiment",
    "InputError": "errors",
    "Plan": "api.planning",
    "Replay": "api.replaying",
    "Results": "api.results",
    "RunError": "errors",
    "Sample": "experiment",
    "Status": "api.status",
    "Verification": "api.verifying",
    "cancel": "api.submitting",
    "load": "api.results",
    "merge": "api.merging",
    "plan": "api.planning",
    "replay": "api.replaying",
    "run": "api.running",
    "status": "api.status",
    "submit": "api.submitting",
    "verify": "api.verifying",
}


def __getattr__(name: str) -> "Any":
    if name in ("ica", "denoising"):
        return import_module(f"simstudy.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"simstudy.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
