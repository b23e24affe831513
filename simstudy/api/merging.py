"""Joining result folders. Nothing here imports a user's code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import Path

from simstudy import software, terminal
from simstudy.analysis import kinship
from simstudy.analysis.kinship import MergeSource
from simstudy.api.results import Results
from simstudy.errors import InputError
from simstudy.execution.opening import read_later
from simstudy.execution.slurm.chain import refuse_if_submitted
from simstudy.model.manifest import STUDY_FILE
from simstudy.report.outputs import ReportWriter
from simstudy.store.folder import Folder
from simstudy.store.merging import copy_records, copy_rows
from simstudy.store.provenance import RunRecord

SHOWN = 6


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
    ...     _ = simstudy.run(study, f"share-{assignment}", shard=(share, 2), quiet=True)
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
    # Rows whose outline is lost cannot be compared, and `_holding` says so.
    has_results = target.has_study or bool(target.parts.paths())
    holdings = {f: _holding(f) for f in ([*sources, target] if has_results else sources)}
    if not holdings:
        target.manifest()  # This says what is wrong with it.
    lead = kinship.widest(list(holdings.values()))
    _refuse_strangers(lead, list(holdings.values()))
    with target.writing(is_alone=True):
        if target in holdings:
            copy_records(target, target, kinship.renamed(lead, holdings[target]))
        _adopt(lead, holdings, target)
        for source in sources:
            # Records go first, since they say which rows do not count.
            copy_records(source, target, kinship.renamed(lead, holdings[source]))
        copy_rows(sources, target)
        target.runs.publish()
        most = max(each.manifest.most_replications for each in holdings.values())
        if most > lead.manifest.most_replications:
            say(f"The study is that of {lead.name}. Further replications are kept for a top-up.")
        for line in _version_notes(target.runs.read()):
            say(line)
        analysis = read_later(target, say)()
        ReportWriter(target, analysis).update(figures=figures, say=say)
    return Results(target, lambda: analysis)


def _holding(folder: Folder) -> MergeSource:
    manifest, _ = folder.manifest_and_runs()
    holding = MergeSource(str(folder.path), manifest, folder.study_copies())
    if STUDY_FILE not in holding.copies:
        raise InputError(f"{folder.study / STUDY_FILE} is missing; run the study to restore it")
    return holding


def _refuse_strangers(lead: MergeSource, holdings: list[MergeSource]) -> None:
    found = [line for other in holdings for line in kinship.differences(lead, other)]
    # Only a folder whose rows used a file knows of it.
    with_files = {str(each.files): each for each in holdings}.values()
    found += [line for pair in combinations(with_files, 2) for line in kinship.changed_files(*pair)]
    if lines := list(dict.fromkeys(found)):
        more = [f"and {len(lines) - SHOWN:,} more"] if len(lines) > SHOWN else []
        if any(each.entries.keys() - lead.entries.keys() for each in holdings):
            more.append(
                "To join two grids, begin a study that has both, and merge into its folder."
            )
        if len({each.is_format_1 for each in holdings}) > 1:
            more.append("Some are from 0.1.0. If the code is the same, run the study there first.")
        raise InputError(
            "\n  ".join(["these folders do not hold the same study:", *lines[:SHOWN], *more])
        )


def _version_notes(runs: list[RunRecord]) -> Iterator[str]:
    found: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        ours = {name: run["versions"][name] for name in software.VERSIONS}
        for name, version in (ours | run.get("packages", {})).items():
            found[name].add(version)
    for name, versions in found.items():
        if len(versions) > 1:
            listed = " and ".join(sorted(versions))
            yield f"The runs used {name} {listed}, so their bits may differ."


def _adopt(lead: MergeSource, holdings: dict[Folder, MergeSource], target: Folder) -> None:
    """Give the target the lead's study."""
    home = next(folder for folder, holding in holdings.items() if holding is lead)
    copies = dict(lead.copies)
    target.save_study(copies.pop(STUDY_FILE).decode(), copies)
    if target not in holdings:
        target.save_origin(home.origin())
    histories = [holding.manifest.history for holding in holdings.values()]
    discards = {d.model_dump_json(): d for each in histories for d in each.discarded}

    def moved(path: str) -> str:
        return target.seen_from_here((home.path / path).resolve())

    manifest = lead.manifest.with_history(
        files=dict(sorted(item for each in histories for item in each.files.items())),
        discarded=[discards[text] for text in sorted(discards)],
        homes={name: moved(path) for name, path in lead.manifest.history.homes.items()},
        study_folder=moved(lead.manifest.history.study_folder),
    )
    target.save_manifest(manifest)
