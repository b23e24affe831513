"""A study's `renamed`: the names that its functions had first, which keys and streams go by."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from simstudy.errors import unknown


def _bare(name: str) -> str:
    """Return a name as keys have it, which is without its folders."""
    return PurePosixPath(name.strip().replace("\\", "/")).name


class Renames:
    def __init__(self, renamed: Mapping[str, str]) -> None:
        """`renamed` maps old names to new ones. Each is that of a function, or of a whole file."""
        self.stated = {_bare(old): _bare(new) for old, new in renamed.items()}
        self._older: dict[str, str] = {}
        for old, new in self.stated.items():
            if old.endswith(".py") != new.endswith(".py"):
                raise ValueError(f"of {old} and {new}, one is a file and the other a function")
            if old != new and self._older.setdefault(new, old) != old:
                raise ValueError(f"both {self._older[new]} and {old} are renamed to {new}")
        self._used: set[str] = set()
        self._first_names: dict[str, str] = {}

    def first_name(self, name: str) -> str | None:
        """Follow a function's renames back to its first name. Returns None if it has no other."""
        names = [name]
        while (older := self._step_back(names[-1])) and older not in names:
            names.append(older)
        self._first_names[name] = names[-1]
        return names[-1] if len(names) > 1 else None

    def _step_back(self, name: str) -> str | None:
        file, colon, function = name.rpartition(":")
        for new, rest in ((name, ""), (file, colon + function)):
            if new in self._older:
                self._used.add(new)
                return self._older[new] + rest
        return None

    def check(self, names: Collection[str]) -> None:
        """Raise ValueError unless the renames fit a study whose functions have these `names`."""
        for new in sorted(self._older.keys() - self._used):
            raise ValueError(f"{unknown('new name', new, names)}; write old name: new name")
        firsts: dict[str, str] = {}
        for name in names:
            first = self._first_names.get(name, name)
            if (other := firsts.setdefault(first, name)) != name:
                raise ValueError(f"{other} and {name} would both have the rows of {first}")
