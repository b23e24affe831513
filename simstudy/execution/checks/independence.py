"""Refusing code whose replications depend on what ran before them, or are all the same.

A few replications are computed in one order, and in a new runner in the opposite one. A result that
differs between the orders, though each order repeats itself, shows state that is carried from one
replication to the next. The rows are traced (`worker/tracing.py`), which also shows code that sets
a seed of its own.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from simstudy import private_api
from simstudy.errors import InputError
from simstudy.execution.checks.comparing import (
    HAS_FAILED,
    CheckedRow,
    CheckedRows,
    Checker,
    Place,
    differences,
    unrepeatable,
)
from simstudy.execution.checks.session import session_difference
from simstudy.model.batch import DRAWING, FITTING, SETTING_UP, Check, Span
from simstudy.model.rows import DIGEST, VALUE, Key, label_of
from simstudy.model.values import Component
from simstudy.studyfile.study import Study
from simstudy.worker.tracing import GLOBALS, RESULT, SEEDS, USED_RNG, VARIETY

BUDGET_SECONDS = 0.25
MOST_SCENARIOS = 12
REPLICATIONS = 4
RICH_VARIETY = 4
DATA = (RESULT, DRAWING)


class RefusedCode(InputError):
    """The study's code would give wrong numbers."""


def check_independence(
    study: Study, checker: Checker, candidates: Mapping[int, Span], longest_step: float
) -> set[tuple[int, Key]] | None:
    """Check some of the `candidates`, which are by scenario, or raise RefusedCode.

    Returns the methods and results that never repeat, or None if too little could be run.
    """
    traced = Check(longest_step, is_traced=True)

    def compute(spans: list[Span], *, has_fake_clock: bool = False) -> CheckedRows:
        check = replace(traced, needs_new_runner=True, has_fake_clock=has_fake_clock)
        return checker.in_order(spans, check)

    plan = _plan(study, candidates)
    # The runner that has just checked the stored rows will do, which saves starting one.
    first = _with_data(checker.in_order(plan, traced, BUDGET_SECONDS))
    done = [span for span in plan if all(place in first for place in _places(span))]
    if not done:
        return None
    # With one more replication before it, even the only one that was done comes after another.
    order = [*done, *plan[1:2]] if len(done) == 1 else done
    backwards = [replace(span, methods=span.methods[::-1]) for span in reversed(order)]
    plain = compute(backwards)
    second = _with_data(plain)
    if not private_api.can_supply_numpy_entropy():
        _refuse_unseeded(study, second, _with_data(compute(backwards)))
    found = list(differences(first, second))
    exempt = unrepeatable(plain, compute(backwards, has_fake_clock=True)) if found else set()
    if any((place[1], key) not in exempt for place, key in found):
        # Before anything is refused, both orders must have repeated themselves.
        first = _with_data(compute(done))
        found = list(differences(first, second))
        for spans, before in ((backwards, second), (done, first)):
            again = _with_data(compute(spans))
            exempt |= {(place[1], key) for place, key in differences(before, again)}
    for place, key in found:
        if exempt.isdisjoint([(place[1], key), (place[1], DATA)]):
            raise RefusedCode(_state_message(study, place, key, first[place], second[place]))
    _refuse_changing_setup(study, first, second)
    if study.manifest.replications != 1:
        _refuse_resets(study, second, exempt)
    if difference := session_difference(study, plain, exempt, longest_step):
        raise RefusedCode(difference)
    is_whole = all(place in second for span in order for place in _places(span))
    return {(method, key) for method, key in exempt if key != DATA} if is_whole else None


def _places(span: Span) -> list[Place]:
    return [(span.scenario, method, int(span.replications[0])) for method in span.methods]


def _with_data(rows: CheckedRows) -> CheckedRows:
    """Add the tracer's checksum of the data to the results, since a metric may hide a change."""
    return {
        place: replace(row, results=row.results | {DATA: row.others.get(DATA, 0.0)})
        for place, row in rows.items()
    }


