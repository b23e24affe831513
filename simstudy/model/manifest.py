"""A study as plain data. A result folder stores it, so that results open without the user's code.

It is part of the stored format: a change here must still read what earlier versions wrote.
"""

from collections.abc import Iterator
from math import ceil
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict

from simstudy.model.values import Level, digest, merged

# In brackets, since a factor may be called "method".
METHODS, METRICS = "(method)", "(metric)"

STUDY_FILE = "study.yaml"
# This file marks a result folder, and holds the version of its format.
MARKER = "simstudy.json"

Fingerprints = dict[str, str]
"""The fingerprint of each function and file, by its name."""


class CacheKey(TypedDict):
    """All that a row depends on besides its id. It is stored with the row."""

    seed: int
    code: Fingerprints
    metrics: dict[str, Fingerprints]
    # Format 1 lacks the rest.
    conditions: NotRequired[dict[str, str]]
    metric_conditions: NotRequired[dict[str, dict[str, str]]]
    files: NotRequired[Fingerprints]
    """The files that its runner had seen its code use; see `usage.files_of`."""
    depends: NotRequired[Fingerprints]
    """The fingerprint of the files that each pattern of `depends` matched."""


class Change(NamedTuple):
    """A function, file or package that is no longer as it was when a row was made."""

    name: str
    then: str
    """The fingerprint or version that the row was made with, or empty text if it had none."""
    now: str


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class StoredComponent(Record):
    """A method or a metric."""

    key: str
    label: str
    code: Fingerprints
    conditions: dict[str, str] = {}
    """What else decides its arguments, such as the type of a whole number."""
    has_user_code: bool = False


class StoredScenario(Record):
    key: str
    levels: dict[str, Level]
    """Every factor has one, even if it is left at its default."""
    code: Fingerprints
    conditions: dict[str, str] = {}
    has_user_code: bool = False
    excluded: list[int] = []
    """The positions of the methods that do not apply to it."""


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


TheoryValue = float | str | tuple[float, float, float, str]
"""A number, the reason why there is none, or the fields of an `Approximation`."""


class Derived(Record):
    """What only the study's code can work out. A key is a digest of what its value is from."""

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
    """A decision that some stored rows do not count, though their recipe is current."""

    reason: str
    runs: list[str]
    """The ids of the runs that fitted or scored the rows."""
    methods: list[str] | None = None
    """The keys of their methods, or None for all rows that come from a user's code."""
    scenarios: list[str] | None = None
    """The keys of their scenarios, or None for all."""
    edits: list[Change] = []
    """The kept edits that caused it. It holds only for rows that have all of them behind them."""
    changes: list[Change] = []
    """The changes to modules or packages that caused it. It ends once all have been undone."""
    is_unchecked: bool = False
    """Whether the rows were only too slow to check. Keeping the `changes` then lifts it."""
    request: str = ""
    """For a `--redo`, a digest of what was asked, by which a repeated command resumes it."""


def read_discards(stored: Any) -> list[Discard]:
    """Read a list of discards, or format 2's mapping from a run's id to the reason."""
    if isinstance(stored, dict):
        return [Discard(reason=reason, runs=[run]) for run, reason in stored.items()]
    return list(map(Discard.model_validate, stored))


class History(Record):
    """What a run found out about the stored rows, so that readers need not find it again."""

    files: Fingerprints = {}
    """Those that the code has used, as they were at the end of the run."""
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
    renamed: dict[str, str] = {}
    """For a name and a fingerprint of format 1, the same code's fingerprint now."""
    discarded: Annotated[list[Discard], BeforeValidator(read_discards)] = []
    """The decisions that stored rows do not count, the oldest first."""
    unrepeatable: list[tuple[str, str, str]] = []
    """A run, a method's key and a value's name, for each value that differs every time."""
    homes: dict[str, str] = {}
    """Where each of the study's modules was, seen from the result folder."""
    study_folder: str = "."
    """The folder that the study's paths start from, seen from the result folder."""
    started_above: str = "."
    """The path down to that from the working folder, if the run was started above it."""


class Manifest(Record):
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
    """This is empty where the methods return their own metrics."""
    spellings: dict[str, dict[str, Spelling]]
    """The outer key is a factor, METHODS or METRICS, and the inner one is a label."""
    reference: str | None
    tables: StoredTableOptions
    draw: dict[str, Any]
    layout: list[str]
    titles: dict[str, str]
    timeout: float | None = None
    """In seconds. Format 1 has none."""
    measures: list[StoredMeasure] = []
    blocks: list[list[int]] = []
    """The scenarios of each block of the grid, if it has several."""
    history: History = History()
    fingerprints: int = 1
    """The format in whose way its code is fingerprinted."""
    format: int = 2
    """The format of the release that ran the study, and at least 2. See analysis/format2.py."""

    @property
    def most_replications(self) -> int:
        return self.replications if isinstance(self.replications, int) else self.replications.max

    @property
    def most_rows(self) -> int:
        cells = sum(len(self.methods) - len(scenario.excluded) for scenario in self.scenarios)
        return cells * self.most_replications

    def methods_of(self, scenario: int) -> tuple[int, ...]:
        excluded = self.scenarios[scenario].excluded
        return tuple(index for index in range(len(self.methods)) if index not in excluded)

    def recipe(self, scenario: int, method: int, files: Fingerprints) -> CacheKey:
        recipe: CacheKey = {
            "seed": self.seed,
            "code": merged(self.scenarios[scenario].code, self.methods[method].code),
            "metrics": {metric.key: metric.code for metric in self.metrics},
            "conditions": self.scenarios[scenario].conditions | self.methods[method].conditions,
            "metric_conditions": {m.key: m.conditions for m in self.metrics if m.conditions},
            "files": files,
        }
        if self.history.depends and self.has_user_code(scenario, method):
            recipe["depends"] = self.history.depends
        return recipe

    def with_history(self, **changes: Any) -> "Manifest":
        """Return a copy in which these fields of `history` are replaced."""
        return self.model_copy(update={"history": self.history.model_copy(update=changes)})

    def has_user_code(self, scenario: int, method: int) -> bool:
        functions = [self.methods[method], *self.metrics]
        return self.scenarios[scenario].has_user_code or any(f.has_user_code for f in functions)

    def cell(self, scenario: int, method: int) -> str:
        """Return the text that the ids of these rows start with."""
        return digest([self.scenarios[scenario].key, self.methods[method].key])[:16]

    def row_id(self, scenario: int, method: int, replication: int) -> str:
        return f"{self.cell(scenario, method)}-{replication}"

    def name_of(self, scenario: int) -> str:
        levels = self.scenarios[scenario].levels
        return ", ".join(f"{name}={levels[name]}" for name in self.factors) or "the only scenario"
