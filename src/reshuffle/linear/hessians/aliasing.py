"""Find the columns that are linear combinations of the intercept and of earlier columns.

They are the pivots of the null space's echelon form, when columns are taken from last to first.
"""

import numpy as np

from reshuffle.linear.hessians.partitioned_gram import PartitionedGram
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.runtime.arrays import Array, Floats

_MIN_NULL_ENTRY = 1e-6  # of a null vector of norm 1 or more, for columns of norm 1
_CHUNK_SIZE = 2**16  # entries of the null basis that are formed at a time


def _eliminate_rows(rows: Floats, basis: Floats) -> tuple[list[int], Floats]:
    """Return the `rows` that are independent of earlier ones, and the basis that they annihilate.

    Both matrices have a column for each null vector. The pivot is the largest entry of its row.
    """
    indices, pivots, start, reduced = [], [], 0, rows.copy()
    while (is_large := np.abs(reduced[start:]) > _MIN_NULL_ENTRY).any():
        index = start + int(is_large.argmax()) // rows.shape[1]
        row, start = reduced[index], index + 1
        pivot = int(np.abs(row).argmax())
        reduced[start:] -= np.outer(reduced[start:, pivot], row / row[pivot])
        indices.append(index)
        pivots.append(pivot)
    if not indices:
        return indices, basis
    remaining = np.delete(np.arange(rows.shape[1]), pivots)
    ratios = np.linalg.solve(rows[indices][:, pivots], rows[indices][:, remaining])
    return indices, basis[:, remaining] - basis[:, pivots] @ ratios


def _compute_null_rows(factor: SchurFactor, basis: Floats, columns: Array) -> Floats:
    """Return the entries `columns` of the null vectors, for columns of norm 1."""
    levels, others = factor.gram.partition[:2]
    is_level = (levels.start <= columns) & (columns < levels.stop)
    rows, indices = np.empty((len(columns), basis.shape[1])), columns[is_level] - levels.start
    roots = np.sqrt(factor.level_inverses[indices, np.newaxis])
    rows[is_level] = -roots * factor.gram.cross.slice_levels(indices).multiply_values(basis)
    order = others.argsort()
    indices = order[others.searchsorted(columns[~is_level], sorter=order)]
    scales = factor.inverse_scales[indices, np.newaxis]
    rows[~is_level] = basis[indices] / np.where(scales > 0, scales, 1.0)
    return rows


def find_aliased_columns(
    gram: PartitionedGram, is_excluded: Array, last_columns: Array | None = None
) -> Array:
    """Return a mask of the empty and the dependent columns, among those not `is_excluded`.

    As in R's `lm`, the intercept comes first, and then the columns in order; `last_columns` are
    moved to the end. A column is dependent if under about 1e-6 of its centred norm is outside the
    span of the earlier ones.
    """
    factor = SchurFactor(gram, is_excluded)
    is_aliased = factor.find_unused_columns()
    basis, remaining = factor.compute_null_basis(), np.arange(len(is_excluded) - 1)
    if last_columns is not None:
        remaining = np.append(remaining, last_columns)
    while basis.size and len(remaining):
        chunk_size = 1 + _CHUNK_SIZE // basis.shape[1]
        remaining, columns = remaining[:-chunk_size], remaining[-chunk_size:][::-1]
        indices, basis = _eliminate_rows(_compute_null_rows(factor, basis, columns), basis)
        is_aliased[columns[indices]] = True
    return is_aliased & ~is_excluded
