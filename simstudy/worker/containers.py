"""Reading numbers from what a user's code returns, with their names, and with NaN for missing."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

Entries = float | list[float] | dict[str, Any]
"""A number, a vector, or items by name. Named items are read later, as some may be no numbers."""
MOST_DEPTH = 6


def as_number(value: Any) -> float:
    """Return one number. None, a masked value and `pd.NA` are NaN."""
    if isinstance(value, float | int):
        return float(value)
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return math.nan
    if isinstance(value, str | bytes | complex | Mapping) or np.ndim(value):
        raise TypeError(f"expected one number, but got {str(value)[:60]}")
    is_masked = isinstance(value, np.ndarray) and getattr(value, "mask", False)
    return math.nan if is_masked else float(value)


def entry(name: str, item: Any) -> float:
    """Return an item of the container `name`, which may be an array of one number."""
    if isinstance(item, float):
        return float(item)
    found = entries(name, item)
    if isinstance(found, float):
        return found
    if len(found) != 1:
        raise TypeError(f"{name} must have one number for each term, not {str(item)[:60]}")
    return entry(name, next(iter(found.values() if isinstance(found, dict) else found)))


def entries(name: str, given: Any) -> Entries:
    """Read a field of an Estimate, or a truth. `name` is for messages."""
    if given is None or isinstance(given, float | int):
        return as_number(given)
    given = _as_series(given)
    if (pairs := _named_items(given)) is not None:
        if len(named := {str(key): item for key, item in pairs}) < len(pairs):
            raise ValueError(f"{name} has a name twice")
        return named
    is_sequence = isinstance(given, list | tuple)
    array = np.asanyarray(given, object if is_sequence else None)
    try:
        if array.dtype.kind not in "biufO" or array.squeeze().ndim > 1:
            raise TypeError
        # A masked array lists None where it is masked.
        numbers = [as_number(item) for item in np.ravel(array).tolist()]
    except TypeError:
        raise TypeError(
            f"{name} must be a number, a vector or a mapping, not {given!r:.60}"
        ) from None
    return numbers if array.ndim else numbers[0]


def _as_series(given: Any) -> Any:
    """Return a table of one row or column as a Series, and anything else as it is."""
    if hasattr(given, "to_pandas"):  # As in xarray, Polars and PyArrow.
        if hasattr(given, "coords") and given.ndim == 1 and not given.indexes:
            labels = [name for name, coordinate in given.coords.items() if coordinate.ndim]
            given = given.set_index({given.dims[0]: labels}) if labels else given
        given = given.to_pandas()
    if not (hasattr(given, "columns") and hasattr(given, "iloc")):
        return given
    if len(given) == 1 and (given.shape[1] > 1 or _is_unlabelled(given.index)):
        return given.iloc[0]
    return given.iloc[:, 0] if given.shape[1] == 1 else given


def _is_unlabelled(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def _named_items(given: Any) -> list[tuple[Any, Any]] | None:
    """Return the names and items of any container that has names, or else None."""
    if hasattr(given, "items"):
        is_table = hasattr(given, "columns") and hasattr(given, "iloc")
        is_vector = _is_unlabelled(getattr(given, "index", None))
        return None if is_table or is_vector else list(given.items())
    if isinstance(given, tuple) and hasattr(given, "_fields"):
        return list(zip(given._fields, given, strict=True))
    if dataclasses.is_dataclass(given):
        return [(field.name, getattr(given, field.name)) for field in dataclasses.fields(given)]
    if isinstance(given, SimpleNamespace) or hasattr(given, "model_dump"):  # A pydantic model.
        return list(vars(given).items())
    if names := getattr(getattr(given, "dtype", None), "names", None):
        return [(name, given[name]) for name in names]
    return None


def is_finite(estimate: Any, depth: int = 0) -> bool:
    """Whether an estimate is not None, and holds no number that is missing or infinite."""
    if estimate is None:
        return depth > 0  # Inside an estimate it may stand for an option that is not set.
    if depth < MOST_DEPTH and not hasattr(estimate, "to_numpy"):
        pairs = _named_items(estimate)
        items = estimate if pairs is None else [item for _, item in pairs]
        if isinstance(items, list | tuple):
            return all(is_finite(item, depth + 1) for item in items)
    try:
        numbers = np.asanyarray(estimate)
        if numbers.dtype.kind == "O":
            return all(math.isfinite(as_number(item)) for item in numbers.ravel())
        return bool(np.isfinite(numbers).all() and not np.any(getattr(numbers, "mask", False)))
    except (TypeError, ValueError, RuntimeError):  # The estimate has no readable numbers.
        return True
