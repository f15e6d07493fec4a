"""Products of rows, and of their transpose, with a table that has one column for each output.

Sparse rows use kernels whose SIMD lanes are the outputs. Dense rows mostly use BLAS.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from reshuffle.matrix.row_matrix import DenseMatrix, RowMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats, RowIndices, make_readonly
from reshuffle.runtime.intrinsics import TILE_SIZE, allocate_tile, prefetch
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.simd import LANE_COUNT, load_lanes, store_lanes
from reshuffle.runtime.thread_pool import split_range

_PANEL_BYTES = 2**19  # a dense panel stays cached from its product to the transposed one
_MIN_PANEL_ROWS = 64  # amortises the Python overhead of a panel
_MAX_CACHED_TABLE_SIZE = 100_000  # a smaller table stays cached, so prefetching it gains nothing
_MAX_PREFETCHED_OUTPUTS = 64  # beyond these, the hardware prefetcher takes over
_CACHE_LINE_FLOATS = 8
_MAX_KERNEL_WIDTH = 32  # of a table; BLAS is as fast on a wider one
_STREAM_COUNT = 16  # dense rows that the hardware prefetcher can follow at once
ALL_COLUMNS: Array = np.empty(0, np.int32)
"""The `column_map` that is the identity."""


@inlined
def prefetch_table_rows(rows: RowMatrix, i: Any, table: Floats) -> None:
    """Prefetch the rows of a large `table` at the column indices of row `i`."""
    if table.size > _MAX_CACHED_TABLE_SIZE:
        start, stop = get_row_range(rows, i)
        for k in range(start, stop):
            first = np.int64(get_entry(rows, i, k)[0]) * table.shape[1]
            end = first + min(table.shape[1], _MAX_PREFETCHED_OUTPUTS)
            for position in range(first, end + (_CACHE_LINE_FLOATS - 1), _CACHE_LINE_FLOATS):
                prefetch(table, position)


@kernel
def _multiply_rows(
    rows: RowMatrix, row_indices: RowIndices, table: Floats, products: Floats
) -> None:
    width = table.shape[1]
    vector_width = width - width % LANE_COUNT
    for t in range(len(row_indices)):
        prefetch_table_rows(rows, row_indices[min(t + 1, len(row_indices) - 1)], table)
        start, stop = get_row_range(rows, row_indices[t])
        for output in range(0, vector_width, LANE_COUNT):
            sums = load_lanes(products, t * width + output)
            for k in range(start, stop):
                column, value = get_entry(rows, row_indices[t], k)
                sums = sums + load_lanes(table, np.int64(column) * width + output) * value
            store_lanes(products, t * width + output, sums)
        for output in range(vector_width, width):
            product = 0.0
            for k in range(start, stop):
                column, value = get_entry(rows, row_indices[t], k)
                product += value * table[column, output]
            products[t, output] = product


@inlined
def _add_scaled_factors(factors: Floats, t: int, value: float, table: Floats, index: Any) -> None:
    width = table.shape[1]
    vector_width = width - width % LANE_COUNT
    for output in range(0, vector_width, LANE_COUNT):
        terms, position = load_lanes(factors, t * width + output) * value, index * width + output
        store_lanes(table, position, load_lanes(table, position) + terms)
    for output in range(np.uint64(vector_width), np.uint64(width)):
        table[np.uint64(index), output] += value * factors[t, output]


@kernel
def _add_transposed(
    rows: RowMatrix, row_indices: RowIndices, factors: Floats, table: Floats
) -> None:
    for t in range(len(row_indices)):
        prefetch_table_rows(rows, row_indices[min(t + 1, len(row_indices) - 1)], table)
        start, stop = get_row_range(rows, row_indices[t])
        for k in range(start, stop):
            column, value = get_entry(rows, row_indices[t], k)
            _add_scaled_factors(factors, t, value, table, np.int64(column))


@kernel
def _add_mapped_columns(
    rows: RowMatrix, row_indices: RowIndices, column_map: Array, factors: Floats, table: Floats
) -> None:
    """Collect a tile of the mapped entries without a branch, which could not be predicted."""
    indices, values, positions = allocate_tile(), allocate_tile(), allocate_tile()
    count = 0
    for t in range(len(row_indices)):
        start, stop = get_row_range(rows, row_indices[t])
        for k in range(start, stop):
            column, values[count] = get_entry(rows, row_indices[t], k)
            indices[count], positions[count] = column_map[column], t
            count += column_map[column] >= 0
            if count == TILE_SIZE:
                for e in range(TILE_SIZE):
                    _add_scaled_factors(
                        factors, int(positions[e]), values[e], table, int(indices[e])
                    )
                count = 0
    for e in range(count):
        _add_scaled_factors(factors, int(positions[e]), values[e], table, int(indices[e]))


@kernel
def _add_dense_transposed(values: Floats, factors: Floats, table: Floats) -> None:
    """Keep four columns' sums in registers. BLAS would spend most of its time packing `values`."""
    width, last = table.shape[1], values.shape[1] - 1
    for first_row in range(0, len(values), _STREAM_COUNT):
        for column in range(0, last + 1, 4):
            # At the edge the last column repeats, and each copy stores the same sum.
            c0, c1 = np.uint64(column), np.uint64(min(column + 1, last))
            c2, c3 = np.uint64(min(column + 2, last)), np.uint64(min(column + 3, last))
            for output in range(0, width, LANE_COUNT):
                i0, i1 = np.int64(c0) * width + output, np.int64(c1) * width + output
                i2, i3 = np.int64(c2) * width + output, np.int64(c3) * width + output
                s0, s1 = load_lanes(table, i0), load_lanes(table, i1)
                s2, s3 = load_lanes(table, i2), load_lanes(table, i3)
                for t in range(first_row, min(first_row + _STREAM_COUNT, len(values))):
                    lanes, row = load_lanes(factors, t * width + output), values[np.uint64(t)]
                    s0, s1 = s0 + lanes * row[c0], s1 + lanes * row[c1]
                    s2, s3 = s2 + lanes * row[c2], s3 + lanes * row[c3]
                store_lanes(table, i0, s0)
                store_lanes(table, i1, s1)
                store_lanes(table, i2, s2)
                store_lanes(table, i3, s3)


