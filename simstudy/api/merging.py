"""Joining result folders. Nothing here imports a user's code."""

from collections.abc import Iterable
from pathlib import Path

from simstudy import terminal
from simstudy.analysis.analysis import open_analysis
from simstudy.api.results import Results
from simstudy.errors import InputError
from simstudy.execution.slurm.chain import refuse_if_submitted
from simstudy.report.outputs import ReportWriter
from simstudy.store.folder import Folder
from simstudy.store.merging import merge_into, studies_to_merge


def merge(
    folders: Iterable[str | Path], out: str | Path, *, figures: bool = True, quiet: bool = False
) -> Results:
    """Join the rows and provenance of several result folders, and write the report.

    The order does not matter, and nor does merging a folder twice. The merged folder gets the
    widest of their studies, which must have the scenarios, methods and metrics of all the others.

    Parameters
    ----------
    folders : list of str or Path
        Result folders of one study. They are left as they are, and none of their code is run.
    out : str or Path
        A new folder, or a result folder to add to.
    figures : bool, default True
        Whether to draw the report's figures.
    quiet : bool, default False
        Whether to print nothing.

    Returns
    -------
    Results
        The rows, summary, tables and figures of the merged folder.

    Raises
    ------
    InputError
        If the folders differ in their study, seed or code. Then nothing is written.

    Examples
    --------
    >>> import simstudy
    >>> study = {"grid": {"source": "uniform", "n_samples": 100, "n_components": 2}}
    >>> for share in (1, 2):
    ...     _ = simstudy.run(study, f"share-{share}", shard=(share, 2), quiet=True)
    >>> simstudy.merge(["share-1", "share-2"], "whole", figures=False).complete
    True
    """
    say = terminal.voice(quiet=quiet)
    target = Folder(out, say)
    paths = [folders] if isinstance(folders, str | Path) else folders
    found = {each.path.resolve(): each for each in (Folder(path, say) for path in paths)}
    if not found:
        raise InputError("give at least one folder to merge")
    sources = [folder for path, folder in sorted(found.items()) if path != target.path.resolve()]
    for source in sources:
        if target.path.resolve().is_relative_to(source.path.resolve()):
            raise InputError(f"{target.path} is inside {source.path}; choose another --out")
    target.refuse_if_foreign()
    refuse_if_submitted(target)
    studies = studies_to_merge(sources, target)
    with target.writing(is_alone=True):
        merge_into(target, studies, say)
        analysis = open_analysis(target, *target.manifest_and_runs())
        ReportWriter(target, analysis).update(figures=figures, say=say)
    return Results(target, lambda: analysis)
