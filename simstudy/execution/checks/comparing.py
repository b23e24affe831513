"""Computing replications again in new runners, and comparing what comes out."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from simstudy.execution.probes import Probes
from simstudy.model.batch import Batch
from simstudy.model.manifest import Manifest
from simstudy.model.rows import DIAGNOSTIC, FAILED, NOT_CONVERGED, VALUE, is_field
from simstudy.worker import tracing

Place = tuple[int, int, int]
"""A row's scenario, method and replication."""
# These are in brackets, so that no metric has their names.
HAS_FAILED, UNCONVERGED = "(failed)", "(unconverged)"


@dataclass(frozen=True)
class Outcome:
    values: dict[str, float]
    """The row's values by their labels, along with HAS_FAILED and UNCONVERGED."""
    evidence: dict[str, float]
    message: str
    seconds: float

    @property
    def results(self) -> list[str]:
        """The labels of its terms and metrics."""
        others = (HAS_FAILED, UNCONVERGED, DIAGNOSTIC)
        return [name for name in self.values if not (name.startswith(others) or is_field(name))]


Outcomes = dict[Place, Outcome]


def is_same(a: float, b: float, tolerance: float = 1e-14) -> bool:
    """NaN stands for no value. Compiled code may round otherwise at another address."""
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=tolerance) or (math.isnan(a) and math.isnan(b))


def differences(first: Outcomes, second: Outcomes) -> Iterator[tuple[Place, str]]:
    """Yield each row that both have, with the name of each value that differs."""
    for place in (place for place in first if place in second):
        a, b = first[place].values, second[place].values
        names = [HAS_FAILED] if a[HAS_FAILED] != b[HAS_FAILED] else a | b
        for name in names:
            if not is_same(a.get(name, math.nan), b.get(name, math.nan)):
                yield place, name


class Prober:
    def __init__(
        self,
        manifest: Manifest,
        drain: Callable[[Probes], None],
        diagnostics: Collection[str] = (),
        *,
        traces: bool = False,
    ) -> None:
        """`diagnostics` names the diagnostics that are compared along with a row's values.

        If it `traces`, the outcomes tell where their random numbers came from.
        """
        self._traces = traces
        self.diagnostics = list(diagnostics)
        self._labels = {metric.key: metric.label for metric in manifest.metrics}
        self._drain = drain
        self.packages: dict[str, str] = {}
        """The versions of those that the code has loaded."""
        self.cpus: set[str] = set()
        self.width = 0
        """The most numbers that a row has had."""

    def compute(
        self,
        batches: Sequence[Batch],
        longest_step: float,
        seconds: float = 0.0,
        *,
        is_fresh: bool = True,
    ) -> Outcomes:
        """Return the rows that came to their end. `seconds` is what all should take together."""
        batches = [
            replace(each, is_probe=True, is_traced=self._traces, is_fresh=is_fresh)
            for each in batches
        ]
        probes = Probes(batches, longest_step, seconds)
        self._drain(probes)
        self.packages |= probes.packages
        self.cpus |= probes.cpus
        outcomes = {}
        for rows in (rows for group in probes.rows.values() for rows in group):
            kind, columns = rows.kind, rows.columns()
            if tracing.IS_WITNESSED not in kind.diagnostics:
                continue
            self.width = max(self.width, len(kind.values))
            for at, replication in enumerate(rows.replications.tolist()):
                values = {
                    self._labels.get(k, k): float(columns[VALUE + k][at]) for k in kind.values
                }
                for name in (name for name in kind.diagnostics if name in self.diagnostics):
                    values[DIAGNOSTIC + name] = float(columns[DIAGNOSTIC + name][at])
                values[UNCONVERGED] = float(kind.status == NOT_CONVERGED)
                outcomes[kind.scenario, kind.method, replication] = Outcome(
                    values | {HAS_FAILED: float(kind.status == FAILED)},
                    {name: float(columns[DIAGNOSTIC + name][at]) for name in kind.diagnostics},
                    kind.message,
                    float(rows.seconds[at]),
                )
        return outcomes

    def unrepeatable(
        self, batches: Sequence[Batch], first: Outcomes, longest_step: float, seconds: float = 0.0
    ) -> set[tuple[int, str]]:
        """Return the methods and values that differ when the same batches run a second time.

        The clocks are hurried, since a rounded timing is often the same twice.
        """
        again = self.compute(
            [replace(b, has_fake_clock=True) for b in batches], longest_step, seconds
        )
        # A hurried clock may itself make a fit fail.
        sound = {place: each for place, each in again.items() if not each.values[HAS_FAILED]}
        return {(place[1], name) for place, name in differences(first, sound)}