def _plan(study: Study, candidates: Mapping[int, Span]) -> list[Span]:
    """Return the replications to run, in order, with a cheap scenario for each generator first."""
    by_cost = sorted(candidates, key=study.costs.__getitem__)
    seen: set[str] = set()
    chosen = []
    for index in by_cost:
        makers = study.program.makers(study.scenarios[index])
        if names := {maker.name for maker in makers if not maker.is_builtin} - seen:
            seen |= names
            chosen.append(index)
    spread = by_cost[:: -(-len(by_cost) // MOST_SCENARIOS)]
    room = max(MOST_SCENARIOS - len(chosen), 0)
    chosen += [index for index in spread if index not in chosen][:room]
    # Two of one scenario come first, since only those can show that all are the same.
    turns = [(index, at) for index in chosen for at in (0, 1)]
    turns += [(index, at) for at in range(2, REPLICATIONS) for index in chosen]
    return [
        replace(candidates[index], replications=candidates[index].replications[at : at + 1])
        for index, at in turns
        if at < len(candidates[index].replications)
    ]


def _names(components: Sequence[Component]) -> str:
    return " or ".join(dict.fromkeys(each.name for each in components if not each.is_builtin))


def _state_message(
    study: Study, place: Place, key: Key, first: CheckedRow, second: CheckedRow
) -> str:
    scenario, method, replication = place
    program, manifest = study.program, study.manifest
    suspects = [program.methods[method]]
    if first.results[DATA] != second.results[DATA]:
        suspects = program.makers(study.scenarios[scenario])
    elif first.others.get((RESULT, FITTING)) == second.others.get((RESULT, FITTING)):
        suspects += [metric for metric in program.metrics if (VALUE, metric.label) == key]
    culprit = _names(suspects) or _names(program.used_by(study.scenarios[scenario], method))
    if key == DATA:
        sign = "its data came out differently"
    elif key == HAS_FAILED:
        sign = f"it once failed ({first.message or second.message}) and once did not"
    else:
        a, b = (each.results.get(key, np.nan) for each in (first, second))
        sign = f"{label_of(key)} came out as {a:.10g} and as {b:.10g}"
    return (
        f"{culprit} carries state from one replication to the next. When replication "
        f"{replication} at {manifest.name_of(scenario)} was run after different others, {sign}. "
        "Look for a generator inside an object, a cached draw, or a changing global variable. "
        "Draw from the `rng` that the function is given, as in `rvs(random_state=rng)`, and make "
        "what should stay fixed, such as a design, in the study's `setup`"
    )


def _refuse_unseeded(study: Study, first: CheckedRows, again: CheckedRows) -> None:
    """Refuse code that does not repeat exactly, where this NumPy does not let us seed all of it."""
    for place in (place for place in first if place in again):
        a, b = first[place], again[place]
        has_same_seeds = all(
            a.others.get((SEEDS, stage)) == b.others.get((SEEDS, stage))
            for stage in (DRAWING, FITTING)
        )
        if not has_same_seeds or any(differences({place: a}, {place: b})):
            culprit = _names(study.program.used_by(study.scenarios[place[0]], place[1]))
            raise RefusedCode(
                f"{culprit} does not repeat itself. With NumPy {np.__version__}, simstudy cannot "
                "seed a generator that is made with no seed, such as `default_rng()`, nor tell it "
                "from a timing. Draw from the function's `rng` alone, or upgrade simstudy"
            )


def _refuse_changing_setup(study: Study, first: CheckedRows, second: CheckedRows) -> None:
    """Refuse a setup that differs between runners, since the rows would mix fixed designs."""
    for place in (place for place in first if place in second):
        pair = first[place], second[place]
        a, b = (each.others.get((RESULT, SETTING_UP)) for each in pair)
        if study.program.setup and a != b and not any(each.has_failed for each in pair):
            raise RefusedCode(
                f"{study.program.setup.name} gives another result each time at "
                f"{study.manifest.name_of(place[0])}, and a setup must be the same for every "
                "replication. Draw from its `rng`, or read what is fixed from a file"
            )


def _refuse_resets(study: Study, rows: CheckedRows, exempt: set[tuple[int, Key]]) -> None:
    """Refuse a seed that makes the data, or the fits to constant data, the same every time."""
    cells: dict[tuple[int, int], list[CheckedRow]] = defaultdict(list)
    for (scenario, method, _), row in rows.items():
        if not row.has_failed:
            cells[scenario, method].append(row)
    for (scenario, method), group in cells.items():
        if len(group) < 2:
            continue
        names = [name for name in group[0].results if (method, name) not in exempt]
        has_same_values = all(len({str(each.results.get(n)) for each in group}) == 1 for n in names)
        # Data that cannot be digested still show their numbers.
        marks = [DIGEST, DATA] if has_same_values else [DIGEST]
        has_same_data = any(len({each.others.get(m) for each in group}) == 1 for m in marks)
        is_fine_grained = has_same_values and any(
            round(group[0].results[n], 6) != group[0].results[n] for n in names
        )
        drawing, fitting = (_source(group, stage, is_fine_grained) for stage in (DRAWING, FITTING))
        suspects = []
        if drawing == "fixed" and has_same_data:
            suspects = study.program.makers(study.scenarios[scenario])
        elif has_same_values and drawing is None and fitting == "fixed":
            suspects = [study.program.methods[method]]
        if culprit := _names(suspects):
            raise RefusedCode(
                f"{culprit} sets a seed of its own, so every replication at "
                f"{study.manifest.name_of(scenario)} is the same. Remove the seed, and draw from "
                "the function's `rng`, which the study's `seed` makes repeatable"
            )


def _source(group: list[CheckedRow], stage: str, is_fine_grained: bool) -> str | None:
    """Return "fixed" or "random" for where a stage's draws come from, or None if it has none."""
    used_rng, states, seeds = (
        {each.others.get((kind, stage), 0.0) for each in group}
        for kind in (USED_RNG, GLOBALS, SEEDS)
    )
    # RandomState(42) takes a random seed before its own, but rich results are not equal by chance.
    is_rich = is_fine_grained or group[0].others.get((VARIETY, stage), 0) >= RICH_VARIETY
    if any(used_rng) or len(states) > 1 or (len(seeds) > 1 and not is_rich):
        return "random"
    return "fixed" if all(states) or all(seeds) else None
