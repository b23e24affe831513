"""Whether two folders hold the same study, so that their rows may be merged."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from simstudy.errors import InputError
from simstudy.model.manifest import Fingerprints, Manifest, StoredComponent, StoredScenario

SHOWN = 6
Entry = StoredScenario | StoredComponent


@dataclass(frozen=True)
class MergeSource:
    """The study that a folder was last run with."""

    name: str
    """What messages call the folder."""
    manifest: Manifest

    @cached_property
    def entries(self) -> dict[tuple[str, str], tuple[str, Entry]]:
        """Each scenario, method and metric with its description, by its role and key."""
        manifest, found = self.manifest, dict[tuple[str, str], tuple[str, Entry]]()
        for index, scenario in enumerate(manifest.scenarios):
            found["scenario", scenario.key] = f"the scenario {manifest.name_of(index)}", scenario
        for role, components in (("method", manifest.methods), ("metric", manifest.metrics)):
            found |= {(role, each.key): (f"the {role} {each.label}", each) for each in components}
        return found

    @property
    def files(self) -> Fingerprints:
        """The fingerprints of the files that the study was seen to use, or has declared."""
        return self.manifest.history.files | self.manifest.history.depends


def widest(sources: Sequence[MergeSource]) -> MergeSource:
    """Return the source whose study a merged folder gets. The order of `sources` has no say."""

    def breadth(each: MergeSource) -> tuple[object, ...]:
        text = each.manifest.model_dump_json(exclude={"history"})
        return len(each.entries), each.manifest.most_rows, each.manifest.format, text

    return max(sources, key=breadth)


def incompatibilities(lead: MergeSource, other: MergeSource) -> Iterator[str]:
    """Yield what keeps the rows of `other` from being those of `lead`'s study."""
    for name in ("experiment", "seed"):
        if (ours := getattr(lead.manifest, name)) != (theirs := getattr(other.manifest, name)):
            yield f"the {name} is {ours} in {lead.name}, and {theirs} in {other.name}"
            return
    kept = {edit[:3] for edit in lead.manifest.history.kept}
    for key, (description, entry) in other.entries.items():
        if key not in lead.entries:
            yield f"{other.name} has {description}, and {lead.name} does not"
            continue
        _, own = lead.entries[key]
        names = [
            n for n in _changed(own.code, entry.code) if (n, entry.code[n], own.code[n]) not in kept
        ]
        then, now = own.conditions, entry.conditions
        names += [name for name in then | now if then.get(name) != now.get(name)]
        yield from (f"{name} differs between {lead.name} and {other.name}" for name in names)


def refuse_different(sources: Sequence[MergeSource]) -> None:
    """Raise InputError, with the differences, unless the widest study holds all the others."""
    lead = widest(sources)
    found = [line for other in sources for line in incompatibilities(lead, other)]
    # Only a folder whose rows used a file knows of it, so all pairs are compared.
    for a, b in itertools.combinations({str(each.files): each for each in sources}.values(), 2):
        names = _changed(a.files, b.files)
        found += [f"the file {name} differs between {a.name} and {b.name}" for name in names]
    if lines := list(dict.fromkeys(found)):
        more = [f"and {len(lines) - SHOWN:,} more"] if len(lines) > SHOWN else []
        if any(each.entries.keys() - lead.entries.keys() for each in sources):
            more.append(
                "To join two grids, begin a study that has both, and merge into its folder."
            )
        if len({each.manifest.format for each in sources}) > 1:
            more.append("Some are an earlier release's. If the code is the same, run those first.")
        raise InputError(
            "\n  ".join(["these folders do not hold the same study:", *lines[:SHOWN], *more])
        )


def _changed(first: Fingerprints, second: Fingerprints) -> list[str]:
    return [name for name in first if second.get(name, first[name]) != first[name]]
