"""Joining small parts, so that a long run does not leave thousands.

Parts are joined only with others of about their size, so a row is rewritten once each time that the
run grows FAN_IN times. The joined part is durable before its sources go, and readers drop repeated
rows, so neither a kill nor a second compactor can lose one.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from simstudy.errors import RunError
from simstudy.store.files import retried, sync_folder
from simstudy.store.parts import Parts

FAN_IN = 32
# A part of this size is not joined, since rewriting it would cost more than opening it does.
LARGE_BYTES = 4 * 2**20


class Compactor:
    """Joins the parts that it is offered, in a thread of its own so that no worker waits."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._thread = parts, ThreadPoolExecutor(1, "compactor")
        self._tiers: dict[int, set[Path]] = defaultdict(set)
        self._tasks: list[Future[None]] = []

    def offer(self, paths: Iterable[Path]) -> None:
        self._tasks = [task for task in self._tasks if not task.done() or task.exception()]
        self._tasks += [self._thread.submit(self._take, path) for path in sorted(paths)]

    def join_all(self) -> None:
        """Join all the offered parts into a few, whatever their sizes."""
        self._tasks.append(self._thread.submit(self._join_all))

    def close(self, *, is_aborted: bool) -> None:
        self._thread.shutdown(cancel_futures=is_aborted)
        for task in self._tasks:
            # The rows are safe where they are, and a full disk shows when the next are written.
            with suppress(OSError, RunError):
                if not task.cancelled():
                    task.result()

    def _take(self, path: Path) -> None:
        if path.stat().st_size >= LARGE_BYTES:
            return
        for n_rows in list(self._parts.scan_only([path], lambda part: [part.n_rows])):
            tier = (max(n_rows, 1).bit_length() - 1) // int(math.log2(FAN_IN))
            self._tiers[tier].add(path)
            if len(self._tiers[tier]) >= FAN_IN:
                self._take(self._join(sorted(self._tiers.pop(tier))))

    def _join_all(self) -> None:
        paths = sorted(set[Path]().union(*self._tiers.values()))
        self._tiers.clear()
        for start in range(0, len(paths) - 1, FAN_IN):
            self._join(paths[start : start + FAN_IN])

    def _join(self, paths: list[Path]) -> Path:
        numbers = dict(self._parts.scan_only(paths, lambda part: [(part.path, part.numbers)]))
        joined = self._parts.write(
            self._parts.scan_only(numbers, lambda part: map(pa.table, part.batches())),
            set[str]().union(*numbers.values()),
        )
        sync_folder(self._parts.folder)
        for path in numbers.keys() - {joined}:
            with suppress(OSError):  # A reader may hold it, and drops its repeated rows.
                retried(path.unlink)
        return joined
