"""Refusing code whose replications depend on what ran before them, or are all the same."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from simstudy import private_api
from simstudy.errors import InputError
from simstudy.execution.checks.comparing import (
    HAS_FAILED,
    Outcome,
    Outcomes,
    Place,
    Prober,
    differences,
)
from simstudy.execution.checks.session import session_difference
from simstudy.model.batch import DRAWING, FITTING, SETTING_UP, Batch, Span
from simstudy.model.rows import DIGEST
from simstudy.model.values import Component
from simstudy.studyfile.study import Study
from simstudy.worker.tracing import GLOBALS, RESULT, SEEDS, USED_RNG, VARIETY

BUDGET_SECONDS = 0.25
MOST_SCENARIOS = 12
REPLICATIONS = 4
RICH_VARIETY = 4
DATA = "(data)"


class RefusedCode(InputError):
    """The study's code would give wrong numbers."""


def check_independence(
    study: Study, prober: Prober, candidates: Mapping[int, Span], longest_step: float
) -> set[tuple[int, str]] | None:
    """Compute some of the `candidates` in one order, and in a new runner in the opposite one.

    Returns the methods and values that cannot repeat at all, or None if too little could be run.
    """
    plan = _plan(study, candidates)
    # The runner that has just checked the stored rows will do, which saves starting one.
    first = _with_data(prober.compute([Batch(plan, BUDGET_SECONDS)], longest_step, is_fresh=False))
    done = [span for span in plan if all(place in first for place in _places(span))]
    if not done:
        return None
    # Behind one more replication, even the only one that was done comes after another.
    order = [*done, *plan[1:2]] if len(done) == 1 else done
    backwards = [Batch([replace(s, methods=s.methods[::-1]) for s in reversed(order)], np.inf)]
    plain = prober.compute(backwards, longest_step)
    second = _with_data(plain)
    if not private_api.can_supply_numpy_entropy():
        _refuse_unseeded(study, second, _with_data(prober.compute(backwards, longest_step)))
    differing = list(differences(first, second))
    unrepeatable: set[tuple[int, str]] = set()
    if differing:
        unrepeatable = prober.unrepeatable(backwards, plain, longest_step)
    if any((place[1], name) not in unrepeatable for place, name in differing):
        # Before anything is refused, both orders must have repeated themselves.
        forwards = [Batch(done, np.inf)]
        first = _with_data(prober.compute(forwards, longest_step))
        differing = list(differences(first, second))
        for batches, before in ((backwards, second), (forwards, first)):
            again = _with_data(prober.compute(batches, longest_step))
            unrepeatable |= {(place[1], name) for place, name in differences(before, again)}
    for place, name in differing:
        if unrepeatable.isdisjoint([(place[1], name), (place[1], DATA)]):
            raise RefusedCode(_state_message(study, place, name, first[place], second[place]))
    _refuse_changing_setup(study, first, second)
    if study.manifest.replications != 1:
        _refuse_resets(study, second, unrepeatable)
    if difference := session_difference(study, plain, unrepeatable, longest_step):
        raise RefusedCode(difference)
    is_whole = all(place in second for span in order for place in _places(span))
    return {(method, name) for method, name in unrepeatable if name != DATA} if is_whole else None


def _places(span: Span) -> list[Place]:
    return [(span.scenario, method, int(span.replications[0])) for method in span.methods]


def _with_data(outcomes: Outcomes) -> Outcomes:
    """Count the data among the values, since a coarse metric may hide that it differs."""
    return {
        place: replace(each, values=each.values | {DATA: each.evidence.get(DRAWING + RESULT, 0.0)})
        for place, each in outcomes.items()
    }


def _plan(study: Study, candidates: Mapping[int, Span]) -> list[Span]:
    """Return single replications. Cheap scenarios that bring in another function come first."""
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


