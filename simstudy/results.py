"""A result folder, opened. Nothing here imports a user's code."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.analysis import remarks
from simstudy.analysis.compare import Comparison, NoMatch, compare
from simstudy.analysis.current import current_rows
from simstudy.analysis.findings import Findings, without_positions
from simstudy.errors import InputError
from simstudy.report import formats, layout, outputs, page
from simstudy.report.tables import Table, tables
from simstudy.store.folder import Folder
from simstudy.study.model import STUDY_FILE
from simstudy.study.nodes import from_python
from simstudy.study.schema import TableOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None
MAX_PRINTED_ROWS = 150


def load(folder: str | Path) -> "Results":
    """Open the results in `folder`, as the study was last run. A run may still be going on."""
    return open_results(folder, warnings.warn)


def open_results(path: str | Path, say: Callable[[str], None]) -> "Results":
    folder = Folder(path, say)
    outline = folder.outline()
    return Results(folder, Findings(outline, current_rows(folder.rows(), outline)))


class Results:
    def __init__(
        self, folder: Folder, findings: Findings, asked: Sequence[int] | None = None
    ) -> None:
        self._folder, self._findings = folder, findings
        self._asked = list(range(len(findings.wanted)) if asked is None else asked)

    @property
    def folder(self) -> Path:
        return self._folder.path

    @property
    def replications(self) -> pd.DataFrame:
        """One row for each scenario, method and replication."""
        return self._findings.replications.copy()

    @property
    def summary(self) -> pd.DataFrame:
        """One row for each scenario, method and metric, with Monte Carlo errors."""
        return self._findings.summary.copy()

    @property
    def complete(self) -> bool:
        """Whether every replication that was asked for is there, and none failed."""
        findings = self._findings
        sound = findings.rows["scenario"].isin(self._asked) & ~findings.rows["faulty"]
        return bool(sound.sum() == findings.wanted[self._asked].sum() * len(findings.methods))

    def table(
        self,
        metric: Names = None,
        *,
        rows: Names = None,
        columns: Names = None,
        digits: int | None = None,
        brackets: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Means as text, each with its SD (or `brackets="mcse"`, or "none") under it."""
        made = self._tables(
            metric, where, rows=rows, columns=columns, digits=digits, brackets=brackets
        )
        frames = {table.title: formats.as_frame(table) for table in made}
        return (
            pd.concat(frames, names=["table"]).fillna("") if len(made) > 1 else frames.popitem()[1]
        )

    def latex(
        self, metric: Names = None, *, where: Mapping[str, Any] | None = None, **options: Any
    ) -> str:
        """The tables of `table` as LaTeX with booktabs."""
        return "\n".join(map(formats.as_latex, self._tables(metric, where, **options)))

    def markdown(
        self, metric: Names = None, *, where: Mapping[str, Any] | None = None, **options: Any
    ) -> str:
        return "\n".join(map(formats.as_markdown, self._tables(metric, where, **options)))

    def plot(
        self,
        metric: str | None = None,
        kind: str = "mean",
        *,
        x: str | None = None,
        hue: str | None = None,
        where: Mapping[str, Any] | None = None,
        baseline: str | None = None,
    ) -> "Figure":
        """A figure to go on editing. Kinds: mean, sd, heatmap, spread, differences, published."""
        from simstudy.report.plots import plot

        if not (metrics := layout.checked_metrics(self._findings, metric)):
            raise InputError("there are no results yet")
        comparison = self._against_reference[0]
        return plot(
            self._findings,
            comparison,
            metrics[0],
            kind,
            x=x,
            hue=hue,
            where=where,
            baseline=baseline,
        )

    def compare(self, reference: str | Path | None = None) -> Comparison:
        """Hold the means against a CSV file of published ones; by default, the study's own."""
        if reference is None:
            if self._findings.outline.reference is None:
                raise InputError("the study names no reference; give a CSV file")
            reference = self._folder.study / self._findings.outline.reference
        return compare(self._findings, Path(reference).expanduser())

    def differences(self, baseline: str | None = None) -> pd.DataFrame:
        """Each method minus `baseline` (by default the first), paired on the same data."""
        return without_positions(self._findings.differences(baseline))

    def report(self, *, figures: bool = True, say: Callable[[str], None] = warnings.warn) -> None:
        """Write the summary, the tables, the figures and report.html again."""
        self._folder.save_outputs(self._outputs(figures, say))

    def _outputs(self, figures: bool, say: Callable[[str], None]) -> Iterator[tuple[str, bytes]]:
        findings, folder, (comparison, verdict) = (
            self._findings,
            self._folder,
            self._against_reference,
        )
        yield from outputs.data_files(findings, comparison, self._default_tables)
        drawn = []
        if figures:
            # Matplotlib and seaborn take a second to load.
            from simstudy.report.pictures import pictures

            for picture in pictures(findings, comparison, folder.drawings, say):
                drawn.append(picture)
                yield from ((f"figures/{picture.stem}.{k}", v) for k, v in picture.files.items())
        study = folder.study / STUDY_FILE
        text = study.read_text(encoding="utf-8") if study.exists() else ""
        html = page.page(
            findings, comparison, verdict, self._default_tables, drawn, text, folder.runs()
        )
        yield "report.html", html.encode()

    def _tables(self, metric: Names, where: Mapping[str, Any] | None, **given: Any) -> list[Table]:
        findings = self._findings
        chosen = {name: value for name, value in given.items() if value is not None}
        preset = findings.outline.tables.model_dump()
        if chosen.keys() & {"rows", "columns"}:
            preset |= {"rows": None, "columns": None}
        options = from_python(preset | chosen, "table").validated(TableOptions)
        cells = layout.restricted(findings, findings.cells, where)
        cells = cells[cells["metric"].isin(layout.checked_metrics(findings, metric))]
        if cells.empty:
            raise InputError("there are no results yet")
        return tables(findings, cells, options)

    @cached_property
    def _default_tables(self) -> list[Table]:
        return self._tables(None, None) if self._findings.metrics else []

    @cached_property
    def _against_reference(self) -> tuple[Comparison | None, str | None]:
        if self._findings.outline.reference is None:
            return None, None
        try:
            comparison = self.compare()
        except NoMatch as error:
            return None, f"No verdict: {error}."
        except InputError as error:
            return None, f"No verdict, since the reference cannot be used: {error}."
        return comparison, comparison.verdict

    @property
    def verdict(self) -> str | None:
        """One line on whether the means agree with the study's reference, if it names one."""
        return self._against_reference[1]

    @property
    def remarks(self) -> list[str]:
        """What is missing, failed, did not converge or warned."""
        return [*filter(None, [remarks.partial(self._findings)]), *remarks.remarks(self._findings)]

    def __str__(self) -> str:
        made = self._default_tables
        if sum(len(table.rows) for table in made) > MAX_PRINTED_ROWS:
            return f"The tables are too long to print; they are in {self.folder / 'tables'}."
        return "\n\n".join(map(formats.as_text, made))

    def __repr__(self) -> str:
        findings = self._findings
        return (
            f"<Results of {findings.outline.name!r}: {len(findings.rows):,} rows in {self.folder}>"
        )

    def _repr_html_(self) -> str:
        return page.fragment(self._findings, self.verdict, self._default_tables)
