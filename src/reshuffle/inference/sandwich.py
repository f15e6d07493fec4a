"""Robust and clustered covariance matrices H^-1 M H^-1, in a subset of the columns.

Each block's `records` holds the cluster codes of its rows, if they have any.

White (1980), "A heteroskedasticity-consistent covariance matrix estimator and a direct test for
heteroskedasticity". Liang and Zeger (1986), "Longitudinal data analysis using generalized linear
models".
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.inference.curvatures import GramBuilder
from reshuffle.inference.gram_algebra import multiply_gram
from reshuffle.linear.hessians.column_partition import iterate_block_results
from reshuffle.linear.hessians.partitioned_gram import PartitionedGram
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.matrix.blocks import Block, get_upcoming_row, get_weight
from reshuffle.matrix.row_matrix import get_entry, get_row_range, prefetch_columns
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import split_range

_CHUNK_SIZE = 2**18  # entries of H^-1 that are dense at a time
_MAX_SCORE_BYTES = 2**29  # for one range of clusters, unless the memory budget is smaller
_SPARSE_SCORE_BYTES = 48  # for each entry, in the copies that a sum of CSR arrays needs


def iterate_inverse_columns(factor: SchurFactor, columns: Array) -> Iterator[tuple[slice, Floats]]:
    """Yield consecutive ranges of `columns`, each with those columns of H^-1."""
    width = len(factor.level_inverses) + len(factor.inverse_scales)
    chunk_count = min(len(columns), 1 + width * len(columns) // _CHUNK_SIZE)
    for start, stop in split_range(0, len(columns), chunk_count):
        units = np.zeros((width, stop - start))
        units[columns[start:stop], np.arange(stop - start)] = 1.0
        yield slice(start, stop), factor.solve(units)


def compute_robust_covariance(factor: SchurFactor, meat: PartitionedGram, columns: Array) -> Floats:
    covariance = np.empty((len(columns), len(columns)))
    for chunk, inverse in iterate_inverse_columns(factor, columns):
        covariance[:, chunk] = factor.solve(multiply_gram(meat, inverse))[columns]
    return covariance


@kernel
def _add_scores(
    positions: Array,
    first_code: int,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    scores: Floats,
) -> None:
    """Add each row's gradient to its cluster's row of `scores`, if that is in the range."""
    for k in range(start, stop):
        i, upcoming_row = np.uint64(k), get_upcoming_row(block, row_indices, k)
        prefetch_columns(block.rows, upcoming_row, positions)
        prefetch(scores, (np.int64(block.records[upcoming_row, 0]) - first_code) * scores.shape[1])
        index, weight = np.int64(block.records[i, 0]) - first_code, get_weight(block, i)
        if weight and 0 <= index < len(scores):
            sums, factor = scores[index], weight * block.duals[i]
            begin, end = get_row_range(block.rows, i)
            for entry in range(begin, end):
                column, value = get_entry(block.rows, i, entry)
                sums[positions[column]] += factor * value
            sums[positions[-1]] += factor


@kernel
def _list_level_scores(
    first_level: int, level_count: int, block: Block, levels: Array, values: Floats
) -> None:
    """Store each row's level and the gradient in it, or leave zeros if it has none."""
    for i in range(np.uint64(len(levels))):
        begin, end = get_row_range(block.rows, i)
        for entry in range(begin, end if get_weight(block, i) else begin):
            column, value = get_entry(block.rows, i, entry)
            if 0 <= np.int64(column) - first_level < level_count:
                levels[i] = np.int64(column) - first_level
                values[i] = get_weight(block, i) * block.duals[i] * value


def _compute_level_scores(levels: slice, codes: range, block: Block) -> Any:
    shape = len(codes), levels.stop - levels.start
    indices, values = np.zeros(block.size, np.int32), np.zeros(block.size)
    _list_level_scores(levels.start, shape[1], block, indices, values)
    rows = block.records[:, 0].astype(np.int32) - codes.start
    is_kept = (rows >= 0) & (rows < len(codes))
    return sparse.csr_array((values[is_kept], (rows[is_kept], indices[is_kept])), shape)


def compute_clustered_covariance(
    builder: GramBuilder, factor: SchurFactor, columns: Array, code_count: int, levels: slice | None
) -> Floats:
    """Sum over the clusters the outer products of H^-1 times their gradients.

    The gradients are 0 outside `columns` and `levels`, in which they are stored sparsely. A range
    of clusters takes one pass, or two with `levels`.
    """
    objective = builder.objective
    positions = np.full(objective.width, len(columns), np.uint32)  # the last sum is discarded
    positions[columns] = np.arange(len(columns))
    required_bytes = 8 * (objective.thread_pool.size + 2) * code_count * (len(columns) + 1)
    required_bytes += _SPARSE_SCORE_BYTES * objective.problem.size if levels else 0
    range_count = 1 + required_bytes // min(builder.budget // 4, _MAX_SCORE_BYTES)
    covariance = np.zeros((len(columns), len(columns)))
    for start, stop in split_range(0, code_count, min(range_count, code_count)):
        shape = stop - start, len(columns) + 1
        task = partial(_add_scores, positions, start)
        scores = objective.accumulate(task, shape, objective.all_rows)[1][:, :-1]
        if levels:
            task = partial(_compute_level_scores, levels, range(start, stop))
            level_scores: Any = sum(
                iterate_block_results(objective.storage, task, objective.blocks)
            )
        influences = np.empty(scores.shape)
        for chunk, inverse in iterate_inverse_columns(factor, columns):
            influences[:, chunk] = scores @ inverse[columns]
            if levels:
                influences[:, chunk] += level_scores @ inverse[levels]
        covariance += influences.T @ influences
    return covariance
