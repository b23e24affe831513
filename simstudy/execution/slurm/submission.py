"""The files in which a folder keeps the state of a `submit`. Each file has one writer."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self, cast

from simstudy.model.manifest import Record
from simstudy.store.files import read_bytes, write_atomically

ShardState = Literal["done", "out of time", "error", "cut off"]
"""How a shard's job ended. A job that was cut off could not say so, and has no file."""


class SubmissionRecord(Record):
    """The facts about a submission that hold for all its rounds."""

    run: str
    """The id of the run that submitted it."""
    folder: str
    """A checksum of the result folder's path, since a copy of the folder has no jobs."""
    request: str
    """A checksum of the study and the options."""
    versions: dict[str, str]
    job_name: str
    logs: str
    """The folder of the jobs' logs, as a path from the result folder."""


class Round(Record):
    number: int
    shards: list[int]
    progress_before: int
    """How many rows, checked cells and discards the earlier rounds had added."""
    fruitless_before: int
    """How many rounds in a row had added nothing."""


class Submission:
    def __init__(self, folder: Path, record: SubmissionRecord) -> None:
        self._folder, self.record = folder / record.run, record

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        try:
            return cls(
                folder, SubmissionRecord.model_validate_json(read_bytes(folder / "record.json"))
            )
        except (OSError, ValueError):
            return None

    @classmethod
    def begin(cls, folder: Path, record: SubmissionRecord, script: str, spec: bytes) -> Self:
        """Replace the last submission. `spec` is all that the jobs need to know of the study."""
        shutil.rmtree(folder, ignore_errors=True)
        submission = cls(folder, record)
        write_atomically(submission._folder / "job.sh", script.encode(errors="surrogateescape"))
        write_atomically(submission._folder / "spec.pickle", spec)
        write_atomically(folder / "record.json", record.model_dump_json().encode())
        return submission

    def script(self) -> str:
        return read_bytes(self._folder / "job.sh").decode(errors="surrogateescape")

    def spec(self) -> bytes:
        return read_bytes(self._folder / "spec.pickle")

    def save_cluster(self, name: str) -> None:
        write_atomically(self._folder / "cluster", name.encode())

    def cluster(self) -> str:
        """Return the cluster that took the first jobs, or empty text for the default one."""
        return self._text("cluster")

    def save_round(self, started: Round) -> None:
        write_atomically(self._folder / "round.json", started.model_dump_json().encode())

    def last_round(self) -> Round | None:
        text = self._text("round.json")
        return Round.model_validate_json(text) if text else None

    def save_shard_state(self, number: int, shard: int, state: ShardState) -> None:
        write_atomically(self._folder / f"round-{number}" / str(shard), state.encode())

    def shard_states(self, of: Round) -> dict[int, ShardState]:
        words = {shard: self._text(f"round-{of.number}/{shard}") for shard in of.shards}
        return {shard: cast(ShardState, word or "cut off") for shard, word in words.items()}

    def end(self, why: str) -> None:
        """Mark the submission as ended, so that any of its jobs that still start do nothing."""
        write_atomically(self._folder / "ending", why.encode(errors="backslashreplace"))
        (self._folder / "spec.pickle").unlink(missing_ok=True)

    def ending(self) -> str:
        """Return why the submission has ended, or empty text if it has not."""
        return self._text("ending")

    def _text(self, name: str) -> str:
        with suppress(FileNotFoundError):
            return read_bytes(self._folder / name).decode(errors="replace")
        return ""
