"""The data files, tables, figures and page of a result folder, made from stored rows alone."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import software
from simstudy.analysis.compare import Comparison
from simstudy.analysis.frames import Analysis, without_positions
from simstudy.analysis.replications import replications
from simstudy.model.matching import drawn_scenarios
from simstudy.model.outline import STUDY_FILE
from simstudy.model.values import digest
from simstudy.report import page
from simstudy.report.figures.files import figure_files
from simstudy.report.tables import formats
from simstudy.report.tables.table import Table
from simstudy.report.terminal import Say
from simstudy.report.text import as_csv, file_stem
from simstudy.store.folder import Folder
from simstudy.store.outputs import Output, Outputs


@dataclass(frozen=True)
class Reporter:
    folder: Folder
    analysis: Analysis
    comparison: Comparison | None
    verdict: str | None
    tables: Callable[[], list[Table]]

    def update(self, *, figures: bool, say: Say) -> None:
        if not self.folder.outputs().are_whole(map(self._state, {True, figures})):
            self.write(figures=figures, redraw=False, say=say)

    def write(self, *, figures: bool, redraw: bool, say: Say) -> None:
        """Figures that are still right stay, unless `redraw`. `figures` draws the rest."""
        outputs = self.folder.outputs()
        shown = self._figures_and_page(None if redraw else outputs, figures, say)
        outputs.save(chain(self._data_files(), shown), self._state(figures))
        self.folder.runs.publish()

    def _state(self, figures: bool) -> str:
        """It changes with anything that the outputs are made from."""
        current, folder = self.analysis.current, self.folder
        used = {run for run, _ in self.analysis.runs_used}
        return digest(
            [
                current.outline.model_dump_json(),
                [hashlib.sha256(text).hexdigest() for text in folder.study_copies().values()],
                sorted(path.name for path in current.inventory.parts),
                [
                    (run["id"], run["run"], run["started"])
                    for run in current.runs
                    if run["id"] in used
                ],
                [bool(folder.drawing(key)) for key in drawn_scenarios(current.outline).values()],
                software.VERSIONS,
                figures,
            ]
        )

    def _data_files(self) -> Iterator[Output]:
        analysis = self.analysis
        yield Output("summary.csv", as_csv(analysis.summary))
        yield Output("replications.parquet", partial(_write_replications, analysis))
        taken = {"comparison", "differences"}
        for table in self.tables():
            stem = f"tables/{file_stem(table.title or 'table', taken)}"
            yield Output(f"{stem}.tex", formats.as_latex(table).encode())
            yield Output(f"{stem}.md", formats.as_markdown(table).encode())
            yield Output(f"{stem}.csv", formats.as_table_csv(table))
        if self.comparison:
            yield Output("tables/comparison.csv", as_csv(self.comparison.table))
        if len(analysis.methods) > 1 and analysis.metrics:
            differences = without_positions(analysis.differences())
            yield Output("tables/differences.csv", as_csv(differences))

    def _figures_and_page(self, kept: Outputs | None, draws: bool, say: Say) -> Iterator[Output]:
        analysis, comparison, figures = self.analysis, self.comparison, []
        if draws or (kept and kept.have_figures):
            for figure in figure_files(analysis, comparison, self.folder, kept, draws, say):
                figures.append(figure)
                yield from figure.outputs()
        study = self.folder.study / STUDY_FILE
        text = study.read_text(encoding="utf-8") if study.exists() else ""
        html = page.page(analysis, comparison, self.verdict, self.tables(), figures, text)
        yield Output("report.html", html.encode())


def _write_replications(analysis: Analysis, file: BinaryIO) -> None:
    tables = (pa.Table.from_pandas(rows, preserve_index=False) for rows in replications(analysis))
    first = next(tables)
    # Looking for repeats in the other columns would take most of the time, and find none.
    repeating = [*analysis.levels, "method", "status", "message", "run"]
    with pq.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
