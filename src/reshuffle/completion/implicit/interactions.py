"""The observed pairs by user and by item, and the weights that the objective gives them.

The penalty grows with a row's number of pairs, as in Rendle, Krichene, Zhang and Koren (2022),
"Revisiting the performance of iALS on item recommendation benchmarks".
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle.runtime.arrays import Array, Floats, RowIndices

_MAX_COUNT_RATIO = 1e9  # keeps the weights finite


def check_counts(counts: Floats) -> Floats:
    if not (is_valid := (counts >= 0) & (counts < np.inf)).all():
        row = int(np.argmin(is_valid))
        raise ValueError(
            f"Count {row} (counted from 0) is {counts[row]}: implicit feedback needs finite "
            "counts or ratings of 0 or more."
        )
    return counts


def compute_count_weights(counts: Floats, median_count: float) -> Array:
    """Return float32 weights that are 1 at the median, and do not depend on the counts' unit."""
    ratios = np.minimum(counts, _MAX_COUNT_RATIO * median_count) / median_count
    return np.log2(1 + ratios.astype(np.float32))


def compute_user_weights(relative_sizes: Any) -> Any:
    """Return the multiplier of a user's pairs, from their number over that of the mean user."""
    return relative_sizes**-0.5


def compute_row_penalties(relative_sizes: Any) -> Any:
    """Return the multiplier of alpha for a row, from its number of pairs over the mean row's."""
    return np.sqrt((1 + relative_sizes) / 2)


class SparseRows(NamedTuple):
    """The pairs in CSR format, with a row for each user or for each item."""

    starts: Array
    columns: RowIndices
    weights: Array
    """The multiplier of the confidence, for each pair."""
    penalties: Array
    """The multiplier of alpha, for each row."""


def _compute_relative_sizes(starts: Array) -> Array:
    return (np.diff(starts) * ((len(starts) - 1) / starts[-1])).astype(np.float32)


class Interactions:
    """`matrix` has a count weight for each pair, and a row for each user."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.shape, self.pair_count = matrix.shape, matrix.nnz
        sizes = _compute_relative_sizes(matrix.indptr)
        weights = compute_user_weights(sizes.repeat(np.diff(matrix.indptr))) * matrix.data
        by_user = sparse.csr_array((weights, matrix.indices, matrix.indptr), matrix.shape)
        self.sides = [
            SparseRows(
                side.indptr.astype(np.int64),
                side.indices.astype(np.int32, copy=False).view(np.uint32),
                side.data,
                compute_row_penalties(_compute_relative_sizes(side.indptr)),
            )
            for side in (by_user, by_user.tocsc())
        ]
        """The users' rows, and the items'."""
        self.weight_sum = float(weights.sum(dtype=float))

    def estimate_noise_norm(self) -> float:
        """Return the spectral norm of the sampling noise, if all pairs were equally likely."""
        return float(np.sqrt(self.pair_count / np.array(self.shape)).sum())
