"""One replication: draw the data, fit each method, and score each fit. A failure becomes a row.

Each method gets its own copy of the data and its own random stream. A row with a kept estimate is
scored without a fit. A cheap replication spends most of its time here, so each added call counts.
"""

import dis
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from simstudy.errors import describe
from simstudy.experiment import Estimate, Sample
from simstudy.functions import RNG, BoundFunction, Function, parameters_of
from simstudy.model.batch import DRAWING, DRAWING_AND_FITTING, FITTING, SCORING, SETTING_UP
from simstudy.model.rows import (
    DIAGNOSTIC,
    DIGEST,
    FAILED,
    NO_TERMS,
    NOT_CONVERGED,
    OTHER_DATA,
    VALUE,
    KeptEstimate,
    Key,
    Row,
    terms_among,
)
from simstudy.model.values import Component, Scenario, Value, has_user_code
from simstudy.usercode.copying import copy_as_far_as_possible, faithful_copy
from simstudy.usercode.program import Program
from simstudy.worker import column_forms, estimates
from simstudy.worker.containers import as_number, entry, is_finite
from simstudy.worker.digests import digest_of, rough_bytes
from simstudy.worker.isolation import (
    FAULTS,
    Isolation,
    Unseeded,
    Use,
    isolated,
    tells_of_no_convergence,
)
from simstudy.worker.seeds import DATA, SETUP, Streams
from simstudy.worker.terms import has_converged, terms_of

_WAYS_TO_LOCALS = ("locals", "vars", "eval", "exec", "f_locals", "breakpoint", "set_trace")
_UNUSED_RNG = np.random.default_rng(0)
_PLAIN_NUMBERS = {float, np.float64, bool, np.bool_, np.int64}


@dataclass(slots=True)
class Replicated:
    """The rows, data, estimates and errors of one replication. Only the rows leave a runner."""

    rows: list[Row]
    data: Any
    truth: Any
    estimates: dict[str, Any]
    errors: list[BaseException]


class Observer:
    """Hears of each step of a replication as it begins, and of each row. This base ignores them."""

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
    """Yield a `Replicator` in this process, as for a debugger. Nothing guards against a crash."""
    import scipy.linalg  # noqa: F401  Only a BLAS that is loaded can be limited.
    from threadpoolctl import threadpool_limits

    with isolated(program) as isolation, threadpool_limits(1):
        yield Replicator(isolation, scenario, methods)


@dataclass(slots=True)
class _Method:
    """A method made ready for one scenario."""

    label: str
    is_builtin: bool
    bound: BoundFunction
    use: Use
    streams: Streams | None
    """None if the method never looks at its generator, which then need not be made."""
    metrics: list[tuple[Component, Use, Streams | None]]
    """Each metric, ready to call, with its streams if it has a parameter `rng`."""


def _ignores_rng(method: Function) -> bool:
    """Whether the method has no parameter `rng`, or is a plain function that cannot reach it."""
    if RNG not in parameters_of(method):
        return True
    if not isinstance(method, FunctionType) or RNG not in (code := method.__code__).co_varnames:
        return False
    mentioned = {*code.co_cellvars, *code.co_names}
    for step in dis.get_instructions(code):
        if step.opcode in dis.haslocal:
            mentioned.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return mentioned.isdisjoint({RNG, *_WAYS_TO_LOCALS})


