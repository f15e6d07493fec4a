"""Blocks in memory-mapped files. A block's pages are released as soon as it has been processed."""

import contextlib
import errno
import math
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from reshuffle.matrix.blocks import Block
from reshuffle.matrix.concatenation import BlockBuilder
from reshuffle.matrix.row_matrix import ConstantCsrMatrix, CsrMatrix
from reshuffle.orders import Order
from reshuffle.runtime.arrays import CACHE_LINE_BYTES, Array, RowIndices, get_base_array, map_leaves
from reshuffle.runtime.thread_pool import split_range
from reshuffle.storage.base import MAX_FACTORED_DIMENSION, Storage

_SLICES_PER_BUFFER = 8  # a shuffle buffer holds this many row ranges, from any blocks
# A page fault also maps adjacent pages: as many as were written at once, or read ahead.
_WRITE_BYTES, _READAHEAD_BYTES = 2**18, 2**21
# A fit holds about eight dense float64 Hessians at once, in at most a third of the budget.
_BUDGET_BYTES_PER_HESSIAN_ENTRY = 3 * 8 * 8
# A fit holds many mappings, and macOS may allow 256 descriptors. Windows uses handles instead.
_MAPPING_OPTIONS: dict[str, Any] = {} if os.name == "nt" else {"trackfd": False}


class _Mapping(mmap.mmap):
    """A memory map created by this module, as distinct from one behind a user's array."""


class ArrayLocation(NamedTuple):
    """The offset and layout of an array in a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: str
    writeable: bool


def is_mapped(array: Array) -> bool:
    return isinstance(get_base_array(array).base, _Mapping)


def iterate_chunks(array: Array) -> Iterator[memoryview]:
    """Yield the bytes of `array` in chunks, so that a mapped array is never fully resident."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    for start in range(0, len(data), _WRITE_BYTES):
        yield (chunk := data[start : start + _WRITE_BYTES]).data
        release_pages(chunk)


def write_arrays(file: IO[bytes], item: Any, include_mapped: bool = False) -> Any:
    """Append the arrays in `item` to `file`, and return `item` with an `ArrayLocation` for each.

    Empty arrays are skipped, and by default so are those that are already mapped from a file.
    """

    def write_array(array: Array) -> Array | ArrayLocation:
        if not array.size or (is_mapped(array) and not include_mapped):
            return array
        offset = file.seek(-file.tell() % CACHE_LINE_BYTES, os.SEEK_CUR)
        file.writelines(iterate_chunks(array))
        return ArrayLocation(offset, array.shape, array.dtype.str, array.flags.writeable)

    return map_leaves(write_array, item, np.ndarray)


def map_file(file: IO[bytes]) -> Array:
    """Map `file` as a byte array, which stays valid after the file is closed."""
    file.flush()
    if not (size := os.fstat(file.fileno()).st_size):
        return np.empty(0, np.uint8)
    access = mmap.ACCESS_WRITE if file.writable() else mmap.ACCESS_COPY
    mapping = _Mapping(file.fileno(), size, access=access, **_MAPPING_OPTIONS)
    return np.ndarray(size, np.uint8, mapping)


def map_arrays(buffer: Array, item: Any) -> Any:
    """Return `item` with each `ArrayLocation` replaced by a view of the mapped `buffer`."""

    def map_array(location: ArrayLocation) -> Array:
        array: Array = np.ndarray(location.shape, location.dtype, buffer, location.offset)
        array.flags.writeable = location.writeable
        return array

    return map_leaves(map_array, item, ArrayLocation)


def _iterate_arrays(item: Any) -> Iterator[Array]:
    """Yield the array slices that `item` refers to."""
    if isinstance(item, CsrMatrix | ConstantCsrMatrix):
        entries = slice(item.starts[0], item.starts[-1])
        yield from (part[entries] for part in item[1:] if np.ndim(part))
        yield item.starts
    elif isinstance(item, tuple | list):
        yield from chain.from_iterable(map(_iterate_arrays, item))
    elif isinstance(item, np.ndarray):
        yield item


