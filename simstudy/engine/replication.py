"""One replication: draw the data, fit each method, score each fit. A failure becomes a row."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS now, since only a loaded one can be limited.
from threadpoolctl import threadpool_limits

from simstudy.engine.seeds import DATA, stream
from simstudy.errors import describe
from simstudy.experiment import BoundFunction, Sample
from simstudy.model.rows import FAILED, NOT_CONVERGED, Row
from simstudy.model.values import Component, Scenario, parts
from simstudy.usercode.generators import global_generators_kept
from simstudy.usercode.program import Program

FAULTS = (Exception, SystemExit)


@dataclass
class Trace:
    """All that one replication made. Only the rows leave a worker."""

    rows: list[Row] = field(default_factory=list)
    sample: Sample | None = None
    estimates: dict[str, Any] = field(default_factory=dict)
    errors: list[BaseException] = field(default_factory=list)


@contextmanager
def replicator(
    program: Program, scenario: Scenario, methods: Sequence[int]
) -> Iterator["Replicator"]:
    """Set this process up so that results depend on the replication alone, and undo it after."""
    with (
        threadpool_limits(1),
        program.code.active(),
        global_generators_kept(),
        np.errstate(all="warn", under="ignore"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        yield Replicator(program, scenario, methods, caught)


def _has_user_code(*values: Any) -> bool:
    return any(isinstance(part, Component) and not part.is_builtin for part in parts(list(values)))


class Replicator:
    def __init__(
        self, program: Program, scenario: Scenario, methods: Sequence[int], caught: list[Any]
    ) -> None:
        self._program, self._scenario, self._caught = program, scenario, caught
        self.experiment = program.experiment
        self.factors = program.realise(scenario.factors)
        self._generate = program.bind_generator(self.factors)
        self._methods = {
            index: program.bind(program.methods[index], self.factors) for index in methods
        }
        self._metrics = {
            metric.key: program.bind(metric, self.factors) for metric in program.metrics
        }
        self._user_data = _has_user_code(program.generator, scenario.factors)
        caught.clear()  # What an import warns of belongs to no replication.

    def run(self, replication: int) -> Trace:
        trace = Trace()
        try:
            rng = self._stream(replication, DATA, seed_globals=self._user_data)
            made = self._generate(rng)
            trace.sample = made if isinstance(made, Sample) else Sample(made)
        except FAULTS as error:
            trace.errors.append(error)
            problem = f"{self._generate.label}: {describe(error)}"
            trace.rows = [Row(index, replication, FAILED, problem) for index in self._methods]
        shared = self._take_warnings()
        if trace.sample is not None:
            for index in self._methods:
                trace.rows.append(self._fit(Row(index, replication), trace.sample, trace))
                trace.rows[-1].warnings = "; ".join(shared | self._take_warnings())
        return trace

    def _stream(self, replication: int, purpose: str, *, seed_globals: bool) -> np.random.Generator:
        if seed_globals:
            self._seed_globals(replication, purpose)
        return stream(self._program.seed, self._scenario.key, replication, purpose)

    def _seed_globals(self, replication: int, purpose: str) -> None:
        self._program.code.seed(
            f"{self._program.seed} {self._scenario.key} {replication} {purpose} "
        )

    def _take_warnings(self) -> dict[str, None]:
        if not self._caught:
            return {}
        texts = dict.fromkeys(describe(warning.message)[:300] for warning in self._caught)
        self._caught.clear()
        return dict.fromkeys(list(texts)[:5])

    def _fit(self, row: Row, sample: Sample, trace: Trace) -> Row:
        method, key = self._methods[row.method], self._program.methods[row.method].key
        try:
            rng = self._stream(row.replication, key, seed_globals=not method.is_builtin)
            data = _guarded(method, sample.data)
            started = perf_counter()
            estimate = method(data, rng)
            row.seconds = perf_counter() - started
            if self.experiment.accept:
                estimate = self.experiment.accept(estimate, sample.data)
            trace.estimates[method.label] = estimate
            if not self._metrics:
                self._take_own_metrics(row, estimate, method, trace)
            elif isinstance(diagnostics := getattr(estimate, "diagnostics", None), Mapping):
                row.diagnostics = {str(name): float(value) for name, value in diagnostics.items()}
            if self._metrics and not getattr(estimate, "converged", True):
                row.status = NOT_CONVERGED
        except FAULTS as error:
            trace.errors.append(error)
            return Row(row.method, row.replication, FAILED, f"{method.label}: {describe(error)}")
        for name, metric in self._metrics.items():
            if not metric.is_builtin:
                self._seed_globals(row.replication, key + name)
            with _scoring(row, name, metric.label, trace) as record:
                record(metric(*_guarded(metric, (estimate, sample.truth))))
        return row

    def _take_own_metrics(
        self, row: Row, estimate: Any, method: BoundFunction, trace: Trace
    ) -> None:
        # Not isinstance(Mapping), since a pandas Series will do too.
        if not hasattr(estimate, "items") or not len(estimate):
            raise TypeError(
                f"it returned {type(estimate).__name__}; with no `metrics` in the study, "
                "a method returns a mapping of numbers, such as {'estimate': 1.5}"
            )
        for name, value in estimate.items():
            with _scoring(row, str(name), f"{name} of {method.label}", trace) as record:
                record(value)


def _guarded(function: BoundFunction, value: Any) -> Any:
    """A user's function gets its own copy, so that it cannot alter what the next one sees."""
    return value if function.is_builtin else deepcopy(value)


@contextmanager
def _scoring(row: Row, key: str, label: str, trace: Trace) -> Iterator[Callable[[Any], None]]:
    def record(value: Any) -> None:
        if not isinstance(value, float) and (
            isinstance(value, str | complex | None) or np.ndim(value)
        ):
            raise TypeError(f"expected one number, but got {str(value)[:60]}")
        if not math.isfinite(value):
            raise ValueError(f"the value is {value}")
        row.values[key] = float(value)

    row.values[key] = math.nan
    try:
        yield record
    except FAULTS as error:
        trace.errors.append(error)
        row.errors[key] = f"{label}: {describe(error)}"
