"""Which statements of a user's files can affect one of their functions.

A definition counts if the function can reach its name, also inside a text such as a formula. Any
other statement counts always, since it may do anything as the file is imported. Code that looks
names up makes its whole file count.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from copy import copy
from importlib.util import resolve_name
from itertools import zip_longest

from simstudy.model.fingerprints import behaviour
from simstudy.model.values import digest
from simstudy.usercode.importer import Source

_IMPORTERS = ("import_module", "__import__")
_LOOKUPS = {"globals", "vars", "locals", "eval", "exec", "modules", "__globals__", "f_globals"}
_REGISTRIES = {"__subclasses__", "__init_subclass__", "metaclass"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def imported_names(node: ast.AST, package: str) -> list[str]:
    """Return the dotted names that a node imports. `a.*` stands for all that is in `a`."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            module = resolve_name("." * node.level + (node.module or ""), package)
            return [f"{module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and node.args and _word(node.func) in _IMPORTERS:
        name = node.args[0].value if isinstance(node.args[0], ast.Constant) else None
        return [f"{name}.*"] if isinstance(name, str) and name[:1].isidentifier() else []
    return []


def _word(node: ast.AST) -> str | None:
    """Return the name that a node uses or defines."""
    words = (getattr(node, field, None) for field in ("id", "attr", "name", "arg"))
    return next((word for word in words if isinstance(word, str)), None)


def _names_in_text(node: ast.AST) -> list[str]:
    """Return the words of a text that may be a formula or a query. One word alone is a key."""
    text = node.value if isinstance(node, ast.Constant) else None
    is_expression = isinstance(text, str) and not text.isidentifier()
    return re.findall(r"[^\W\d]\w*", str(text)) if is_expression else []


def _statements(tree: ast.Module) -> Iterator[ast.stmt]:
    """Yield the statements that run on import, with a statement for each imported name."""
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy(node)
                single.names = [alias]
                yield single
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from node.orelse
        elif behaviour([node]):
            yield node


def _defined(node: ast.stmt) -> list[str]:
    """Return the names that a statement does no more than bind, apart from any calls in it."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        alias = node.names[0]
        return [] if alias.name == "*" else [alias.asname or alias.name.partition(".")[0]]
    if isinstance(node, _Function | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else []
    if isinstance(node, ast.AnnAssign):
        targets = [node.target]
    leaves = [leaf for target in targets for leaf in getattr(target, "elts", [target])]
    names = [leaf.id for leaf in leaves if isinstance(leaf, ast.Name)]
    return names if len(names) == len(leaves) else []


def _calls(node: ast.AST) -> Iterator[ast.AST]:
    """Yield what a statement calls as it is run, which leaves the bodies of functions out."""
    yield from getattr(node, "decorator_list", [])
    if isinstance(node, ast.Call | ast.NamedExpr):
        yield node
    elif isinstance(node, _Function | ast.Lambda):
        yield from _calls(node.args)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)


class _Module:
    def __init__(self, name: str, sources: Mapping[str, Source], drew_nothing: bool) -> None:
        self.package = sources[name].package(name)
        self.statements = list(_statements(ast.parse(sources[name].content)))
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        self.kept: set[ast.stmt] = set()
        own: set[str] = set()
        for node in self.statements:
            imported = imported_names(node, self.package)
            if not imported or imported[0].partition(".")[0] in sources:
                stored = (
                    n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store)
                )
                own.update(_defined(node) or filter(None, map(_word, stored)))
            for defined in _defined(node):
                self.definitions[defined].append(node)

        def is_inert(call: ast.AST) -> bool:
            """Whether a call uses none of the file's own names, and drew no random number."""
            used = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
            return drew_nothing and not isinstance(call, ast.NamedExpr) and used.isdisjoint(own)

        self.effects = [
            node
            for node in self.statements
            if not (_defined(node) and all(map(is_inert, _calls(node))))
        ]


class _Reach:
    def __init__(self, sources: Mapping[str, Source], drew_nothing: Container[str]) -> None:
        self._sources, self._drew_nothing = sources, drew_nothing
        self.modules: dict[str, _Module] = {}
        self._pending: list[tuple[str, ast.stmt]] = []
        self._aliases: set[tuple[str, str]] = set()
        """The names by which code holds a local module, each with that module."""
        self._attributes: set[str] = set()
        self._passed_around: set[str] = set()

    def _enter(self, dotted: str) -> list[str]:
        """Import `a`, `a.b` and so on, as far as they are local. Returns those."""
        pieces = dotted.split(".")
        names = [".".join(pieces[:depth]) for depth in range(1, len(pieces) + 1)]
        local = [name for name in names if name in self._sources]
        for name in local:
            if name not in self.modules:
                module = self.modules[name] = _Module(
                    name, self._sources, name in self._drew_nothing
                )
                self._keep(name, module.effects)
                for node in module.statements:
                    for imported in imported_names(node, module.package):
                        self._enter(imported)
        return local

    def _keep(self, name: str, statements: list[ast.stmt]) -> None:
        self._pending += [
            (name, node) for node in statements if node not in self.modules[name].kept
        ]
        self.modules[name].kept.update(statements)

    def add(self, name: str, attribute: str) -> None:
        """Keep what defines `attribute` in the module `name`, or with "*" all of it."""
        if name in self._enter(name):
            module = self.modules[name]
            defining = module.definitions.get(attribute) or module.definitions.get(
                "__getattr__", []
            )
            self._keep(name, module.statements if attribute == "*" else defining)

    def follow(self) -> None:
        while self._pending:
            while self._pending:
                self._read(*self._pending.pop())
            for alias, name in list(self._aliases):
                for attribute in ["*"] if alias in self._passed_around else list(self._attributes):
                    self.add(name, attribute)

    def _read(self, name: str, statement: ast.stmt) -> None:
        nodes = list(ast.walk(statement))
        owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        remarks = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            word = _word(node)
            if word in _LOOKUPS | _REGISTRIES:
                self.add(name, "*")
            if isinstance(node, ast.Name):
                self.add(name, node.id)
            elif isinstance(node, ast.Attribute):
                self._attributes.add(node.attr)
            elif node not in remarks:
                for mentioned in _names_in_text(node):
                    self.add(name, mentioned)
                    self._attributes.add(mentioned)
            if word and isinstance(node, ast.Name | ast.Attribute) and node not in owners:
                self._passed_around.add(word)
            renames = [
                alias.asname for alias in getattr(node, "names", []) if isinstance(alias, ast.alias)
            ]
            for dotted, rename in zip_longest(
                imported_names(node, self.modules[name].package), renames
            ):
                if dotted:
                    self._import(dotted, rename, is_plain=isinstance(node, ast.Import))

    def _import(self, dotted: str, rename: str | None, *, is_plain: bool) -> None:
        local = self._enter(dotted)
        if is_plain:
            self._aliases.update((name.rpartition(".")[2], name) for name in local)
        else:
            self.add(*dotted.rsplit(".", 1))
        if dotted in local:
            self._aliases.add((rename or dotted.rpartition(".")[2], dotted))


def fingerprint(
    sources: Mapping[str, Source], drew_nothing: Container[str], roots: Mapping[str, str]
) -> str:
    """Hash all that can affect `roots`, which has an attribute or "*" for some of the `sources`."""
    reach = _Reach(sources, drew_nothing)
    for name, attribute in roots.items():
        reach.add(name, attribute)
    reach.follow()
    hashed = {}
    for name, module in reach.modules.items():
        kept = [node for node in module.statements if node in module.kept]
        # Sorting imports changes nothing, unless one of them defines a name again.
        movable = [
            node
            for node in kept
            if isinstance(node, ast.Import | ast.ImportFrom)
            and [len(module.definitions[each]) for each in _defined(node)] == [1]
        ]
        if kept:
            fixed = [node for node in kept if node not in movable]
            hashed[name] = [sorted(digest(behaviour(node)) for node in movable), behaviour(fixed)]
    return digest(hashed)
