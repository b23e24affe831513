"""A result folder, opened. Nothing here imports a user's code."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.analysis.analysis import Analysis, open_analysis
from simstudy.analysis.compare import Comparison, against_own_reference, compare
from simstudy.analysis.estimates import estimates
from simstudy.analysis.measuring import differences, measures_table, summary_table
from simstudy.analysis.replications import replications
from simstudy.analysis.theory import theory_table
from simstudy.errors import InputError
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment
from simstudy.model.manifest import StoredTableOptions
from simstudy.report import layout, page, remarks
from simstudy.report.figures import contents
from simstudy.report.outputs import ReportWriter, stale_output_remarks
from simstudy.report.tables import formats
from simstudy.report.tables.building import Names, tables
from simstudy.report.tables.latex import as_latex
from simstudy.report.tables.table import Table
from simstudy.stats.columns import without_positions
from simstudy.stats.values import Selection
from simstudy.store.folder import Folder
from simstudy.studyfile.nodes import from_python
from simstudy.studyfile.schema import TableOptions
from simstudy.terminal import Say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Where = Mapping[str, Any] | None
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
    manifest, runs = folder.manifest_and_runs()
    anchored = Folder(folder.path.absolute(), say)  # The working folder may change meanwhile.

    def read() -> Analysis:
        if not anchored.is_ours():
            raise InputError(f"{folder.path} has been moved or removed since it was loaded")
        return open_analysis(anchored, manifest, runs)

    return Results(folder, read)


class Results:
    """A study's stored results. Get one from `simstudy.run` or `simstudy.load`.

    `summary`, `measures`, `replications` and `estimates` are DataFrames. `table`, `latex`,
    `markdown` and `plot` present them, and printing the object shows the default tables. Check
    `complete` and `remarks` before you trust a mean.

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
        self, folder: Folder, read: Callable[[], Analysis], asked: Assignment | None = None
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
        return summary_table(self._analysis)

    @property
    def measures(self) -> pd.DataFrame:
        """A DataFrame with a row for each scenario, method, metric or term, and measure.

        It has the factors, `method`, `metric`, `measure`, the `estimate`, its Monte Carlo error
        `mcse`, the `lower` and `upper` ends of its 95% interval, and the counts `n_used`,
        `n_not_converged` and `n_failed`. Where a measure is blank, `remarks` says why.
        """
        return measures_table(self._analysis)

    @property
    def estimates(self) -> pd.DataFrame:
        """A DataFrame with a row for each term of each fit that returns an `Estimate`.

        It has the factors, `method`, `replication`, `term`, `estimate`, `se`, `lower`, `upper`,
        `df`, `p_value`, `truth` and `status`, and `level` if a method states one. What a method
        did not give is blank.
        """
        return estimates(self._analysis)

    @property
    def theory(self) -> pd.DataFrame:
        """A DataFrame of what the experiment's theory says, as for ICA's `scaled_mdi`.

        It has the factors, `method`, `metric`, our `mean` and `mcse`, the `theory`'s name, and its
        `value` or else the `reason` why there is none. Where the simulation contradicts the value,
        `contradiction` says how that can happen.
        """
        return theory_table(self._analysis)

    @cached_property
    def complete(self) -> bool:
        """Whether every replication that was asked for is there, and none failed."""
        rows = self._analysis.rows
        counts = planning.assigned_counts(rows, self._asked or Assignment.of(rows.manifest))
        return bool(counts.sound.sum() == counts.asked.sum())

    @property
    def n_failed(self) -> int:
        """The number of rows whose fit or one of whose metrics failed."""
        return self._analysis.counts.n_failed

    def table(
        self,
        metric: Names = None,
        *,
        measure: Names = None,
        rows: Names = None,
        columns: Names = None,
        digits: int | None = None,
        brackets: str | None = None,
        where: Where = None,
        common: bool = False,
        converged: bool = False,
    ) -> pd.DataFrame:
        """Lay the means or measures out as text, each with its spread or error in brackets.

        Parameters
        ----------
        metric : str or list of str, optional
            The metrics or terms to show; by default, all. "seconds", "converged" and what a method
            reports may be named too.
        measure : str or list of str, optional
            Such as "median" or "coverage(level=0.9)"; by default the study's, or else the mean.
        rows, columns : str or list of str, optional
            The factors, "method", "metric", "measure" or methods' swept parameters that go down
            and across.
        digits : int, optional
            The decimals; by default the study's, or as many as suit the values.
        brackets : {"sd", "mcse", "none"}, optional
            What stands under each mean; by default the study's choice, or the SD. A measure has its
            Monte Carlo error, unless this is "none".
        where : dict, optional
            A level or a list of levels for some factors, or for "method". Only those are shown.
        common : bool, default False
            Whether to use only the replications that every method finished.
        converged : bool, default False
            Whether to leave out the fits that did not converge. With `common`, that is the
            replications in which any method's did not.

        Returns
        -------
        DataFrame
            Text cells. A dagger counts unconverged fits, a double dagger failed ones, a pilcrow
            those that lack what is needed, and a section sign those not computed. "n/a" stands
            for a number that cannot be computed.
        """
        options = rows, columns, digits, brackets
        made = self._tables(metric, measure, where, Selection(common, converged), options)
        frames = {table.named.title: formats.as_frame(table) for table in made}
        return (
            pd.concat(frames, names=["table"]).fillna("") if len(made) > 1 else frames.popitem()[1]
        )

    def latex(
        self,
        metric: Names = None,
        *,
        measure: Names = None,
        rows: Names = None,
        columns: Names = None,
        digits: int | None = None,
        brackets: str | None = None,
        where: Where = None,
        common: bool = False,
        converged: bool = False,
    ) -> str:
        """Write the tables as LaTeX.

        Parameters
        ----------
        metric, measure, rows, columns, digits, brackets, where, common, converged
            As in `table`.

        Returns
        -------
        str
            Table environments, which need the package booktabs, and longtable if they pass a page.
        """
        options = rows, columns, digits, brackets
        made = self._tables(metric, measure, where, Selection(common, converged), options)
        words = [self._analysis.manifest.name, str(metric or ""), str(measure or "")]
        return "\n".join(as_latex(each, " ".join([*words, each.named.title])) for each in made)

    def markdown(
        self,
        metric: Names = None,
        *,
        measure: Names = None,
        rows: Names = None,
        columns: Names = None,
        digits: int | None = None,
        brackets: str | None = None,
        where: Where = None,
        common: bool = False,
        converged: bool = False,
    ) -> str:
        """Write the tables as Markdown.

        Parameters
        ----------
        metric, measure, rows, columns, digits, brackets, where, common, converged
            As in `table`.

        Returns
        -------
        str
            Pipe tables, each with its title and note.
        """
        options = rows, columns, digits, brackets
        made = self._tables(metric, measure, where, Selection(common, converged), options)
        return "\n".join(map(formats.as_markdown, made))

    def plot(
        self,
        metric: str | None = None,
        kind: str = "mean",
        *,
        measure: Names = None,
        x: str | None = None,
        hue: str | None = None,
        where: Where = None,
        baseline: str | None = None,
        common: bool = False,
        converged: bool = False,
    ) -> "Figure":
        """Draw one metric over the grid.

        Parameters
        ----------
        metric : str, optional
            The metric or term to draw; by default, the first.
        kind : str, default "mean"
            "mean" or "sd" with 95% Monte Carlo intervals, a "heatmap" of means, the "spread" as
            boxes, paired "differences" between methods, or our means against the "published" ones.
            Or measures as a "lollipop" plot, one over all scenarios as a "nested_loop", one against
            the time of a fit as a "tradeoff", or a term's intervals as a "zip" plot.
        measure : str or list of str, optional
            What to draw in place of the mean, such as "coverage". Only "lollipop" takes several.
        x, hue : str, optional
            The factor, "method" or swept parameter that runs along the axis, and that sets the
            colour. The other factors make panels.
        where : dict, optional
            A level or a list of levels for some factors, or for "method". Only those are shown.
        baseline : str, optional
            For "differences", the method to subtract; by default, the first.
        common, converged : bool, default False
            Which replications to use, as in `table`.

        Returns
        -------
        matplotlib.figure.Figure
            A figure to edit, or to save with `savefig`. It is made without pyplot.
        """
        from simstudy.report.figures.plots import plot

        asked = contents.figure_spec(self._analysis, metric, kind, measure, baseline)
        if kind == "published" and (common or converged):
            raise InputError("a reference is held against all replications")
        asked = replace(asked, selection=Selection(common, converged))
        frame = layout.restricted(self._analysis, contents.frame_for(self._analysis, asked), where)
        return plot(self._analysis, frame, asked, x, hue)

    def compare(self, reference: str | Path | None = None) -> Comparison:
        """Hold the means or measures against published ones.

        Parameters
        ----------
        reference : str or Path, optional
            A CSV file with the factors, `metric` and `mean`, and optionally `sd`, `replications`
            and `method`; or one like measures.csv. By default it is the study's own.

        Returns
        -------
        Comparison
            Each mean's distance from the published one, and the verdict.
        """
        if reference is None:
            if self._analysis.manifest.reference is None:
                raise InputError("the study names no reference; give a CSV file")
            reference = self._folder.study / self._analysis.manifest.reference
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
            `mcse`, and `n_pairs`. Those of a method that shares no replication with the baseline
            are blank.
        """
        return without_positions(differences(self._analysis, baseline))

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
        self._report_writer.write(figures=figures, redraw=figures, say=say)

    @cached_property
    def _report_writer(self) -> ReportWriter:
        return ReportWriter(self._folder, self._analysis)

    def _tables(
        self,
        metric: Names,
        measure: Names,
        where: Where,
        selection: Selection,
        options: tuple[Any, ...],
    ) -> list[Table]:
        given = dict(zip(("rows", "columns", "digits", "brackets"), options, strict=True))
        chosen = {name: value for name, value in given.items() if value is not None}
        preset = self._analysis.manifest.tables.model_dump()
        if chosen.keys() & {"rows", "columns"}:
            preset |= {"rows": None, "columns": None}
        checked = from_python(preset | chosen, "table").validated(TableOptions)
        stored = StoredTableOptions(**checked.model_dump())
        return tables(self._analysis, stored, metric, measure, where, selection)

    @property
    def verdict(self) -> str | None:
        """One line on whether the means agree with the reference, or None if there is none."""
        return against_own_reference(self._analysis)[1]

    @property
    def remarks(self) -> list[str]:
        """Lines of text on what is missing, failed, did not converge or warned."""
        return [
            *filter(None, [remarks.partial(self._analysis.counts)]),
            *remarks.remarks(self._analysis),
            *stale_output_remarks(self._folder),
        ]

    @property
    def stale_outputs(self) -> list[str]:
        """The files in `folder` that could not be replaced just now, as when Excel has one open."""
        return list(self._folder.stale_outputs)

    def __str__(self) -> str:
        made = self._report_writer.tables
        if sum(len(table.cells) for table in made) > MAX_PRINTED_ROWS:
            return f"The tables are too long to print; they are in {self.folder / 'tables'}."
        return "\n\n".join(map(formats.as_text, made))

    def __repr__(self) -> str:
        counts = self._analysis.counts
        return f"<Results of {counts.manifest.name!r}: {counts.n_rows:,} rows in {self.folder}>"

    def _repr_html_(self) -> str:
        return page.fragment(self._analysis, self._report_writer.tables)
