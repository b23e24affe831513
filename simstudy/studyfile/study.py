"""A checked study, ready to run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.model.outline import (
    METHODS,
    METRICS,
    Outline,
    Spelling,
    StoredComponent,
    StoredScenario,
)
from simstudy.model.values import Component, Scenario, Value, content, fingerprints, level, parts
from simstudy.studyfile.schema import StudyFile
from simstudy.usercode.program import Program


@dataclass(frozen=True)
class Study:
    name: str
    folder: Path
    """What the study's paths are relative to."""
    settings: StudyFile
    program: Program
    factors: list[str]
    defaults: dict[str, Any]
    scenarios: list[Scenario]
    costs: list[float]
    """The experiment's guess at the seconds of one replication of each scenario."""
    reference: Path | None
    text: str
    """The study file as it reads beside copies of everything it names."""

    def notes(self) -> list[str]:
        """Where a function's default hides a factor, which its author may not expect."""
        return [
            f"{user.label} keeps its own default {name}={user.defaults[name]}. "
            f"To give it the factor {name}, remove that default."
            for user in [*self.program.methods, *self.program.metrics]
            for name in self.factors
            if user.defaults.get(name) is not None and name not in user.params
        ]

    def copies(self) -> dict[str, bytes]:
        """Return the files that `text` names, by relative path."""
        reference = {self.reference.name: self.reference.read_bytes()} if self.reference else {}
        return self.program.code.copies() | reference

    @cached_property
    def outline(self) -> Outline:
        program, wanted = self.program, self.settings.replications
        with program.code.active():
            experiment = program.experiment
        blank = dict.fromkeys(self.factors) | self.defaults
        roles = {name: [s.factors.get(name) for s in self.scenarios] for name in blank}
        roles |= {METHODS: list(program.methods), METRICS: list(program.metrics)}
        return Outline(
            name=self.name,
            description=self.settings.description or "",
            experiment=program.generator.name,
            seed=program.seed,
            replications=wanted if isinstance(wanted, int) else wanted.stored(),
            factors=self.factors,
            defaults={name: level(value) for name, value in self.defaults.items()},
            follows=dict(experiment.follows),
            scenarios=[
                StoredScenario(
                    key=scenario.key,
                    levels={k: level(v) for k, v in (blank | dict(scenario.factors)).items()},
                    code=fingerprints([program.generator, scenario.factors]),
                )
                for scenario in self.scenarios
            ],
            methods=list(map(_entry, program.methods)),
            metrics=list(map(_entry, program.metrics)),
            spellings={role: _spellings(values) for role, values in roles.items()},
            reference=self.reference.name if self.reference else None,
            tables=self.settings.tables.stored(),
            draw=self.settings.draw,
            layout=list(experiment.layout),
            titles=dict(experiment.titles),
            timeout=program.timeout,
        )


def _entry(component: Component) -> StoredComponent:
    return StoredComponent(key=component.key, label=component.label, code=fingerprints(component))


def _spellings(values: Iterable[Value]) -> dict[str, Spelling]:
    found = {p.label: p for p in parts(list(values)) if isinstance(p, Component)}
    return {
        label: Spelling(
            name=c.name,
            params={k: content(v) for k, v in c.params.items()},
            defaults=dict(c.defaults),
        )
        for label, c in found.items()
    }
