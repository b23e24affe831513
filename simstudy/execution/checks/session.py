"""Refusing function objects that give other results in a runner than where they were defined.

A runner gets such a function with the values that it uses, but not what its script or notebook has
set for the whole process, such as JAX's precision or the `decimal` context. So one replication is
computed in the caller's own process too, on a copy of the function, once a runner has shown that it
ends.
"""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout

from simstudy import patches
from simstudy.execution.checks.changes import LONGEST_FIT_SECONDS
from simstudy.execution.checks.comparing import HAS_FAILED, Outcomes, Place, is_same
from simstudy.model.batch import Batch
from simstudy.model.rows import FAILURES, VALUE
from simstudy.model.values import Component
from simstudy.studyfile.study import Study
from simstudy.usercode.generators import torch_generator_kept
from simstudy.worker.process import HASH_SEED
from simstudy.worker.replication import replicator
from simstudy.worker.supervisor import Supervisor

# The caller's libraries may use several threads, and so sum in another order, even in float32.
ROUNDING = 1e-5
# The caller's hash seed is its own. Two texts in a set change places under half of all others.
OTHER_HASH_SEEDS = ("1", "2", "3", "4", "5", "6")

Values = dict[str, float]


def session_difference(
    study: Study, outcomes: Outcomes, exempt: set[tuple[int, str]], longest_step: float
) -> str | None:
    """Return the reason to refuse the study, if any. `exempt` has values that never repeat."""
    for place, suspects in _places_with_objects(study, outcomes):
        here = _in_this_process(study, place)
        names = _differing(here, outcomes[place].values)
        names -= {name for method, name in exempt if method == place[1]}
        # The runners may be on other machines, and the code may loop over a set.
        there = _in_a_runner(study, place, HASH_SEED, longest_step) if names else {}
        names &= _differing(here, there)
        for hash_seed in (hash_seed for hash_seed in OTHER_HASH_SEEDS if names):
            names -= _differing(there, _in_a_runner(study, place, hash_seed, longest_step))
        if name := min(names, default=None):
            return (
                f"{' or '.join(each.name for each in suspects)} behaves differently in this script "
                f"or notebook than in a process of its own, where the study runs it: {name} is "
                f"{here[name]:.10g} here, and {there[name]:.10g} there. A setting "
                "of the whole process, such as a library's precision, does not travel with a "
                "function. Set it inside the function, or put both in a file and name the "
                "function as file.py:function"
            )
    return None


def _places_with_objects(
    study: Study, outcomes: Outcomes
) -> Iterator[tuple[Place, list[Component]]]:
    """Yield a row that did not fail for each method and set of function objects that it uses."""
    seen = set()
    for place, outcome in outcomes.items():
        if outcome.values[HAS_FAILED] or outcome.seconds > LONGEST_FIT_SECONDS:
            continue
        used = study.program.used_by(study.scenarios[place[0]], place[1])
        objects = [each for each in used if each.target in study.program.code.files]
        kind = place[1], frozenset(each.target for each in objects)
        if kind not in seen and not all(each.is_builtin for each in objects):
            seen.add(kind)
            yield place, [each for each in objects if not each.is_builtin]


def _differing(first: Values, second: Values) -> set[str]:
    return {
        name
        for name in first.keys() & second.keys()
        if not is_same(first[name], second[name], ROUNDING * max(abs(second[name]), ROUNDING))
    }


def _labelled(study: Study, values: Values) -> Values:
    labels = {metric.key: metric.label for metric in study.program.metrics}
    return {labels.get(key, key): value for key, value in values.items()}


def _in_this_process(study: Study, place: Place) -> Values:
    """A fit that fails here has no values, since this machine may lack what the workers have."""
    scenario, method, replication = place
    with (
        patches.spawning_cleanly(),
        torch_generator_kept(),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        replicator(study.program, study.scenarios[scenario], [method]) as replicate,
    ):
        (row,) = replicate.run(replication).rows
    return {} if row.errors else _labelled(study, row.values)


def _in_a_runner(study: Study, place: Place, hash_seed: str, longest_step: float) -> Values:
    scenario, method, replication = place
    with Supervisor(study.program, hash_seed) as supervisor:
        batch = Batch.of_one(scenario, (method,), replication)
        report = supervisor.run_whole(batch, {scenario: study.scenarios[scenario]}, longest_step)
    sound = (rows for rows in report.rows if rows.kind.status not in FAILURES)
    values = {k: float(rows.columns()[VALUE + k][0]) for rows in sound for k in rows.kind.values}
    return _labelled(study, values)
