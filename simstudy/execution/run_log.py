"""What a run tells its user of work that is slow, cut off or talkative."""

from pathlib import Path

from simstudy.model.batch import Span, Step
from simstudy.model.manifest import Manifest
from simstudy.store.log import append_to_log
from simstudy.terminal import Say, duration


class RunLog:
    def __init__(self, manifest: Manifest, log: Path, say: Say) -> None:
        self._manifest, self._log, self._say = manifest, log, say
        self._has_named_log = False

    def keep_output(self, text: str) -> None:
        append_to_log(self._log, text)
        if not self._has_named_log:
            self._has_named_log = True
            self._say(f"What the study's code prints goes to {self._log}.")

    def _row(self, scenario: int, method: int, replication: int) -> str:
        manifest = self._manifest
        return (
            f"Row {manifest.row_id(scenario, method, replication)} "
            f"({manifest.methods[method].label} at {manifest.name_of(scenario)}, "
            f"replication {replication})"
        )

    def _slow(self, step: Step, seconds: float) -> str:
        row = self._row(step.scenario, step.methods[0], step.replication)
        return f"{row} may be stuck: {step.stage} has taken {duration(seconds)}."

    def put_off(self, step: Step, seconds: float) -> None:
        self._say(f"{self._slow(step, seconds)} It is put off until all else is done.")

    def waiting_for(self, step: Step, seconds: float) -> None:
        self._say(
            f"{self._slow(step, seconds)} It is left to run. What has finished is stored; "
            "to end such fits, give the study a `timeout`."
        )

    def stopped(self, step: Step, seconds: float) -> None:
        row = self._row(step.scenario, step.methods[0], step.replication)
        self._say(f"{row} was stopped: {step.stage} had taken {duration(seconds)}.")

    def cut_off(self, span: Span, times: int, seconds: float, *, is_dropped: bool) -> None:
        row = self._row(span.scenario, span.methods[0], int(span.replications[0]))
        cause = (
            f"last after {duration(seconds)}. It may need more time or memory than a job has"
            if seconds
            else "soon after it began. It may use up a job's memory, or kill its worker"
        )
        outcome = "It is left for another run." if is_dropped else "It is tried again."
        self._say(f"{row} has lost its worker {times} times, {cause}. {outcome}")
