"""The record of a run. It names no host, and gives paths from the study's folder."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NotRequired
from uuid import uuid4

from simstudy import software
from simstudy.model.manifest import Change
from simstudy.model.usage import Machine


class RunRecord(Machine):
    """The machine is the one on which the command was typed."""

    id: str
    """Its generation, which is above that of every run it knew of, and a random part."""
    run: int
    """Its place among the folder's runs, which a merge may change."""
    command: str
    started: str
    ended: str | None
    study_commit: str | None
    rows_computed: NotRequired[int]
    compute_seconds: NotRequired[float]
    # Format 1 lacks the rest.
    shard: NotRequired[str | None]
    submitted_by: NotRequired[str]
    """The id of the `submit` whose job this run was."""
    workers: NotRequired[list[Machine]]
    """Each kind of machine that computed some of its rows."""
    packages: NotRequired[dict[str, str]]
    """The versions of those that the study's own code loaded."""
    distributions: NotRequired[dict[str, str]]
    """The same, under the names that pip knows. Format 2 lacks them."""
    sources: NotRequired[dict[str, str]]
    """The `History.sources` that it ran with. Format 2 lacks them."""
    checked: NotRequired[list[str]]
    """A digest of each cell and set of changes under which it found stored rows to be the same."""
    files: NotRequired[dict[str, str]]
    """The fingerprints of those that it read or ran."""
    written: NotRequired[list[str]]
    """The files that it wrote."""
    # These add to the folder's `History`.
    renamed: NotRequired[dict[str, str]]
    discarded: NotRequired[list[dict[str, Any]]]
    kept: NotRequired[list[Change]]
    overruled: NotRequired[list[tuple[str, str, str]]]
    unrepeatable: NotRequired[list[tuple[str, str, str]]]


def generation_of(run: str) -> int:
    # An id goes into file names, and may come from someone else's folder.
    if not (found := re.fullmatch("([0-9]+)-[0-9a-f]+", run)):
        raise ValueError(f"{run!r} is no run's id")
    return int(found[1])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_record(earlier: Iterable[str], study_folder: Path, shard: str | None) -> RunRecord:
    """`earlier` has the ids of the folder's runs."""
    generation = max(map(generation_of, earlier), default=0) + 1
    machine = software.machine()
    return {
        "run": generation,
        "id": f"{generation}-{uuid4().hex[:12]}",
        "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
        "shard": shard,
        "started": now(),
        "ended": None,
        "versions": machine["versions"],
        "blas": machine["blas"],
        "cpu": machine["cpu"],
        "system": machine["system"],
        "study_commit": _commit(study_folder),
        "workers": [],
        "packages": {},
        "distributions": {},
        "checked": [],
        "files": {},
        "written": [],
        "renamed": {},
        "discarded": [],
        "kept": [],
        "overruled": [],
        "unrepeatable": [],
    }


def blank_record(run: str) -> RunRecord:
    return RunRecord(
        id=run,
        run=generation_of(run),
        command="",
        started="",
        ended=None,
        study_commit=None,
        versions={},
        blas=[],
        cpu="",
        system="",
    )


def ended(record: RunRecord, rows: int, seconds: float) -> RunRecord:
    """`seconds` are those spent drawing, fitting and scoring, summed over the workers."""
    return record | {"ended": now(), "rows_computed": rows, "compute_seconds": round(seconds, 3)}


def _commit(folder: Path) -> str | None:
    options = ["--always", "--dirty", "--abbrev=40", "--exclude=*"]
    command = ["git", "-C", str(folder), "describe", *options]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip()
