"""Estimates as plain bytes, so that new metrics can score them. None is ever pickled.

An estimate's form says what it is made of, and is the same for most rows. Its content has the
numbers. What comes back has the types, shapes and strides that went in, so it scores to the same
bits. With a form of `column_forms`, the content is the row's own numbers in the order of its keys.
"""

import dataclasses
import io
import json
import pkgutil
import struct
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from simstudy.model import limits
from simstudy.model.rows import KeptEstimate, Row

Policy = Literal["auto"] | bool
Form = tuple[Any, ...]
Pieces = list[bytes | NDArray[Any]]

# By default an estimate is kept up to this size, and beyond it for each second of its fit.
SMALL_BYTES, BYTES_PER_SECOND = 2048, 50_000
MOST_PIECES = 100_000
_PACKED = {float: "<d", int: "<q", bool: "?"}
TYPE_NAMES: dict[type, str] = {
    kind: f"{kind.__module__}.{kind.__name__}"
    for kind in (float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_)
}
"""The types of number that a form can name."""
_TYPES = {name: kind for kind, name in TYPE_NAMES.items()}
_LENGTH = struct.Struct("<q")
# Our dataclasses that a method may return. A form names only the class, so that it may be moved.
_OUR_CLASSES = {
    "Estimate": "simstudy",
    "Sample": "simstudy",
    "Separation": "simstudy.ica",
    "Denoised": "simstudy.denoising",
}


class _Foreign(Exception):
    """The estimate holds something that cannot be kept."""


def keep(row: Row, estimate: Any, warned: tuple[str, ...], policy: Policy) -> None:
    """Put the estimate and its fit's warnings in `row`, if it can and should be kept."""
    if not policy:
        return
    pieces: Pieces = []
    try:
        form = _flatten(estimate, pieces)
    except (_Foreign, RecursionError, struct.error, UnicodeError):
        return
    size = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
    worth = max(SMALL_BYTES, BYTES_PER_SECOND * row.seconds)
    if size <= limits.ESTIMATE_BYTES and (policy is True or size <= worth):
        row.form = form_text(form, warned)
        row.estimate = b"".join(p if isinstance(p, bytes) else p.tobytes() for p in pieces)


@lru_cache(maxsize=256)
def form_text(form: Form, warned: tuple[str, ...]) -> str:
    """Return a row's `form`, which also has the warnings of its fit."""
    return json.dumps([form, warned])


def _flatten(value: Any, pieces: Pieces) -> Form:
    kind = type(value)
    if len(pieces) > MOST_PIECES:
        raise _Foreign
    if kind in _PACKED:
        pieces.append(struct.pack(_PACKED[kind], value))
        return ("number", TYPE_NAMES[kind])
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        if kind is not np.ndarray:
            pieces.append(value.tobytes())
            return ("scalar", value.dtype.str)
        pieces += [struct.pack(f"<{2 * value.ndim}q", *value.shape, *value.strides), value]
        return ("array", value.dtype.str, value.ndim)
    if kind is str:
        pieces += [_LENGTH.pack(len(text := value.encode())), text]
        return ("text",)
    if value is None:
        return ("none",)
    if kind is list or kind is tuple:
        return (kind.__name__, *[_flatten(item, pieces) for item in value])
    if kind is dict and all(type(key) is str or type(key) is int for key in value):
        return ("dict", tuple(value), *[_flatten(item, pieces) for item in value.values()])
    if kind is getattr(sys.modules.get("pandas"), "Series", None):
        index = value.index
        if isinstance(value.dtype, np.dtype) and str(index.dtype) in ("int64", "object", "str"):
            parts = value.to_numpy(), index.tolist(), str(index.dtype), index.name, value.name
            return ("series", _flatten(parts, pieces))
    if kind.__module__.startswith("simstudy.") and kind.__name__ in _OUR_CLASSES:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return ("ours", kind.__name__, _flatten(fields, pieces))
    raise _Foreign


def restored(kept: KeptEstimate) -> tuple[Any, list[str]]:
    """Return the estimate, and its fit's warnings."""
    form, warned = _parsed(kept.form)
    return _build(form, io.BytesIO(kept.content)), warned


_parsed = lru_cache(maxsize=256)(json.loads)


def _build(form: list[Any], content: io.BytesIO) -> Any:
    read = content.read

    def unpack(layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, read(struct.calcsize(layout)))

    match form:
        case ["column", name, position]:
            return _TYPES[name](struct.unpack_from("<d", content.getvalue(), 8 * position)[0])
        case ["columns", *positions]:
            return np.frombuffer(content.getvalue(), "<f8")[positions]
        case ["constant", name, value]:
            return value if isinstance(value, str) else _TYPES[name](value)
        case ["number", name]:
            return unpack(_PACKED[_TYPES[name]])[0]
        case ["scalar", dtype]:
            return np.frombuffer(read(np.dtype(dtype).itemsize), dtype)[0]
        case ["array", dtype, ndim]:
            return _array(np.dtype(dtype), unpack(f"<{ndim}q"), unpack(f"<{ndim}q"), read)
        case ["text"]:
            return read(*unpack(_LENGTH.format)).decode()
        case ["none"]:
            return None
        case ["list" | "tuple" as name, *items]:
            return (list if name == "list" else tuple)(_build(item, content) for item in items)
        case ["dict", keys, *items]:
            return {key: _build(item, content) for key, item in zip(keys, items, strict=True)}
        case ["series", parts]:
            import pandas as pd

            values, labels, dtype, index_name, name = _build(parts, content)
            return pd.Series(values, pd.Index(labels, dtype, name=index_name), name=name)
        case ["ours", name, fields] if name in _OUR_CLASSES:
            return pkgutil.resolve_name(f"{_OUR_CLASSES[name]}:{name}")(**_build(fields, content))
    raise ValueError("this is no form of an estimate")


def _array(
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    read: Callable[[int], bytes],
) -> NDArray[Any]:
    values = np.frombuffer(read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    if not values.size:
        return values.copy()
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    memory = np.zeros(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    offset = -sum(reach for reach in reaches if reach < 0)
    array: NDArray[Any] = np.ndarray(shape, dtype, memory.data, offset, strides)
    array[...] = values
    return array
