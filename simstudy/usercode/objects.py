"""Function objects, as from a notebook: known by their code and the values that they use."""

import dis
import hashlib
import io
import sys
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from simstudy.model.values import digest
from simstudy.usercode.generators import GENERATORS, shared_generator
from simstudy.usercode.imports import Collector, is_local

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
_NOT_BEHAVIOUR = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__"}
_CACHES = {"__slotnames__", "_abc_impl", "__dataclass_fields__", "__dataclass_params__"}


def _shared_index(value: Any) -> int | None:
    return next((index for index in (0, 1) if value is shared_generator(index)), None)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A frozen scipy distribution holds NumPy's global generator. A copy would repeat its draws.
        if (index := _shared_index(value)) is not None:
            return shared_generator, (index,)
        return super().reducer_override(value)


class Snapshot:
    """An object's fingerprint, and a pickle of it that needs none of the user's folders."""

    def __init__(self, value: Any, collector: Collector) -> None:
        self._value = value
        self._collector = collector
        self._seen: dict[int, tuple[int, Any]] = {}
        self._local_modules: set[ModuleType] = set()
        self._generators: list[Any] = []
        self.fingerprint = digest(self._describe(value, set()))

    def pickled(self) -> bytes:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [module for module in self._local_modules if module.__name__ not in registered]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            buffer = io.BytesIO()
            _Pickler(buffer).dump((self._value, self._generators))
            return buffer.getvalue()
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def _is_users(self, name: str | None) -> bool:
        module = sys.modules.get(name or "")
        if module is None or name == "__main__":
            return True
        if is_local(getattr(module, "__file__", None)):
            self._local_modules.add(module)
        return module in self._local_modules

    def _describe(self, value: Any, names: set[str]) -> Any:
        """Plain data that changes when the value's behaviour may. `names` are attributes in use."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, tuple):
            return [type(value).__name__, *(self._describe(item, names) for item in value)]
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
            if _shared_index(value) is None:
                self._generators.append(value)
            return "generator"
        if isinstance(value, set | frozenset):
            return sorted(digest(self._describe(item, names)) for item in sorted(value, key=repr))
        if type(value) in (list, dict):
            return self._describe(tuple(value.items() if type(value) is dict else value), names)
        if isinstance(value, FunctionType | type):
            is_closure = "<locals>" in value.__qualname__ and isinstance(value, FunctionType)
            if not self._is_users(value.__module__) and not is_closure:
                return [value.__module__, value.__qualname__, vars(value).get("simstudy_revision")]
            return self._function(value) if isinstance(value, FunctionType) else self._class(value)
        if isinstance(value, property):
            return self._describe((value.fget, value.fset), names)
        if isinstance(value, cached_property):
            return self._describe(value.func, names)
        if hasattr(value, "__wrapped__"):  # Numba's and functools' wrappers hold run-time state.
            return self._describe(value.__wrapped__, names)
        reducer = _Pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        pieces = [reduced] if isinstance(reduced, str) else reduced
        return [self._describe(list(p) if isinstance(p, Iterator) else p, names) for p in pieces]

    def _module(self, module: ModuleType, names: set[str]) -> Any:
        if not self._is_users(module.__name__):
            return module.__name__
        used = sorted(names & vars(module).keys())
        return {name: self._describe(vars(module)[name], names - {name}) for name in used}

    def _class(self, kind: type) -> Any:
        members = {k: v for k, v in vars(kind).items() if k not in _NOT_BEHAVIOUR | _CACHES}
        return self._describe((kind.__name__, kind.__bases__, *sorted(members.items())), set())

    def _function(self, function: FunctionType) -> Any:
        steps = list(_instructions(function.__code__))
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        imported: set[str] = set()
        for module in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            imported = imported.union(*(self._collector.add_module(f"{module}.{n}") for n in names))
        used = (
            [(name, function.__globals__.get(name)) for name in sorted(loaded)],
            [cell.cell_contents for cell in function.__closure__ or ()],
            function.__defaults__,
            function.__kwdefaults__,
        )
        return [
            function.__code__.co_varnames,
            [[step.opname, _argument(step.argval)] for step in steps],
            self._describe(used, names),
            self._collector.fingerprint(imported),
        ]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if step.opname != "NOP":
            yield step
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)


def _argument(value: Any) -> Any:
    if isinstance(value, CodeType):
        return value.co_varnames
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
