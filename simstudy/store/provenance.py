"""The record of a run: what it ran on, what its code used, and what it found out.

Users publish these records, so they name no host, and give paths from the study's folder.
"""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NotRequired, cast
from uuid import uuid4

from simstudy import software
from simstudy.model.manifest import Change
from simstudy.model.rows import Key
from simstudy.model.usage import Machine


class RunRecord(Machine):
    """A run's record. The `Machine` fields describe the driver's machine."""

    id: str
    """The run's generation, which is above that of every run it knew of, and a random part."""
    run: int
    """The run's number among the folder's runs, which a merge may change."""
    command: str
    shard: str | None
    submitted_by: str | None
    """The id of the `submit` whose job this run was."""
    started: str
    """The time, or empty text if the record is a stand-in for one that is lost."""
    ended: str | None
    study_commit: str | None
    rows_computed: NotRequired[int]
    compute_seconds: NotRequired[float]
    workers: list[Machine]
    """Each kind of machine that computed some of the rows."""
    packages: dict[str, str]
    """The version of each package that the study's code loaded, by the name that imports it."""
    distributions: dict[str, str]
    """The versions of those packages by the names that pip knows, where those were recorded."""
    sources: dict[str, str] | None
    """The `History.sources` that the run had, or None if they were not recorded."""
    checked: list[str]
    """A digest of each cell and set of changes for which stored rows came out the same."""
    files: dict[str, str]
    """The fingerprint of each file that the code read or ran."""
    written: list[str]
    """The files that the code wrote."""
    # `runs.with_findings` adds these four to the fields of the same names in `History`.
    discarded: list[dict[str, Any]]
    kept: list[Change]
    overruled: list[tuple[str, str, str]]
    unrepeatable: list[tuple[str, str, Key]]


def generation_of(run: str) -> int:
    # An id goes into file names, and may come from someone else's folder.
    if not (found := re.fullmatch("([0-9]+)-[0-9a-f]+", run)):
        raise ValueError(f"{run!r} is no run's id")
    return int(found[1])


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_record(earlier: Iterable[str], study_folder: Path, shard: str | None) -> RunRecord:
    """Return the record of a run that begins now. `earlier` has the ids of the folder's runs."""
    generation = max(map(generation_of, earlier), default=0) + 1
    known = {
        "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
        "shard": shard,
        "started": _now(),
        "study_commit": _commit(study_folder),
    }
    blank = blank_record(f"{generation}-{uuid4().hex[:12]}")
    return cast(RunRecord, {**blank, **known, **software.machine()})


def blank_record(run: str) -> RunRecord:
    """Return a record that says nothing but the run's id."""
    texts = dict.fromkeys(["command", "started", "cpu", "system"], "")
    unknown = dict.fromkeys(["shard", "submitted_by", "ended", "study_commit", "sources"])
    mappings = ["versions", "packages", "distributions", "files"]
    lists = ["blas", "workers", "checked", "written", "discarded", "kept", "overruled"]
    empty: dict[str, Any] = {name: {} for name in mappings}
    empty |= {name: [] for name in [*lists, "unrepeatable"]}
    return cast(RunRecord, {"run": generation_of(run), "id": run} | texts | unknown | empty)


def ended(record: RunRecord, rows: int, seconds: float) -> RunRecord:
    """Return the record at the run's end. `seconds` are those of all workers together."""
    return record | {"ended": _now(), "rows_computed": rows, "compute_seconds": round(seconds, 3)}


def _commit(folder: Path) -> str | None:
    options = ["--always", "--dirty", "--abbrev=40", "--exclude=*"]
    command = ["git", "-C", str(folder), "describe", *options]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip()


REQUIREMENTS = "requirements.txt"
# This first line tells our file from one of the same name that the study gives to a function.
REQUIREMENTS_HEADER = b"# The versions that simstudy computed these results with"


def requirements(runs: Sequence[RunRecord]) -> bytes:
    """Return study/requirements.txt. Where `runs` differ, the latest one's version stands."""
    versions: dict[str, str] = {}
    for run in runs:
        versions |= run["versions"] | run["distributions"]
    python = versions.pop("python", "of an unknown version")
    # A local version such as 2.1+cpu names a build that only its own index has.
    lines = (f"{name.replace('_', '-')}=={v.partition('+')[0]}\n" for name, v in versions.items())
    return REQUIREMENTS_HEADER + f", on Python {python}.\n{''.join(sorted(lines))}".encode()
