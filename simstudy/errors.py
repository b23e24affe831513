"""The two errors that users see without a traceback, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

MOST_LISTED = 5


class InputError(ValueError):
    """A file, an option or a folder is not what it should be. The command exits with 2."""


class RunError(RuntimeError):
    """The run cannot go on; what had finished is stored. The command exits with 1."""


class FactorError(ValueError):
    """An experiment's `check` refuses one factor, so the message can point to its line."""

    def __init__(self, factor: str, problem: str) -> None:
        super().__init__(f"{factor} {problem}")
        self.factor = factor


def unknown(kind: str, word: str, known: Iterable[str]) -> str:
    """Say that `word` is not known, with the nearest right spelling or else the choices."""
    names = list(known)
    problem = f"unknown {kind} '{word[:60]}'"
    # Among a few names a far-fetched guess misleads, and they can all be listed.
    cutoff = 0.65 if len(names) <= 8 else 0.6
    if nearest := get_close_matches(word[:60].lower(), names, n=1, cutoff=cutoff):
        return f"{problem}; did you mean '{nearest[0]}'?"
    if not names:
        return problem
    return f"{problem}; choose from {', '.join(names[:16])}{', ...' if len(names) > 16 else ''}"


def describe(error: BaseException | str) -> str:
    text = f"{type(error).__name__}: {error}"[:2000]
    return text.encode(errors="backslashreplace").decode()


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"this needs the '{extra}' extra; in simstudy's folder, run: pip install \".[{extra}]\""
        )


def listed(names: Iterable[str]) -> str:
    """Join the first few distinct names, and say how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - MOST_LISTED:,} more" if len(distinct) > MOST_LISTED else ""
    return ", ".join(distinct[:MOST_LISTED]) + more