class Replicator:
    """Computes replications of one scenario for some of the methods."""

    def __init__(
        self,
        isolation: Isolation,
        scenario: Scenario,
        methods: Sequence[int],
        observer: Observer | None = None,
        expected: Sequence[int] = (),
    ) -> None:
        """`expected` has the replications to come, in order, so that `Streams` can prepare them."""
        program = isolation.program
        self._isolation, self._observer = isolation, observer or Observer()
        self.experiment = program.experiment
        self.factors = program.realise(scenario.factors)

        def use(function: Function, purpose: str, *components: Value) -> Use:
            return isolation.use(function, scenario.stream_key, purpose, components)

        def streams_for(purpose: str) -> Streams:
            return Streams(program.seed, scenario.stream_key, purpose, expected)

        def streams_of(metric: Component, method: Component) -> Streams | None:
            return streams_for(method.key + metric.key) if metric.takes_rng else None

        generate = program.bind_generator(self.factors).quickly
        self._generator = use(generate, DATA, program.generator, scenario.factors)
        self._data_streams = streams_for(DATA)
        metrics = [(each, program.bind(each, self.factors).quickly) for each in program.metrics]
        self._positions = tuple(methods)
        self._methods: dict[int, _Method] = {}
        for index in methods:
            method = program.methods[index]
            bound = program.bind(method, self.factors)
            self._methods[index] = _Method(
                method.label,
                method.is_builtin,
                bound,
                use(bound.quickly, method.key, method),
                None if _ignores_rng(bound.function) else streams_for(method.key),
                [
                    (each, use(score, method.key + each.key, each), streams_of(each, method))
                    for each, score in metrics
                ],
            )
        accept = self.experiment.accept
        self._accept = accept and use(accept, "accept", program.generator)
        caveat = self.experiment.caveat
        self._caveat = caveat and use(caveat, "caveat", program.generator)
        self.kept: Mapping[tuple[int, int], KeptEstimate] = {}
        """The estimates to score in place of a fit, by method and replication."""
        self.verifies_data = True
        """Whether a kept estimate is scored only on data with the digest that it was fitted to."""
        # Built-in generators need no digest, since tests show that they repeat their data.
        self._needs_digest = has_user_code(program.makers(scenario))
        self._shared_data: bytes | None = None
        """The numbers in the data, once a method has been given a part that cannot be copied."""
        self.keep_estimates = program.keep_estimates
        self._scenario, self._now = scenario, program.now
        isolation.take_warnings()  # What an import warns of belongs to no replication.

    def run(self, replication: int) -> Replicated:
        made, problem = Replicated([], None, None, {}, []), ""
        isolation, observer, use = self._isolation, self._observer, self._generator
        self._now["replication"] = replication
        shared: dict[str, None] = {}
        if isolation.program.setup:
            problem, shared = self._set_up(isolation.program.setup, replication, made)
        # Announcing a quick draw would cost as much as the draw. None counts as quick under a
        # timeout, nor in the new runner in which a crash is tried again.
        if is_one_step := use.is_quick:
            observer.begin(self._positions[:1], replication, DRAWING_AND_FITTING)
        else:
            observer.begin(self._positions, replication, DRAWING)
        try:
            if not problem:
                made.data, made.truth = self._draw(replication)
        except Unseeded:
            return self.run(replication)
        except FAULTS as error:
            made.errors.append(error)
            problem = f"{isolation.program.generator.label}: {describe(error)}"
        digest = digest_of(made.data, made.truth) if self._needs_digest and not problem else None
        self._shared_data = None
        if isolation.caught:
            shared = shared | isolation.take_warnings()
        for index in self._positions:
            if problem:
                row = Row(index, replication, FAILED, problem)
            elif self.kept and digest and self._has_other_data(index, replication, digest):
                row = Row(index, replication, OTHER_DATA, numbers={DIGEST: digest})
            else:
                if not is_one_step or made.rows:
                    observer.begin((index,), replication, FITTING)
                row = self._row(index, replication, made)
                if digest:
                    row.numbers[DIGEST] = digest
                if shared or isolation.caught or isolation.held:
                    row.warnings = "; ".join(shared | isolation.take_warnings())
            made.rows.append(row)
            observer.finish(row)
        return made

    def _draw(self, replication: int) -> tuple[Any, Any]:
        rng = self._data_streams.generator(replication)
        drawn = self._isolation.call(self._generator, replication, rng)
        return (drawn.data, drawn.truth) if isinstance(drawn, Sample) else (drawn, None)

    def _has_other_data(self, method: int, replication: int, digest: float) -> bool:
        kept = self.kept.get((method, replication))
        return self.verifies_data and kept is not None and kept.digest != digest

    def _set_up(
        self, setup: Component, replication: int, made: Replicated
    ) -> tuple[str, dict[str, None]]:
        """Make the scenario's setup current. Returns why it failed, and what it warned of."""
        isolation, scenario = self._isolation, self._scenario
        if scenario.key not in isolation.setups:
            self._observer.begin(self._positions, replication, SETTING_UP)
            function = isolation.program.bind_setup(setup, self.factors)
            rng = Streams(isolation.program.seed, scenario.stream_key, SETUP).generator(0)
            use = isolation.use(function, scenario.stream_key, SETUP, setup)
            try:
                value = isolation.call(use, 0, rng)
            except FAULTS as error:
                made.errors.append(error)
                return f"{setup.label}: {describe(error)}", {}
            isolation.keep_setup(scenario.key, value)
        self._now["setup"] = isolation.setups[scenario.key].value
        return "", isolation.setups[scenario.key].warnings

    def wrap_steps(self, wrap: Callable[[str, Function], Function]) -> None:
        """Replace the functions of the stages DRAWING and FITTING with `wrap(stage, function)`."""
        self._generator.function = wrap(DRAWING, self._generator.function)
        for method in self._methods.values():
            method.use.function = wrap(FITTING, method.use.function)

    def _row(self, index: int, replication: int, made: Replicated) -> Row:
        method, isolation, n_errors = self._methods[index], self._isolation, len(made.errors)
        row, policy = Row(index, replication), self.keep_estimates
        try:
            if self.kept and (kept := self.kept.get((index, replication))):
                estimate, texts = estimates.restored(kept)
                isolation.held = dict.fromkeys(texts)
                row.seconds, row.fit, policy = kept.seconds, (kept.run, kept.files), False
            else:
                estimate = self._fit(method, row, made)
                if isolation.caught:
                    isolation.held = isolation.take_warnings()
            made.estimates[method.label] = estimate
            warned = tuple(isolation.held)
            has_warned = any(map(tells_of_no_convergence, warned))
            if (has_terms := isinstance(estimate, Estimate)) or method.metrics:
                if has_terms:
                    self._take_terms(row, estimate, has_warned, made)
                self._score(row, estimate, made)
                form_of = column_forms.of_estimate
            else:
                _take_own_metrics(row, estimate, method.label, made)
                form_of = column_forms.of_metrics
            if policy:
                row.form = form_of(row, estimate, warned)
                if not row.form:
                    estimates.keep(row, estimate, warned, policy)
            if not has_terms and not has_converged(estimate, has_warned=has_warned):
                row.status = NOT_CONVERGED
            if self._caveat and (
                text := isolation.call(self._caveat, replication, estimate, made.truth)
            ):
                row.caveat = str(text)[:200]
        except Unseeded:
            del made.errors[n_errors:]
            return self._row(index, replication, made)
        except FAULTS as error:
            made.errors.append(error)
            return Row(index, replication, FAILED, f"{method.label}: {describe(error)}")
        return row

    def _fit(self, method: _Method, row: Row, made: Replicated) -> Any:
        # The last method may have altered or used up what it shared, so that is drawn again.
        if self._shared_data is not None:
            data, truth = self._draw(row.replication)
            if rough_bytes(data) == self._shared_data:
                made.data, made.truth = data, truth
        call, data = self._isolation.call, made.data
        given = data
        # A user's function gets its own copy, so that it cannot alter what the next one sees.
        if type(data) is np.ndarray and not method.is_builtin and not data.dtype.hasobject:
            given = data.copy("K")
        elif not method.is_builtin:
            given, is_whole = copy_as_far_as_possible(data)
            self._shared_data = None if is_whole else rough_bytes(data)
        loaded = self._observer.loading_seconds
        rng = method.streams.generator(row.replication) if method.streams else _UNUSED_RNG
        estimate = call(method.use, row.replication, given, rng)
        seconds = method.bound.own_seconds or method.use.seconds
        row.seconds = max(seconds - (self._observer.loading_seconds - loaded), 0.0)
        return call(self._accept, row.replication, estimate, data) if self._accept else estimate

    def _take_terms(self, row: Row, estimate: Estimate, has_warned: bool, made: Replicated) -> None:
        method = self._methods[row.method]
        terms = terms_of(estimate, made.truth, has_warned=has_warned)
        row.numbers, row.is_by_position = terms.numbers, terms.is_by_position
        if not terms.has_converged:
            row.status = NOT_CONVERGED
        if taken := next(
            (m.label for m, _, _ in method.metrics if (VALUE, m.label) in row.numbers), None
        ):
            raise ValueError(
                f"a term and a metric are both called {taken}; give the metric a label"
            )
        for key, problem in terms.problems.items():
            label = method.label if key == NO_TERMS else f"{key[1]} of {method.label}"
            _fail(row, key, label, ValueError(problem), made)
        if terms.unmatched and method.metrics:  # The truth may be meant for the metrics alone.
            text = f"The terms of {method.label} have no truth, since {terms.unmatched}"
            self._isolation.held[text.replace(";", ",")[:300]] = None
        elif terms.unmatched:
            _fail(row, ("truth", terms_among(row.numbers)[0]), method.label, terms.unmatched, made)

    def _score(self, row: Row, estimate: Any, made: Replicated) -> None:
        if hasattr(diagnostics := getattr(estimate, "diagnostics", None), "items"):
            items = diagnostics.items()  # type: ignore[union-attr]
            for name, value in items:
                row.numbers[DIAGNOSTIC, str(name)] = entry(f"the diagnostic {name}", value)
        elif diagnostics is not None and isinstance(estimate, Estimate):
            raise TypeError("diagnostics must be a mapping of numbers, such as {'n_iter': 7}")
        # A term that has failed, or the lack of any, makes an Estimate unfit for a metric.
        has_failed_term = any(key[0] == VALUE or key == NO_TERMS for key in row.errors)
        if metrics := self._methods[row.method].metrics:
            self._observer.begin((row.method,), row.replication, SCORING)
        for metric, use, streams in metrics:
            try:
                given: tuple[Any, ...] = (estimate, made.truth)
                given = given if metric.is_builtin else faithful_copy(given)
                given += (streams.generator(row.replication),) if streams else ()
                number = as_number(self._isolation.call(use, row.replication, *given))
                if math.isinf(number):
                    raise ValueError(f"the value is {number}")
                # Of a sound estimate, NaN says that the metric is undefined here.
                if math.isnan(number) and (
                    has_failed_term if isinstance(estimate, Estimate) else not is_finite(estimate)
                ):
                    raise ValueError("the value is nan, and the estimate is not finite either")
                row.numbers[VALUE, metric.key] = number
            except FAULTS as error:
                _fail(row, (VALUE, metric.key), metric.label, error, made)


def _take_own_metrics(row: Row, estimate: Any, label: str, made: Replicated) -> None:
    """Put the mapping that a method returned into `row`. A number that is not finite fails."""
    # A pandas Series will do too, and is no Mapping.
    if not hasattr(estimate, "items") or not len(estimate):
        raise TypeError(
            f"it returned {type(estimate).__name__}; with no `metrics` in the study, "
            "a method returns a simstudy.Estimate, or a mapping of numbers such as {'error': 1.5}"
        )
    for name, value in estimate.items():
        if type(value) in _PLAIN_NUMBERS and math.isfinite(value):
            row.numbers[VALUE, str(name)] = float(value)
            continue
        try:
            if not math.isfinite(number := as_number(value)):
                advice = ". Where it is undefined, leave its name out" * math.isnan(number)
                raise ValueError(f"the value is {number}{advice}")
            row.numbers[VALUE, str(name)] = number
        except FAULTS as error:
            _fail(row, (VALUE, str(name)), f"{name} of {label}", error, made)


def _fail(row: Row, key: Key, label: str, error: BaseException, made: Replicated) -> None:
    made.errors.append(error)
    row.numbers[key], row.errors[key] = math.nan, f"{label}: {describe(error)}"
