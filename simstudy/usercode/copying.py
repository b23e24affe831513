"""Copying and pickling a user's objects so that they behave as the originals do."""

import copyreg
import functools
import io
import pickle
from collections.abc import Collection
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from simstudy.usercode.generators import shared_generator, shared_index

T = TypeVar("T")
_IS_PYTHON_CLASS = 1 << 9
CACHED = type(functools.cache(len))


def _picks_its_class(kind: type) -> bool:
    """Whether a copy may get another class. One of SciPy's `Normal` is a standard normal."""
    return isinstance(kind.__new__, FunctionType) and not hasattr(kind, "__getnewargs__")


def faithful_copy(value: T) -> T:
    copies: dict[int, Any] = {}
    copied = deepcopy(value, copies)
    for original in copies.get(id(copies), ()):
        copy, kind = copies.get(id(original), original), type(original)
        if type(copy) is not kind and isinstance(copy, kind) and _picks_its_class(kind):
            copy.__class__ = kind
    return copied


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def pickled(value: object, by_value: Collection[ModuleType]) -> bytes:
    """Pickle `value` with the code of the modules `by_value`, so that it needs none of them."""
    import cloudpickle  # A runner only unpickles, and should start quickly.

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            # A frozen scipy distribution holds NumPy's generator. A copy would repeat its draws.
            if (index := shared_index(thing)) is not None:
                return shared_generator, (index,)
            if isinstance(thing, CACHED) and thing.__module__ in ("__main__", *names):
                return _cached, (thing.__wrapped__, thing.cache_parameters())
            if not isinstance(thing, type) and _picks_its_class(type(thing)):
                return _with_its_class(thing)
            return super().reducer_override(thing)

    names = [module.__name__ for module in by_value]
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in by_value if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        buffer = io.BytesIO()
        Pickler(buffer).dump(value)
        return buffer.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _with_its_class(thing: Any) -> Any:
    kind = type(thing)
    is_plain = all(base.__flags__ & _IS_PYTHON_CLASS for base in kind.__mro__[:-1])
    if is_plain and kind not in copyreg.dispatch_table:
        reduced = thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if reduced[:2] == (copyreg.__newobj__, (kind,)):  # type: ignore[attr-defined]
            return _blank, (kind,), *reduced[2:]
    return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Result folders of format 1 hold pickles that name the module by this path.
        if module == "simstudy.study.generators":
            module = "simstudy.usercode.generators"
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton_"):
            # Or else cloudpickle would write the copied methods into the user's own class.
            return lambda *given: found(*given[:-2], f"{given[-2]} copy", given[-1])
        return found


def unpickled(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()
