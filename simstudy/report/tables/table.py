"""A table as text: an estimate in each cell, with its spread in brackets and its marks."""

from dataclasses import dataclass, replace

from simstudy.report.layout import MARKS
from simstudy.stats.values import Selection

_SPREADS = {"sd": "the SD over replications", "mcse": "the mean's Monte Carlo error"}


@dataclass(frozen=True)
class TableCell:
    estimate: str
    spread: str
    counts: dict[str, int]
    """The counts of MARKS that are not zero."""

    @property
    def marks(self) -> str:
        return " ".join(f"{MARKS[kind][0]}{count}" for kind, count in self.counts.items())

    @property
    def bracketed(self) -> str:
        return f"({self.spread})" if self.spread else ""


EMPTY = TableCell("", "", {})


@dataclass(frozen=True)
class Headings:
    title: str
    row_names: list[str]
    rows: list[tuple[str, ...]]
    across: str
    """What the columns are levels of."""
    columns: list[str]
    grouped: list[tuple[str, str]]
    """For each column, a heading that it may share with its neighbours, and its own."""

    def stubs(self) -> list[list[str]]:
        """Return each row's levels, blank where they and all before them repeat the row above."""
        return [
            ["" if key[: i + 1] == above[: i + 1] else text for i, text in enumerate(key)]
            for above, key in zip([(), *self.rows], self.rows, strict=False)
        ]


@dataclass(frozen=True)
class Table:
    named: Headings
    """The headings with the study's own names, for file names, DataFrames and CSV."""
    readable: Headings
    """The headings with titles, for people. `across` is empty if the columns explain themselves."""
    cells: list[list[TableCell]]
    brackets: str
    has_measures: bool
    """Whether the cells are measures, with errors beside them, or means with spreads below."""
    selection: Selection
    caveats: str
    replications: str
    remarks: str
    """Sentences on the truths of the table's terms, and on why cells are blank."""

    def part(self, columns: slice) -> "Table":
        named, readable = (
            replace(heads, columns=heads.columns[columns], grouped=heads.grouped[columns])
            for heads in (self.named, self.readable)
        )
        cells = [line[columns] for line in self.cells]
        return replace(self, named=named, readable=readable, cells=cells)

    @property
    def statistic(self) -> str:
        return "estimate" if self.has_measures else "mean"

    @property
    def note(self) -> str:
        if self.has_measures:
            opening = "" if self.brackets == "none" else "Monte Carlo errors are in brackets."
        elif self.brackets in _SPREADS:
            opening = f"Means, with {_SPREADS[self.brackets]} in brackets."
        else:
            opening = "Means."
        present = {kind for line in self.cells for cell in line for kind in cell.counts}
        meanings = {kind: meaning.format(self.caveats) for kind, (_, meaning) in MARKS.items()}
        if self.selection.converged:
            meanings["n_not_converged"] = "unconverged fits, which are left out"
        if self.selection.common:
            meanings["n_failed"] = "the other replications that are left out"
        marks = [f"{MARKS[kind][0]} counts {meanings[kind]}." for kind in MARKS if kind in present]
        return " ".join(filter(None, [opening, self.selection.words, *marks, self.remarks]))
