"""Recognising a level by its content, however a reference file or `--where` spells it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from simstudy.errors import InputError, unknown
from simstudy.model.labels import parse_label, scalar
from simstudy.model.manifest import METHODS, METRICS, Manifest, Spelling
from simstudy.model.values import Level, digest, level, same, written

MAX_DRAWINGS = 4


def levels_of(manifest: Manifest, role: str) -> list[Level]:
    if role in (METHODS, METRICS):
        return [
            entry.label for entry in (manifest.methods if role == METHODS else manifest.metrics)
        ]
    return list(dict.fromkeys(scenario.levels[role] for scenario in manifest.scenarios))


def matching(text: str, levels: Iterable[Level], spellings: Mapping[str, Spelling]) -> list[Level]:
    """Return the levels that `text` stands for. An exact spelling beats a loose one."""
    levels = list(levels)
    if exact := [found for found in levels if found == text or same(found, scalar(text))]:
        return exact
    parsed = _parsed(text)
    return [
        found
        for found in levels
        if _squeezed(found) == _squeezed(text)
        or (found in spellings and _equal(parsed, spellings[str(found)].model_dump(), spellings))
    ]


def _squeezed(text: Any) -> str:
    return "".join(str(text).casefold().split())


def _parsed(text: str) -> Any:
    try:
        return parse_label(text)
    except ValueError:
        return None


def _equal(typed: Any, stored: Any, spellings: Mapping[str, Spelling]) -> bool:
    """Compare a parsed label with stored content, which lacks parameters at their default."""
    if isinstance(stored, list):
        typed = typed if isinstance(typed, list) else [typed]
        pairs = zip(typed, stored, strict=False)
        return len(typed) == len(stored) and all(_equal(a, b, spellings) for a, b in pairs)
    if isinstance(stored, dict) and "file" in stored:
        return bool(str(typed).rpartition("/")[2] == stored["file"])
    if not (isinstance(stored, dict) and "params" in stored):
        return same(typed, stored) or _squeezed(typed) == _squeezed(stored)
    given = dict(typed) if isinstance(typed, dict) else {"name": typed}
    names = (stored["name"].casefold(), stored["name"].rpartition(":")[2].casefold())
    if _squeezed(given.pop("name", "")).rpartition("/")[2] not in names:
        return False
    defaults = next((s.defaults for s in spellings.values() if s.name == stored["name"]), {})
    full = defaults | stored["params"]
    given = defaults | {_key(k, defaults): v for k, v in given.items()}
    return full.keys() == given.keys() and all(_equal(given[k], full[k], spellings) for k in full)


def _key(typed: str, known: Mapping[str, Any]) -> str:
    return typed.lower() if typed not in known and typed.lower() in known else typed


def select(manifest: Manifest, where: Mapping[str, Any]) -> list[int]:
    """Return the scenarios that have, for each factor of `where`, one of the levels given."""
    chosen = list(range(len(manifest.scenarios)))
    for factor, wanted in where.items():
        if factor not in manifest.scenarios[0].levels:
            raise InputError(unknown("factor", factor, manifest.scenarios[0].levels))
        accepted = named_levels(manifest, factor, wanted)
        chosen = [i for i in chosen if manifest.scenarios[i].levels[factor] in accepted]
    if not chosen:
        raise InputError("no scenario has all of those levels")
    return chosen


def named_levels(manifest: Manifest, role: str, wanted: Any) -> list[Level]:
    """Return the levels that a user asks for. A bare `t` means every t, if none is just that."""
    return named_among(levels_of(manifest, role), manifest.spellings.get(role, {}), role, wanted)


def named_among(
    levels: list[Level], spellings: Mapping[str, Spelling], role: str, wanted: Any
) -> list[Level]:
    named: list[Level] = []
    for item in wanted if isinstance(wanted, list | tuple) else [wanted]:
        text = getattr(item, "__name__", None) or str(level(item))
        family = [
            x
            for x in levels
            if x in spellings
            and {str(x).partition("(")[0], spellings[str(x)].name} & {text, text.lower()}
        ]
        if not (found := matching(text, levels, spellings) or family):
            raise InputError(unknown(role.strip("()"), text, map(str, levels)))
        named += found
    return named


def drawn_scenarios(manifest: Manifest) -> dict[int, str]:
    """Pick the scenarios to draw: the first of each combination of levels that are not numbers.

    Each comes with a key for its stored drawing, which changes when the drawing would.
    """
    first: dict[tuple[str, ...], int] = {}
    for index in select(manifest, manifest.draw):
        levels = manifest.scenarios[index].levels.values()
        first.setdefault(tuple(level for level in levels if isinstance(level, str)), index)
    # Defaults are left out, so that a field added to the manifest renames no stored drawing.
    methods = [method.model_dump(exclude_defaults=True) for method in manifest.methods]
    history = manifest.history
    discarded = {run: each.reason for each in history.discarded for run in each.runs}
    return {
        index: digest(
            [
                manifest.seed,
                manifest.scenarios[index].model_dump(exclude_defaults=True),
                methods,
                *filter(None, [history.files, discarded, history.depends]),
            ]
        )
        for index in list(first.values())[:MAX_DRAWINGS]
    }


def swept_parameters(manifest: Manifest) -> list[str]:
    """Return the parameters in which methods of one name differ. A factor of that name wins."""
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for spelling in (manifest.spellings[METHODS][method.label] for method in manifest.methods):
        for name, value in (spelling.defaults | spelling.params).items():
            seen[spelling.name, name].add(written(value))
    names = dict.fromkeys(name for (_, name), values in seen.items() if len(values) > 1)
    return [name for name in names if name not in manifest.factors]