class Panel(ABC):
    """The rows `row_indices[start:stop]` of a matrix."""

    def __init__(self, row_indices: RowIndices, start: int, stop: int) -> None:
        self.sample_slice = slice(start, stop)
        """Indexes the arrays that are aligned with `row_indices`."""
        self.row_selection: RowIndices | slice = (
            row_indices[self.sample_slice] if len(row_indices) else self.sample_slice
        )
        """Indexes the arrays that are aligned with the matrix."""

    @abstractmethod
    def multiply(self, table: Floats) -> Floats:
        """Return `rows @ table`."""

    @abstractmethod
    def add_transposed(
        self, factors: Floats, table: Floats, column_map: Array = ALL_COLUMNS
    ) -> None:
        """Add `rows.T @ factors` to `table`.

        For sparse rows only, `column_map` may give each column's row of `table`, or -1 to omit it.
        """


class _DensePanel(Panel):
    def __init__(
        self, rows: DenseMatrix, row_indices: RowIndices, start: int, stop: int, dtype: DTypeLike
    ) -> None:
        super().__init__(row_indices, start, stop)
        self.values = rows.values[self.row_selection].astype(dtype, copy=False)

    def multiply(self, table: Floats) -> Floats:
        return self.values @ table

    def add_transposed(
        self, factors: Floats, table: Floats, column_map: Array = ALL_COLUMNS
    ) -> None:
        width = table.shape[1]
        if width % LANE_COUNT or width > _MAX_KERNEL_WIDTH or factors.dtype != table.dtype:
            table += self.values.T @ factors
        else:
            _add_dense_transposed(make_readonly(self.values), factors, table)


class _SparsePanel(Panel):
    def __init__(self, rows: RowMatrix, row_indices: RowIndices, start: int, stop: int) -> None:
        super().__init__(row_indices, start, stop)
        self.rows = rows
        self.row_indices = (
            row_indices[self.sample_slice]
            if len(row_indices)
            else np.arange(start, stop, dtype=np.uint32)
        )

    def multiply(self, table: Floats) -> Floats:
        products = np.zeros((len(self.row_indices), table.shape[1]))
        _multiply_rows(self.rows, self.row_indices, make_readonly(table), products)
        return products

    def add_transposed(
        self, factors: Floats, table: Floats, column_map: Array = ALL_COLUMNS
    ) -> None:
        if column_map.size:
            _add_mapped_columns(self.rows, self.row_indices, column_map, factors, table)
        else:
            _add_transposed(self.rows, self.row_indices, factors, table)


def create_panel(
    rows: RowMatrix, row_indices: RowIndices, start: int, stop: int, dtype: DTypeLike = float
) -> Panel:
    """`dtype` is the precision of the products. Sparse rows support only float64."""
    if isinstance(rows, DenseMatrix):
        return _DensePanel(rows, row_indices, start, stop, dtype)
    return _SparsePanel(rows, row_indices, start, stop)


def iterate_panels(
    rows: RowMatrix,
    row_indices: RowIndices,
    start: int,
    stop: int,
    output_count: int,
    dtype: DTypeLike = float,
) -> Iterator[Panel]:
    """Split the rows `row_indices[start:stop]` into panels that fit in the cache."""
    dense_column_count = rows.values.shape[1] if isinstance(rows, DenseMatrix) else 0
    row_bytes = np.dtype(dtype).itemsize * (output_count + dense_column_count)
    max_row_count = max(_MIN_PANEL_ROWS, _PANEL_BYTES // row_bytes)
    for panel_start, panel_stop in split_range(start, stop, -(-(stop - start) // max_row_count)):
        yield create_panel(rows, row_indices, panel_start, panel_stop, dtype)
