"""`run`, `submit` and `cancel`: filling a study's result folder, here or as jobs."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from simstudy import terminal
from simstudy.analysis.analysis import Analysis
from simstudy.api.results import Results
from simstudy.execution import planning
from simstudy.execution.assignment import Assignment, read_shard
from simstudy.execution.backend_choice import choose_backend
from simstudy.execution.controller import Request, compute_missing
from simstudy.execution.finishing import finish
from simstudy.execution.overrides import Overrides
from simstudy.execution.ownership import folder_for
from simstudy.execution.slurm.chain import Chain, refuse_if_submitted
from simstudy.execution.slurm.submitting import end_jobs, submit_jobs
from simstudy.model.manifest import Manifest
from simstudy.model.matching import select
from simstudy.report import gaps, remarks
from simstudy.store.folder import Folder
from simstudy.studyfile.loader import StudySource, open_study


def run(
    study: StudySource,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    client: Any = None,
    scheduler: str | Path | None = None,
    cluster: str | Path | None = None,
    replications: int | Mapping[str, Any] | None = None,
    seed: int | None = None,
    where: Mapping[str, Any] | None = None,
    shard: str | tuple[int, int] | None = None,
    redo: bool = False,
    method: Any = None,
    keep: bool = False,
    figures: bool = True,
    quiet: bool = False,
) -> Results:
    """Compute what a study's result folder lacks, write its report, and return the results.

    Calling it again is safe: stored rows are reused, and the rest is computed.

    Parameters
    ----------
    study : str, Path or dict
        A YAML file, the name of a bundled study such as "quick", or a dict with a study file's
        keys: `grid`, `replications`, `seed`, `experiment`, `methods`, `metrics` and so on. In a
        dict, a function may stand wherever a name can.
    out : str or Path, optional
        The result folder. By default it is results/<the study's name>.
    workers : int, optional
        The number of local Dask workers. With 0, one process does all the work, with no Dask. By
        default there is one for each core, unless the study takes only a few seconds.
        Give at most one of `workers`, `client`, `scheduler` and `cluster`.
    client : distributed.Client, optional
        The client of a running Dask cluster, which is left running.
    scheduler : str or Path, optional
        The address or the scheduler file of a running Dask cluster.
    cluster : str or Path, optional
        A YAML file that describes worker jobs for a batch system, with the keys `kind` (such as
        slurm), `jobs`, `cores`, `memory` and any option of dask-jobqueue.
    replications : int or dict, optional
        A count, or a precision such as {"mcse": 0.001}, in place of the study's.
    seed : int, optional
        A seed in place of the study's.
    where : dict, optional
        A level or a list of levels for some factors. Only those scenarios are computed.
    shard : str or tuple, optional
        "3/8" or (3, 8) computes the third of eight shares. Shards may use one folder at once, and
        the last to finish writes the report.
    redo : bool, default False
        Whether to compute the stored rows again. If the last such call was cut off, the same call
        goes on with it.
    method : str, function or list of them, optional
        With `redo`, the methods whose rows to compute again. By default it is all.
    keep : bool, default False
        Whether to keep the rows that an edit has made stale, if one of each cell comes out the
        same. It also keeps rows that differ for no known reason, which otherwise raise RunError.
    figures : bool, default True
        Whether to draw the report's figures.
    quiet : bool, default False
        Whether to print nothing.

    Returns
    -------
    Results
        The rows, summary, tables and figures. Failed rows raise nothing; see `Results.complete`.

    Raises
    ------
    InputError
        If the study, an option or the folder is not what it should be, or if the study's code
        carries state between replications or makes them all the same.
    RunError
        If the run cannot go on. What had finished is stored.

    Examples
    --------
    >>> import simstudy
    >>> def generate(rng, n):
    ...     return rng.normal(size=n)
    >>> def average(data, rng):
    ...     return {"estimate": data.mean()}
    >>> study = {"experiment": generate, "grid": {"n": [10, 1000]}, "methods": [average]}
    >>> results = simstudy.run(study, "results/average", figures=False, quiet=True)
    >>> results.summary[["n", "n_used", "sd"]].round(1)
          n  n_used   sd
    0    10     100  0.3
    1  1000     100  0.0
    """
    request = request_for(study, out, replications, seed, where, redo, method, keep, quiet)
    backend, is_local = choose_backend(workers, client, scheduler, cluster)
    own_shard = None if shard is None else read_shard(shard)
    request = replace(request, shard=own_shard, backend=backend, is_local=is_local)
    folder, say, is_shard = request.folder, request.say, shard is not None
    if not is_shard:
        refuse_if_submitted(folder)
    with folder.writing(is_alone=not is_shard):
        with ThreadPoolExecutor(1) as importer:
            # Matplotlib takes seconds to import, so that is done while the workers compute.
            load = partial(importer.submit, import_module, "simstudy.report.figures.plots")
            draws = figures and not is_shard
            rows = compute_missing(replace(request, meanwhile=load) if draws else request)
        for line in [*remarks.first_failure(rows.counts), *gaps.constant_data(rows)]:
            say(line)
        if is_shard and not planning.is_filled(rows.counts, request.asked):
            say(_after_shard(rows.manifest))
            analysis = Analysis(rows, folder.derived())
        else:
            analysis = finish(request.study, rows, figures=figures, say=say)
            if is_shard:
                say(f"The shards are all done. Report: {folder.path / 'report.html'}")
    return Results(folder, lambda: analysis, request.assignment)


def request_for(
    study: StudySource,
    out: str | Path | None,
    replications: int | Mapping[str, Any] | None,
    seed: int | None,
    where: Mapping[str, Any] | None,
    redo: bool,
    method: Any,
    keep: bool,
    quiet: bool,
) -> Request:
    """Load a study, and check the options that `run` and `submit` share."""
    say = terminal.voice(quiet=quiet)
    loaded = open_study(study, say, replications=replications, seed=seed)
    overrides = Overrides.of(loaded.manifest, redo=redo, keep=keep, method=method)
    asked = Assignment.of(loaded.manifest, select(loaded.manifest, where or {}))
    folder, origin = folder_for(loaded, out, say)
    for note in loaded.notes:
        say(note)
    return Request(loaded, origin, asked, overrides, folder, say, quiet)


def _after_shard(manifest: Manifest) -> str:
    line = "This shard has ended. The last one to end writes the report."
    if isinstance(manifest.replications, int):
        return line
    return f"{line} If the precision is not met by then, run the shards again, without --redo."


def submit(
    study: StudySource,
    out: str | Path | None = None,
    *,
    cluster: str | Path,
    replications: int | Mapping[str, Any] | None = None,
    seed: int | None = None,
    where: Mapping[str, Any] | None = None,
    redo: bool = False,
    method: Any = None,
    keep: bool = False,
    figures: bool = True,
    quiet: bool = False,
) -> Path:
    """Check a study, hand it to SLURM as an array of shards, and return.

    The jobs submit themselves again until the study is done, and then write the report. They use
    the study and its code as they are now. Calling it again while they last submits nothing.

    Parameters
    ----------
    study : str, Path or dict
        A YAML file, the name of a bundled study, or a dict with a study file's keys.
    out : str or Path, optional
        The result folder, which the jobs must see. By default it is results/<the study's name>.
    cluster : str or Path
        A YAML file that describes a job, with `kind: slurm`, `cores`, `memory`, `walltime` and so
        on. Its `jobs` is the size of the array.
    replications, seed, where, redo, method, keep, figures, quiet
        As in `run`.

    Returns
    -------
    Path
        The result folder, for `status`, `cancel` and `load`.

    Raises
    ------
    InputError
        If `run` would refuse the study, or if the folder has jobs for another version of it.
    RunError
        If SLURM refuses the jobs. Then none is left in the queue.
    """
    request = request_for(study, out, replications, seed, where, redo, method, keep, quiet)
    submit_jobs(request, Path(cluster).expanduser(), figures=figures)
    return request.folder.path


def cancel(folder: str | Path) -> int:
    """End a folder's submitted jobs for good. What they have finished is stored.

    It returns once they have left the queue. `submit` or `run` goes on from there.

    Parameters
    ----------
    folder : str or Path
        A result folder.

    Returns
    -------
    int
        The number of jobs that were ended, with each task of an array counted.

    Raises
    ------
    RunError
        If SLURM does not answer. Even then, no job that has yet to start will do any work.
    """
    opened = Folder(folder, terminal.say)
    chain = Chain.of(opened)
    if chain is None or not chain.is_original_folder:
        opened.manifest()  # This refuses a folder that is not ours.
        return 0
    return end_jobs(chain, "The submitted jobs were cancelled.")
