"""The job after a round's shards. It submits the next round, or else writes the report."""

import time

import numpy as np

from simstudy.errors import RunError
from simstudy.execution import planning
from simstudy.execution.finishing import finish
from simstudy.execution.history import read_rows
from simstudy.execution.slurm.chain import SHARD, Chain
from simstudy.execution.slurm.submission import Round
from simstudy.execution.slurm.submitting import JobSpec
from simstudy.store.compaction import Compactor
from simstudy.store.log import end_of_log
from simstudy.terminal import say

# Preemption or a dead node may cut a whole round off before it stores a row.
MOST_FRUITLESS = 3
RETRY_SECONDS, MOST_TRIES = 15.0, 120


def finalise(chain: Chain, spec: JobSpec, number: int) -> None:
    """Any part of this may be done twice, since the job may be cut off and run again."""
    submission = chain.submission
    if (last := submission.last_round()) is None:
        raise RunError(f"a file is missing from {chain.folder.submission}; submit again")
    following = _review(chain, spec, last) if last.number == number else last
    if following and following.number == number + 1:
        submission.save_round(following)
        _start_patiently(chain, following)
    chain.cancel_spare(number)


def _review(chain: Chain, spec: JobSpec, last: Round) -> Round | None:
    """Return the next round, or write the report and end the submission."""
    folder, submitted_by = chain.folder, chain.submission.record.run
    with folder.writing(is_alone=False):
        compactor = Compactor(folder.parts)
        compactor.offer(folder.parts.paths())
        compactor.close(is_aborted=False)
        rows = read_rows(spec.study, folder)
        folder.save_manifest(rows.manifest)
        ours = planning.runs_of(rows, [submitted_by])
        progress = sum(int(np.isin(some["run"], ours).sum()) for some in rows.stream("run"))
        # A round that has only checked cells, or discarded rows, has got on too.
        records = [rows.runs[index] for index in ours]
        progress += len({mark for run in records for mark in run["checked"]})
        progress += sum(len(run["discarded"]) for run in records)
        fruitless = 0 if progress > last.progress_before else last.fruitless_before + 1
        shards = spec.shards_with_work(rows, submitted_by)
        problem = _reason_to_stop(chain, last, fruitless, has_work=bool(shards))
        if shards and not problem:
            number = last.number + 1
            say(f"{rows.counts.n_rows:,} rows are stored. Round {number} goes on from there.")
            return Round(
                number=number, shards=shards, progress_before=progress, fruitless_before=fruitless
            )
        finish(spec.study, rows, figures=spec.figures, say=say)
        ending = problem or "The submitted jobs have finished, and written report.html."
        say(ending)
        chain.submission.end(ending)
        return None


def _reason_to_stop(chain: Chain, last: Round, fruitless: int, *, has_work: bool) -> str | None:
    shard_states = chain.submission.shard_states(last)
    examples = {state: shard for shard, state in reversed(shard_states.items())}
    if not fruitless or not (has_work or "error" in examples):
        return None
    if shard := examples.get("error"):
        why = "its jobs end with an error."
    elif shard := examples.get("out of time"):
        why = (
            "a replication is longer than the wall time. Give the cluster file a longer "
            "`walltime`, or the study a `timeout` that is minutes shorter, and submit again."
        )
    elif shard := examples.get("cut off"):
        if fruitless < MOST_FRUITLESS:
            return None
        why = (
            f"its jobs were cut off {fruitless} times in a row. They may need more `memory`, or be "
            "preempted before a replication ends."
        )
    else:
        shard = last.shards[0]
        why = "the rows that its jobs compute do not count. A file that they use may be changing."
    log = end_of_log(chain.log(last.number, SHARD, shard))
    return f"Stopped, since round {last.number} added nothing: {why}\n{log}"


def _start_patiently(chain: Chain, due: Round) -> None:
    """SLURM has taken the same jobs before, so a refusal should pass."""
    for tries in range(1, MOST_TRIES + 1):
        if chain.submission.ending():
            return
        try:
            chain.start(due)
            return
        except RunError as error:
            if tries == MOST_TRIES:
                raise
            say(f"Round {due.number} cannot be submitted yet: {error}")
            time.sleep(RETRY_SECONDS)
