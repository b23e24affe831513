"""Telling whether two draws gave the same data, without keeping either.

`digest_of` is exact, and is stored with each row: an estimate is scored, and methods are paired,
only on the same digest. It errs towards "different", which costs a fit. `numbers_in` errs towards
"same", and serves where a difference would get code refused.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.experiment import Sample
from simstudy.functions import BoundFunction
from simstudy.usercode.generators import shared_index

MAX_ITEMS = 10_000
_PLAIN = {float, int, bool, str, type(None), np.float64}


def _as_array(value: Any) -> Any:
    """Return the numbers of a tensor, whose pickle would hold its address."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _is_tensor(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, BoundFunction) or shared_index(thing) is not None:
            return str, (type(thing).__name__,)
        # A class goes by its name alone, since it may be a script's, or move to another module.
        if isinstance(thing, type) and thing is not str:
            return str, (thing.__qualname__,)
        if _is_tensor(thing):
            return list, ([_as_array(thing)],)
        return NotImplemented


def _add(write: Callable[[bytes], object], value: Any) -> None:
    """Feed `value` to `write`. Arrays and numbers skip pickle, which costs as much as a fit."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        write(_array_header(value.dtype, value.shape))
        write(value.tobytes())
    elif kind in _PLAIN:
        write(f"{float(value) if kind is np.float64 else value!a},".encode())
    elif kind is tuple:
        write(b"(")
        for item in value:
            _add(write, item)
        write(b")")
    else:
        _Pickler(SimpleNamespace(write=write), protocol=5).dump(value)


@lru_cache(maxsize=64)
def _array_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return f"{dtype.descr}{shape}".encode()


def digest_of(data: Any, truth: Any) -> float:
    """Hash a sample to 48 bits, which a float holds exactly. An unreadable one gets random bits."""
    hashed = hashlib.sha256()
    try:
        _add(hashed.update, data)
        _add(hashed.update, truth)
    except Exception:
        hashed.update(os.urandom(8))
    return float(int.from_bytes(hashed.digest()[:6]))


def numbers_in(value: object, depth: int = 0) -> Iterator[NDArray[Any]]:
    """Yield the arrays and floats in `value`. Other things are left out, as they may be ids."""
    if isinstance(value, Sample):
        value = value.data
    if hasattr(value, "to_numpy") and hasattr(value, "select_dtypes"):
        value = value.select_dtypes(["number", "bool"])
    if _is_tensor(value):
        with suppress(Exception):
            value = _as_array(value)
    if isinstance(value, float | np.ndarray) or hasattr(value, "to_numpy"):
        if (array := np.asarray(value)).dtype.kind in "biufc":
            # Some libraries round otherwise when an array lies at another address.
            with np.errstate(all="ignore"):
                rounded = array.astype(np.float32) if array.dtype.kind == "f" else array
            yield rounded.ravel()
    elif isinstance(value, list | tuple | Mapping) and depth < 4:
        for item in list(value.values() if isinstance(value, Mapping) else value)[:MAX_ITEMS]:
            yield from numbers_in(item, depth + 1)


def rough_bytes(value: object) -> bytes:
    return b"".join(array.tobytes() for array in numbers_in(value))
