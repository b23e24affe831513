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
from simstudy.execution.checks.comparing import (
    STATUS,
    CheckedRow,
    CheckedRows,
    Numbers,
    Place,
    differing,
    is_close,
    run_alone,
)
from simstudy.model.batch import Check
from simstudy.model.rows import Key, label_of
from simstudy.model.values import Component
from simstudy.studyfile.study import Study
from simstudy.usercode.generators import torch_generator_kept
from simstudy.worker.process import HASH_SEED
from simstudy.worker.replication import replicator

# The caller's libraries may use several threads, and so sum in another order, even in float32.
ROUNDING = 1e-5
# The caller's hash seed is its own. Two texts in a set change places under half of all others.
OTHER_HASH_SEEDS = ("1", "2", "3", "4", "5", "6")


def session_difference(
    study: Study, rows: CheckedRows, exempt: set[tuple[int, Key]], longest_step: float
) -> str | None:
    """Return the reason to refuse the study, if any. `exempt` has results that never repeat."""

    def in_a_runner(place: Place, hash_seed: str) -> Numbers:
        return run_alone(study, place, Check(longest_step), hash_seed)[0].results

    for place, suspects in _places_with_objects(study, rows):
        here = _in_this_process(study, place)
        keys = _differing(here, rows[place].results)
        keys -= {key for method, key in exempt if method == place[1]}
        # The runners may be on other machines, and the code may loop over a set.
        there = in_a_runner(place, HASH_SEED) if keys else {}
        keys &= _differing(here, there)
        for hash_seed in (hash_seed for hash_seed in OTHER_HASH_SEEDS if keys):
            keys -= _differing(there, in_a_runner(place, hash_seed))
        if key := min(keys, key=label_of, default=None):
            return (
                f"{' or '.join(each.name for each in suspects)} behaves differently in this script "
                f"or notebook than in a process of its own, where the study runs it: "
                f"{label_of(key)} is {here[key]:.10g} here, and {there[key]:.10g} there. A setting "
                "of the whole process, such as a library's precision, does not travel with a "
                "function. Set it inside the function, or put both in a file and name the "
                "function as file.py:function"
            )
    return None


def _places_with_objects(
    study: Study, rows: CheckedRows
) -> Iterator[tuple[Place, list[Component]]]:
    """Yield a row that did not fail for each method and set of function objects that it uses."""
    seen = set()
    for place, row in rows.items():
        if row.has_failed or row.seconds > LONGEST_FIT_SECONDS:
            continue
        used = study.program.used_by(study.scenarios[place[0]], place[1])
        objects = [each for each in used if each.target in study.program.code.files]
        kind = place[1], frozenset(each.target for each in objects)
        if kind not in seen and not all(each.is_builtin for each in objects):
            seen.add(kind)
            yield place, [each for each in objects if not each.is_builtin]


def _differing(first: Numbers, second: Numbers) -> set[Key]:
    """Compare the numbers that both have, allowing for another order of summing."""
    shared = [key for key in first if key in second and key[0] != STATUS]
    first, second = ({key: numbers[key] for key in shared} for numbers in (first, second))
    return {
        *differing(first, second, lambda a, b: is_close(a, b, ROUNDING * max(ROUNDING, abs(b))))
    }


def _in_this_process(study: Study, place: Place) -> Numbers:
    """Compute a row here. One that fails has no numbers: this machine may lack what it needs."""
    scenario, method, replication = place
    with (
        patches.spawning_cleanly(),
        torch_generator_kept(),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        replicator(study.program, study.scenarios[scenario], [method]) as replicate,
    ):
        (row,) = replicate.run(replication).rows
    return {} if row.errors else CheckedRow.of(study.manifest, row, row.numbers).results
