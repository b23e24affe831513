"""What a runner does for the commands besides computing rows."""

import tracemalloc
import warnings
from typing import cast

from simstudy.engine.isolation import Isolation
from simstudy.engine.replication import Replicator
from simstudy.experiment import Function, Sample, call_with
from simstudy.model.values import Scenario


def draw(isolation: Isolation, scenario: Scenario, methods: list[int]) -> dict[str, bytes]:
    """Return the drawing of a scenario's first replication, by suffix."""
    replicate = Replicator(isolation, scenario, methods)
    trace = replicate.run(0)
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
                    Sample(trace.data, trace.truth),
                    trace.estimates,
                    **replicate.factors,
                )
            return canvas.both_formats(figure)


def peak_memory(isolation: Isolation, scenario: Scenario) -> int:
    """Return the most bytes that a scenario's first replication allocates at once."""
    replicate = Replicator(isolation, scenario, range(len(isolation.program.methods)))
    tracemalloc.start()
    try:
        replicate.run(0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
