"""A checked study, ready to run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.study.grid import Scenario
from simstudy.study.outline import METHODS, METRICS, Case, Entry, Outline, Spelling
from simstudy.study.program import Program
from simstudy.study.schema import StudyFile
from simstudy.study.usercode import UserCode
from simstudy.study.values import Component, content, fingerprints, level, parts

STUDY_FILE = "study.yaml"


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides a scenario."""

    seed: int
    experiment: Component
    methods: Sequence[Component]
    metrics: Sequence[Component]
    code: UserCode

    @property
    def program(self) -> Program:
        return Program(self.experiment, self.code)


@dataclass(frozen=True)
class Study:
    name: str
    folder: Path
    """What the study's paths are relative to."""
    settings: StudyFile
    job: Job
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
            for user in [*self.job.methods, *self.job.metrics]
            for name in self.factors
            if user.defaults.get(name) is not None and name not in user.params
        ]

    def copies(self) -> dict[str, bytes]:
        """The files, by relative path, from which the study reruns by itself."""
        reference = {self.reference.name: self.reference.read_bytes()} if self.reference else {}
        return self.job.code.copies() | reference | {STUDY_FILE: self.text.encode()}

    @cached_property
    def outline(self) -> Outline:
        job = self.job
        with job.code.active():
            experiment = job.program.experiment
        blank = dict.fromkeys(self.factors) | self.defaults
        roles = {name: [s.factors.get(name) for s in self.scenarios] for name in blank}
        roles |= {METHODS: list(job.methods), METRICS: list(job.metrics)}
        return Outline(
            name=self.name,
            description=self.settings.description or "",
            experiment=job.experiment.name,
            seed=job.seed,
            replications=self.settings.replications,
            factors=self.factors,
            defaults={name: level(value) for name, value in self.defaults.items()},
            follows=dict(experiment.follows),
            scenarios=[
                Case(
                    key=scenario.key,
                    levels={k: level(v) for k, v in (blank | dict(scenario.factors)).items()},
                    code=fingerprints([job.experiment, scenario.factors]),
                )
                for scenario in self.scenarios
            ],
            methods=list(map(_entry, job.methods)),
            metrics=list(map(_entry, job.metrics)),
            spellings={role: _spellings(values) for role, values in roles.items()},
            reference=self.reference.name if self.reference else None,
            tables=self.settings.tables,
            draw=self.settings.draw,
            layout=list(experiment.layout),
            titles=dict(experiment.titles),
        )


def _entry(component: Component) -> Entry:
    return Entry(key=component.key, label=component.label, code=fingerprints(component))


def _spellings(values: Iterable[Any]) -> dict[str, Spelling]:
    found = {p.label: p for p in parts(list(values)) if isinstance(p, Component)}
    return {
        label: Spelling(name=c.name, params=content(c.params), defaults=dict(c.defaults))
        for label, c in found.items()
    }
