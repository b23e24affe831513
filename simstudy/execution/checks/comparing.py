"""Computing rows that are not stored, and comparing two rows' numbers."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from simstudy.execution.queue import Queue
from simstudy.model.batch import Batch, Check, Span
from simstudy.model.manifest import Manifest
from simstudy.model.rows import (
    DIAGNOSTIC,
    DIGEST,
    FAILED,
    NOT_CONVERGED,
    VALUE,
    KeptEstimates,
    Key,
    Row,
    RowKind,
    Rows,
    with_caveat,
)
from simstudy.model.usage import Usage
from simstudy.store.current import CurrentRows
from simstudy.studyfile.study import Study
from simstudy.worker.process import HASH_SEED
from simstudy.worker.supervisor import Supervisor
from simstudy.worker.tracing import TRACE_FIELDS

Place = tuple[int, int, int]
"""A row's scenario, method and replication."""
Numbers = dict[Key, float]
STATUS = "status"
HAS_FAILED, UNCONVERGED = (STATUS, "failed"), (STATUS, "unconverged")
"""The keys under which a row's status is compared like a number, as 1 or 0."""
Drain = Callable[[Queue], None]
"""Computes all of a queue, on some back end."""


@dataclass(frozen=True)
class CheckedRow:
    """A row as checks compare it, be it just computed or stored. A metric goes by its label."""

    results: Numbers
    """The values, the terms' fields and the status, which must repeat."""
    others: Numbers
    """The diagnostics, the digest and any trace, which only some checks compare."""
    status: str
    message: str
    warnings: str
    seconds: float

    @classmethod
    def of(
        cls, manifest: Manifest, texts: Row | RowKind, numbers: Numbers, seconds: float = 0.0
    ) -> Self:
        labels = {(VALUE, metric.key): (VALUE, metric.label) for metric in manifest.metrics}
        warnings = with_caveat(texts.warnings, texts.caveat)
        row = cls({}, {}, texts.status, texts.message, warnings, seconds)
        for key, number in numbers.items():
            is_other = key == DIGEST or key[0] in (DIAGNOSTIC, *TRACE_FIELDS)
            (row.others if is_other else row.results)[labels.get(key, key)] = number
        row.results[UNCONVERGED] = float(row.status == NOT_CONVERGED)
        row.results[HAS_FAILED] = float(row.has_failed)
        return row

    @property
    def has_failed(self) -> bool:
        return self.status == FAILED


CheckedRows = dict[Place, CheckedRow]


def checked_rows(manifest: Manifest, rows: Rows) -> Iterator[tuple[Place, CheckedRow]]:
    kind = rows.kind
    for replication, seconds, *numbers in rows.numbers.tolist():
        row = CheckedRow.of(manifest, kind, dict(zip(kind.keys, numbers, strict=True)), seconds)
        yield (kind.scenario, kind.method, int(replication)), row


def stored_rows(rows: CurrentRows, span: Span) -> Iterator[tuple[Place, CheckedRow]]:
    """Yield those of a span's rows that are stored."""
    statuses, keys = rows.outcomes["status"].tolist(), rows.stored_keys
    for method in span.methods:
        cell = span.scenario * rows.n_methods + method
        columns = rows.at(cell, span.replications, ["replication", "outcome", *keys]).values()
        for replication, outcome, *numbers in zip(*(c.tolist() for c in columns), strict=True):
            texts = Row(method, replication, statuses[outcome])
            row = CheckedRow.of(rows.manifest, texts, dict(zip(keys, numbers, strict=True)))
            yield (span.scenario, method, replication), row


def is_close(a: float, b: float, tolerance: float = 1e-14) -> bool:
    """Whether two numbers agree. Compiled code may round otherwise at another address."""
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=tolerance)


def differing(
    first: Numbers, second: Numbers, agree: Callable[[float, float], bool] = is_close
) -> list[Key]:
    """Return the keys whose numbers do not `agree`. A blank agrees only with a blank."""
    if first.get(HAS_FAILED) != second.get(HAS_FAILED):
        return [HAS_FAILED]
    pairs = ((key, first.get(key, math.nan), second.get(key, math.nan)) for key in first | second)
    return [key for key, a, b in pairs if not (agree(a, b) or (math.isnan(a) and math.isnan(b)))]


