"""How far a folder's study has come, and what is working on it. It runs no user's code."""

from collections import Counter
from dataclasses import astuple, dataclass, field, fields
from pathlib import Path
from statistics import mean

import pandas as pd

from simstudy.execution.slurm.chain import SHARD, jobs_of
from simstudy.execution.slurm.commands import QueuedJob
from simstudy.report import remarks
from simstudy.store.current import count_rows
from simstudy.store.folder import Folder
from simstudy.store.heartbeats import Heartbeat
from simstudy.store.snapshot import StoreSnapshot
from simstudy.terminal import duration


@dataclass(frozen=True)
class Status:
    """A result folder at one moment, as `status` returns it. Print it to read it.

    Attributes
    ----------
    n_done, n_failed, n_missing, n_given_up : int
        The study's rows. With a precision, the missing ones are those up to the next checkpoint.
    n_running : int
        The runs and shards that are computing now, on any machine.
    seconds_left : float or None
        Their estimate of the time left, without any wait in the queue.
    jobs : DataFrame
        The folder's jobs in SLURM's queue, with `id`, `task`, `state`, `reason` and `name`.
    notes : list of str
        Why rows failed, how a submission ended, and the end of a failed job's log.
    """

    n_done: int
    n_failed: int
    n_missing: int
    n_given_up: int
    n_running: int
    seconds_left: float | None
    jobs: pd.DataFrame = field(repr=False)
    notes: list[str]

    def __str__(self) -> str:
        counted = f"{self.n_done:,} done, {self.n_failed:,} failed, {self.n_missing:,} missing"
        given_up = f", {self.n_given_up:,} given up" if self.n_given_up else ""
        lines = [f"Rows: {counted}{given_up}."]
        if self.n_running:
            left = self.seconds_left
            estimate = "not known yet" if left is None else f"about {duration(left)}"
            lines.append(f"Runs at work: {self.n_running:,}. Time left: {estimate}.")
        elif self.n_missing and self.jobs.empty:
            lines.append("No run is at work. `run` or `submit` goes on from here.")
        for (number, name), tasks in self.jobs.groupby(["id", "name"], sort=False):
            states = Counter(map(_in_words, tasks["state"], tasks["reason"]))
            counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
            lines.append(f"Job {number}, {name}: {counts}.")
        return "\n".join([*lines, *self.notes])


def _in_words(state: str, reason: str) -> str:
    return f"pending ({reason})" if state == "PENDING" and reason != "None" else state.lower()


def status(folder: str | Path) -> Status:
    """Say what is done, failed and missing, which jobs there are, and how long they will take.

    It works for any run, from any machine that sees the folder, and writes nothing there.

    Parameters
    ----------
    folder : str or Path
        A result folder. None of the code in it is run.

    Returns
    -------
    Status
        The counts, the jobs and the time left.

    Examples
    --------
    >>> import simstudy
    >>> grid = {"source": "uniform", "n_samples": [100, 1000], "n_components": 2}
    >>> _ = simstudy.run({"grid": grid}, "half", replications=10, shard="1/2", quiet=True)
    >>> print(simstudy.status("half"))
    Rows: 10 done, 0 failed, 10 missing.
    No run is at work. `run` or `submit` goes on from here.
    """
    notes: list[str] = []
    opened = Folder(folder, notes.append)
    (manifest, runs), beats = opened.manifest_and_runs(), opened.heartbeats.recent()
    jobs, on_jobs = jobs_of(opened, (job for beat in beats for job in beat.worker_jobs))
    # The rows come last, so that they are complete if the jobs were seen to have ended.
    counts = count_rows(StoreSnapshot.of(opened).without_later_runs(runs), manifest)
    n_waiting = sum(job.state == "PENDING" and job.name.endswith(SHARD) for job in jobs)
    return Status(
        n_done=counts.n_rows - counts.n_failed,
        n_failed=counts.n_failed,
        n_missing=int(counts.due.sum()) - counts.n_rows,
        n_given_up=counts.n_asked - int(counts.due.sum()),
        n_running=len(beats),
        seconds_left=_seconds_left(beats, n_waiting),
        jobs=pd.DataFrame(map(astuple, jobs), columns=[each.name for each in fields(QueuedJob)]),
        notes=[*remarks.failures(counts), *notes, *on_jobs],
    )


def _seconds_left(beats: list[Heartbeat], n_waiting: int) -> float | None:
    """Estimate the time left, taking shards as equal and waiting ones to follow those at work."""
    left = [beat.seconds_left for beat in beats if beat.seconds_left is not None]
    if not left:
        return None
    whole = mean(beat.seconds_in_all for beat in beats if beat.seconds_in_all is not None)
    untimed = n_waiting + len(beats) - len(left)
    return max(*left, (sum(left) + untimed * whole) / len(beats))
