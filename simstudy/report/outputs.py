"""The data files, tables, figures and page of a result folder, made from stored rows alone."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import software
from simstudy.analysis import measuring
from simstudy.analysis.analysis import Analysis
from simstudy.analysis.compare import against_own_reference
from simstudy.analysis.estimates import truths_table
from simstudy.analysis.measuring import differences, has_differences, summary_table
from simstudy.analysis.replications import replications
from simstudy.analysis.theory import theory_table
from simstudy.errors import InputError
from simstudy.model.manifest import STUDY_FILE
from simstudy.model.matching import drawn_scenarios
from simstudy.model.values import digest
from simstudy.report import page, remarks
from simstudy.report.figures.files import KeptFile, figure_files
from simstudy.report.tables import formats
from simstudy.report.tables.building import tables
from simstudy.report.tables.latex import as_latex
from simstudy.report.tables.table import Table
from simstudy.report.text import as_csv, file_stem
from simstudy.stats.columns import without_positions
from simstudy.stats.values import Selection
from simstudy.store.files import read_bytes
from simstudy.store.folder import Folder
from simstudy.store.outputs import Output
from simstudy.store.provenance import REQUIREMENTS, requirements
from simstudy.terminal import Say


@dataclass(frozen=True)
class ReportWriter:
    folder: Folder
    analysis: Analysis

    @cached_property
    def tables(self) -> list[Table]:
        analysis = self.analysis
        is_unmeasured = analysis.manifest.measures and measuring.measured(analysis).empty
        if is_unmeasured or not analysis.metrics:
            return []
        return tables(analysis, analysis.manifest.tables)

    @cached_property
    def _common_tables(self) -> list[Table]:
        if self.tables and remarks.compares_on_common(self.analysis):
            with suppress(InputError):  # No replication was finished by all.
                return tables(
                    self.analysis, self.analysis.manifest.tables, selection=Selection(common=True)
                )
        return []

    def update(self, *, figures: bool, say: Say) -> None:
        """Write the outputs, unless those in the folder are up to date."""
        if not self.folder.outputs().are_whole(map(self._state, {True, figures})):
            self.write(figures=figures, redraw=False, say=say)
        else:
            self._publish_provenance(say)

    def write(self, *, figures: bool, redraw: bool, say: Say) -> None:
        """Write the outputs. Unchanged figures stay unless `redraw`, and `figures` draws others."""
        self.folder.stale_outputs.clear()
        outputs = self.folder.outputs()
        kept = outputs.kept if outputs.have_figures and not redraw else None
        outputs.save(self.contents(kept, draws=figures, say=say), self._state(figures))
        self._publish_provenance(say)

    def contents(self, kept: KeptFile | None, *, draws: bool, say: Say) -> Iterator[Output]:
        """Yield all the outputs. A figure is taken from `kept`, or else drawn if it `draws`."""
        return chain(self._data_files(), self._figures_and_page(kept, draws, say))

    def _publish_provenance(self, say: Say) -> None:
        """Write the last of the outputs, and name all those that could not be replaced."""
        if not self.folder.runs.publish():
            self.folder.stale_outputs.append("provenance.json")
        for line in stale_output_remarks(self.folder):
            say(line)

    def _state(self, figures: bool) -> str:
        """Return a digest of everything that the outputs are made from."""
        current, folder = self.analysis.rows, self.folder
        runs = [(run["id"], run["run"], run["started"]) for run in self.analysis.rows.records_used]
        return digest(
            [
                current.manifest.model_dump_json(),
                [hashlib.sha256(text).hexdigest() for text in folder.study_copies().values()],
                sorted(current.snapshot.part_names),
                runs,
                [bool(folder.drawing(key)) for key in drawn_scenarios(current.manifest).values()],
                self.analysis.derived.model_dump(),
                software.VERSIONS,
                figures,
            ]
        )

    def _data_files(self) -> Iterator[Output]:
        analysis = self.analysis
        yield Output("summary.csv", as_csv(summary_table(analysis)))
        yield Output("measures.csv", as_csv(measuring.measures_table(analysis)))
        yield Output("replications.parquet", partial(_write_replications, analysis))
        if REQUIREMENTS not in analysis.manifest.history.checksums:
            yield Output(f"study/{REQUIREMENTS}", requirements(analysis.rows.records_used))
        taken = {"comparison", "differences", "theory", "truth"}
        for table in [*self.tables, *self._common_tables]:
            title = " ".join(
                filter(None, ["common" if table.selection.common else "", table.named.title])
            )
            stem = file_stem(title or "table", taken)
            latex = as_latex(table, f"{analysis.manifest.name} {stem}")
            yield Output(f"tables/{stem}.tex", latex.encode())
            yield Output(f"tables/{stem}.md", formats.as_markdown(table).encode())
            yield Output(f"tables/{stem}.csv", formats.as_table_csv(table))
        if len(theory := theory_table(analysis)):
            yield Output("tables/theory.csv", as_csv(theory))
        if len(truths := truths_table(analysis)):
            yield Output("tables/truth.csv", as_csv(truths))
        if comparison := against_own_reference(analysis)[0]:
            yield Output("tables/comparison.csv", as_csv(comparison.table))
        if has_differences(analysis):
            yield Output("tables/differences.csv", as_csv(without_positions(differences(analysis))))

    def _figures_and_page(self, kept: KeptFile | None, draws: bool, say: Say) -> Iterator[Output]:
        analysis, figures = self.analysis, []
        if draws or kept:
            for figure in figure_files(analysis, kept, draws, say):
                figures.append(figure)
                yield from figure.outputs()
        study = self.folder.study / STUDY_FILE
        text = read_bytes(study).decode() if study.exists() else ""
        html = page.page(analysis, self.tables, self._common_tables, figures, text)
        yield Output("report.html", html.encode())


def stale_output_remarks(folder: Folder) -> list[str]:
    return [
        f"{folder.path / name} is out of date: it could not be replaced, as when another program "
        "has it open. Close it, and type the same command again."
        for name in folder.stale_outputs
    ]


def _write_replications(analysis: Analysis, file: BinaryIO) -> None:
    tables = (pa.Table.from_pandas(rows, preserve_index=False) for rows in replications(analysis))
    first = next(tables)
    # Looking for repeats in the other columns would take most of the time, and find none.
    repeating = [*analysis.levels, "method", "status", "message", "run"]
    with pq.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
