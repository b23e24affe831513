"""A study as plain data. A result folder stores it, so that results open without the user's code.

It is part of the stored format: a change here must still read what earlier versions wrote.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict

from simstudy.study.schema import Precision, TableOptions
from simstudy.study.values import digest

Level = bool | int | float | str
# In brackets, since a factor may be called "method".
METHODS, METRICS = "(method)", "(metric)"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Entry(Record):
    """A method or a metric."""

    key: str
    label: str
    code: dict[str, str]
    """The fingerprint of each function and file that it uses, by name."""


class Case(Record):
    """A scenario."""

    key: str
    levels: dict[str, Level]
    """Of every factor, also those left at their defaults."""
    code: dict[str, str]


class Spelling(Record):
    """What a label stands for, so that another spelling of the same thing can be recognised."""

    name: str
    params: dict[str, Any]
    defaults: dict[str, Any]


class Outline(Record):
    name: str
    description: str
    experiment: str
    seed: int
    replications: int | Precision
    factors: list[str]
    """Those of the grid."""
    defaults: dict[str, Level]
    follows: dict[str, str]
    scenarios: list[Case]
    methods: list[Entry]
    metrics: list[Entry]
    """Empty where the methods return their own."""
    spellings: dict[str, dict[str, Spelling]]
    """By factor, METHODS or METRICS, and then by label."""
    reference: str | None
    tables: TableOptions
    draw: dict[str, Any]
    layout: list[str]
    titles: dict[str, str]

    def recipe(self, scenario: int, method: int) -> dict[str, Any]:
        """All that a row depends on besides its id. It is stored with the row."""
        return {
            "seed": self.seed,
            "code": self.scenarios[scenario].code | self.methods[method].code,
            "metrics": {metric.key: metric.code for metric in self.metrics},
        }

    def cell(self, scenario: int, method: int) -> str:
        """What a row's id starts with."""
        return digest([self.scenarios[scenario].key, self.methods[method].key])[:16]

    def name_of(self, scenario: int) -> str:
        levels = self.scenarios[scenario].levels
        return ", ".join(f"{name}={levels[name]}" for name in self.factors) or "the only scenario"
