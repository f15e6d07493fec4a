"""Validation of `support`: the coordinates that each user-defined term depends on."""

from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.matrix.row_matrix import ConstantCsrMatrix
from reshuffle.runtime.arrays import Array, make_readonly


def _flatten_support(support: Any) -> tuple[Array, Array]:
    """Return the number of coordinates of each term, and their concatenation."""
    if sparse.issparse(support):
        matrix = support.tocsr()
        return np.diff(matrix.indptr), matrix.indices[: matrix.indptr[-1]]
    if isinstance(support, np.ndarray) and support.ndim == 2:
        return np.full(len(support), support.shape[1]), support.ravel()
    try:
        return np.array([len(row) for row in support]), np.array([j for r in support for j in r])
    except TypeError:
        raise TypeError(
            f"support must hold a list of coordinates for each term, not {support!r:.60}."
        ) from None


def read_support(support: Any, term_count: int, dimension: int) -> ConstantCsrMatrix:
    """Return a validated copy of `support`, since kernels do not check its indices."""
    counts, columns = _flatten_support(support)
    if len(counts) != term_count:
        raise ValueError(f"support has {len(counts)} rows, but there are {term_count} terms.")
    if columns.dtype.kind not in "iu" or columns.ndim != 1 or not columns.size:
        raise ValueError(
            "support must hold at least one coordinate, all integers, not an array of "
            f"dtype {columns.dtype} and shape {columns.shape}."
        )
    term_indices = np.repeat(np.arange(term_count, dtype=np.uint64), counts)
    if (invalid_indices := np.flatnonzero((columns < 0) | (columns >= dimension))).size:
        index = invalid_indices[0]
        raise ValueError(
            f"Term {term_indices[index]} has the coordinate {columns[index]}, "
            f"outside 0 to {dimension - 1}, in support."
        )
    columns = columns.astype(np.uint32)
    keys = np.sort(term_indices * np.uint64(dimension) + columns)
    if (duplicates := keys[1:][keys[1:] == keys[:-1]]).size:
        term, column = divmod(int(duplicates[0]), dimension)
        raise ValueError(f"Term {term} has the coordinate {column} twice in support.")
    starts = np.append(0, np.cumsum(counts)).astype(np.uint64)
    return ConstantCsrMatrix(make_readonly(starts), make_readonly(columns), 1.0)
