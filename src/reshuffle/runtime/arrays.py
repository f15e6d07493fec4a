"""Array type aliases, and helpers for array layout and views."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
RowIndices = NDArray[np.uint32]
"""Row indices within a block."""

CACHE_LINE_BYTES = 64
_RETAINED_BYTES = 2**24


def make_readonly(array: Array) -> Array:
    """Return a read-only view of `array`.

    Kernels cannot modify it, and read-only memory maps need no separate compilation.
    """
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def make_contiguous(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return `array` as C-contiguous and aligned, copying only if necessary."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def copy_array(array: Floats) -> Floats:
    """Return a copy of an array or of a PyTorch tensor, which has no `copy`."""
    return 1.0 * array


def allocate_aligned_zeros(row_count: int, column_count: int) -> Floats:
    """Allocate zeros on a cache-line boundary, so fewer rows and vector stores span two lines."""
    size = row_count * column_count
    buffer = np.zeros(size + CACHE_LINE_BYTES // 8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(row_count, column_count)


def retain_freed_memory() -> None:
    """Make glibc reuse freed arrays of a few megabytes, instead of faulting in new pages for each.

    It raises its thresholds for mapping and trimming to the size of any block that is freed.
    """
    np.empty(_RETAINED_BYTES, np.uint8)


def get_base_array(array: Array) -> Array:
    """Return the outermost array that `array` is a view of."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def map_leaves(function: Callable[[Any], Any], item: Any, leaf_type: type) -> Any:
    """Apply `function` to each `leaf_type` instance in nested tuples, which keep their class."""
    if isinstance(item, leaf_type):
        return function(item)
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [map_leaves(function, child, leaf_type) for child in item])
    return item
