"""What the engine hands to the store."""

from dataclasses import dataclass, field

OK, NOT_CONVERGED, FAILED = "ok", "not_converged", "failed"
TRIAL = 20
# Stored columns for `values` and `diagnostics` start with these.
VALUE, DIAGNOSTIC = "value:", "diagnostic:"


@dataclass(slots=True)
class Row:
    """One method's result on one replication."""

    method: int
    """Its position in the study."""
    replication: int
    status: str = OK
    message: str = ""
    warnings: str = ""
    seconds: float = 0.0
    values: dict[str, float] = field(default_factory=dict)
    """By metric key or, where the method returns its own, by name."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a metric has no value, by the same keys."""
    diagnostics: dict[str, float] = field(default_factory=dict)


def is_given_up(trial_failures: int, successes: int) -> bool:
    """A method is given up at a scenario once its first TRIAL fits failed, and none succeeded."""
    return trial_failures >= TRIAL and not successes
