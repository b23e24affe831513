"""Explicit SIMD vectors for the hot loops. LLVM lowers them to whatever registers the CPU has.

Numba's own vectoriser will not keep sums in registers across an outer loop, and needs `fastmath`,
which lets the compiler reorder them. A number of lanes must be a constant.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types

from simstudy.ica.kernels.compiling import compiled
from simstudy.numeric import Array

CACHE_LINE = 64
_INDEX = ir.IntType(32)


@compiled
def aligned_empty(size: int, like: Array) -> Array:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    padded = np.empty(size + CACHE_LINE // like.itemsize, like.dtype)
    start = np.int64(-np.int64(padded.ctypes.data) % CACHE_LINE // padded.itemsize)
    return padded[start : start + size]


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(typer))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, target: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(start, [arguments[1]]), target.as_pointer())


def _pieces(builder: Any, vector: Any, lanes: int) -> list[Any]:
    mask = ir.VectorType(_INDEX, lanes)
    starts = range(0, vector.type.count, lanes)
    return [builder.shuffle_vector(vector, vector, mask([*range(s, s + lanes)])) for s in starts]


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        suffix = getattr(kind, "element", kind).intrinsic_name
        if isinstance(kind, ir.VectorType):
            suffix = f"v{kind.count}{suffix}"
        shape = ir.FunctionType(kind, [kind] * len(values))
        function = builder.module.declare_intrinsic(f"llvm.{name}.{suffix}", fnty=shape)
        return builder.call(function, values)

    return emit


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type an operation on vectors, in which a plain number is repeated in every lane."""
    result = next((kind for kind in kinds if isinstance(kind, Vector)), types.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def converted(value: Any, kind: Any) -> Any:
            if kind == result or not isinstance(result, Vector):
                return context.cast(builder, value, kind, result)
            blank = ir.Constant(context.get_value_type(result), None)
            lane = context.cast(builder, value, kind, result.dtype)
            first_lane = ir.Constant(ir.VectorType(_INDEX, result.lanes), None)
            single = builder.insert_element(blank, lane, _INDEX(0))
            return builder.shuffle_vector(single, blank, first_lane)

        return emit(builder, *map(converted, arguments, signature.args))

    return result(*kinds), generate


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    target = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature, arguments, target), align=4)


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Return values of a contiguous array from the flat `index` on, unchecked."""
    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), _load


@_intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Return the value of a contiguous array at the flat `index`, which must not be negative."""
    return array.dtype(array, types.intp), _load


@_intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Write a vector or a number at the flat `index`, unchecked. A vector may be rounded."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        content = arguments[2]
        if isinstance(values, Vector) and values.dtype != array.dtype:
            narrower = context.get_value_type(Vector(array.dtype, values.lanes))
            content = builder.fptrunc(content, narrower)
        address = _address(context, builder, signature, arguments, content.type)
        builder.store(content, address, align=4)

    kind = values if isinstance(values, Vector) else array.dtype
    return types.void(array, types.intp, kind), generate


@_intrinsic
def zero(_: Any, like: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(like.dtype, lanes.literal_value)(like, lanes), generate


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes, pairwise in float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fpext(arguments[0], ir.VectorType(ir.DoubleType(), vector.lanes))
        while half := lanes.type.count // 2:
            lanes = builder.fadd(*_pieces(builder, lanes, half))
        return builder.extract_element(lanes, _INDEX(0))

    return types.float64(vector), generate


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, rounded once also on a CPU that has no instruction for that."""
    return _lanewise(_llvm("fma"), a, b, c)


@_intrinsic
def add_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """Add a * b to a narrower vector of `sums`, one piece after another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        summed, *factors = arguments
        for pair in zip(*(_pieces(builder, each, sums.lanes) for each in factors), strict=True):
            summed = _llvm("fma")(builder, *pair, summed)
        return summed

    return sums(sums, a, b), generate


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
