"""Validate a user's matrices and points, copying a matrix only if kernels cannot read it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.matrix.row_matrix import (
    ConstantCsrMatrix,
    CsrMatrix,
    DenseMatrix,
    RowMatrix,
    get_entry,
    get_row_range,
)
from reshuffle.orders import MAX_TERMS
from reshuffle.runtime.arrays import Array, Floats, make_contiguous, make_readonly
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool, split_range

MAX_MAGNITUDE = 1e50
"""The gap squares products of two inputs, and that must not overflow."""

_PANEL_ENTRIES, _MIN_PANEL_ROWS = 2**16, 64
# The bit flags that `_inspect_rows` returns.
_OUT_OF_RANGE, _UNSORTED, _NONCONSTANT = 1, 2, 4


def convert_to_floats(values: Any, name: str) -> Array:
    """Return `values`, the parameter `name`, as a float32 or float64 array."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries: fill them in or drop their rows.")
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} has dtype {array.dtype}: convert it to numbers, such as seconds.")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    try:
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def check_finite(values: Array, name: str, row: int | None = None) -> None:
    """Raise for the first NaN or excessive value. The message names `row`, or else its index."""
    if (
        values.size
        and not -MAX_MAGNITUDE <= float(values.min()) <= float(values.max()) <= MAX_MAGNITUDE
    ):
        position = int(np.argmin(np.abs(values, dtype=np.float64) <= MAX_MAGNITUDE))
        value = values[position]
        description = f"{value:g}, beyond the limit of {MAX_MAGNITUDE:g},"
        description = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else description
        row = position if row is None else row
        raise ValueError(f"{name} contains {description} in row {row}.")


def read_point(x: Any, dimension: int, padded_length: int) -> Floats:
    """Return a validated float64 copy of the point `x`, padded with zeros to `padded_length`.

    Kernels expect every point to end with its intercepts. If `padded_length` equals `dimension`,
    `x` includes them; otherwise the padding is the intercepts of a problem that fits none.
    """
    point = convert_to_floats(x, "x")
    if point.shape != (dimension,):
        suffix = ", the last being the intercept" if padded_length == dimension else ""
        raise ValueError(f"x must have {dimension} entries{suffix}, not shape {point.shape}.")
    check_finite(point, "x")
    padded_point = np.zeros(padded_length)
    padded_point[:dimension] = point
    return padded_point


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, not shape {shape}.")
    row_count, column_count = shape
    if not row_count or not column_count:
        raise ValueError(f"X has no {'columns' if row_count else 'rows'}: its shape is {shape}.")
    if row_count > MAX_TERMS:
        raise ValueError(f"X has {row_count:,} rows; the limit is {MAX_TERMS:,}.")


def check_row_norms(rows: Any, squared_norms: Floats) -> None:
    """Raise for the first NaN or excessive value, searching only the rows whose norm allows one."""
    if not squared_norms.max() <= MAX_MAGNITUDE**2:
        for i in map(int, np.flatnonzero(~(squared_norms <= MAX_MAGNITUDE**2))):
            check_finite(rows.get_row_values(i), "X", i)


def read_matrix(X: Any, thread_pool: ThreadPool) -> tuple[RowMatrix, int, Floats]:
    """Validate `X`, and return its rows, its number of columns and each row's squared norm."""
    if not sparse.issparse(X):
        X = convert_to_floats(X, "X")
    check_matrix_shape(X.shape)
    row_count, column_count = X.shape
    rows = _convert_to_csr(X) if sparse.issparse(X) else _convert_to_row_major(X, thread_pool)
    squared_norms = np.empty(row_count)
    flags = 0
    for range_flags in thread_pool.parallel_for(
        lambda _, start, stop: _inspect_rows(rows, column_count, start, stop, squared_norms),
        row_count,
        rows.estimate_cost(),
    ):
        flags |= range_flags
    if flags & _OUT_OF_RANGE:
        raise ValueError(f"X is corrupt: it has a column index outside 0 to {column_count - 1}.")
    check_row_norms(rows, squared_norms)
    if isinstance(rows, DenseMatrix):
        return rows, column_count, squared_norms
    if flags & _UNSORTED and _has_duplicate_entries(rows, column_count, thread_pool):
        # SciPy sums duplicate entries, and a row's norm must be that of the sums.
        merged = sparse.csr_array(X, dtype=rows.values.dtype, copy=True)
        merged.sum_duplicates()
        return read_matrix(merged, thread_pool)
    return _compress_constant_values(rows, flags), column_count, squared_norms


def _compress_constant_values(rows: DenseMatrix | CsrMatrix, flags: int) -> RowMatrix:
    if isinstance(rows, CsrMatrix) and rows.count_entries() and not flags & _NONCONSTANT:
        return ConstantCsrMatrix(rows.starts, rows.columns, float(rows.values[0]))
    return rows


def wrap_checked_matrix(X: Any) -> tuple[RowMatrix, Floats]:
    """Return the rows and squared norms of a small `X` that a file reader has validated."""
    if sparse.issparse(X):
        rows: DenseMatrix | CsrMatrix = CsrMatrix(
            _view_unsigned(X.indptr), _view_unsigned(X.indices), make_readonly(X.data)
        )
    else:
        rows = DenseMatrix(make_readonly(X))
    row_count, column_count = X.shape
    squared_norms = np.empty(row_count)
    flags = _inspect_rows(rows, column_count, 0, row_count, squared_norms)
    return _compress_constant_values(rows, flags), squared_norms


