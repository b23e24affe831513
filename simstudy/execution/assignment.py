"""The replications that a run is to compute: all of some scenarios, or a shard of those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from simstudy.errors import InputError
from simstudy.model.manifest import Manifest
from simstudy.numeric import Array

MAX_SHARDS = 100_000
Shard = tuple[int, int]
"""A shard's number, from 1, and the number of shards."""


def read_shard(given: object) -> Shard:
    text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise InputError(
            f"a shard is I/N, such as 3/8, with I from 1 to N and N at most {MAX_SHARDS:,}, "
            f"not '{text[:40]}'"
        )
    return int(found[1]), int(found[2])


@dataclass(frozen=True, eq=False)
class Assignment:
    """Every `step`-th replication of each scenario, from the scenario's entry in `firsts`."""

    firsts: Array
    """The first replication of each scenario, or -1 if the scenario is not asked for."""
    step: int = 1

    @classmethod
    def of(cls, manifest: Manifest, scenarios: Sequence[int] | None = None) -> Self:
        firsts = np.full(len(manifest.scenarios), 0 if scenarios is None else -1)
        firsts[list(scenarios or ())] = 0
        return cls(firsts)

    def for_shard(self, manifest: Manifest, costs: Sequence[float], shard: Shard) -> "Assignment":
        """Return one shard's rows, which follow from the study alone, so shards need not talk."""
        number, n_shards = shard
        firsts = self.firsts.copy()
        for scenario, turns in self.turns(manifest, costs, n_shards):
            firsts[scenario] = np.flatnonzero(turns == number)[0]
        return Assignment(firsts, n_shards)

    def turns(
        self, manifest: Manifest, costs: Sequence[float], n_shards: int
    ) -> Iterator[tuple[int, Array]]:
        """Yield each scenario with the shards' numbers, in the order that they take turns at it.

        Where the replications do not divide evenly, the shards with the least work so far get one
        more.
        """
        goal, loads = manifest.replications, np.zeros(n_shards)
        n_over = (goal if isinstance(goal, int) else goal.min) % n_shards
        # The keys break ties, since equal guesses may hide costs that alternate through the grid.
        order = sorted(
            np.flatnonzero(self.firsts == 0).tolist(),
            key=lambda index: (-costs[index], manifest.scenarios[index].key),
        )
        for scenario in order:
            by_load = np.argsort(loads, kind="stable")
            yield scenario, by_load + 1
            loads[by_load[:n_over]] += max(costs[scenario], 1e-9)

    def holds(self, scenarios: Array, replications: Array) -> Array:
        return np.asarray(replications % self.step == self.firsts[scenarios])

    def counts(self, wanted: Array) -> Array:
        """Return how many of each scenario's first `wanted` replications are assigned."""
        return np.where(self.firsts < 0, 0, (wanted - self.firsts + self.step - 1) // self.step)
