"""Whether two folders hold one study, so that their rows may be joined."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from simstudy.model.manifest import (
    STUDY_FILE,
    Fingerprints,
    Manifest,
    StoredComponent,
    StoredScenario,
)

Entry = StoredScenario | StoredComponent


@dataclass(frozen=True)
class MergeSource:
    """The study that a folder was last run with."""

    name: str
    manifest: Manifest
    copies: Mapping[str, bytes]

    @property
    def is_format_1(self) -> bool:
        return self.manifest.fingerprints == 1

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

    @property
    def code(self) -> dict[str, bytes]:
        """The copies of the study's code and data."""
        others = (STUDY_FILE, self.manifest.reference)
        return {name: content for name, content in self.copies.items() if name not in others}


def widest(holdings: Sequence[MergeSource]) -> MergeSource:
    """Return the one whose study a merged folder gets. Their order has no say."""

    def breadth(each: MergeSource) -> tuple[object, ...]:
        text = each.manifest.model_dump_json(exclude={"history"})
        return len(each.entries), each.manifest.most_rows, not each.is_format_1, text

    return max(holdings, key=breadth)


def differences(lead: MergeSource, other: MergeSource) -> Iterator[str]:
    """Yield what keeps the rows of `other` from being those of `lead`'s study."""
    a, b = lead.manifest, other.manifest
    for name, ours, theirs in (
        ("experiment", a.experiment, b.experiment),
        ("seed", a.seed, b.seed),
    ):
        if ours != theirs:
            yield f"the {name} is {ours} in {lead.name}, and {theirs} in {other.name}"
            return
    entries, alike = lead.entries, renamed(lead, other) | a.history.renamed
    for key, (description, entry) in other.entries.items():
        if key not in entries:
            yield f"{other.name} has {description}, and {lead.name} does not"
            continue
        code = entries[key][1].code
        names = [
            name
            for name in _changed(code, entry.code)
            if alike.get(f"{name} {entry.code[name]}") != code[name]
            and (name, entry.code[name], code[name]) not in a.history.kept
        ]
        if not (lead.is_format_1 or other.is_format_1):
            then, now = entries[key][1].conditions, entry.conditions
            names += [name for name in then | now if then.get(name) != now.get(name)]
        yield from (f"{name} differs between {lead.name} and {other.name}" for name in names)


def changed_files(first: MergeSource, second: MergeSource) -> Iterator[str]:
    for name in _changed(first.files, second.files):
        yield f"the file {name} differs between {first.name} and {second.name}"


def renamed(lead: MergeSource, other: MergeSource) -> dict[str, str]:
    """The two formats fingerprint the same code differently, so there the copies decide."""
    if lead.is_format_1 == other.is_format_1 or not other.code.items() <= lead.code.items():
        return {}
    entries = lead.entries
    return {
        f"{name} {entry.code[name]}": entries[key][1].code[name]
        for key, (_, entry) in other.entries.items()
        if key in entries
        for name in _changed(entries[key][1].code, entry.code)
        # A built-in goes by its revision, and code of an installed package has no copy.
        if name.partition(":")[0] in other.code
    }


def _changed(first: Fingerprints, second: Fingerprints) -> list[str]:
    return [name for name in first if second.get(name, first[name]) != first[name]]
