"""Reading published values, and finding the scenario and method that each belongs to."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from simstudy.errors import InputError
from simstudy.model import limits
from simstudy.model.manifest import METHODS, Manifest
from simstudy.model.matching import levels_of, matching
from simstudy.model.values import Level
from simstudy.spreadsheet.numbers import is_blank, readings
from simstudy.spreadsheet.reading import read_sheet
from simstudy.spreadsheet.sheet import Line, Sheet, heading
from simstudy.stats.columns import IS_RATE, STATISTICS, factor_columns

_OWN = ["metric", "method", "replications", "note", *STATISTICS]
# The columns that are ours in a file of measures. In a file of means they may be factors.
_OF_MEASURES = ["measure", "estimate", "lower", "upper"]
_SAME_AS = {"term": "metric", "estimate": "mean"}
LIKE_A_TYPO = 0.75
_TRUTH_VALUES = {"0": "false", "no": "false", "1": "true", "yes": "true"}


@dataclass(frozen=True)
class Published:
    line: int
    cell: tuple[int, int] | str
    """The positions of the row's scenario and method, or else text on what the study lacks."""
    metric: str
    measure: str
    mean: Decimal | None
    sd: float | None
    mcse: float | None
    replications: int | None
    note: str

    @property
    def is_exact(self) -> bool:
        """Whether the value has no spread or replications, and so is taken to be exact."""
        return self.sd is self.mcse is self.replications is None


def _find_header(rows: list[Line]) -> tuple[list[str], int] | None:
    for index, (_, cells) in enumerate(rows):
        names = set(map(heading, cells))
        if {"metric", "mean"} <= names or ("measure" in names and names & {"mean", "estimate"}):
            return cells, index + 1
    return None


def read_reference(path: Path, manifest: Manifest) -> list[Published]:
    content = limits.read_bytes(path, limits.REFERENCE_BYTES)
    sheet = read_sheet(
        str(path), content, _find_header, "header with the columns 'metric' and 'mean'"
    )
    # Our own files put a prefix before a factor whose name another column has.
    prefixed = (name for name in sheet.header if name not in manifest.scenarios[0].levels)
    taken = {name.removeprefix("factor_") for name in prefixed}
    factors = {column: factor for factor, column in factor_columns(manifest, taken).items()}
    headings = set(map(heading, sheet.header))
    own = _OWN
    if "measure" in headings and ("mean" not in headings or "measure" not in factors):
        own = [*_OWN, *_OF_MEASURES, *([] if "metric" in headings else ["term"])]
        factors = {f"factor_{c}" if c in own else c: name for c, name in factors.items()}
    known = [*factors, *own]
    loose = {heading(name): name for name in known}
    header = [name if name in known else loose.get(heading(name), name) for name in sheet.header]
    if own is not _OWN:
        header = [_SAME_AS.get(name, name) if name in own else name for name in header]
    if twice := next((name for name in header if name in known and header.count(name) > 1), None):
        raise InputError(f"{path}: the column '{twice}' is there twice")
    # Other columns are passed over, but a misspelt factor would then be taken at its default.
    absent = [name for name in known if name not in header]
    for name in (name for name in header if name not in known):
        if meant := get_close_matches(heading(name), absent, 1, LIKE_A_TYPO):
            raise InputError(f"{path}: unknown column '{name[:60]}'; did you mean '{meant[0]}'?")
    locator = _Locator(sheet, manifest, {c: factors[c] for c in header if c in factors})
    records = [
        (line, dict(zip(header, map(_undefused, cells), strict=True)))
        for line, cells in sheet.rows()
    ]
    # A footnote or a total under the table names no metric.
    naming = "metric" if own is _OWN else "measure"
    return [
        _published(sheet, line, cells, locator, "" if own is _OWN else cells["measure"])
        for line, cells in records
        if cells[naming]
    ]


