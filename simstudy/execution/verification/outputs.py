"""Making a folder's outputs again in memory, and comparing its files with them."""

import math
import re
import tempfile
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import software
from simstudy.analysis.analysis import Analysis
from simstudy.execution.finishing import derive
from simstudy.model.manifest import Derived
from simstudy.report.outputs import ReportWriter
from simstudy.store.files import FileContent, read_bytes
from simstudy.store.folder import Folder
from simstudy.studyfile.study import Study

# Other software or another CPU may move a number's last digits, and no more.
RELATIVE_ROUNDING, ABSOLUTE_ROUNDING = 1e-9, 1e-12
BATCH_ROWS = 65_536
SHOWN_CHARACTERS = 40
_NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")


def derived_problems(study: Study, analysis: Analysis) -> Iterator[str]:
    """Work out the user's own measures and the theory again, since the tables show stored ones."""
    stored, failures = analysis.derived, list[str]()
    if stored == Derived():
        return
    fresh = derive(study, analysis.rows, Derived(), failures.append)
    yield from failures
    for kind, name in (("measures", "measure of the study's own"), ("theory", "value of theory")):
        then, now = getattr(stored, kind), getattr(fresh, kind)
        for key in then.keys() & now.keys():
            if not _is_alike(repr(then[key]), repr(now[key])):
                yield f"store/derived.json has {then[key]} for a {name}, which is {now[key]}."


def foreign_outputs(folder: Folder) -> Iterator[str]:
    """Yield a note on the files among the tables and figures that we did not write."""
    paths = (path for name in ("tables", "figures") for path in folder.path.glob(f"{name}/[!.]*"))
    names = {path.relative_to(folder.path).as_posix() for path in paths}
    if foreign := sorted(names - folder.outputs().listed().keys()):
        yield f"These are not simstudy's, and were not checked: {', '.join(foreign)}."


def output_problems(folder: Folder, analysis: Analysis) -> Iterator[str]:
    outputs = folder.outputs()
    is_exact, listed = outputs.written_by == software.software_and_cpu(), outputs.listed()
    if not listed:
        yield "The folder has no report yet, or has lost store/outputs.json. See `simstudy report`."
        return

    def kept(name: str, stamp: str) -> bytes | None:
        """Return a figure's file if its stamp, a digest of the numbers that it shows, is right."""
        return outputs.kept(name, stamp if is_exact else None)

    problems = []
    contents = ReportWriter(folder, analysis).contents(kept, draws=False, say=lambda _: None)
    for name, content, stamp in contents:
        is_untouched = listed.pop(name, True)
        if not (folder.path / name).is_file():
            problems.append(f"{name} is missing.")
        elif not stamp and (
            place := _difference(folder.path / name, content, is_exact or not is_untouched)
        ):
            problems.append(f"{name} does not follow from the rows: {place}.")
    for name, is_untouched in listed.items():
        state = "does not follow from the rows" if is_untouched else "has changed since the run"
        problems.append(f"{name} {state if (folder.path / name).exists() else 'is missing'}.")
    yield from problems
    if not folder.runs.are_published(analysis.rows.records_used):
        yield "provenance.json does not agree with the records in store/runs."
    ours, theirs = (
        each.get("simstudy", "of an earlier release").partition("+")[0]
        for each in (software.VERSIONS, outputs.written_by)
    )
    if problems and ours != theirs:
        yield (
            f"The outputs were written by simstudy {theirs}, and this is {ours}. Verify with that "
            "version, or write them anew in a copy of the folder with `simstudy report`."
        )


def _difference(path: Path, content: FileContent, is_exact: bool) -> str | None:
    """Say where a file first differs from what it should hold."""
    if not isinstance(content, bytes):
        with tempfile.TemporaryFile() as file:
            content(file)
            return _table_difference(path, pq.ParquetFile(file))
    found, wanted = (c.decode(errors="replace").splitlines() for c in (read_bytes(path), content))
    for number, (a, b) in enumerate(zip_longest(found, wanted, fillvalue=""), start=1):
        if a != b and (is_exact or not _is_alike(a, b)):
            start = next(at for at, pair in enumerate(zip_longest(a, b)) if pair[0] != pair[1])
            start = max(start - SHOWN_CHARACTERS // 2, 0)
            a, b = (line[start : start + SHOWN_CHARACTERS] for line in (a, b))
            return f"line {number} has '{a}' in place of '{b}'"
    return None


def _is_alike(first: str, second: str) -> bool:
    """Whether two texts differ only by rounding in their decimal numbers."""
    a, b = _NUMBER.split(first), _NUMBER.split(second)
    return a[::2] == b[::2] and all(
        math.isclose(float(x), float(y), rel_tol=RELATIVE_ROUNDING, abs_tol=ABSOLUTE_ROUNDING)
        for x, y in zip(a[1::2], b[1::2], strict=True)
    )


def _table_difference(path: Path, wanted: pq.ParquetFile) -> str | None:
    """Say where two Parquet files first differ in value. Their bytes vary with the library."""
    try:
        with pq.ParquetFile(path) as found:
            shapes = [(each.metadata.num_rows, each.schema_arrow.names) for each in (found, wanted)]
            if shapes[0] != shapes[1]:
                return "it has other rows or columns"
            for a, b in zip(*(f.iter_batches(BATCH_ROWS) for f in (found, wanted)), strict=True):
                for name in (name for name in b.schema.names if not a[name].equals(b[name])):
                    for row, x, y in zip(
                        *(c.to_pylist() for c in (b["id"], a[name], b[name])), strict=True
                    ):
                        if x != y:
                            return f"row {row} has the {name} {x} in place of {y}"
    except (pa.ArrowException, OSError, ValueError) as error:
        return f"it cannot be read ({error})"
    return None
