"""The weighted standard deviations of the columns, by the corrected two-pass algorithm.

Chan, Golub and LeVeque (1983), "Algorithms for computing the sample variance".
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.matrix.blocks import ALL_ROWS, Block, get_weight
from reshuffle.matrix.row_matrix import get_entry, get_row_range
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear

_CONSTANT_DEVIATION = 16 * math.ulp(1.0)  # relative to the mean; less is rounding error


@kernel
def _add_deviations(
    centers: Floats, block: Block, _: RowIndices, start: int, stop: int, sums: Floats
) -> float:
    """Sum the stored entries' count, weight, deviation and squared deviation; count the rows."""
    row_count = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        weight = get_weight(block, i)
        if not weight:
            continue
        row_count += 1.0
        begin, end = get_row_range(block.rows, i)
        for position in range(begin, end):
            column, value = get_entry(block.rows, i, position)
            deviation = value - centers[column]
            sums[0, column] += 1.0
            sums[1, column] += weight
            sums[2, column] += weight * deviation
            sums[3, column] += weight * deviation * deviation
    return row_count


def compute_column_scales(problem: Linear, thread_pool: ThreadPool) -> Floats:
    """Return each column's weighted standard deviation, or 1 if the column is constant."""
    storage, size = problem.storage, problem.size
    parts = [(block, ALL_ROWS) for block in problem.blocks]
    row_cost = sum(storage.collect(Block.estimate_cost, problem.blocks)) / size

    def sum_deviations(centers: Floats) -> tuple[float, Floats]:
        task = partial(_add_deviations, centers)
        return storage.accumulate(thread_pool, task, (4, problem.columns), parts, row_cost)

    means = sum_deviations(np.zeros(problem.columns))[1][2] / size
    row_count, (entry_counts, entry_weights, deviations, squares) = sum_deviations(means)
    zero_weights = np.where(entry_counts < row_count, np.maximum(size - entry_weights, 0.0), 0.0)
    mean_errors = (deviations - zero_weights * means) / size
    variances = (squares + zero_weights * means**2) / size - mean_errors**2
    scales = np.sqrt(np.maximum(variances, 0.0))
    return np.where(scales > _CONSTANT_DEVIATION * np.abs(means), scales, 1.0)
