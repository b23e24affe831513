"""What a folder's parts hold, in a size that does not grow with their rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import NamedTuple

import numpy as np

from simstudy.store.parts import Part, Parts
from simstudy.store.schema import combinations


class Group(NamedTuple):
    """The texts that many rows share."""

    cell: str
    recipe: str
    metrics: str


@dataclass
class Inventory:
    ends: dict[Group, int] = field(default_factory=dict)
    """The number of each group's last replication, plus one."""
    runs: set[str] = field(default_factory=set)
    n_rows: int = 0
    """One that is stored twice counts twice."""
    numbers: set[str] = field(default_factory=set)
    """The names of the values and diagnostics."""
    parts: set[Path] = field(default_factory=set)

    def add(self, other: "Inventory") -> None:
        for group, end in other.ends.items():
            self.ends[group] = max(self.ends.get(group, 0), end)
        self.runs |= other.runs
        self.n_rows += other.n_rows
        self.numbers |= other.numbers
        self.parts |= other.parts


def inventory_of(parts: Parts) -> Inventory:
    whole = Inventory()
    for piece in parts.scan(_pieces_of):
        whole.add(piece)
    return whole


def _pieces_of(part: Part) -> Iterator[Inventory]:
    for batch in part.batches([*Group._fields, "run", "fit_run", "replication"]):
        index, groups = combinations(batch, Group._fields)
        ends = np.zeros(len(groups), np.int32)
        np.maximum.at(ends, index, batch["replication"].to_numpy() + 1)
        yield Inventory(
            {Group(*map(intern, g)): end for g, end in zip(groups, ends.tolist(), strict=True)},
            {run for runs in combinations(batch, ["run", "fit_run"])[1] for run in runs if run},
            len(batch),
            set(part.numbers),
            {part.path},
        )
