"""The manifest: a study as plain data, which its result folder stores as store/outline.json.

It lets results open without the study file's schema or the user's code. These types are part of the
stored format, so a change here needs a default, or a step in store/migrations/.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import ceil, inf
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from simstudy.model.rows import Key
from simstudy.model.values import Level, digest, merged

# In brackets, since a factor may be called "method".
METHODS, METRICS = "(method)", "(metric)"

STUDY_FILE = "study.yaml"
# This file marks a result folder, and holds the version of its format.
MARKER = "simstudy.json"
FORMAT = 3

Fingerprints = dict[str, str]
"""The fingerprint of each function and file, by its name."""


class CacheKey(TypedDict):
    """All that a row depends on besides its id. Each stored row has one, as JSON."""

    seed: int
    code: Fingerprints
    """The functions and given files behind the row's data and its fit."""
    conditions: dict[str, str]
    """What else decides the arguments of those functions; see `values.conditions`."""
    metrics: dict[str, Fingerprints]
    """The code of each metric, by the metric's key."""
    metric_conditions: dict[str, dict[str, str]]
    files: Fingerprints
    """The files that the row's code was seen to use."""
    all_files_of: list[str]
    """Runs, by id, all of whose files the row depends on too. Their records list the files."""
    depends: Fingerprints
    """The fingerprint of the files that each pattern of the study's `depends` matched."""
    renamed: dict[str, str]
    """The name that each renamed function had when the row was made, by its first name."""


class Change(NamedTuple):
    """A function, file or package that is no longer as it was when a row was made."""

    name: str
    then: str
    """The fingerprint or version that the row was made with, or empty text if it had none."""
    now: str
    new_name: str = ""
    """The function's present name, if it has been renamed since the row was made."""


class Record(BaseModel):
    """The base of the types that are stored as JSON."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class StoredComponent(Record):
    """A method or a metric."""

    key: str
    label: str
    code: Fingerprints
    conditions: dict[str, str] = {}
    """What else decides the function's arguments, such as the type of a whole number."""
    has_user_code: bool = False


class StoredScenario(Record):
    key: str
    levels: dict[str, Level]
    """The level of every factor, also of those that are left at their default."""
    code: Fingerprints
    conditions: dict[str, str] = {}
    has_user_code: bool = False
    excluded: list[int] = []
    """The positions of the methods that do not apply to the scenario."""


class StoredMeasure(Record):
    label: str
    name: str
    params: dict[str, Any]
    own: str | None = None
    """For a user's function, a digest of its code and parameters."""


class OwnMeasure(Record):
    """What a user's measure gave on one cell's rows."""

    estimate: float | None = None
    mcse: float | None = None
    problem: str = ""


class TheoryValue(Record):
    """What an experiment's theory says that a mean should be."""

    value: float | None = None
    lowest: float = -inf
    highest: float = inf
    """A mean that is surely outside `lowest` to `highest` contradicts the theory."""
    why: str = ""
    """How such a contradiction can come about or, if `value` is None, why there is no value."""


class Derived(Record):
    """Results that only the study's code can compute, each under a digest of its inputs."""

    measures: dict[str, OwnMeasure] = {}
    theory: dict[str, dict[str, TheoryValue]] = {}


class Spelling(Record):
    """What a label stands for, so that another spelling of the same thing can be recognised."""

    name: str
    params: dict[str, Any]
    defaults: dict[str, Any]


class StoredPrecision(Record):
    """The largest Monte Carlo error allowed, and the bounds on the replications."""

    mcse: float | dict[str, float]
    min: int
    max: int

    def checkpoints(self) -> Iterator[int]:
        """Yield the replication counts at which a scenario may stop."""
        count = self.min
        while count < self.max:
            yield count
            count = ceil(count * 1.25)
        yield self.max


class StoredTableOptions(Record):
    rows: list[str] | None
    columns: list[str] | None
    digits: int | None
    brackets: str


class Discard(Record):
    """A decision that some stored rows do not count, though their cache key is current."""

    reason: str
    runs: list[str]
    """The ids of the runs that fitted or scored the rows."""
    methods: list[str] | None = None
    """The keys of the rows' methods, or None for all rows that come from a user's code."""
    scenarios: list[str] | None = None
    """The keys of the rows' scenarios, or None for all."""
    edits: list[Change] = []
    """Kept edits that proved to change results. Only rows made before all of them are discarded."""
    changes: list[Change] = []
    """The changes to modules or packages that are the cause. Undoing them all ends the discard."""
    is_unchecked: bool = False
    """Whether the rows were only too slow to check. Keeping the `changes` then ends the discard."""
    request: str = ""
    """For a `--redo`, a digest of what was asked, by which a repeated command resumes it."""


