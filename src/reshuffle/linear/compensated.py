"""Least-squares residuals and the product X' u, in extended precision.

Compensated dot products (Ogita, Rump and Oishi, "Accurate sum and dot product", 2005). A sum is a
high and a low float64, which together carry about 79 bits.
"""

import math
from functools import partial

import numpy as np

from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.matrix.blocks import Block, get_weight
from reshuffle.matrix.row_matrix import RowMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import inlined_in_order, kernel

_HIGH_BITS_MASK = -(1 << 27)  # keeps 26 bits, so that the product of two high parts is exact


@inlined_in_order
def _truncate_mantissa(value: float) -> float:
    return np.int64(np.float64(value).view(np.int64) & _HIGH_BITS_MASK).view(np.float64)


@inlined_in_order
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """Return high + low + a * b as a high and a low part."""
    a_high, b_high = _truncate_mantissa(a), _truncate_mantissa(b)
    product = a_high * b_high
    total = high + product
    added = total - high
    error = (high - (total - added)) + (product - added)
    return total, low + (error + (a_high * (b - b_high) + (a - a_high) * b))


@inlined_in_order
def _round_sum(high: float, low: float) -> float:
    """Return high + low, in a form that the calling kernel cannot reassociate."""
    return high + low


@kernel
def _fill_residuals(x: Floats, block: Block, start: int, stop: int) -> float:
    """Store the residuals as the block's duals, and return the squared loss."""
    loss_sum = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        high, low = _add_product(x[-1], 0.0, -1.0, block.labels[i])
        if block.offsets.size:
            high, low = _add_product(high, low, 1.0, block.offsets[i])
        begin, end = get_row_range(block.rows, i)
        for k in range(begin, end):
            column, value = get_entry(block.rows, i, k)
            high, low = _add_product(high, low, value, x[column])
        block.duals[i] = residual = _round_sum(high, low)
        loss_sum += get_weight(block, i) * residual * residual / 2
    return loss_sum


@kernel
def _accumulate_gradient(rows: RowMatrix, factors: Floats, highs: Floats, lows: Floats) -> None:
    for i in range(np.uint64(0), np.uint64(len(factors))):
        begin, end = get_row_range(rows, i)
        for k in range(begin, end):
            j, value = get_entry(rows, i, k)
            highs[j], lows[j] = _add_product(highs[j], lows[j], value, factors[i])
        highs[-1], lows[-1] = _add_product(highs[-1], lows[-1], 1.0, factors[i])


def _compute_block_gradient(padded_column_count: int, block: Block) -> Floats:
    """Return the high and the low part of X' u, as two rows."""
    duals = block.duals.reshape(block.size, -1).T
    parts = np.zeros((2, len(duals), padded_column_count))
    for output, output_duals in enumerate(duals):
        _accumulate_gradient(block.rows, output_duals * block.get_row_weights(), *parts[:, output])
    return parts.transpose(0, 2, 1).reshape(2, -1)


def compute_compensated_gradient(objective: Objective) -> Floats:
    """Return X' u for the blocks' weighted duals u."""
    parts = objective.storage.collect(
        partial(_compute_block_gradient, objective.width), objective.blocks
    )
    loss_gradient = np.array([math.fsum(terms) for terms in np.vstack(parts).T])
    if objective.output_count == 1:
        return loss_gradient
    # A row's multinomial duals sum to zero, apart from their rounding error.
    table = loss_gradient.reshape(objective.width, -1)
    return (table - table.mean(axis=1, keepdims=True)).ravel()


def evaluate_compensated(objective: Objective, x: Floats) -> Evaluation:
    """Evaluate a squared loss at `x`. The blocks' linear predictors are left unchanged."""
    loss_sum = objective.sum_over_rows(partial(_fill_residuals, x))
    loss_gradient = compute_compensated_gradient(objective)
    return objective.create_evaluation(x, loss_sum, loss_gradient[np.newaxis])
