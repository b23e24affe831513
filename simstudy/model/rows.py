"""Rows, from the runner that computes them to the store.

A row is one method's result on one replication. The runner fills in a `Row`. Its supervisor gathers
the rows that differ only in their numbers into `Rows`, which has those numbers as columns, and the
store writes the columns as they are.

Each number of a row has a `Key`: a field, and the name of a metric, term or diagnostic. So the
estimate of the term `slope` is ("value", "slope"), and its standard error is ("se", "slope").
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

OK, NOT_CONVERGED, FAILED, TIMED_OUT = "ok", "not_converged", "failed", "timed_out"
FAILURES = (FAILED, TIMED_OUT)
OTHER_DATA = "other_data"
"""The status of a row that was not scored, since the data differ from those of its kept estimate.

Users never see it: the store takes such a row as the sign to fit the replication again.
"""

Key = tuple[str, str]
VALUE, DIAGNOSTIC = "value", "diagnostic"
TERM_FIELDS = ("truth", "se", "lower", "upper", "df", "p_value")
"""The fields of a term besides its VALUE. Every term has a "truth", if only a blank one.

A term also has a "level" and "converged" where its method states them, the latter term by term.
"""
DIGEST: Key = ("digest", "data")
"""The key of a hash of the row's data and truth. Only rows of a user's generator have one."""
NO_TERMS: Key = ("terms", "none")
"""The key of the error that an Estimate holds nothing to measure."""

Columns = dict[Any, NDArray[Any]]
"""Stored rows as they are read back. A column goes by a name such as "cell", or by a `Key`."""
Files = tuple[tuple[str, str], ...]
"""The name and fingerprint of each file that a fit used."""


def terms_among(keys: Iterable[Key]) -> list[str]:
    """Return the names of the terms that `keys` belong to, in order."""
    return [name for field, name in keys if field == "truth"]


def label_of(key: Key) -> str:
    """Return what users are shown for a key, such as `slope` or `(se) slope`."""
    return key[1] if key[0] in (VALUE, DIAGNOSTIC) else f"({key[0]}) {key[1]}"


def with_caveat(warnings: str, caveat: str) -> str:
    """Return a row's warnings as users see them, which is with its caveat in front."""
    return "; ".join(filter(None, [caveat and f"Caveat: this fit {caveat}", warnings]))


class KeptEstimate(NamedTuple):
    """A stored estimate, with what a row that is scored from it takes over from the fit."""

    form: str
    content: bytes
    seconds: float
    run: str
    files: Files | None
    """The files that the fit used, or None for all the files that `run` read."""
    digest: float


KeptEstimates = dict[int, dict[tuple[int, int], KeptEstimate]]
"""Kept estimates by scenario, and then by method and replication."""


class RowKind(NamedTuple):
    """All of a row but its numbers and its estimate. Most rows of a cell are of one kind."""

    scenario: int
    method: int
    status: str
    keys: tuple[Key, ...] = ()
    errors: tuple[tuple[Key, str], ...] = ()
    """Why each number that failed is blank."""
    message: str = ""
    """Why the whole row failed."""
    stage: str = ""
    """The stage at which a crash or a timeout cut the row off, or empty text if none did."""
    warnings: str = ""
    caveat: str = ""
    """What the experiment's `caveat` hook said of the fit."""
    is_by_position: bool = False
    """Whether a truth with no names was matched to named terms by position."""
    form: str = ""
    """How to read the row's estimate, or empty text if that is not kept."""
    fit_run: str = ""
    """For a row that was scored from a kept estimate, the run that fitted it."""
    fit_files: Files | None = ()
    """The `KeptEstimate.files` of that fit."""


@dataclass(slots=True)
class Row:
    """A row while a runner computes it. `RowKind` explains the fields that both have."""

    method: int
    replication: int
    status: str = OK
    message: str = ""
    stage: str = ""
    seconds: float = 0.0
    """The time of the fit or, if it timed out, the limit that it passed."""
    numbers: dict[Key, float] = field(default_factory=dict)
    """A metric of the study is named by its `Component.key` here, since its label may change."""
    errors: dict[Key, str] = field(default_factory=dict)
    warnings: str = ""
    caveat: str = ""
    is_by_position: bool = False
    form: str = ""
    estimate: bytes | None = None
    """The bytes of a kept estimate, or None if its form refers to `numbers`."""
    fit: tuple[str, Files | None] = ("", ())

    def split(self, scenario: int) -> tuple[tuple[object, ...], tuple[float, ...]]:
        """Return the fields of the row's `RowKind` in order, and its entry of `Rows.numbers`."""
        keys = tuple(self.numbers), tuple(self.errors.items())
        texts = self.message, self.stage, self.warnings, self.caveat
        scoring = self.is_by_position, self.form, *self.fit
        numbers = self.replication, self.seconds, *self.numbers.values()
        return (scenario, self.method, self.status, *keys, *texts, *scoring), numbers


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one kind, as columns."""

    kind: RowKind
    numbers: NDArray[np.float64]
    """A 2-D array. For each row it has the replication, the seconds, and `kind.keys`' numbers."""
    estimates: Sequence[bytes] = ()
    """The bytes of each row's kept estimate, or nothing if the kind has none."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def replications(self) -> NDArray[np.intp]:
        return self.numbers[:, 0].astype(np.intp)

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self.numbers[:, 1]

    def columns(self) -> Mapping[Key, NDArray[np.float64]]:
        return dict(zip(self.kind.keys, self.numbers.T[2:], strict=True))
