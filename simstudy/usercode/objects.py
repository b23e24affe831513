"""Fingerprints and pickles of functions that are given as objects, as from a notebook.

Such a function has no file. So it is described as plain data, with its code and, recursively, every
global, closure and default that it uses. The description is the same on each version of Python.
"""

import ast
import dataclasses
import dis
import hashlib
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from simstudy.functions import revision_of
from simstudy.model.fingerprints import behaviour
from simstudy.model.values import digest
from simstudy.usercode import reach
from simstudy.usercode.copying import CACHED, pickled, resolved
from simstudy.usercode.generators import GENERATORS, shared_index
from simstudy.usercode.imports import Collector
from simstudy.usercode.installed import is_local

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
_NOT_BEHAVIOUR = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__"}
_NOT_BEHAVIOUR |= {"__static_attributes__", "__annotations__", "__annotate_func__"}
_NOT_BEHAVIOUR |= {"__annotations_cache__", "__classdictcell__"}
_CACHES = {"__slotnames__", "_abc_impl", "__dataclass_fields__", "__dataclass_params__"}
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
# `dataclasses.MISSING` as it is before Python 3.15, which is how released fingerprints have it.
_MISSING = type("_MISSING_TYPE", (), {"__module__": "dataclasses"})()


class ObjectSnapshot:
    """An object's fingerprint, and a pickle of it that needs none of the user's folders."""

    def __init__(self, value: Any, collector: Collector) -> None:
        self._value, self._collector = value, collector
        self._seen: dict[int, tuple[int, Any]] = {}
        self._local_modules: set[ModuleType] = set()
        self._generators: list[Any] = []
        self.imported: set[str] = set()
        """The local modules that the function imports when it is called."""
        described = self._describe(value, set())
        files = reach.fingerprint(collector.code.modules, (), dict.fromkeys(self.imported, "*"))
        self.fingerprint = digest([described, files])

    def pickled(self) -> bytes:
        return pickled((self._value, self._generators), self._local_modules)

    def _is_users(self, name: str | None) -> bool:
        module = sys.modules.get(name or "")
        if module is None or name == "__main__":
            return True
        if is_local(getattr(module, "__file__", None)):
            self._local_modules.add(module)
        return module in self._local_modules

    def _describe(self, value: Any, names: set[str]) -> Any:
        """Describe `value` as plain data. Of a user's module, only the attributes `names` count."""
        value = _MISSING if value is dataclasses.MISSING else resolved(value)
        if isinstance(value, Enum) and self._is_users(type(value).__module__):
            return self._describe((type(value), value.name, value.value), names)
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, PurePath):
            return ["path", value.as_posix()]
        if isinstance(value, tuple):
            items = [self._describe(item, names) for item in value]
            return items if type(value) is tuple else [self._describe(type(value), names), items]
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [str(value.dtype), value.shape, self._describe(value.tobytes(), names)]
        if isinstance(value, ModuleType):
            return self._module(value, names)
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = (len(self._seen), value)
        return self._compound(value, names)

    def _compound(self, value: Any, names: set[str]) -> Any:
        if isinstance(value, GENERATORS):
            if shared_index(value) is None:
                self._generators.append(value)
            return "generator"
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(item, names)) for item in sorted(value, key=repr))
        if type(value) in (list, dict):
            items = tuple(value.items() if type(value) is dict else value)
            return [type(value).__name__, self._describe(items, names)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            is_users = self._is_users(value.__module__)
            return self._class(value) if is_users else [_home_of(value), value.__qualname__]
        if isinstance(value, property):
            return self._describe((value.fget, value.fset), names)
        if isinstance(value, cached_property):
            return self._describe(value.func, names)
        # These wrappers hold what they have cached or compiled so far.
        is_numbas = type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")
        if is_numbas or isinstance(value, CACHED):
            return self._describe(value.__wrapped__, names)
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        pieces = [reduced] if isinstance(reduced, str) else reduced
        return [self._describe(list(p) if isinstance(p, Iterator) else p, names) for p in pieces]

    def _module(self, module: ModuleType, names: set[str]) -> Any:
        if not self._is_users(module.__name__):
            return module.__name__
        used = sorted(names & vars(module).keys())
        return {name: self._describe(vars(module)[name], names - {name}) for name in used}

    def _class(self, kind: type) -> Any:
        members = {
            name: member
            for name, member in vars(kind).items()
            if name not in _NOT_BEHAVIOUR | _CACHES and not _is_generated(member)
        }
        if issubclass(kind, Enum):  # What `enum` itself adds differs in each Python.
            members = {k: v for k, v in members.items() if k[0] != "_" or self._is_own_method(v)}
            members |= {name: member.value for name, member in kind.__members__.items()}
        if dataclasses.is_dataclass(kind):
            members |= {f"field {f.name}": f.default_factory for f in dataclasses.fields(kind)}
        if issubclass(kind, tuple):
            members = {
                k: v
                for k, v in members.items()
                if k not in (*getattr(kind, "_fields", ()), "__new__")
            }
        return self._describe((kind.__name__, kind.__bases__, *sorted(members.items())), set())

    def _is_own_method(self, member: object) -> bool:
        function = getattr(member, "__func__", member)
        return isinstance(function, FunctionType) and self._is_users(function.__module__)

    def _function(self, function: FunctionType) -> Any:
        code, is_users = function.__code__, self._is_users(function.__globals__.get("__name__"))
        if not is_users and (revision_of(function) or "<locals>" not in code.co_qualname):
            return [_home_of(function), function.__qualname__, revision_of(function)]
        # Of a function that a library made, such as a decorator's, only what it was given counts.
        steps = list(instructions(code)) if is_users else []
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        loaded = {step.argval for step in steps if step.opname in _LOADS}
        loaded.discard("__annotations__")  # A class's body loads it, before Python 3.14.
        for module in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self.imported.update(*(self._collector.add_module(f"{module}.{n}") for n in names))
        attributes = vars(function) if is_users else {}
        used = (
            [(name, function.__globals__.get(name)) for name in sorted(loaded)],
            [cell.cell_contents for cell in function.__closure__ or ()],
            function.__defaults__,
            function.__kwdefaults__,
            {k: v for k, v in attributes.items() if not k.startswith(("__", "simstudy_"))},
        )
        body = definition(function) if is_users else code.co_qualname
        return [body, self._describe(used, names)]


def _home_of(thing: Any) -> Any:
    """Return a library object's module. Python moves its own, as Path to pathlib._local."""
    public = str(thing.__module__).partition("._")[0]
    return public if public in sys.stdlib_module_names else thing.__module__


def _is_generated(member: object) -> bool:
    """Whether `dataclasses` or `namedtuple` wrote this method, which varies with Python."""
    function = inspect.unwrap(getattr(member, "__func__", member))  # type: ignore[arg-type]
    if not isinstance(function, FunctionType):
        return False
    code, module = function.__code__, function.__globals__.get("__name__", "")
    return "__create_fn__" in code.co_qualname or module in ("dataclasses", "collections")


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if step.opname != "NOP":
            yield step
        if isinstance(step.argval, CodeType):
            yield from instructions(step.argval)


def bytecode(function: FunctionType) -> object:
    """Describe a function by its bytecode, which holds for this version of Python only."""
    steps = instructions(function.__code__)
    return [function.__code__.co_varnames, [[s.opname, _argument(s.argval)] for s in steps]]


def _argument(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_varnames
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def definition(function: FunctionType) -> object:
    """Describe a function by its source or, if that is gone or was edited, by its bytecode."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))
    with suppress(SyntaxError, ValueError):
        tree, compiled = _parsed(text)
        if code in compiled and (node := _node_of(code, tree)):
            return behaviour([node.args, node.body])
    return bytecode(function)


def is_superseded(function: object) -> bool:
    """Whether a notebook has since defined another function under this function's name."""
    if not isinstance(function, FunctionType) or function.__module__ != "__main__":
        return False
    latest = vars(sys.modules["__main__"]).get(function.__qualname__)
    if not isinstance(latest, FunctionType) or hasattr(latest, "__wrapped__"):
        return False
    then, now = (
        (bytecode(f), repr(f.__defaults__), repr(f.__kwdefaults__)) for f in (function, latest)
    )
    return then != now


@lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    """Return the tree and its functions' code. A notebook compiles each statement by itself."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        pieces = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        compiled = [compile(piece, "", "exec", dont_inherit=True) for piece in pieces]
    for code in compiled:
        compiled += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return tree, compiled


def _node_of(code: CodeType, tree: ast.Module) -> ast.FunctionDef | ast.Lambda | None:
    """Return the one definition that starts on the code's first line and spans its body."""
    places = [(p[0], p[2]) for p in code.co_positions() if p[0] and (p[2] or p[3])]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        == code.co_firstlineno
    ]
    if len(found) > 1:
        found = [
            node
            for node in found
            if places
            and all(
                (node.lineno, node.col_offset) <= p <= (node.end_lineno, node.end_col_offset)
                for p in places
            )
        ]
    return found[0] if len(found) == 1 else None
