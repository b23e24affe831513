"""The files and packages that a study's code was seen to use, and the machine that it ran on.

A runner sends a `UsageEvent` for each new thing that its code uses. Its supervisor adds them up in
a `Usage`, from which each stored row gets the fingerprints of its files.
"""

from dataclasses import dataclass, field
from typing import TypedDict

READ, WRITTEN, PACKAGE, DISTRIBUTION = range(4)
UsageEvent = tuple[int, str, str, str]
"""One of the four kinds above, a name, a fingerprint or version, and the module that read it."""
ANY_MODULE = "*"
"""The reader of a file that was opened while none of the study's modules was running."""
CHANGED = "changed"
"""The fingerprint of a file that changed while a runner was using it. No content matches it."""


class Machine(TypedDict):
    """What decides a result's bits, besides the study."""

    versions: dict[str, str]
    blas: list[str]
    cpu: str
    system: str


@dataclass
class Usage:
    machine: Machine | None = None
    files: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each file that was read or run, by its path from the study's folder."""
    readers: dict[str, set[str]] = field(default_factory=dict)
    """For each file, the study's modules that were running when it was read, or ANY_MODULE."""
    written: set[str] = field(default_factory=set)
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each installed package that was loaded, by the name that imports it."""
    distributions: dict[str, str] = field(default_factory=dict)
    """The version of each of those packages, by the name that pip installs it under."""

    def add(self, event: UsageEvent) -> None:
        kind, name, value, module = event
        if kind == PACKAGE:
            self.packages[name] = value
        elif kind == DISTRIBUTION:
            self.distributions[name] = value
        elif kind == WRITTEN:
            self.written.add(name)
            self.files.pop(name, None)
        elif name not in self.written:
            self.files[name] = value if self.files.get(name, value) == value else CHANGED
            self.readers.setdefault(name, set()).add(module)

    def files_for(self, modules: frozenset[str]) -> dict[str, str]:
        """Return the files that code in these modules may have used, if only through a cache."""
        reach = {ANY_MODULE, *modules}
        return {k: v for k, v in self.files.items() if not reach.isdisjoint(self.readers[k])}
