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
        self._holders: dict[str, str] = {}
        """The present name of each function, by its first."""

    def first_name(self, name: str) -> str | None:
        """Follow a function's renames back to its first name. Returns None if it has no other."""
        names = [name]
        while (older := self._step_back(names[-1])) and older not in names:
            names.append(older)
        if (other := self._holders.setdefault(names[-1], name)) != name:
            raise ValueError(
                f"by `renamed`, {other} and {name} would both have the rows and random numbers of "
                f"{names[-1]}. Give the newer function a name that no other has had"
            )
        return names[-1] if len(names) > 1 else None

    def _step_back(self, name: str) -> str | None:
        file, colon, function = name.rpartition(":")
        for new, rest in ((name, ""), (file, colon + function)):
            if new in self._older:
                self._used.add(new)
                return self._older[new] + rest
        return None

    def check(self, names: Collection[str]) -> None:
        """Raise ValueError if a new name was never met. `names` are the study's functions."""
        if new := min(self._older.keys() - self._used, default=None):
            raise ValueError(f"{unknown('new name', new, names)}; write old name: new name")