def _call_madvise(item: Any, advice_name: str, padding_bytes: int) -> None:
    if (advice := getattr(mmap, advice_name, None)) is None:  # Windows has no madvise
        return
    for array in list(_iterate_arrays(item)):
        if array.size and is_mapped(array):
            buffer: Any = get_base_array(array)
            start = array.ctypes.data - buffer.ctypes.data
            stop = start + len(array) * array.strides[0] + padding_bytes
            start = max(0, start - padding_bytes) // mmap.PAGESIZE * mmap.PAGESIZE
            buffer.base.madvise(advice, start, stop - start)


def release_pages(item: Any) -> None:
    """Release the resident pages of the mapped arrays in `item`. Writes persist in the file."""
    _call_madvise(item, "MADV_DONTNEED", _READAHEAD_BYTES)


def _get_temporary_directory() -> str:
    """Prefer /var/tmp, which is meant for large files, to /tmp, which is often in memory."""
    should_use_var_tmp = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if should_use_var_tmp else tempfile.gettempdir()


class DiskStorage(Storage):
    """Blocks in unnamed temporary files, which the system deletes however the process exits."""

    budget: int
    description, is_in_memory = "on disk", False

    def __init__(self, budget: int) -> None:
        self.budget, self.directory = budget, Path(_get_temporary_directory())
        max_dimension = math.isqrt(budget // _BUDGET_BYTES_PER_HESSIAN_ENTRY)
        self.max_factored_dimension = min(MAX_FACTORED_DIMENSION, max_dimension)

    def iterate_blocks(
        self, *lists: Sequence[Any], prefetch: bool = False
    ) -> Iterator[tuple[Any, ...]]:
        for items, next_items in pairwise([*zip(*lists, strict=True), ()]):
            if prefetch:
                _call_madvise(next_items, "MADV_WILLNEED", 0)
            yield items
            release_pages(items)

    @contextlib.contextmanager
    def open_temporary_file(self) -> Iterator[IO[bytes]]:
        try:
            with tempfile.TemporaryFile(dir=self.directory) as file:
                yield file
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or error.filename:
                raise
            message = (
                f"{error.strerror} for the blocks of rows. "
                "Set TMPDIR to a directory with more space."
            )
            raise OSError(error.errno, message, str(self.directory)) from None

    def write_items[Value](self, items: Iterable[Value]) -> list[Value]:
        """Move the arrays of `items` to a file, one at a time, and return the mapped items."""
        with self.open_temporary_file() as file:
            # Unlike a comprehension, `map` frees each item before it requests the next.
            locations = list(map(partial(write_arrays, file), items))
            buffer = map_file(file)
        return [map_arrays(buffer, item) for item in locations]

    def map[Value](self, function: Callable[..., Value], *lists: Sequence[Any]) -> list[Value]:
        return self.write_items(function(*items) for items in self.iterate_blocks(*lists))

    def concatenate_blocks(self, blocks: list[Block], renumbering: Array | int = 0) -> Block:
        """Concatenate `blocks` into one block in memory."""
        builder = BlockBuilder((block for (block,) in self.iterate_blocks(blocks)), renumbering)
        for (block,) in self.iterate_blocks(blocks):
            builder.add_block(block)
        return builder.build_block()

    def iterate_buffers(
        self, blocks: list[Block], order: Order, epoch: int
    ) -> Iterator[tuple[Block, RowIndices]]:
        """Yield shuffle buffers that are regrouped every epoch: SDCA is slow on fixed blocks."""
        slices = [
            (block_index, bounds)
            for block_index, block in enumerate(blocks)
            for bounds in split_range(0, block.size, min(_SLICES_PER_BUFFER, block.size))
        ]
        slice_order = order.generate_block_order(len(slices), epoch)
        groups = (
            [blocks[slices[k][0]].slice_rows(*slices[k][1]) for k in slice_order[start:stop]]
            for start, stop in split_range(0, len(slice_order), len(blocks))
        )
        for buffer_index, (group, next_items) in enumerate(pairwise(chain(groups, [[]]))):
            buffer = self.concatenate_blocks(group)
            _call_madvise(next_items, "MADV_WILLNEED", 0)
            yield buffer, order.generate_indices(buffer.size, epoch, buffer_index)
            start = 0
            for (records,) in self.iterate_blocks([row_slice.records for row_slice in group]):
                records[:] = buffer.records[start : start + len(records)]
                start += len(records)
            del buffer
