"""The shape of a study file. The grid, methods and metrics are checked against their functions."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from simstudy.model import limits
from simstudy.studyfile.nodes import Node
from simstudy.usercode.finder import object_name


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _policy(value: Any) -> Any:
    choices = {"auto": "auto", "true": True, "yes": True, "false": False, "no": False}
    if (text := str(value).lower()) not in choices:
        raise ValueError("should be auto, true or false")
    return choices[text]


_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_a_truth_value(value)
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", value.strip().lower())
    if not match or match[2] not in _UNITS:
        raise ValueError("should be a time such as 30s, 5min or 2h")
    return float(match[1]) * _UNITS[match[2]]


Duration = Annotated[
    float,
    Field(gt=0, allow_inf_nan=False),
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]
_Number = BeforeValidator(_not_a_truth_value)
Replications = Annotated[int, Field(ge=1, le=limits.REPLICATIONS), _Number]
Target = Annotated[float, Field(gt=0), _Number]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
Block = dict[str, Any]
Pluggable = str | Block


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Precision(Strict):
    """Replicate each scenario until its means or measures are this precise."""

    mcse: Target | dict[str, Target]
    """The largest Monte Carlo error of every mean, or of each metric or measure that is named."""
    min: Annotated[Replications, Field(ge=2)] = 1000
    """Lowering it biases the means of skewed metrics."""
    max: Replications = 10_000

    @model_validator(mode="after")
    def _ordered(self) -> "Precision":
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}); give a lower min")
        return self


class TableOptions(Strict):
    """How tables are laid out."""

    rows: Names | None = None
    """Factors, `method`, `metric`, `measure` or a method's swept parameter, that go down."""
    columns: Names | None = None
    """Factors, `method`, `metric`, `measure` or a method's swept parameter, that go across."""
    digits: Annotated[int, Field(ge=0, le=15)] | None = None
    """The decimals. Default: as many as suit the values."""
    brackets: Literal["sd", "mcse", "none"] = "sd"
    """What stands under each mean."""


class StudyFile(Strict):
    """A simstudy study."""

    grid: Block | list[Block] = {}
    """Factors and their levels, in every combination. A list of such blocks is their union."""
    exclude: Block | list[Block] = []
    """Combinations of levels to leave out. With `method`, only that is left out there."""
    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Default: the file's stem."""
    description: str | None = None
    """Shown at the top of the report."""
    seed: Annotated[int, Field(ge=0, lt=2**63), _Number] = 0
    replications: Replications | Precision = 100
    experiment: str | None = None
    """A built-in experiment, or file.py:function."""
    setup: Pluggable | None = None
    """A function f(rng, **factors) that runs once for a scenario, as for a fixed design."""
    common_random_numbers: Names = []
    """Scenarios that differ only in these factors get the same random streams."""
    methods: Pluggable | list[Pluggable] | None = None
    metrics: Pluggable | list[Pluggable] | None = None
    measures: Pluggable | list[Pluggable] | None = None
    """What sums up the replications, such as bias, coverage(level=0.9) or median."""
    depends: Names = []
    """More files that your code's rows depend on, by name or by a pattern such as data/*.csv."""
    renamed: dict[str, str] = {}
    """Old name: new name, of a function or a file. Its random numbers and stored rows then stay."""
    reference: str | None = None
    """A CSV file of published values, relative to this file."""
    timeout: Duration | None = None
    """The longest time for drawing the data, for a fit, and for scoring it: 30s, 5min or 2h."""
    keep_estimates: Annotated[Literal["auto"] | bool, BeforeValidator(_policy)] = "auto"
    """A new metric scores kept estimates, with no fit. `auto` keeps small and slow ones."""
    tables: TableOptions = TableOptions()
    draw: Block = {}
    """Levels of the scenarios whose first replication may be drawn. Default: any."""


_PLUGGABLE = ("experiment", "setup", "methods", "metrics", "measures")
_A_RENAME = "'draft.py:generate: trial.py:generate'"


def validate(root: Node) -> StudyFile:
    """Check the settings. What may hold a function object is left for the resolver."""
    fields = root.mapping("'grid: ...'")
    replaced: dict[str, Any] = dict.fromkeys(_PLUGGABLE) | {"grid": {}, "exclude": []}
    for key in {"name", "description", "reference"} & fields.keys():
        replaced[key] = fields[key].as_text().plain()
    if "renamed" in fields:
        names = {} if fields["renamed"].value is None else fields["renamed"].mapping(_A_RENAME)
        replaced["renamed"] = {
            old: new.value if isinstance(new.value, str | None) else object_name(new.value)
            for old, new in names.items()
        }
    if "tables" in fields:
        replaced["tables"] = fields["tables"].validated(TableOptions)
    if node := fields.get("replications"):
        counts = node.value if isinstance(node.value, dict) else {"": node}
        for key in counts.keys() - {"mcse"}:
            counts[key].refuse_dotted_thousands()
        if isinstance(node.value, dict):
            replaced["replications"] = node.validated(Precision)
    return root.validated(StudyFile, **replaced)