def differences(first: CheckedRows, second: CheckedRows) -> Iterator[tuple[Place, Key]]:
    """Yield each row that both have, with the key of each result that differs."""
    for place in (place for place in first if place in second):
        yield from ((place, key) for key in differing(first[place].results, second[place].results))


def unrepeatable(first: CheckedRows, again: CheckedRows) -> set[tuple[int, Key]]:
    """Return the methods and results that differ when the same rows are computed `again`.

    That should be under a fake clock, since a rounded timing is often the same twice. Rows that
    fail then are passed over, since the fake clock may be the cause.
    """
    sound = {place: row for place, row in again.items() if not row.has_failed}
    return {(place[1], key) for place, key in differences(first, sound)}


def run_alone(
    study: Study, place: Place, check: Check, hash_seed: str = HASH_SEED
) -> tuple[CheckedRow, str | None]:
    """Compute one row in a new runner here. If it crashes or is stopped, also return the output."""
    scenario, method, replication = place
    batch = Batch([Span.of_one(scenario, (method,), replication)], check=check)
    with Supervisor(study.program, hash_seed) as supervisor:
        update = supervisor.run_whole(batch, {scenario: study.scenarios[scenario]})
    ((_, row),) = checked_rows(study.manifest, update.rows[0])
    return row, update.output.strip() if update.rows[0].kind.stage else None


class Checker:
    """Has a back end compute rows for a check, and notes its runners' packages and CPUs."""

    def __init__(self, manifest: Manifest, drain: Drain) -> None:
        self._manifest, self._drain = manifest, drain
        self.packages: dict[str, str] = {}
        """The versions of the packages that the code has loaded."""
        self.cpus: set[str] = set()
        self.width = 0
        """The most values and fields of terms that a row has had."""

    def in_order(
        self, spans: Sequence[Span], check: Check, time_limit: float = math.inf
    ) -> CheckedRows:
        """Compute `spans` one after another in one runner, up to any row that does not end."""
        queue, found, _ = self._queue({}, check)
        queue.run_in_order(spans, time_limit)
        self._drain(queue)
        return found

    def in_any_order(
        self,
        spans: Iterable[Span],
        costs: Mapping[int, float],
        check: Check,
        kept: KeptEstimates | None = None,
        *,
        drops_methods: bool = True,
    ) -> tuple[CheckedRows, set[Place]]:
        """Compute `spans` on all the workers. Also returns the rows that crashed or were stopped.

        `costs` has the seconds of a row of each scenario. If it `drops_methods`, a method gets no
        more work after its first such row, since each may take as long as `check` allows a step.
        """
        queue, found, cut_off = self._queue(costs, check, drops_methods=drops_methods)
        queue.refill(spans, {}, kept)
        self._drain(queue)
        return found, cut_off

    def _queue(
        self, costs: Mapping[int, float], check: Check, *, drops_methods: bool = False
    ) -> tuple[Queue, CheckedRows, set[Place]]:
        """Return a queue, with the two collections that it fills as it is drained."""
        found: CheckedRows = {}
        cut_off: set[Place] = set()

        def deliver(rows: Rows, usage: Usage) -> None:
            self.packages |= usage.packages | usage.distributions
            self.cpus.update([usage.machine["cpu"]] if usage.machine else [])
            for place, row in checked_rows(self._manifest, rows):
                if rows.kind.stage:
                    cut_off.add(place)
                else:
                    found[place] = row
                    self.width = max(self.width, sum(key[0] != STATUS for key in row.results))
            if rows.kind.stage and drops_methods:
                queue.drop(rows.kind.method)

        scenarios = range(len(self._manifest.scenarios))
        queue = Queue([costs.get(index, 1.0) for index in scenarios], deliver, check=check)
        return queue, found, cut_off
