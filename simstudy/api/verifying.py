"""`verify`, which joins the checks of a folder's code, rows and outputs into one verdict."""

from dataclasses import dataclass
from pathlib import Path

from simstudy import terminal
from simstudy.analysis.analysis import open_analysis
from simstudy.execution.backend_choice import choose_backend
from simstudy.execution.verification import outputs
from simstudy.execution.verification.archive import archived_study
from simstudy.execution.verification.rows import recompute_rows
from simstudy.report import remarks
from simstudy.store.folder import Folder

MOST_SHOWN = 20


@dataclass(frozen=True)
class Verification:
    """The verdict on a result folder, as `verify` returns it. Print it to read it.

    Attributes
    ----------
    problems : list of str
        What does not follow from the rows or the code, each with its place.
    notes : list of str
        What was allowed for, or could not be checked.
    n_checked, n_rows : int
        The rows that were computed again, and all that the results are made from.
    """

    problems: list[str]
    notes: list[str]
    n_checked: int
    n_rows: int

    @property
    def passed(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        counted = f"{self.n_checked:,} of {self.n_rows:,} rows"
        verdict = f"Verified: the outputs follow from the rows, and {counted} were computed again."
        if self.problems:
            shown = f"; the first {MOST_SHOWN} are above" * (len(self.problems) > MOST_SHOWN)
            verdict = f"Not verified. Problems: {len(self.problems):,}{shown}."
        return "\n".join([*self.notes, *self.problems[:MOST_SHOWN], verdict])


def verify(
    folder: str | Path, every_row: bool = False, *, workers: int | None = None, quiet: bool = False
) -> Verification:
    """Check that a folder's outputs follow from its rows, and its rows from its copy of the code.

    It runs that code, and changes nothing in the folder. Values that differ every time, such as
    timings, are allowed for, and so is the rounding of other software or another CPU.

    Parameters
    ----------
    folder : str or Path
        A result folder, which may be a copy, or read-only.
    every_row : bool, default False
        Whether to compute all rows again, in place of up to five of each scenario and method.
    workers : int, optional
        The number of local Dask workers, as in `run`.
    quiet : bool, default False
        Whether to show no progress.

    Returns
    -------
    Verification
        `passed` is the verdict, and `problems` says why not.

    Examples
    --------
    >>> import simstudy
    >>> grid = {"source": "uniform", "n_samples": [100, 1000], "n_components": 2}
    >>> _ = simstudy.run({"grid": grid}, "checked", figures=False, quiet=True)
    >>> print(simstudy.verify("checked", quiet=True))
    Verified: the outputs follow from the rows, and 10 of 200 rows were computed again.
    """
    (backend, _), say = choose_backend(workers), terminal.voice(quiet=quiet)
    problems: list[str] = []
    notes: list[str] = []
    opened = Folder(Path(folder).expanduser().absolute(), problems.append)
    analysis, n_checked = open_analysis(opened, *opened.manifest_and_runs()), 0
    notes += filter(None, [remarks.partial(analysis.counts)])
    if not analysis.counts.n_rows:
        problems.append("The folder has no rows.")
    with archived_study(opened, analysis.manifest, problems, notes, say) as study:
        if study:
            n_checked = recompute_rows(
                study, analysis.rows, backend, problems, notes, every_row=every_row, quiet=quiet
            )
            problems += outputs.derived_problems(study, analysis)
    problems += outputs.output_problems(opened, analysis)
    notes += outputs.foreign_outputs(opened)
    return Verification(list(dict.fromkeys(problems)), notes, n_checked, analysis.counts.n_rows)
