"""One replication: draw the data, fit each method, score each fit. A failure becomes a row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from simstudy.engine.isolation import FAULTS, Isolation, Use, isolated
from simstudy.engine.seeds import DATA, Streams
from simstudy.errors import describe
from simstudy.experiment import BoundFunction, Sample
from simstudy.model.batch import DRAWING, DRAWING_AND_FITTING, FITTING, SCORING
from simstudy.model.rows import FAILED, NOT_CONVERGED, Row
from simstudy.model.values import Component, Scenario, Value, parts
from simstudy.usercode.program import Program

_PLAIN_NUMBERS = {float, np.float64, bool, np.bool_, np.int64}


@dataclass(slots=True)
class Trace:
    """All that one replication made. Only the rows leave a runner."""

    rows: list[Row]
    sample: Sample | None
    estimates: dict[str, Any]
    errors: list[BaseException]


class Observer:
    """Follows a replication step by step. This one does nothing with what it is told."""

    loading_seconds = 0.0
    """The time spent importing and compiling code, which only a process's first fits pay."""

    def begin(self, methods: tuple[int, ...], replication: int, stage: str) -> None:
        pass

    def finish(self, row: Row) -> None:
        pass


@contextmanager
def replicator(
    program: Program, scenario: Scenario, methods: Sequence[int]
) -> Iterator["Replicator"]:
    """Replicate in this process, as a debugger needs. It has no guard against hangs or crashes."""
    import scipy.linalg  # noqa: F401  Only a BLAS that is loaded can be limited.
    from threadpoolctl import threadpool_limits

    with isolated(program) as isolation, threadpool_limits(1):
        yield Replicator(isolation, scenario, methods)


@dataclass(slots=True)
class _Part:
    """The generator or a method, made ready for one scenario."""

    function: BoundFunction
    use: Use | None
    """It is None for our own code, which needs no isolation."""
    streams: Streams
    metric_uses: Sequence[Use | None] = ()


