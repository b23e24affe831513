"""Heartbeats: small files in which running runs note their progress, for `status` to read."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from simstudy.model.manifest import Record
from simstudy.store.files import FileInUse, read_bytes, write_atomically

BEAT_SECONDS = 5.0
# A run that has been silent for this long is taken to be killed or suspended.
SILENT_SECONDS = 30.0


class Heartbeat(Record):
    at: float = Field(default_factory=time.time)
    seconds_left: float | None
    seconds_in_all: float | None
    worker_jobs: list[str]


class Heartbeats:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, run: str, beat: Heartbeat) -> None:
        path = self._folder / f"{run}.json"
        with suppress(FileInUse):  # The next heartbeat follows soon.
            write_atomically(path, beat.model_dump_json().encode(), waits=False)

    def remove(self, run: str) -> None:
        with suppress(OSError):
            (self._folder / f"{run}.json").unlink()

    def clear(self) -> None:
        """Remove the heartbeats that killed runs have left. A live run soon writes another."""
        for path in self._folder.glob("[!.]*.json"):
            self.remove(path.stem)

    def recent(self) -> list[Heartbeat]:
        beats = []
        for path in self._folder.glob("[!.]*.json"):
            with suppress(OSError, ValueError):  # The run may just have ended.
                beats.append(Heartbeat.model_validate_json(read_bytes(path)))
        return [beat for beat in beats if time.time() - beat.at < SILENT_SECONDS]