def _state_message(study: Study, place: Place, name: str, first: Outcome, second: Outcome) -> str:
    scenario, method, replication = place
    program, manifest = study.program, study.manifest
    suspects = [program.methods[method]]
    if first.values[DATA] != second.values[DATA]:
        suspects = program.makers(study.scenarios[scenario])
    elif first.evidence.get(FITTING + RESULT) == second.evidence.get(FITTING + RESULT):
        suspects += [metric for metric in program.metrics if metric.label == name]
    culprit = _names(suspects) or _names(program.used_by(study.scenarios[scenario], method))
    if name == DATA:
        sign = "its data came out differently"
    elif name == HAS_FAILED:
        sign = f"it once failed ({first.message or second.message}) and once did not"
    else:
        a, b = (each.values.get(name, np.nan) for each in (first, second))
        sign = f"{name} came out as {a:.10g} and as {b:.10g}"
    return (
        f"{culprit} carries state from one replication to the next. When replication "
        f"{replication} at {manifest.name_of(scenario)} was run after different others, {sign}. "
        "Look for a generator inside an object, a cached draw, or a changing global variable. "
        "Draw from the `rng` that the function is given, as in `rvs(random_state=rng)`, and make "
        "what should stay fixed, such as a design, in the study's `setup`"
    )


def _refuse_unseeded(study: Study, first: Outcomes, again: Outcomes) -> None:
    """Refuse code that does not repeat exactly, for when unseeded generators stay unseeded."""
    for place in (place for place in first if place in again):
        a, b = first[place], again[place]
        has_same_seeds = all(
            a.evidence.get(stage + SEEDS) == b.evidence.get(stage + SEEDS)
            for stage in (DRAWING, FITTING)
        )
        if not has_same_seeds or any(differences({place: a}, {place: b})):
            culprit = _names(study.program.used_by(study.scenarios[place[0]], place[1]))
            raise RefusedCode(
                f"{culprit} does not repeat itself. With NumPy {np.__version__}, simstudy cannot "
                "seed a generator that is made with no seed, such as `default_rng()`, nor tell it "
                "from a timing. Draw from the function's `rng` alone, or upgrade simstudy"
            )


def _refuse_changing_setup(study: Study, first: Outcomes, second: Outcomes) -> None:
    """Refuse a setup that differs between runners, since the rows would mix fixed designs."""
    for place in (place for place in first if place in second):
        pair = first[place], second[place]
        a, b = (each.evidence.get(SETTING_UP + RESULT) for each in pair)
        if study.program.setup and a != b and not any(each.values[HAS_FAILED] for each in pair):
            raise RefusedCode(
                f"{study.program.setup.name} gives another result each time at "
                f"{study.manifest.name_of(place[0])}, and a setup must be the same for every "
                "replication. Draw from its `rng`, or read what is fixed from a file"
            )


def _refuse_resets(study: Study, outcomes: Outcomes, unrepeatable: set[tuple[int, str]]) -> None:
    """Refuse a seed that makes the data, or the fits to constant data, the same every time."""
    cells: dict[tuple[int, int], list[Outcome]] = defaultdict(list)
    for (scenario, method, _), outcome in outcomes.items():
        if not outcome.values[HAS_FAILED]:
            cells[scenario, method].append(outcome)
    for (scenario, method), group in cells.items():
        if len(group) < 2:
            continue
        names = [name for name in group[0].values if (method, name) not in unrepeatable]
        has_same_values = all(len({str(each.values.get(n)) for each in group}) == 1 for n in names)
        # Data that cannot be digested still show their numbers.
        marks = [DIGEST, DRAWING + RESULT] if has_same_values else [DIGEST]
        has_same_data = any(len({each.evidence.get(m) for each in group}) == 1 for m in marks)
        is_fine_grained = has_same_values and any(
            round(group[0].values[n], 6) != group[0].values[n] for n in names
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


def _source(group: list[Outcome], stage: str, is_fine_grained: bool) -> str | None:
    """Return "fixed" or "random" for where a stage's draws come from, or None if it has none."""
    used_rng, states, seeds = (
        {each.evidence.get(stage + kind, 0.0) for each in group}
        for kind in (USED_RNG, GLOBALS, SEEDS)
    )
    # RandomState(42) takes a random seed before its own, but rich results are not equal by chance.
    is_rich = is_fine_grained or group[0].evidence.get(stage + VARIETY, 0) >= RICH_VARIETY
    if any(used_rng) or len(states) > 1 or (len(seeds) > 1 and not is_rich):
        return "random"
    return "fixed" if all(states) or all(seeds) else None
