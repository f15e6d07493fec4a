"""LLVM intrinsics that Numba lacks. The Python bodies run under NUMBA_DISABLE_JIT=1."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from reshuffle.runtime.arrays import Floats, make_readonly
from reshuffle.runtime.compilers import InlineCompiler

TILE_SIZE = 32
INTRINSIC_OPTIONS = {"forceinline": True, "_nrt": False, "pipeline_class": InlineCompiler}


def prefetch(array: Any, index: Any) -> None:
    """Prefetch the entry at flat `index` of a contiguous array. Out-of-range indices are safe."""


def keep_scalar(index: Any) -> Any:
    """Return the integer `index`, and stop the enclosing loop from being vectorised or unrolled.

    On a short loop of indirect accesses, both add mispredicted branches and compile time.
    """
    return index


def get_item_bytes(array: Any) -> int:
    """Return `array.itemsize`, which in a kernel would not be a constant."""
    return array.itemsize


def allocate_tile() -> Floats:
    """Allocate `TILE_SIZE` floats on the stack, for loops that the compiler should vectorise."""
    return np.empty(TILE_SIZE)


def view_readonly(array: Any) -> Any:
    """Return a read-only view of `array`, which in a kernel changes only its type."""
    return make_readonly(array)


def multiply_high(a: Any, b: Any) -> Any:
    """Return the upper half of the 128-bit product of two unsigned 64-bit integers."""
    return np.uint64(int(a) * int(b) >> 64)


def count_trailing_zeros(bits: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero uint64."""
    return np.uint64((int(bits) & -int(bits)).bit_length() - 1)


def _emit_identity(builder: Any, value: Any) -> Any:
    """Pass `value` through empty inline assembly, which LLVM treats as a call."""
    identity = builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)
    identity.attributes.add("readnone")
    identity.attributes.add("nounwind")
    return identity


@type_callable(keep_scalar)
def _type_scalar_index(_: Any) -> Any:
    return lambda index: index


@lower_builtin(keep_scalar, types.Integer)
def _lower_scalar_index(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _emit_identity(builder, arguments[0])


@type_callable(get_item_bytes)
def _type_item_bytes(_: Any) -> Any:
    return lambda array: types.intp


@lower_builtin(get_item_bytes, types.Array)
def _lower_item_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.get_constant(types.intp, signature.args[0].dtype.bitwidth // 8)


@type_callable(prefetch)
def _type_prefetch(_: Any) -> Any:
    return lambda array, index: types.void


@lower_builtin(prefetch, types.Array, types.Integer)
def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, high locality, data cache
    function_type = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, *flags])
    return context.get_dummy_value()


@type_callable(allocate_tile)
def _type_tile(_: Any) -> Any:
    return lambda: types.CPointer(types.float64)


@lower_builtin(allocate_tile)
def _lower_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.alloca_once(builder, ir.DoubleType(), TILE_SIZE)


@type_callable(view_readonly)
def _type_readonly_view(_: Any) -> Any:
    return lambda array: array.copy(readonly=True)


@lower_builtin(view_readonly, types.Array)
def _lower_readonly_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return arguments[0]


@intrinsic
def _multiply_high(_: Any, a: Any, b: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int128 = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, int128) for argument in arguments))
        return builder.trunc(builder.lshr(product, int128(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate_code


overload(multiply_high, jit_options=INTRINSIC_OPTIONS, strict=False)(
    lambda a, b: lambda a, b: _multiply_high(a, b)
)
overload(count_trailing_zeros, jit_options=INTRINSIC_OPTIONS, strict=False)(
    lambda bits: lambda bits: trailing_zeros(bits)
)
