"""A checked study, ready to run, and the manifest that is stored of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from simstudy.functions import Function, call_with, hook_of
from simstudy.model.fingerprints import code_fingerprint
from simstudy.model.manifest import (
    METHODS,
    METRICS,
    Manifest,
    Spelling,
    StoredComponent,
    StoredMeasure,
    StoredPrecision,
    StoredScenario,
    StoredTableOptions,
)
from simstudy.model.values import (
    Component,
    Scenario,
    Value,
    components,
    conditions,
    content,
    digest,
    fingerprints,
    has_user_code,
    level,
    parts,
)
from simstudy.studyfile.schema import StudyFile
from simstudy.usercode.program import Program


@dataclass(frozen=True)
class Study:
    name: str
    file: Path | None
    settings: StudyFile
    program: Program
    factors: list[str]
    defaults: dict[str, Any]
    scenarios: list[Scenario]
    blocks: list[list[int]]
    measures: list[Component]
    costs: list[float]
    """The experiment's guess at the seconds of one replication of each scenario."""
    notes: list[str]
    """What the user should know, such as which part of a data file was taken."""
    reference: str | None
    """The path of the reference file among `copies`."""
    text: str
    """The study file for the result folder, which names only `copies`."""
    copies: dict[str, bytes]
    """The content of each file that `text` names, by relative path."""

    @property
    def folder(self) -> Path:
        """The folder that the study's paths are relative to."""
        return Path(self.program.study_folder)

    @cached_property
    def functions(self) -> list[Component]:
        """Every function that the study's rows come from."""
        program, factors = self.program, [scenario.factors for scenario in self.scenarios]
        roles = [program.generator, program.setup, program.methods, program.metrics, factors]
        return components(roles)

    @cached_property
    def sources(self) -> dict[str, tuple[str, str]]:
        """For each module's name, the path of its copy and the fingerprint of all its code."""
        code = self.program.code
        copies = {name: code.copies([name]).popitem() for name in code.modules}
        return {name: (path, code_fingerprint(text)) for name, (path, text) in copies.items()}

    @cached_property
    def manifest(self) -> Manifest:
        program, wanted = self.program, self.settings.replications
        with program.code.active():
            experiment = program.experiment
        revised = hook_of(experiment.generate, "conditions")
        blank = dict.fromkeys(self.factors) | self.defaults
        roles = {name: [s.factors.get(name) for s in self.scenarios] for name in blank}
        roles |= {METHODS: list(program.methods), METRICS: list(program.metrics)}
        return Manifest(
            name=self.name,
            description=self.settings.description or "",
            experiment=program.generator.key_name,
            seed=program.seed,
            replications=wanted
            if isinstance(wanted, int)
            else StoredPrecision(**wanted.model_dump()),
            factors=self.factors,
            defaults={name: level(value) for name, value in self.defaults.items()},
            follows=dict(experiment.follows),
            scenarios=[
                StoredScenario(
                    key=scenario.key,
                    levels={k: level(v) for k, v in (blank | dict(scenario.factors)).items()},
                    code=fingerprints([program.generator, program.setup, scenario.factors]),
                    conditions=_conditions(program, scenario, revised),
                    has_user_code=has_user_code(program.makers(scenario)),
                    excluded=sorted(scenario.excluded),
                )
                for scenario in self.scenarios
            ],
            methods=list(map(_entry, program.methods)),
            metrics=list(map(_entry, program.metrics)),
            spellings={role: spellings_of(values) for role, values in roles.items()},
            reference=self.reference,
            tables=StoredTableOptions(**self.settings.tables.model_dump()),
            draw=self.settings.draw,
            layout=list(experiment.layout),
            titles=dict(experiment.titles),
            timeout=program.timeout,
            blocks=self.blocks if len(self.blocks) > 1 else [],
            measures=list(map(_measure, self.measures)),
            renamed={c.former_name: c.name for c in self.functions if c.former_name},
        )


def _entry(component: Component) -> StoredComponent:
    return StoredComponent(
        key=component.key,
        label=component.label,
        code=fingerprints(component),
        conditions=dict(conditions(component)),
        has_user_code=has_user_code(component),
    )


def _measure(component: Component) -> StoredMeasure:
    return StoredMeasure(
        label=component.label,
        name=component.name,
        params={name: content(value) for name, value in component.params.items()},
        own=None if component.is_builtin else digest([component.key, fingerprints(component)]),
    )


def _conditions(program: Program, scenario: Scenario, revised: Function | None) -> dict[str, str]:
    """Return a scenario's `CacheKey.conditions`. `revised` is a built-in's hook that adds some."""
    found = dict(chain(*map(conditions, [program.generator, program.setup, scenario.factors])))
    if revised:
        found |= call_with(revised, **{k: content(v) for k, v in scenario.factors.items()})
    if program.setup:
        found["the setup"] = program.setup.key
    if scenario.stream_key != scenario.key:
        found["the choice of common random numbers"] = scenario.stream_key
    return found


def spellings_of(values: Iterable[Value]) -> dict[str, Spelling]:
    found = {p.label: p for p in parts(list(values)) if isinstance(p, Component)}
    return {
        label: Spelling(
            name=c.name,
            params={k: content(v) for k, v in c.params.items()},
            defaults=dict(c.defaults),
        )
        for label, c in found.items()
    }
