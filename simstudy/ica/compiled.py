"""Numba's decorator as we use it, and explicit SIMD vectors for the hot loops.

Numba's own vectoriser will not keep sums in registers across an outer loop, and needs `fastmath`,
which lets the compiler reorder them. LLVM lowers these vectors to whatever the CPU has.

Numba's cache notices edits to a kernel's own file only. After editing this file or contrasts.py,
delete the `__pycache__` folders under ica/.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from simstudy.experiment import F
from simstudy.numeric import Array

LANES = 16


def compiled(function: F) -> F:
    # Without the GIL, a Dask worker goes on answering its scheduler during a long fit.
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: F) -> F:
    return cast(F, numba.njit(forceinline=True, error_model="numpy")(function))


@compiled
def aligned_zeros(size: int, like: Array) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    padded = np.zeros(size + LANES, like.dtype)
    start = np.int64(-np.int64(padded.ctypes.data) % 64 // padded.itemsize)
    return padded[start : start + size]


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(typer))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    start = context.make_array(array)(context, builder, arguments[0]).data
    vector = context.get_value_type(Vector(array.dtype))
    return builder.bitcast(builder.gep(start, [arguments[1]]), vector.as_pointer())


def _as_vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each plain number repeated in every lane."""
    result = signature.return_type
    blank = ir.Constant(context.get_value_type(result), None)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

    def spread(number: Any, kind: Any) -> Any:
        lane = context.cast(builder, number, kind, result.dtype)
        single = builder.insert_element(blank, lane, ir.IntType(32)(0))
        return builder.shuffle_vector(single, blank, first_lane)

    pairs = zip(arguments, signature.args, strict=True)
    return [value if kind == result else spread(value, kind) for value, kind in pairs]


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature, arguments))

    vector = next((kind for kind in kinds if isinstance(kind, Vector)), None)
    return None if vector is None else (vector(*kinds), generate)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        suffix = f"v{LANES}f{32 if kind.element == ir.FloatType() else 64}"
        shape = ir.FunctionType(kind, [kind] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
        return builder.call(function, vectors)

    return emit


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """LANES values of a contiguous array from the flat `index` on, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return Vector(array.dtype)(array, types.intp), generate


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@_intrinsic
def zero(_: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(like.dtype)(like), generate


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, pairwise in float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fpext(arguments[0], ir.VectorType(ir.DoubleType(), LANES))
        while half := lanes.type.count // 2:
            mask = ir.VectorType(ir.IntType(32), half)
            low = builder.shuffle_vector(lanes, lanes, mask(list(range(half))))
            high = builder.shuffle_vector(lanes, lanes, mask(list(range(half, 2 * half))))
            lanes = builder.fadd(low, high)
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float64(vector), generate


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


def _binary(emit: Callable[..., Any], *operators: Any) -> Callable[..., Any]:
    apply = _intrinsic(lambda _, a, b: _lanewise(emit, a, b))

    def applied(a: Any, b: Any) -> Any:
        return apply(a, b)

    def choose(a: Any, b: Any) -> Any:
        return applied if Vector in (type(a), type(b)) else None

    for symbol in operators:
        extending.overload(symbol, jit_options={"forceinline": True})(choose)
    return apply


maximum = _binary(_llvm("maxnum"))
copysign = _binary(_llvm("copysign"))
_binary(ir.IRBuilder.fadd, operator.add, operator.iadd)
_binary(ir.IRBuilder.fsub, operator.sub)
_binary(ir.IRBuilder.fmul, operator.mul)
_binary(ir.IRBuilder.fdiv, operator.truediv)
