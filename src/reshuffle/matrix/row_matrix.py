"""Row-major matrix formats, and the operations that kernels need from a row.

A format defines the positions of a row's entries and their values. Column indices are unsigned, so
that Numba emits no test for negative indices; nothing here checks bounds.
"""

from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.intrinsics import get_item_bytes, keep_scalar, prefetch
from reshuffle.runtime.jit import generic, inlined, kernel

_CACHE_LINE_BYTES = 64
_MAX_CACHED_COLUMNS = 131_072  # a shorter vector stays in the core's private cache
_PREFETCH_BYTES = 1024  # beyond this offset in a row, the hardware prefetcher takes over
DENSE_ENTRIES_PER_COST = 4  # contiguous entries are processed by vector instructions
# Prefetch distances of `_take_entries` in rows: the entries' address needs the row range.
_TAKE_RANGE_DISTANCE, _TAKE_ENTRY_DISTANCE = 24, 12


@inlined
def _prefetch_range(array: Array, start: Any, stop: Any) -> None:
    first = np.int64(start)
    last = min(np.int64(stop) - 1, first + _PREFETCH_BYTES // get_item_bytes(array))
    while first < last:
        prefetch(array, keep_scalar(first))
        first += _CACHE_LINE_BYTES // get_item_bytes(array)
    prefetch(array, last)


@kernel
def _take_entries(starts: Array, row_indices: RowIndices, source: Array, target: Array) -> None:
    target_position, last = np.uint64(0), len(row_indices) - 1
    for k in range(len(row_indices)):
        prefetch(starts, row_indices[min(k + _TAKE_RANGE_DISTANCE, last)])
        upcoming_row = np.uint64(row_indices[min(k + _TAKE_ENTRY_DISTANCE, last)])
        prefetch(source, starts[upcoming_row])
        prefetch(source, starts[upcoming_row + np.uint64(1)])
        i = np.uint64(row_indices[k])
        for position in range(np.uint64(starts[i]), np.uint64(starts[i + np.uint64(1)])):
            target[target_position] = source[position]
            target_position += np.uint64(1)


class DenseMatrix(NamedTuple):
    """A C-contiguous matrix."""

    values: Array

    def get_row_range(self, i: Any) -> tuple[Any, Any]:
        return np.uint64(0), np.uint64(self.values.shape[1])

    def get_entry(self, i: Any, k: Any) -> tuple[Any, Any]:
        return k, np.float64(self.values[i, k])

    def prefetch_row_range(self, i: Any) -> None:
        """Do nothing: a dense row's address is computed from its index."""

    def prefetch_entries(self, i: Any) -> None:
        column_count = self.values.shape[1]
        _prefetch_range(self.values, np.int64(i) * column_count, (np.int64(i) + 1) * column_count)

    def prefetch_columns(self, i: Any, vector: Floats) -> None:
        """Do nothing: a dense row reads `vector` sequentially."""

    def slice_rows(self, start: int, stop: int) -> DenseMatrix:
        return DenseMatrix(self.values[start:stop])

    def take_rows(self, row_indices: RowIndices) -> DenseMatrix:
        """Return a copy of the rows `row_indices`."""
        return DenseMatrix(self.values.take(row_indices, axis=0))

    def extract_rows(self, column_count: int, selection: RowIndices | slice = slice(None)) -> Any:
        """Return the rows `selection` as a float64 NumPy or SciPy array."""
        return self.values[selection].astype(np.float64, copy=False)

    def get_row_values(self, i: int) -> Array:
        return self.values[i]

    def count_bytes(self) -> int:
        return self.values.nbytes

    def estimate_cost(self) -> float:
        """Return the cost of one pass over the entries, in sparse matrix entries."""
        return self.values.size / DENSE_ENTRIES_PER_COST


class _CsrBase:
    """The base of the CSR formats. `starts` and `columns` are SciPy's `indptr` and `indices`.

    A row slice shares the entries of its source, so `starts[0]` need not be 0.
    """

    entry_fields: tuple[str, ...]
    """The fields that have one element for each entry."""

    def get_row_range(self: Any, i: Any) -> tuple[Any, Any]:
        return np.uint64(self.starts[i]), np.uint64(self.starts[i + np.uint64(1)])

    def prefetch_row_range(self: Any, i: Any) -> None:
        prefetch(self.starts, i)

    def prefetch_columns(self: Any, i: Any, vector: Floats) -> None:
        if len(vector) > _MAX_CACHED_COLUMNS:
            start, stop = get_row_range(self, i)
            for k in range(start, stop):
                prefetch(vector, self.columns[keep_scalar(k)])

    def slice_rows(self: Any, start: int, stop: int) -> Any:
        return self._replace(starts=self.starts[start : stop + 1])

    def take_rows(self: Any, row_indices: RowIndices) -> Any:
        starts = np.zeros(len(row_indices) + 1, self.starts.dtype)
        np.cumsum(np.diff(self.starts).take(row_indices), out=starts[1:], dtype=starts.dtype)
        arrays = {"starts": starts}
        for name in self.entry_fields:
            source = getattr(self, name)
            arrays[name] = np.empty(starts[-1], source.dtype)
            _take_entries(self.starts, row_indices, source, arrays[name])
        return self._replace(**arrays)

    def extract_rows(
        self: Any, column_count: int, selection: RowIndices | slice = slice(None)
    ) -> Any:
        source_starts = self.starts[:-1][selection].astype(np.int64)
        entry_counts = self.starts[1:][selection].astype(np.int64) - source_starts
        starts = np.append(0, entry_counts.cumsum())
        positions = np.repeat(source_starts - starts[:-1], entry_counts) + np.arange(starts[-1])
        values = np.full(starts[-1], self.get_values(positions), np.float64)
        columns = self.columns[positions].astype(np.int64)
        return sparse.csr_array((values, columns, starts), (len(entry_counts), column_count))

    def get_row_values(self: Any, i: int) -> Any:
        return self.get_values(slice(*self.starts[i : i + 2]))

    def count_entries(self: Any) -> int:
        return int(self.starts[-1] - self.starts[0])

    def count_bytes(self: Any) -> int:
        entry_bytes = sum(getattr(self, name).itemsize for name in self.entry_fields)
        return self.starts.nbytes + entry_bytes * self.count_entries()

    def estimate_cost(self: Any) -> float:
        return float(self.starts[-1] - self.starts[0])


class CsrMatrix(_CsrBase, namedtuple("CsrMatrix", "starts columns values")):
    """Compressed sparse rows."""

    entry_fields = "columns", "values"

    def get_values(self, positions: Array | slice) -> Array:
        return self.values[positions]

    def replace_entries(self, starts: Array, columns: Array, values: Array) -> CsrMatrix:
        return CsrMatrix(starts, columns, values)

    def get_entry(self, i: Any, k: Any) -> tuple[Any, Any]:
        return self.columns[k], np.float64(self.values[k])

    def prefetch_entries(self, i: Any) -> None:
        start, stop = get_row_range(self, i)
        _prefetch_range(self.columns, start, stop)
        _prefetch_range(self.values, start, stop)


class ConstantCsrMatrix(_CsrBase, namedtuple("ConstantCsrMatrix", "starts columns value")):
    """Compressed sparse rows that store one value throughout, as one-hot columns do.

    Not reading the values saves two thirds of the memory traffic.
    """

    entry_fields = ("columns",)

    def get_values(self, positions: Array | slice) -> float:
        """Return the constant value, which broadcasts to `positions`."""
        return self.value

    def replace_entries(self, starts: Array, columns: Array, values: Array) -> ConstantCsrMatrix:
        """Return other entries with the same constant value. `values` is ignored."""
        return ConstantCsrMatrix(starts, columns, self.value)

    def get_entry(self, i: Any, k: Any) -> tuple[Any, Any]:
        return self.columns[k], self.value

    def prefetch_entries(self, i: Any) -> None:
        start, stop = get_row_range(self, i)
        _prefetch_range(self.columns, start, stop)


RowMatrix = DenseMatrix | CsrMatrix | ConstantCsrMatrix


@generic
def get_row_range(rows: RowMatrix, i: Any) -> tuple[Any, Any]:
    """Return the range of the positions that `get_entry` accepts for row `i`."""
    return rows.get_row_range(i)


@generic
def get_entry(rows: RowMatrix, i: Any, k: Any) -> tuple[Any, Any]:
    """Return the column index and the value at position `k` of row `i`."""
    return rows.get_entry(i, k)


@generic
def prefetch_row_range(rows: RowMatrix, i: Any) -> None:
    rows.prefetch_row_range(i)


@generic
def prefetch_entries(rows: RowMatrix, i: Any) -> None:
    rows.prefetch_entries(i)


@generic
def prefetch_columns(rows: RowMatrix, i: Any, vector: Floats) -> None:
    """Prefetch the entries of `vector` at the column indices of row `i`."""
    rows.prefetch_columns(i, vector)


@inlined
def dot_row(rows: RowMatrix, i: Any, vector: Floats) -> float:
    dot_product = 0.0
    start, stop = get_row_range(rows, i)
    for k in range(start, stop):
        column, value = get_entry(rows, i, k)
        dot_product += value * vector[column]
    return dot_product


@inlined
def add_row(rows: RowMatrix, i: Any, factor: float, vector: Floats) -> None:
    start, stop = get_row_range(rows, i)
    for k in range(start, stop):
        column, value = get_entry(rows, i, k)
        vector[column] += factor * value
