"""Reproducible Monte Carlo simulation studies."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would delay the command's handler for Ctrl-C.
if TYPE_CHECKING:
    from typing import Any

    from simstudy.analysis.compare import Comparison as Comparison
    from simstudy.api.merging import merge as merge
    from simstudy.api.planning import Plan as Plan, plan as plan
    from simstudy.api.replaying import Replay as Replay, replay as replay
    from simstudy.api.results import Results as Results, load as load
    from simstudy.api.running import cancel as cancel, run as run, submit as submit
    from simstudy.api.status import Status as Status, status as status
    from simstudy.api.verifying import Verification as Verification, verify as verify
    from simstudy.errors import InputError as InputError, RunError as RunError
    from simstudy.experiment import Estimate as Estimate, Experiment as Experiment, Sample as Sample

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
    "cancel": "api.running",
    "load": "api.results",
    "merge": "api.merging",
    "plan": "api.planning",
    "replay": "api.replaying",
    "run": "api.running",
    "status": "api.status",
    "submit": "api.running",
    "verify": "api.verifying",
}
if not TYPE_CHECKING:  # A type checker would take a computed list for an empty one.
    __all__ = list(_HOMES)


def __getattr__(name: str) -> "Any":
    if name in ("ica", "denoising"):
        return import_module(f"simstudy.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"simstudy.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return list(_HOMES)