class Replicator:
    """A cheap replication spends most of its time in here, so each further call counts."""

    def __init__(
        self,
        isolation: Isolation,
        scenario: Scenario,
        methods: Sequence[int],
        observer: Observer | None = None,
    ) -> None:
        program = isolation.program
        self._isolation, self._observer = isolation, observer or Observer()
        self.experiment = program.experiment
        self.factors = program.realise(scenario.factors)

        def use(purpose: str, *components: Value) -> Use | None:
            is_ours = all(p.is_builtin for p in parts(components) if isinstance(p, Component))
            return None if is_ours else Use(scenario.key, purpose)

        self._generator = _Part(
            program.bind_generator(self.factors),
            use(DATA, program.generator, scenario.factors),
            Streams(program.seed, scenario.key, DATA),
        )
        self._methods: dict[int, _Part] = {}
        for index in methods:
            method = program.methods[index]
            self._methods[index] = _Part(
                program.bind(method, self.factors),
                use(method.key, method, program.generator),
                Streams(program.seed, scenario.key, method.key),
                [use(method.key + metric.key, metric) for metric in program.metrics],
            )
        self._positions = tuple(methods)
        self._metrics = {m.key: program.bind(m, self.factors) for m in program.metrics}
        isolation.take_warnings()  # What an import warns of belongs to no replication.

    def run(self, replication: int) -> Trace:
        trace, problem = Trace([], None, {}, []), ""
        isolation, observer, use = self._isolation, self._observer, self._generator.use
        # Announcing a quick draw would cost as much as the draw. None counts as quick under a
        # timeout, nor in the new runner in which a crash is tried again.
        is_one_step = use is not None and use.is_quick
        if is_one_step:
            observer.begin(self._positions[:1], replication, DRAWING_AND_FITTING)
        else:
            observer.begin(self._positions, replication, DRAWING)
        try:
            draw = self._draw
            trace.sample = isolation.call(use, draw, replication) if use else draw(replication)
        except FAULTS as error:
            trace.errors.append(error)
            problem = f"{self._generator.function.label}: {describe(error)}"
        shared = isolation.take_warnings() if isolation.caught else {}
        for index in self._positions:
            if trace.sample is None:
                row = Row(index, replication, FAILED, problem)
            else:
                if not is_one_step or trace.rows:
                    observer.begin((index,), replication, FITTING)
                row = self._row(index, replication, trace.sample, trace)
                if shared or isolation.caught:
                    row.warnings = "; ".join(shared | isolation.take_warnings())
            isolation.go_home()
            trace.rows.append(row)
            observer.finish(row)
        return trace

    def _draw(self, replication: int) -> Sample:
        made = self._generator.function.quickly(self._generator.streams.generator(replication))
        return made if isinstance(made, Sample) else Sample(made)

    def _row(self, index: int, replication: int, sample: Sample, trace: Trace) -> Row:
        method, row = self._methods[index], Row(index, replication)
        label = method.function.label
        try:
            if method.use:
                estimate = self._isolation.call(
                    method.use, self._fit, replication, row, sample.data
                )
            else:
                estimate = self._fit(replication, row, sample.data)
            trace.estimates[label] = estimate
            if not self._metrics:
                _take_own_metrics(row, estimate, label, trace)
                return row
            if isinstance(diagnostics := getattr(estimate, "diagnostics", None), Mapping):
                row.diagnostics = {str(name): float(value) for name, value in diagnostics.items()}
            if not getattr(estimate, "converged", True):
                row.status = NOT_CONVERGED
        except FAULTS as error:
            trace.errors.append(error)
            return Row(index, replication, FAILED, f"{label}: {describe(error)}")
        self._observer.begin((index,), replication, SCORING)
        for (key, metric), use in zip(self._metrics.items(), method.metric_uses, strict=True):
            try:
                if use:
                    value = self._isolation.call(
                        use, _score, replication, metric, estimate, sample.truth
                    )
                else:
                    value = metric.quickly(estimate, sample.truth)
                row.values[key] = _number(value)
            except FAULTS as error:
                _blank(row, key, metric.label, error, trace)
        return row

    def _fit(self, replication: int, row: Row, data: Any) -> Any:
        method, observer = self._methods[row.method], self._observer
        rng = method.streams.generator(replication)
        # A user's function gets its own copy, so that it cannot alter what the next one sees.
        if method.function.is_builtin:
            given = data
        elif type(data) is np.ndarray and not data.dtype.hasobject:
            given = data.copy("K")
        else:
            given = deepcopy(data)
        started = perf_counter() - observer.loading_seconds
        estimate = method.function.quickly(given, rng)
        row.seconds = perf_counter() - observer.loading_seconds - started
        return self.experiment.accept(estimate, data) if self.experiment.accept else estimate


def _score(_: int, metric: BoundFunction, estimate: Any, truth: Any) -> Any:
    return metric.quickly(*deepcopy((estimate, truth)))


def _take_own_metrics(row: Row, estimate: Any, label: str, trace: Trace) -> None:
    # A pandas Series will do too, and is no Mapping.
    if not hasattr(estimate, "items") or not len(estimate):
        raise TypeError(
            f"it returned {type(estimate).__name__}; with no `metrics` in the study, "
            "a method returns a mapping of numbers, such as {'estimate': 1.5}"
        )
    for name, value in estimate.items():
        if type(value) in _PLAIN_NUMBERS and math.isfinite(value):
            row.values[str(name)] = float(value)
            continue
        try:
            row.values[str(name)] = _number(value)
        except FAULTS as error:
            _blank(row, str(name), f"{name} of {label}", error, trace)


def _number(value: Any) -> float:
    if not isinstance(value, float) and (isinstance(value, str | complex | None) or np.ndim(value)):
        raise TypeError(f"expected one number, but got {str(value)[:60]}")
    if not math.isfinite(value):
        raise ValueError(f"the value is {value}")
    return float(value)


def _blank(row: Row, key: str, label: str, error: BaseException, trace: Trace) -> None:
    trace.errors.append(error)
    row.values[key], row.errors[key] = math.nan, f"{label}: {describe(error)}"