def _split_into_panels(X: Array, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Split a range of the rows of `X` into ranges that stay in the cache."""
    panel_rows = max(_MIN_PANEL_ROWS, _PANEL_ENTRIES // X.shape[1])
    return split_range(start, stop, 1 + (stop - start) // panel_rows)


def _convert_to_row_major(X: Array, thread_pool: ThreadPool) -> DenseMatrix:
    if X.flags.c_contiguous and X.flags.aligned:
        return DenseMatrix(make_readonly(X))
    values = np.empty(X.shape, X.dtype)

    def copy_rows(_: int, start: int, stop: int) -> None:
        for first, last in _split_into_panels(X, start, stop):
            values[first:last] = X[first:last]

    thread_pool.parallel_for(copy_rows, len(X), X.size)
    return DenseMatrix(make_readonly(values))


@kernel
def _sum_squares(values: Array) -> float:
    square_sum = 0.0
    for k in range(np.uint64(len(values))):
        square_sum += np.float64(values[k]) * values[k]
    return square_sum


def iterate_checked_panels(X: Array, start: int, stop: int) -> Iterator[tuple[slice, DenseMatrix]]:
    """Yield ranges of rows of a float array of any layout, validated and still in the cache."""
    for first, last in _split_into_panels(X, start, stop):
        values = make_readonly(make_contiguous(X[first:last]))
        if not _sum_squares(values.ravel()) <= MAX_MAGNITUDE**2:
            for i, row in enumerate(values, first):
                check_finite(row, "X", i)
        yield slice(first, last), DenseMatrix(values)


def _convert_to_csr(X: Any) -> CsrMatrix:
    if X.format == "csc":
        # SciPy's conversion trusts the indices, and would crash on invalid ones.
        transpose = _read_compressed_arrays(X, X.shape[1])
        if transpose.columns[: transpose.starts[-1]].max(initial=0) >= X.shape[0]:
            raise ValueError(f"X is corrupt: it has a row index outside 0 to {X.shape[0] - 1}.")
    return _read_compressed_arrays(X.tocsr(), X.shape[0])


def _read_compressed_arrays(X: Any, major_count: int) -> CsrMatrix:
    """Validate the arrays of a CSR or CSC `X` with `major_count` rows or columns."""
    starts = X.indptr
    if starts.dtype.kind not in "iu" or X.indices.dtype.kind not in "iu":
        raise ValueError("X is corrupt: its indptr and indices must be integers.")
    if (
        starts.shape != (major_count + 1,)
        or starts[0] != 0
        or starts[-1] > min(len(X.indices), len(X.data))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("X is corrupt: its indptr must increase from 0 to the number of entries.")
    values = make_contiguous(convert_to_floats(X.data, "X"))
    return CsrMatrix(_view_unsigned(starts), _view_unsigned(X.indices), make_readonly(values))


def _view_unsigned(indices: Array) -> Array:
    """View `indices` as unsigned. A negative index becomes huge, and fails the range check."""
    signed = make_contiguous(indices, np.int32 if indices.dtype == np.int32 else np.int64)
    return make_readonly(signed.view(f"u{signed.itemsize}"))


@kernel
def _inspect_rows(
    rows: DenseMatrix | CsrMatrix, column_count: int, start: int, stop: int, squared_norms: Floats
) -> Any:
    """Fill `squared_norms` for the rows from `start` to `stop`, and return their flags."""
    max_column, is_unsorted, is_nonconstant = np.uint64(0), False, False
    first_value = rows.values.flat[0] if rows.values.size else 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        squared_norm = 0.0
        begin, end = get_row_range(rows, i)
        for k in range(begin, end):
            value = get_entry(rows, i, k)[1]
            squared_norm += value * value
            is_nonconstant |= value != first_value
        squared_norms[i] = squared_norm
        if rows.values.ndim == 1:
            previous_column: Any = -1
            for k in range(begin, end):
                column = get_entry(rows, i, k)[0]
                max_column = max(max_column, np.uint64(column))
                is_unsorted |= previous_column >= np.int64(column)
                previous_column = np.int64(column)
    is_out_of_range = max_column >= np.uint64(column_count)
    return _OUT_OF_RANGE * is_out_of_range + _UNSORTED * is_unsorted + _NONCONSTANT * is_nonconstant


@kernel
def _has_duplicate_column(rows: CsrMatrix, start: int, stop: int, last_row: Array) -> bool:
    """`last_row` is scratch space: for each column, 1 + the last row that had an entry in it."""
    has_duplicate = False
    for i in range(np.uint64(start), np.uint64(stop)):
        row_marker = np.uint32(i + np.uint64(1))
        begin, end = get_row_range(rows, i)
        for k in range(begin, end):
            has_duplicate |= last_row[rows.columns[k]] == row_marker
            last_row[rows.columns[k]] = row_marker
    return has_duplicate


def _has_duplicate_entries(rows: CsrMatrix, column_count: int, thread_pool: ThreadPool) -> bool:
    thread_count = thread_pool.choose_thread_count(rows.estimate_cost(), overhead=column_count)
    last_rows = np.zeros((thread_count, column_count), np.uint32)

    def search_rows(thread_index: int, start: int, stop: int) -> bool:
        return _has_duplicate_column(rows, start, stop, last_rows[thread_index])

    return any(
        thread_pool.parallel_for(
            search_rows, len(rows.starts) - 1, rows.estimate_cost(), thread_count
        )
    )
