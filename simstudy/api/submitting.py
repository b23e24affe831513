"""`submit` and `cancel`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simstudy import terminal
from simstudy.api.running import request_for
from simstudy.execution.slurm.chain import Chain
from simstudy.execution.slurm.submitting import end_jobs, submit_jobs
from simstudy.store.folder import Folder
from simstudy.studyfile.loader import StudySource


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
    if chain is None or not chain.is_at_home:
        opened.manifest()  # This refuses a folder that is not ours.
        return 0
    return end_jobs(chain, "The submitted jobs were cancelled.")
