"""Upgrading the JSON files of formats 1 and 2. Each function takes and returns parsed JSON."""

from typing import Any

from simstudy.model.rows import VALUE, Key
from simstudy.model.values import digest

_PACKED_FIELDS = ("truth", "se", "lower", "upper", "df", "p_value")
_STATUS_NAMES = ("(failed)", "(unconverged)")


def upgraded_key(name: str) -> Key:
    """Read a number's name of format 2, where a term's field stood in brackets before it."""
    field, _, term = name.removeprefix("(").partition(") ")
    if name.startswith("(") and field in _PACKED_FIELDS:
        return field, term
    return ("status", name[1:-1]) if name in _STATUS_NAMES else (VALUE, name)


def _upgraded_findings(findings: dict[str, Any]) -> dict[str, Any]:
    """Upgrade what a history and a run's record both have. A discard was a run with a reason."""
    if not isinstance(discarded := findings.get("discarded", {}), dict):
        return findings
    unrepeatable = findings.get("unrepeatable", [])
    return findings | {
        "discarded": [{"reason": reason, "runs": [run]} for run, reason in discarded.items()],
        "unrepeatable": [[run, key, [*upgraded_key(name)]] for run, key, name in unrepeatable],
    }


def upgraded_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    history = _upgraded_findings(stored.get("history", {}))
    return {"format": stored.get("fingerprints", 1)} | stored | {"history": history}


def upgraded_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a run's record. Format 1 knew a run by its number alone, and gave it no id."""
    if "id" not in stored:
        # The id must be the same in every copy of the folder.
        checksum = digest([stored[name] for name in ("command", "started", "cpu")])
        stored = stored | {"id": f"{stored['run']}-{checksum[:12]}"}
    return _upgraded_findings(stored)


def upgraded_derived(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade derived.json, in which a value of theory was a number or else a reason."""

    def value(given: Any) -> Any:
        is_old = not isinstance(given, dict)
        return {"why" if isinstance(given, str) else "value": given} if is_old else given

    theory = stored["theory"].items()
    return stored | {"theory": {k: {n: value(v) for n, v in each.items()} for k, each in theory}}


def upgraded_outputs(stored: Any) -> Any:
    """Upgrade outputs.json, which in format 1 was a list of names."""
    if isinstance(stored, list):
        stored = {"state": None, "files": dict.fromkeys(stored, (None, ""))}
    return {"written_by": {}} | stored
