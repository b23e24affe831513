"""A result folder, opened. Nothing here imports a user's code."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.analysis import missing, remarks
from simstudy.analysis.compare import Comparison, NoMatch, compare
from simstudy.analysis.frames import Analysis, without_positions
from simstudy.analysis.replications import replications
from simstudy.analysis.share import Share
from simstudy.api.opening import read_later
from simstudy.errors import InputError
from simstudy.report import layout, page
from simstudy.report.figures import contents
from simstudy.report.outputs import Reporter
from simstudy.report.tables import formats
from simstudy.report.tables.table import Table, tables
from simstudy.report.terminal import Say
from simstudy.store.folder import Folder
from simstudy.studyfile.nodes import from_python
from simstudy.studyfile.schema import TableOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None
MAX_PRINTED_ROWS = 150


def load(folder: str | Path) -> "Results":
    """Open stored results, as the study was last run. A run may still be going on.

    The rows are read when something first needs them.

    Parameters
    ----------
    folder : str or Path
        A result folder. None of the code in it is run.

    Returns
    -------
    Results
        The rows, summary, tables and figures.
    """
    return open_results(folder, warnings.warn)


def open_results(path: str | Path, say: Say) -> "Results":
    folder = Folder(path, say)
    return Results(folder, read_later(folder, say))


def update_report(results: "Results", *, figures: bool, say: Say) -> None:
    """Write what is lost or out of date. That can take far longer than finding nothing missing."""
    results._reporter().update(figures=figures, say=say)


class Results:
    """A study's stored results. Get one from `simstudy.run` or `simstudy.load`.

    `summary` and `replications` are DataFrames. `table`, `latex`, `markdown` and `plot` present
    them, and printing the object shows the default tables. Check `complete` and `remarks` before
    you trust a mean.

    Examples
    --------
    >>> import simstudy
    >>> grid = {"source": "uniform", "n_samples": [100, 1000], "n_components": 2}
    >>> study = {"grid": grid, "methods": ["fastica", "jade"], "replications": 20}
    >>> results = simstudy.run(study, "results/uniform", figures=False, quiet=True)
    >>> results.complete, len(results.replications)
    (True, 80)
    >>> results.table("c_max", where={"n_samples": 1000}, digits=2, brackets="none").values.tolist()
    [['1.00', '1.00']]
    >>> results.plot("c_cross", x="n_samples", hue="method").savefig("c_cross.pdf")
    """

    def __init__(
        self, folder: Folder, read: Callable[[], Analysis], asked: Share | None = None
    ) -> None:
        self._folder, self._read, self._asked = folder, read, asked

    @cached_property
    def _analysis(self) -> Analysis:
        return self._read()

    @cached_property
    def _replications(self) -> pd.DataFrame:
        return pd.concat(replications(self._analysis), ignore_index=True)

    @property
    def folder(self) -> Path:
        """The result folder, which holds report.html."""
        return self._folder.path

    @property
    def replications(self) -> pd.DataFrame:
        """A DataFrame with a row for each scenario, method and replication.

        It has `id`, the factors, `method`, `replication`, each metric, `status`, `message`, the
        fit's `seconds`, `run`, and what the method reports, such as `n_iter`. All of it is
        brought into memory; for a huge study, query replications.parquet.
        """
        return self._replications.copy()

    @property
    def summary(self) -> pd.DataFrame:
        """A DataFrame with a row for each scenario, method and metric.

        It has the factors, `method`, `metric`, `mean`, `sd` and `median`; the Monte Carlo errors
        `mcse` and `sd_mcse`; and the counts `n_used`, `n_not_converged` and `n_failed`.
        """
        return self._analysis.summary.copy()

    @cached_property
    def complete(self) -> bool:
        """Whether every replication that was asked for is there, and none failed."""
        stands = missing.standing(self._analysis, self._asked or Share.of(self._analysis.outline))
        return bool(stands.sound.sum() == stands.asked.sum())

    @property
    def n_failed(self) -> int:
        """The number of rows whose fit or one of whose metrics failed."""
        return int(self._analysis.tally.query("faulty")["count"].sum())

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
        """Lay the means out as text, each with its spread in brackets under it.

        Parameters
        ----------
        metric : str or list of str, optional
            The metrics to show; by default, all.
        rows, columns : str or list of str, optional
            The factors, "method" or "metric" that go down and across. The other factors split the
            table.
        digits : int, optional
            The decimals; by default the study's, or 4.
        brackets : {"sd", "mcse", "none"}, optional
            What stands under each mean; by default the study's choice, or the SD.
        where : dict, optional
            A level or a list of levels for some factors, or for "method". Only those are shown.

        Returns
        -------
        DataFrame
            Text cells. A dagger counts unconverged fits, a double dagger failed ones, and a section
            sign those not computed.
        """
        made = self._tables(
            metric, where, rows=rows, columns=columns, digits=digits, brackets=brackets
        )
        frames = {table.title: formats.as_frame(table) for table in made}
        return (
            pd.concat(frames, names=["table"]).fillna("") if len(made) > 1 else frames.popitem()[1]
        )

    def latex(
        self,
        metric: Names = None,
        *,
        rows: Names = None,
        columns: Names = None,
        digits: int | None = None,
        brackets: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> str:
        """Write the tables as LaTeX.

        Parameters
        ----------
        metric, rows, columns, digits, brackets, where
            As in `table`.

        Returns
        -------
        str
            Table environments, which need the package booktabs, and longtable if they pass a page.
        """
        made = self._tables(
            metric, where, rows=rows, columns=columns, digits=digits, brackets=brackets
        )
        return "\n".join(map(formats.as_latex, made))

    def markdown(
        self,
        metric: Names = None,
        *,
        rows: Names = None,
        columns: Names = None,
        digits: int | None = None,
        brackets: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> str:
        """Write the tables as Markdown.

        Parameters
        ----------
        metric, rows, columns, digits, brackets, where
            As in `table`.

        Returns
        -------
        str
            Pipe tables, each with its title and note.
        """
        made = self._tables(
            metric, where, rows=rows, columns=columns, digits=digits, brackets=brackets
        )
        return "\n".join(map(formats.as_markdown, made))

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
        """Draw one metric over the grid.

        Parameters
        ----------
        metric : str, optional
            The metric to draw; by default, the first.
        kind : str, default "mean"
            "mean" or "sd" with 95% Monte Carlo intervals, a "heatmap" of means, the "spread" as
            boxes, paired "differences" between methods, or our means against the "published" ones.
        x, hue : str, optional
            The factor, or "method", that runs along the axis and that sets the colour. The other
            factors make panels.
        where : dict, optional
            A level or a list of levels for some factors, or for "method". Only those are shown.
        baseline : str, optional
            For "differences", the method to subtract; by default, the first.

        Returns
        -------
        matplotlib.figure.Figure
            A figure to edit, or to save with `savefig`. It is made without pyplot.
        """
        from simstudy.report.figures.plots import plot

        if not (metrics := layout.checked_metrics(self._analysis, metric)):
            raise InputError("there are no results yet")
        comparison = self._against_reference[0]
        frame = contents.frame_for(self._analysis, comparison, metrics[0], kind, baseline)
        frame = layout.restricted(self._analysis, frame, where)
        return plot(self._analysis, comparison, frame, metrics[0], kind, x, hue)

    def compare(self, reference: str | Path | None = None) -> Comparison:
        """Hold the means against published ones.

        Parameters
        ----------
        reference : str or Path, optional
            A CSV file with the factors, `metric` and `mean`, and optionally `sd`, `replications`
            and `method`. By default it is the study's own.

        Returns
        -------
        Comparison
            Each mean's distance from the published one, and the verdict.
        """
        if reference is None:
            if self._analysis.outline.reference is None:
                raise InputError("the study names no reference; give a CSV file")
            reference = self._folder.study / self._analysis.outline.reference
        return compare(self._analysis, Path(reference).expanduser())

    def differences(self, baseline: str | None = None) -> pd.DataFrame:
        """Subtract one method from each of the others, paired on the same data.

        Parameters
        ----------
        baseline : str, optional
            The method to subtract; by default, the first.

        Returns
        -------
        DataFrame
            A row for each scenario, method and metric, with the mean `difference`, its `sd` and
            `mcse`, and `n_pairs`.
        """
        return without_positions(self._analysis.differences(baseline))

    def report(self, *, figures: bool = True, say: Callable[[str], None] = warnings.warn) -> None:
        """Write the summary, the tables, the figures and report.html into `folder` again.

        Parameters
        ----------
        figures : bool, default True
            Whether to draw the figures.
        say : callable, optional
            It is called with a line of text for each figure that cannot be drawn. By default that
            is a warning.
        """
        self._folder.refuse_if_read_only()
        self._reporter().write(figures=figures, redraw=figures, say=say)

    def _reporter(self) -> Reporter:
        return Reporter(
            self._folder, self._analysis, *self._against_reference, lambda: self._default_tables
        )

    def _tables(self, metric: Names, where: Mapping[str, Any] | None, **given: Any) -> list[Table]:
        analysis = self._analysis
        chosen = {name: value for name, value in given.items() if value is not None}
        preset = analysis.outline.tables.model_dump()
        if chosen.keys() & {"rows", "columns"}:
            preset |= {"rows": None, "columns": None}
        options = from_python(preset | chosen, "table").validated(TableOptions).stored()
        cells = layout.restricted(analysis, analysis.cells, where)
        cells = cells[cells["metric"].isin(layout.checked_metrics(analysis, metric))]
        if cells.empty:
            raise InputError("there are no results yet")
        return tables(analysis, cells, options)

    @cached_property
    def _default_tables(self) -> list[Table]:
        return self._tables(None, None) if self._analysis.metrics else []

    @cached_property
    def _against_reference(self) -> tuple[Comparison | None, str | None]:
        if self._analysis.outline.reference is None:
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
        """One line on whether the means agree with the reference, or None if there is none."""
        return self._against_reference[1]

    @property
    def remarks(self) -> list[str]:
        """Lines of text on what is missing, failed, did not converge or warned."""
        return [*filter(None, [remarks.partial(self._analysis)]), *remarks.remarks(self._analysis)]

    def __str__(self) -> str:
        made = self._default_tables
        if sum(len(table.rows) for table in made) > MAX_PRINTED_ROWS:
            return f"The tables are too long to print; they are in {self.folder / 'tables'}."
        return "\n\n".join(map(formats.as_text, made))

    def __repr__(self) -> str:
        analysis = self._analysis
        return f"<Results of {analysis.outline.name!r}: {analysis.n_rows:,} rows in {self.folder}>"

    def _repr_html_(self) -> str:
        return page.fragment(self._analysis, self.verdict, self._default_tables)
