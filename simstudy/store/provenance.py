"""The record of a run. It names no host, and no folder that the command does not."""

import platform
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from simstudy.software import VERSIONS


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_record(number: int, study_folder: Path) -> dict[str, Any]:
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
    }


def ended(record: dict[str, Any], rows: int, seconds: float) -> dict[str, Any]:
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
