"""What a runner does besides computing rows. `Supervisor.call` runs these functions there."""

import math
import statistics
import tracemalloc
import warnings
from typing import Any, cast

import numpy as np

from simstudy.experiment import Approximation, Sample
from simstudy.functions import Function, call_with
from simstudy.model.manifest import TheoryValue
from simstudy.model.values import Component, Scenario
from simstudy.worker.containers import as_number
from simstudy.worker.isolation import Isolation, Unseeded
from simstudy.worker.replication import Replicator

# A bootstrap error from this many is itself good to 5%.
RESAMPLES = 200


def draw(isolation: Isolation, scenario: Scenario, methods: list[int]) -> dict[str, bytes]:
    """Return the drawing of a scenario's first replication, by suffix."""
    replicate = Replicator(isolation, scenario, methods)
    made = replicate.run(0)
    with warnings.catch_warnings():
        # The study's filters are for its fits, and Matplotlib's warnings are no fault of it.
        warnings.simplefilter("ignore")
        from simstudy.report.figures import canvas

        with canvas.styled():
            figure = canvas.blank()
            hook = cast(Function, replicate.experiment.draw)
            with canvas.literal_text():
                call_with(
                    hook,
                    figure,
                    Sample(made.data, made.truth),
                    made.estimates,
                    **replicate.factors,
                )
            return canvas.both_formats(figure)


def peak_memory(isolation: Isolation, scenario: Scenario, methods: tuple[int, ...]) -> int:
    """Return the most bytes that a scenario's first replication allocates at once."""
    replicate = Replicator(isolation, scenario, methods)
    tracemalloc.start()
    try:
        replicate.run(0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(
    isolation: Isolation, own: Component, rows: Any, seed: int, known: float | None
) -> tuple[float, float | None]:
    """Return a user's measure of `rows` and its bootstrap error, unless the first is `known`."""
    use = isolation.use(isolation.program.bind(own).quickly, str(seed), own.key, own)
    rng = np.random.default_rng(seed)

    def of(picked: Any, turn: int) -> float:
        own_rng = [np.random.default_rng([seed, turn])] if own.takes_rng else []
        try:
            value = isolation.call(use, turn, rows.take(picked).reset_index(drop=True), *own_rng)
        except Unseeded:
            return of(picked, turn)
        return as_number(value)

    if not math.isfinite(estimate := of(np.arange(len(rows)), 0)):
        raise ValueError(f"the value is {estimate}")
    if estimate == known or len(rows) < 2:
        return estimate, None
    again = [of(rng.integers(len(rows), size=len(rows)), turn + 1) for turn in range(RESAMPLES)]
    return estimate, statistics.stdev(again) if all(map(math.isfinite, again)) else None


def theory(
    isolation: Isolation, scenario: Scenario, methods: tuple[int, ...], metric: str
) -> list[dict[str, dict[str, Any]]]:
    """Return what the experiment's theory says of a metric, for each of `methods`."""
    program, found = isolation.program, []
    factors = program.realise(scenario.factors)
    for method in methods:
        bound = program.bind(program.methods[method], factors)
        values = call_with(program.experiment.theory[metric], bound, **factors) or {}
        found.append({str(name): _stored(value).model_dump() for name, value in values.items()})
    return found


def _stored(given: Any) -> TheoryValue:
    if isinstance(given, str):
        return TheoryValue(why=given)
    is_exact = not isinstance(given, Approximation)
    value, lowest, highest, why = (given, given, given, "") if is_exact else given
    return TheoryValue(value=float(value), lowest=float(lowest), highest=float(highest), why=why)