class History(Record):
    """What a run found out about the stored rows, so that readers need not find it again."""

    files: Fingerprints = {}
    """The files that the code has used, as they were at the end of the last run."""
    depends: Fingerprints = {}
    """The fingerprint of the files that each pattern of the study's `depends` matched."""
    sources: Fingerprints = {}
    """The fingerprint of all the code of each of the study's modules, by the path of its copy."""
    checksums: dict[str, str] = {}
    """A checksum of the study file and of all that it names, by the path of each copy."""
    kept: list[Change] = []
    """The edits that leave rows current, subject to a check of each cell."""
    overruled: list[tuple[str, str, str]] = []
    """A run, a method's key and an example, for rows that `--keep` kept though they differed."""
    discarded: list[Discard] = []
    """The decisions that stored rows do not count, the oldest first."""
    unrepeatable: list[tuple[str, str, Key]] = []
    """A run, a method's key and a number's key, for each number that differs every time."""
    homes: dict[str, str] = {}
    """Where each of the study's modules was, seen from the result folder."""
    study_folder: str = "."
    """The folder that the study's paths start from, seen from the result folder."""
    started_above: str = "."
    """The path from the working folder down to `study_folder`, if the run began above that."""


class Manifest(Record):
    """A study as last run. A cell's position is `scenario * len(methods) + method`."""

    name: str
    description: str
    experiment: str
    seed: int
    replications: int | StoredPrecision
    factors: list[str]
    """The factors that the grid names."""
    defaults: dict[str, Level]
    follows: dict[str, str]
    scenarios: list[StoredScenario]
    methods: list[StoredComponent]
    metrics: list[StoredComponent]
    """The study's metrics, which are none where the methods return their own."""
    spellings: dict[str, dict[str, Spelling]]
    """The outer key is a factor, METHODS or METRICS, and the inner one is a label."""
    reference: str | None
    tables: StoredTableOptions
    draw: dict[str, Any]
    layout: list[str]
    titles: dict[str, str]
    timeout: float | None = None
    """The study's `timeout`, in seconds."""
    measures: list[StoredMeasure] = []
    blocks: list[list[int]] = []
    """The scenarios of each block of the grid, if it has several."""
    history: History = History()
    renamed: dict[str, str] = {}
    """The present name of each renamed function, by its first name, which all keys go by."""
    format: int = FORMAT
    """The format of the release that last ran the study."""

    @cached_property
    def is_excluded(self) -> NDArray[np.bool_]:
        """Whether the study's `exclude` leaves each cell out, by the cell's position."""
        methods = range(len(self.methods))
        return np.array([m in scenario.excluded for scenario in self.scenarios for m in methods])

    @property
    def method_labels(self) -> list[str]:
        return [method.label for method in self.methods]

    @property
    def most_replications(self) -> int:
        return self.replications if isinstance(self.replications, int) else self.replications.max

    @property
    def most_rows(self) -> int:
        return int((~self.is_excluded).sum()) * self.most_replications

    def methods_of(self, scenario: int) -> tuple[int, ...]:
        excluded = self.scenarios[scenario].excluded
        return tuple(index for index in range(len(self.methods)) if index not in excluded)

    def cache_key(
        self, scenario: int, method: int, files: Fingerprints, all_files_of: Sequence[str] = ()
    ) -> CacheKey:
        """Return the cache key of a row that is made now, and that has used these files."""
        return {
            "seed": self.seed,
            "code": merged(self.scenarios[scenario].code, self.methods[method].code),
            "conditions": self.scenarios[scenario].conditions | self.methods[method].conditions,
            "metrics": {metric.key: metric.code for metric in self.metrics},
            "metric_conditions": {m.key: m.conditions for m in self.metrics if m.conditions},
            "files": files,
            "all_files_of": list(all_files_of),
            "depends": self.history.depends if self.has_user_code(scenario, method) else {},
            "renamed": self.renamed,
        }

    def present_name(self, first_name: str) -> str:
        return self.renamed.get(first_name, first_name)

    def with_history(self, **changes: Any) -> "Manifest":
        """Return a copy in which these fields of `history` are replaced."""
        return self.model_copy(update={"history": self.history.model_copy(update=changes)})

    def has_user_code(self, scenario: int, method: int) -> bool:
        functions = [self.methods[method], *self.metrics]
        return self.scenarios[scenario].has_user_code or any(f.has_user_code for f in functions)

    def cell(self, scenario: int, method: int) -> str:
        """Return the text by which the store knows a cell. The ids of its rows start with it."""
        return digest([self.scenarios[scenario].key, self.methods[method].key])[:16]

    def row_id(self, scenario: int, method: int, replication: int) -> str:
        return f"{self.cell(scenario, method)}-{replication}"

    def name_of(self, scenario: int) -> str:
        levels = self.scenarios[scenario].levels
        return ", ".join(f"{name}={levels[name]}" for name in self.factors) or "the only scenario"
