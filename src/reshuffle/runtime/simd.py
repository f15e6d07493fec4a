"""SIMD vectors of floats, held in registers. Under NUMBA_DISABLE_JIT=1 they are NumPy rows.

Loops over a few dozen entries spend more on loop control than on arithmetic. A vector's length is
therefore part of its type: kernels take a `Width`, a tuple with one entry per cache line of
float32, or use vectors of `LANE_COUNT` entries of any float type.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from reshuffle.runtime.arrays import CACHE_LINE_BYTES, Array
from reshuffle.runtime.intrinsics import INTRINSIC_OPTIONS

CACHE_LINE_FLOATS = CACHE_LINE_BYTES // 4
"""The number of float32 entries in a cache line."""
LANE_COUNT = 8
Width = tuple[int, ...]


def round_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANE_COUNT`."""
    return -(-count // LANE_COUNT) * LANE_COUNT


def get_vector_width(table: Array) -> Width:
    return (CACHE_LINE_FLOATS,) * (table.shape[1] // CACHE_LINE_FLOATS)


def allocate_vector_table(row_count: int, entry_count: int) -> Array:
    """Allocate a table of zeros whose rows are aligned and padded to whole cache lines."""
    column_count = -(-entry_count // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
    buffer = np.zeros(row_count * column_count + CACHE_LINE_FLOATS, np.float32)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + row_count * column_count].reshape(row_count, column_count)


def load_vector(table: Array, row: Any, width: Width) -> Any:
    """Load row `row` of a contiguous `table` whose rows have this `width`."""
    return table[row].copy()


def store_vector(table: Array, row: Any, vector: Any) -> None:
    table[row] = vector


def sum_vector(vector: Any) -> Any:
    return vector.sum()


def load_lanes(array: Array, index: Any) -> Any:
    """Load `LANE_COUNT` entries from the flat `index` of a contiguous array."""
    return array.reshape(-1)[int(index) : int(index) + LANE_COUNT].copy()


def store_lanes(array: Array, index: Any, vector: Any) -> None:
    array.reshape(-1)[int(index) : int(index) + LANE_COUNT] = vector


def take_minimum(first: Any, second: Any) -> Any:
    return np.minimum(first, second)


def take_maximum(first: Any, second: Any) -> Any:
    return np.maximum(first, second)


def mask_at_least(vector: Any, threshold: Any) -> Any:
    """Return a uint64 whose bit j is `vector[j] >= threshold`, for a vector of 64 entries."""
    return np.packbits(vector >= threshold, bitorder="little").view("<u8")[0]


class _Vector(types.Type):
    def __init__(self, length: int, dtype: Any = types.float32) -> None:
        self.length, self.dtype = length, dtype
        super().__init__(f"Vector{length}x{dtype}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        entry_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(entry_type, vector_type.length))


def _get_pointer(
    context: Any, builder: Any, array: Any, arguments: Any, vector_type: _Vector
) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(
        builder.gep(data, [arguments[1]]), context.get_value_type(vector_type).as_pointer()
    )


def _define_load(array: Any, length: int, *other_types: Any) -> Any:
    vector_type = _Vector(length, array.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, array, arguments, vector_type), align=4)

    return vector_type(array, types.intp, *other_types), generate_code


@intrinsic
def _load_vector(_: Any, array: Any, index: Any, width: Any) -> Any:
    return _define_load(array, CACHE_LINE_FLOATS * len(width), width)


@intrinsic
def _load_lanes(_: Any, array: Any, index: Any) -> Any:
    return _define_load(array, LANE_COUNT)


@intrinsic
def _store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], _get_pointer(context, builder, array, arguments, vector), align=4
        )

    return types.void(array, types.intp, vector), generate_code


@intrinsic
def _get_length(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.length)


def _select_entries(builder: Any, vector: Any, indices: Any) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(indices)), list(indices))
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def _sum_vector(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cache_lines = (
            range(start, min(start + CACHE_LINE_FLOATS, vector.length))
            for start in range(0, vector.length, CACHE_LINE_FLOATS)
        )
        sums, *others = (
            _select_entries(builder, arguments[0], cache_line) for cache_line in cache_lines
        )
        for other in others:
            sums = builder.fadd(sums, other)
        while half := sums.type.count // 2:
            halves = (
                _select_entries(builder, sums, range(start, start + half)) for start in (0, half)
            )
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, cgutils.int32_t(0))

    return vector.dtype(vector), generate_code


@intrinsic
def _mask_at_least(_: Any, vector: Any, threshold: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bounds = builder.insert_element(*arguments, cgutils.int32_t(0))
        bounds = _select_entries(builder, bounds, [0] * vector.length)
        return builder.bitcast(builder.fcmp_ordered(">=", arguments[0], bounds), ir.IntType(64))

    return types.uint64(vector, vector.dtype), generate_code


def _overload_operator(operation: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Overload `operation` elementwise, for a vector or a scalar as the right operand."""

    @intrinsic
    def apply_operator(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            if right != left:
                second = builder.insert_element(first, second, cgutils.int32_t(0))
                second = _select_entries(builder, second, [0] * left.length)
            return emit(builder, first, second)

        return left(left, left if right == left else left.dtype), generate_code

    @overload(operation, jit_options=INTRINSIC_OPTIONS, strict=False)
    def resolve_operator(left: Any, right: Any) -> Any:
        return (
            (lambda left, right: apply_operator(left, right)) if isinstance(left, _Vector) else None
        )


def _emit_arithmetic(instruction: str, builder: Any, first: Any, second: Any) -> Any:
    return getattr(builder, instruction)(first, second, flags=["contract"])


def _emit_selection(comparison: str, builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, first, second), first, second)


_overload_operator(operator.add, partial(_emit_arithmetic, "fadd"))
_overload_operator(operator.sub, partial(_emit_arithmetic, "fsub"))
_overload_operator(operator.mul, partial(_emit_arithmetic, "fmul"))
_overload_operator(operator.truediv, partial(_emit_arithmetic, "fdiv"))
_overload_operator(take_minimum, partial(_emit_selection, "<"))
_overload_operator(take_maximum, partial(_emit_selection, ">"))
_overload = partial(overload, jit_options=INTRINSIC_OPTIONS, strict=False)
_overload(load_vector)(
    lambda table, row, width: (
        lambda table, row, width: _load_vector(
            table, np.int64(row) * (CACHE_LINE_FLOATS * len(width)), width
        )
    )
)
_overload(store_vector)(
    lambda table, row, vector: (
        lambda table, row, vector: _store_vector(table, np.int64(row) * _get_length(vector), vector)
    )
)
_overload(load_lanes)(lambda array, index: lambda array, index: _load_lanes(array, index))
_overload(store_lanes)(
    lambda array, index, vector: lambda array, index, vector: _store_vector(array, index, vector)
)
_overload(sum_vector)(lambda vector: lambda vector: _sum_vector(vector))
_overload(mask_at_least)(
    lambda vector, threshold: lambda vector, threshold: _mask_at_least(vector, threshold)
)