def _undefused(cell: str) -> str:
    """Remove the apostrophe that our CSV files put before text that looks like a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def _published(
    sheet: Sheet, line: int, cells: dict[str, str], locator: "_Locator", measure: str
) -> Published:
    def number(name: str, *, whole: bool = False) -> Decimal | None:
        text = cells.get(name, "")
        return None if is_blank(text) else sheet.number(line, text, whole=whole)

    sd, mcse = number("sd"), number("mcse")
    count = number("replications" if "replications" in cells else "n_used", whole=True)
    is_of_nothing = count is not None and count < 1 and number("mean") is not None
    if min(sd or 0, mcse or 0) < 0 or is_of_nothing:
        raise sheet.error(line, "an SD cannot be negative, nor a count of replications below 1")
    return Published(
        line,
        locator.find(line, cells),
        cells.get("metric", ""),
        measure,
        number("mean"),
        None if sd is None else float(sd),
        None if mcse is None else float(mcse),
        None if count is None else int(count),
        cells.get("note", ""),
    )


class _Locator:
    def __init__(self, sheet: Sheet, manifest: Manifest, factors: dict[str, str]) -> None:
        self._sheet, self._manifest, self._factors = sheet, manifest, factors
        self._matches: dict[tuple[str, str], Level | None] = {}
        self._scenarios: dict[tuple[Level, ...], list[int]] = defaultdict(list)
        absent = [name for name in manifest.defaults if name not in factors.values()]
        for index, scenario in enumerate(manifest.scenarios):
            levels = scenario.levels
            defaults = manifest.defaults | {k: levels[v] for k, v in manifest.follows.items()}
            if all(levels[name] == defaults[name] for name in absent):
                self._scenarios[tuple(levels[name] for name in factors.values())].append(index)

    def find(self, line: int, cells: dict[str, str]) -> tuple[int, int] | str:
        levels = {name: self._level(line, name, cells[c]) for c, name in self._factors.items()}
        for column, name in self._factors.items():
            if not cells[column] and name in self._manifest.follows:
                levels[name] = levels.get(self._manifest.follows[name])
        scenarios = self._scenarios.get(tuple(levels.values()), [])  # type: ignore[arg-type]
        if len(scenarios) > 1:
            a, b = (self._manifest.scenarios[index].levels for index in scenarios[:2])
            needed = next(name for name in a if a[name] != b[name])
            raise self._sheet.error(
                line, f"this matches several scenarios; add a column '{needed}'"
            )
        methods = levels_of(self._manifest, METHODS)
        method = self._level(line, METHODS, cells["method"]) if cells.get("method") else methods[0]
        if method is None:
            return f"method {cells['method'][:40]}"
        if scenarios:
            return scenarios[0], methods.index(method)
        lacked = (c for c, name in self._factors.items() if levels[name] is None)
        return next((f"{c} {cells[c][:40]}" for c in lacked), f"the scenario of line {line}")

    def _level(self, line: int, role: str, text: str) -> Level | None:
        if not text:
            if role not in self._manifest.defaults:
                raise self._sheet.error(line, f"'{role}' is empty, and has no default")
            return self._manifest.defaults[role]
        if (role, text) not in self._matches:
            levels = levels_of(self._manifest, role)
            spelled = text
            if all(isinstance(level, bool) for level in levels):
                spelled = _TRUTH_VALUES.get(text.lower(), text)
            elif readings(text) and text not in levels:
                whole = all(type(level) is int and level > 0 for level in levels)
                is_count = whole and not self._is_decimal(text, levels)
                spelled = str(self._sheet.number(line, text, whole=is_count))
            found = matching(spelled, levels, self._manifest.spellings.get(role, {}))
            if len(found) > 1:
                raise self._sheet.error(line, f"'{text}' matches both {found[0]} and {found[1]}")
            self._matches[role, text] = found[0] if found else None
        return self._matches[role, text]

    def _is_decimal(self, text: str, levels: list[Level]) -> bool:
        """Whether 2.000 could be the level 2, as well as two thousand."""
        return text[-3:] == "000" and text[:-4].isdigit() and int(text[:-4]) in levels


def z_score(ours: Any, theirs: Published, half_unit: float) -> float:
    """Return the distance of our mean from a published one, in standard errors and beyond rounding.

    `ours` has `mean`, `sd`, `mcse`, `n_used` and IS_RATE. For a measure, `sd` is what would give
    its Monte Carlo error if it were a mean. A published value with no spread is taken to have our
    SD.
    """
    mean = float(theirs.mean or 0)
    distance = abs(ours["mean"] - mean)
    count = theirs.replications or ours["n_used"]
    sd = theirs.mcse and theirs.mcse * math.sqrt(count) if theirs.sd is None else theirs.sd
    # The larger SD, since a small sample of a skewed metric often has far too small a one.
    larger = max(ours["sd"], sd or 0)
    if ours[IS_RATE]:
        larger = max(
            larger, math.sqrt(max(mean * (1 - mean), 0)), ours["mcse"] * ours["n_used"] ** 0.5
        )
    if theirs.is_exact:
        excess, error = distance - 1e-12 * abs(mean), larger / math.sqrt(ours["n_used"])
    else:
        excess, error = distance - half_unit, larger * math.sqrt(1 / ours["n_used"] + 1 / count)
    return 0.0 if excess <= 0 else float(excess / error) if error else math.inf
