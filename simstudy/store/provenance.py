"""The record of a run. It names no host, and gives paths from the study's folder."""

import platform
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NotRequired, TypedDict

from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from simstudy.software import VERSIONS


class RunRecord(TypedDict):
    run: int
    command: str
    started: str
    ended: str | None
    versions: dict[str, str]
    blas: list[str]
    cpu: str
    system: str
    study_commit: str | None
    rows_computed: NotRequired[int]
    compute_seconds: NotRequired[float]
    is_local: NotRequired[bool]
    """Whether the rows were computed on the machine that `cpu` describes."""
    packages: NotRequired[dict[str, str]]
    """The versions of those that the study's own code loaded."""
    files: NotRequired[dict[str, str]]
    """The fingerprints of those that it read or ran."""
    written: NotRequired[list[str]]
    """The files that it wrote."""
    # These add to the folder's `History`.
    renamed: NotRequired[dict[str, str]]
    discarded: NotRequired[dict[str, str]]
    unrepeatable: NotRequired[list[tuple[int, str, str]]]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_record(number: int, study_folder: Path, *, is_local: bool) -> RunRecord:
    others = {name: version(name) for name in ("pandas", "pyarrow", "distributed")}
    blas = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return {
        "run": number,
        "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
        "started": now(),
        "ended": None,
        "versions": VERSIONS | others | {"python": platform.python_version()},
        "blas": sorted(f"{b['internal_api']} {b['version']} {b.get('architecture')}" for b in blas),
        "cpu": f"{platform.machine()} {get_host_cpu_name()}",
        "system": platform.system(),
        "study_commit": _commit(study_folder),
        "is_local": is_local,
        "packages": {},
        "files": {},
        "written": [],
        "renamed": {},
        "discarded": {},
        "unrepeatable": [],
    }


def ended(record: RunRecord, rows: int, seconds: float) -> RunRecord:
    """`seconds` are those spent drawing, fitting and scoring, summed over the workers."""
    return record | {"ended": now(), "rows_computed": rows, "compute_seconds": round(seconds, 3)}


def _commit(folder: Path) -> str | None:
    command = [
        "git",
        "-C",
        str(folder),
        "describe",
        "--always",
        "--dirty",
        "--abbrev=40",
        "--exclude=*",
    ]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip()
