"""Finding the local modules that a user's file imports."""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from simstudy.model import limits
from simstudy.usercode.importer import Source, UserCode
from simstudy.usercode.installed import is_local
from simstudy.usercode.reach import imported_names

_RESERVED = {*sys.stdlib_module_names, "simstudy", "__main__"}


def module_name(file: str) -> str:
    """Return the name under which a file that a study names is imported. A module keeps its own."""
    name = file.removesuffix(".py").replace(".", "_") if file.endswith(".py") else file
    # A user's signal.py or random.py must not displace the standard library's.
    return name + "_" * (name in _RESERVED)


class Collector:
    """Adds modules to a `UserCode`, with every local module that they import."""

    def __init__(self, code: UserCode, folder: Path, homes: Mapping[str, Path]) -> None:
        """`homes` says where modules came from, if `folder` holds copies of them."""
        self._homes = homes
        self._read_from: dict[str, Path] = {}
        self.code = code
        self.folder = folder
        self._imports: dict[str, set[str]] = {}

    def add_file(self, path: Path) -> str:
        """Add a file that a study names. Returns its module's name."""
        name = module_name(path.name)
        self._add(name, path, [path.parent, self.folder])
        return name

    def add_module(self, name: str, folders: list[Path] | None = None) -> set[str]:
        """Add `a`, `a.b` and `a.b.c`, as far as they exist and are local. Returns those."""
        folders = folders or [self.folder]
        pieces = name.split(".")
        path = None if pieces[0] in _RESERVED else _top_level(pieces[0], folders)
        added: set[str] = set()
        for depth in range(1, len(pieces) + 1):
            if depth > 1:
                is_package = path is not None and path.name == "__init__.py"
                path = _inside(pieces[depth - 1], [path.parent]) if path and is_package else None
            if path is None:
                break
            self._add(".".join(pieces[:depth]), path, folders)
            added.add(".".join(pieces[:depth]))
        return added

    def closure(self, names: set[str]) -> frozenset[str]:
        """Return these modules, and all the local ones that they import."""
        reached, pending = set(), set(names)
        while pending:
            reached |= pending
            pending = set().union(*(self._imports[name] for name in pending)) - reached
        return frozenset(reached)

    def _add(self, name: str, path: Path, folders: list[Path]) -> None:
        if known := self._read_from.get(name):
            if known.resolve() != path.resolve():
                raise ValueError(f"{known} and {path} are both the module '{name}'; rename one")
            return
        is_bare_folder = path.name == "__init__.py" and not path.exists()
        content = b"" if is_bare_folder else limits.read_bytes(path, limits.GIVEN_BYTES)
        self._read_from[name] = path.absolute()
        source = self.code.modules[name] = Source(self._homes.get(name, path).absolute(), content)
        try:
            tree = ast.parse(content)
        except SyntaxError as error:
            raise ValueError(f"{path}, line {error.lineno}: {error.msg}") from None
        package = source.package(name)
        self._imports[name] = set().union(
            *(self.add_module(imported, folders) for imported in _imported(tree, package))
        )


def _file_of(spec: ModuleSpec | None) -> Path | None:
    if spec is None:
        return None
    if spec.origin is None and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)), "__init__.py")
    return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None


def _inside(name: str, folders: list[Path]) -> Path | None:
    PathFinder.invalidate_caches()
    return _file_of(PathFinder.find_spec(name, [str(folder.absolute()) for folder in folders]))


def _top_level(name: str, folders: list[Path]) -> Path | None:
    beside = _inside(name, folders)
    if beside and beside.exists():
        return beside
    with suppress(ValueError):  # Raised for a module that was made by hand.
        # As in Python, a folder with no __init__.py gives way to an installed package.
        if spec := find_spec(name):
            path = _file_of(spec)
            if path and not path.exists():
                return beside or (path if is_local(str(path.parent)) else None)
            return path if path and is_local(str(path)) else None
    return beside


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        yield from (name.removesuffix(".*") for name in imported_names(node, package))
