"""What a folder holds at one moment, in a size that does not grow with its rows.

Other processes may add rows at any time. A reader takes a snapshot first, and then passes over any
row that is not in it, so all its passes through the parts see the same rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from sys import intern
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from simstudy.store.folder import Folder
from simstudy.store.parts import Part
from simstudy.store.provenance import RunRecord
from simstudy.store.runs import numbered, with_unrecorded
from simstudy.store.schema import distinct


class Group(NamedTuple):
    """The texts that many stored rows share, named as their columns are."""

    cell: str
    cache_key: str
    keys: str


@dataclass(frozen=True)
class StoreSnapshot:
    folder: Folder
    ends: dict[Group, int]
    """For each group, the number of its last stored replication, plus one."""
    n_rows: int
    """The number of stored rows, current or not. One that is stored twice counts twice."""
    part_names: set[str]
    run_ids: set[str]
    """The runs that fitted or scored some row."""
    runs: list[RunRecord]

    @classmethod
    def of(cls, folder: Folder) -> Self:
        ends, n_rows, names, ids = dict[Group, int](), 0, set[str](), set[str]()
        for path, batch in folder.parts.scan(_key_columns):
            index, groups = distinct(batch, Group._fields)
            last = np.zeros(len(groups), np.int32)
            np.maximum.at(last, index, batch["replication"].to_numpy())
            for texts, number in zip(groups, last.tolist(), strict=True):
                group = Group(*map(intern, texts))
                ends[group] = max(ends.get(group, 0), number + 1)
            n_rows += len(batch)
            names.add(path.name)
            ids.update(
                run for pair in distinct(batch, ["run", "fit_run"])[1] for run in pair if run
            )
        # A run saves its record before its rows, so reading the records last finds one for each.
        return cls(folder, ends, n_rows, names, ids, with_unrecorded(folder.runs.read(), ids))

    def with_run(self, record: RunRecord) -> Self:
        """Add the run of this process, whose record may be newer than its file."""
        others = (run for run in self.runs if run["started"] and run["id"] != record["id"])
        return replace(self, runs=with_unrecorded(numbered([*others, record]), self.run_ids))

    def without_later_runs(self, known: Iterable[RunRecord]) -> Self:
        """Leave out the rows of the runs that have begun since the `known` records were read."""
        ids = {run["id"] for run in known}
        return replace(self, runs=[r for r in self.runs if r["id"] in ids or not r["started"]])


def _key_columns(part: Part) -> Iterator[tuple[Path, pa.RecordBatch]]:
    batches = part.batches([*Group._fields, "run", "fit_run", "replication"])
    return ((part.path, batch) for batch in batches)
