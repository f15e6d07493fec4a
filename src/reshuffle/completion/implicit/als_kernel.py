"""One step on each row's weighted least-squares problem, with the other side's factors fixed."""

import numpy as np

from reshuffle.completion.implicit.interactions import SparseRows
from reshuffle.runtime.arrays import Array
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.simd import CACHE_LINE_FLOATS, Width, load_vector, store_vector, sum_vector

_RELAXATION = 1.3  # of the exact line search, as in successive over-relaxation
# The mean square of a factor over a row's pairs, over that of all rows: popular rows are longer.
_POPULARITY_RATIO = 2.0
_PREFETCH_DISTANCE = 8
_MIN_CURVATURE = 1e-30


@kernel
def update_rows(
    table: Array,
    start: int,
    stop: int,
    pairs: SparseRows,
    other: Array,
    diagonal: Array,
    off_diagonal: Array,
    alpha: np.float32,
    confidence: np.float32,
    buffer: Array,
    width: Width,
) -> tuple[float, float]:
    """Take a Jacobi-preconditioned gradient step on the rows from `start` to `stop` of `table`.

    The Gram matrix of `other` is `diagonal` (one row) plus `off_diagonal`, which has no rows if it
    is 0. Add each column's squares times the row penalties to `buffer[0]`; `buffer[1]` is scratch.
    Return the sum of the rows' objectives before the steps, and its decrease.
    """
    starts, columns, weights, penalties = pairs
    gram_diagonal, one = load_vector(diagonal, 0, width), np.float32(1)
    objective_sum, decrease_sum, last_pair = 0.0, 0.0, np.uint64(len(columns) - 1)
    for row in range(start, stop):
        first, last = np.uint64(starts[row]), np.uint64(starts[row + 1])
        x, penalty = load_vector(table, row, width), alpha * penalties[row]
        gradient = x * (gram_diagonal + penalty)
        for k in range(len(off_diagonal)):
            gradient = gradient + load_vector(off_diagonal, k, width) * table[row, k]
        objective, weight_sum = np.float64(sum_vector(x * gradient)), np.float32(0)
        for t in range(first, last):
            ahead = columns[min(t + np.uint64(_PREFETCH_DISTANCE), last_pair)]
            for line in range(len(width)):
                prefetch(other, (np.int64(ahead) * len(width) + line) * CACHE_LINE_FLOATS)
            y, weight = load_vector(other, columns[t], width), confidence * weights[t]
            # The Gram matrix has already counted this pair, with weight 1 and target 0.
            error = one - sum_vector(x * y)
            derivative = one + weight * error
            gradient = gradient - y * derivative
            objective += (derivative + one) * error - one
            weight_sum += weight
        pair_ratio = one + np.float32(_POPULARITY_RATIO / len(other)) * weight_sum
        direction = gradient / (gram_diagonal * pair_ratio + penalty)
        slope = sum_vector(direction * gradient)
        store_vector(buffer, 1, direction)
        product = direction * (gram_diagonal + penalty)
        for k in range(len(off_diagonal)):
            product = product + load_vector(off_diagonal, k, width) * buffer[1, k]
        curvature = sum_vector(direction * product)
        for t in range(first, last):
            change = sum_vector(direction * load_vector(other, columns[t], width))
            curvature += confidence * weights[t] * change * change
        step = slope / curvature if curvature > _MIN_CURVATURE else np.float32(0)
        x = load_vector(table, row, width) - direction * (np.float32(_RELAXATION) * step)
        store_vector(table, row, x)
        store_vector(buffer, 0, load_vector(buffer, 0, width) + x * x * penalties[row])
        objective_sum += objective
        decrease_sum += _RELAXATION * (2 - _RELAXATION) * step * slope
    return objective_sum, decrease_sum
