"""Copying and pickling a user's objects so that they behave as the originals do."""

import copyreg
import functools
import io
import operator
import pickle
import sys
import types
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any, ForwardRef, TypeVar, cast

from simstudy.usercode.generators import shared_generator, shared_index

T = TypeVar("T")
_IS_PYTHON_CLASS = 1 << 9
_MOST_DEPTH = 3
CACHED = type(functools.cache(len))


def _picks_its_class(kind: type) -> bool:
    """Whether a class's `__new__` may give a copy another class, as SciPy's `Normal` does."""
    return isinstance(kind.__new__, FunctionType) and not hasattr(kind, "__getnewargs__")


def _deep_copy(value: T) -> T:
    """Like `deepcopy`, but mend the copies that lose their class or an attribute."""
    copies: dict[int, Any] = {}
    copied = deepcopy(value, copies)
    for original in copies.get(id(copies), ()):
        copy, kind = copies.get(id(original), original), type(original)
        if type(copy) is not kind and isinstance(copy, kind) and _picks_its_class(kind):
            copy.__class__ = kind
        # Arrays and DataFrames drop what was attached to them, such as patsy's `design_info`.
        if (
            hasattr(kind, "__array__")
            and hasattr(original, "__dict__")
            and hasattr(copy, "__dict__")
        ):
            lost = {name for name in vars(original).keys() - vars(copy).keys() if name[0] != "_"}
            vars(copy).update({name: faithful_copy(vars(original)[name]) for name in lost})
    return copied


def copy_as_far_as_possible(value: Any, depth: int = 0) -> tuple[Any, bool]:
    """Return a deep copy, and whether it is whole. Parts that cannot be copied are shared."""
    with suppress(Exception):
        return _deep_copy(value), True
    if depth < _MOST_DEPTH and type(value) is dict:
        return {k: copy_as_far_as_possible(v, depth + 1)[0] for k, v in value.items()}, False
    if depth < _MOST_DEPTH and type(value) in (list, tuple):
        return type(value)(copy_as_far_as_possible(v, depth + 1)[0] for v in value), False
    return value, False


def faithful_copy(value: T) -> T:
    return cast(T, copy_as_far_as_possible(value)[0])


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def resolved(value: Any) -> Any:
    """Return what a `lazy import` of Python 3.15 stands for, and any other value as it is."""
    return value.resolve() if type(value) is getattr(types, "LazyImportType", None) else value


def _with_forward_references(function: FunctionType) -> FunctionType:
    """Copy a function whose annotations name what is not there, as Python 3.14 allows."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(function, name))
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        twin.__annotations__ = get_annotations(function, format=Format.FORWARDREF)
    return twin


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
            if (imported := resolved(thing)) is not thing:
                return operator.getitem, ([imported], 0)
            if isinstance(thing, ForwardRef):  # One may hold all of its module's globals.
                return ForwardRef, (thing.__forward_arg__,)
            try:
                reduced = super().reducer_override(thing)
            except NameError:
                reduced = super().reducer_override(_with_forward_references(thing))
            is_class = isinstance(thing, type) and thing.__module__ != "builtins"
            if is_class and reduced is not NotImplemented and not _unpickles_classes_apart():
                raise pickle.PicklingError(
                    f"with cloudpickle {cloudpickle.__version__}, copying the class "
                    f"{thing.__name__} would alter it. Name the function as file.py:function"
                )
            return reduced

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
        # A user's pickled function may name this module by its earlier path.
        if module == "simstudy.study.generators":
            module = "simstudy.usercode.generators"
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton_"):
            # Under its own id, cloudpickle would write the copied methods into the user's class.
            return lambda *given: found(*given[:-2], f"{given[-2]} copy", given[-1])
        return found


def unpickled(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


@functools.cache
def _unpickles_classes_apart() -> bool:
    """Whether `unpickled` makes a new class, for which it relies on cloudpickle's private names."""
    import cloudpickle

    class Local:
        pass

    with suppress(Exception):
        return unpickled(cloudpickle.dumps(Local)) is not Local
    return False
