"""Rows, as the engine hands them to the store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

OK, NOT_CONVERGED, FAILED, TIMED_OUT = "ok", "not_converged", "failed", "timed_out"
FAILURES = (FAILED, TIMED_OUT)
TRIAL = 20
# An experiment's caveat on a fit is among its warnings, after this.
CAVEAT = "Caveat: this fit "
# Stored columns for `values` and `diagnostics` start with these.
VALUE, DIAGNOSTIC = "value:", "diagnostic:"
# A row of a user's generator has this hidden diagnostic: a digest of its data and truth.
DIGEST = "(digest)"
DIGEST_COLUMN = DIAGNOSTIC + DIGEST
# An empty row has this for its digest, to say that a kept estimate's data did not repeat.
DID_NOT_REPEAT = -1.0
# A term's estimate is a value under its name. These are values too, and every term has the first.
FIELDS = ("truth", "se", "lower", "upper", "df", "p_value")
# A term has these two only where its method has stated them, the second term by term.
STATED = ("level", "converged")
# These belong to all of a row's terms. The first has an error if the Estimate holds nothing, and
# the second is there if a truth with no names was paired with named terms.
NO_TERMS, BY_POSITION = "(terms) none", "(terms) by position"
_FIELD_PREFIXES = tuple(f"({name}) " for name in (*FIELDS, *STATED, "terms"))


def field_key(name: str, term: str) -> str:
    return f"({name}) {term}"


def is_field(key: str) -> bool:
    return key.startswith(_FIELD_PREFIXES)


def of_terms(keys: Collection[str]) -> list[str]:
    """Return those keys that hold a term's estimate or one of its fields."""
    return [key for key in keys if is_field(key) or field_key("truth", key) in keys]


PackedRow = tuple[tuple[object, ...], tuple[float, ...], bytes | None]
"""A row as plain data, which is quick to send: its `RowKind`'s fields, numbers and estimate."""


class KeptEstimate(NamedTuple):
    """A stored estimate, with what a row that is scored from it takes over from the fit."""

    form: str
    content: bytes
    seconds: float
    run: str
    files: tuple[tuple[str, str], ...]
    digest: float


KeptEstimates = dict[int, dict[tuple[int, int], KeptEstimate]]
"""They go by scenario, and then by method and replication."""


@dataclass(slots=True)
class Row:
    """One method's result on one replication, while it is being made."""

    method: int
    replication: int
    status: str = OK
    message: str = ""
    warnings: str = ""
    seconds: float = 0.0
    """The time of the fit or, if it timed out, the limit that it passed."""
    values: dict[str, float] = field(default_factory=dict)
    """The key is a metric's or, where the method returns its own, the name that it gives."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a metric has no value, by the same keys."""
    diagnostics: dict[str, float] = field(default_factory=dict)
    form: str = ""
    """How to read the estimate, if that is kept."""
    estimate: bytes | None = None
    """It is None also where `values` say all."""
    fit: tuple[str, tuple[tuple[str, str], ...]] = ("", ())
    """The run and the files of the fit, if the row is scored from a kept estimate."""

    def packed(self, scenario: int) -> PackedRow:
        texts = self.status, self.message, self.warnings
        names = tuple(self.values), tuple(self.errors.items()), tuple(self.diagnostics)
        numbers = self.replication, self.seconds, *self.values.values(), *self.diagnostics.values()
        return (scenario, self.method, *texts, *names, self.form, *self.fit), numbers, self.estimate


class RowKind(NamedTuple):
    """All of a row but its numbers. Most rows of a scenario and method are of one kind."""

    scenario: int
    method: int
    status: str
    message: str
    warnings: str
    values: tuple[str, ...]
    errors: tuple[tuple[str, str], ...]
    diagnostics: tuple[str, ...]
    form: str = ""
    fit_run: str = ""
    fit_files: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one kind, as columns."""

    kind: RowKind
    numbers: NDArray[np.float64]
    """Across go the replication, the seconds, each value and each diagnostic."""
    estimates: Sequence[bytes] = ()
    """There is one for each row, or none at all."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def replications(self) -> NDArray[np.intp]:
        return self.numbers[:, 0].astype(np.intp)

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self.numbers[:, 1]

    def columns(self) -> dict[str, NDArray[np.float64]]:
        """Return the values and diagnostics under their stored names."""
        names = [VALUE + key for key in self.kind.values]
        names += [DIAGNOSTIC + key for key in self.kind.diagnostics]
        return dict(zip(names, self.numbers.T[2:], strict=True))
