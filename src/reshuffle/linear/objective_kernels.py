"""The kernels of `Objective`, for losses of one linear predictor."""

import numpy as np

from reshuffle.linear.losses import (
    Loss,
    clip_dual,
    compute_curvature,
    compute_derivative,
    compute_fenchel_gap,
    compute_value,
)
from reshuffle.matrix.blocks import (
    Block,
    add_scaled_row,
    compute_linear_predictor,
    get_row_index,
    get_upcoming_row,
    get_weight,
    prefetch_labelled_rows,
    prefetch_rows,
)
from reshuffle.matrix.row_matrix import dot_row, prefetch_columns
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.intrinsics import TILE_SIZE, allocate_tile, prefetch
from reshuffle.runtime.jit import inlined, kernel


@inlined
def _get_sign_index(loss_gradients: Floats, dual: float) -> int:
    """Return the row of `loss_gradients` that accumulates duals with the sign of `dual`."""
    return (len(loss_gradients) - 1) * (dual > 0.0)


@kernel
def evaluate_rows(
    loss: Loss,
    x: Floats,
    keep_duals: bool,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    loss_gradients: Floats,
) -> float:
    """Return the loss of the rows at `x`, and add weight * dual * row to `loss_gradients`.

    It works by tiles, so that the loss vectorises and each row is still cached when it is reused.
    """
    z, y, weights, derivatives = allocate_tile(), allocate_tile(), allocate_tile(), allocate_tile()
    loss_sum = 0.0
    for tile_start in range(start, stop, TILE_SIZE):
        row_count = min(TILE_SIZE, stop - tile_start)
        for t in range(row_count):
            if row_indices.size:
                prefetch(block.duals, prefetch_labelled_rows(block, row_indices, tile_start + t))
            prefetch_columns(block.rows, get_upcoming_row(block, row_indices, tile_start + t), x)
            i = get_row_index(row_indices, tile_start + t)
            z[t], y[t], weights[t] = (
                compute_linear_predictor(block, i, x),
                block.labels[i],
                get_weight(block, i),
            )
        for t in range(row_count):
            loss_sum += weights[t] * compute_value(loss, z[t], y[t]) if weights[t] else 0.0
            derivatives[t] = compute_derivative(loss, z[t], y[t])
        for t in range(row_count):
            upcoming_row = get_upcoming_row(block, row_indices, tile_start + t)
            prefetch_columns(
                block.rows,
                upcoming_row,
                loss_gradients[_get_sign_index(loss_gradients, block.duals[upcoming_row])],
            )
            i = get_row_index(row_indices, tile_start + t)
            if not row_indices.size:
                block.linear_predictors[i] = z[t]
            if not keep_duals:
                block.duals[i] = derivatives[t]
            weighted_dual = weights[t] * block.duals[i]
            if weighted_dual:
                add_scaled_row(
                    block,
                    i,
                    weighted_dual,
                    loss_gradients[_get_sign_index(loss_gradients, block.duals[i])],
                )
    return loss_sum


@kernel
def sum_row_gaps(
    loss: Loss,
    negative_factor: float,
    positive_factor: float,
    labels: Floats,
    weights: Floats,
    predictors: Floats,
    duals: Floats,
) -> float:
    """It takes no block, so that one compilation serves every matrix format."""
    gap_sum = 0.0
    for i in range(np.uint64(len(labels))):
        u = duals[i] * (positive_factor if duals[i] > 0.0 else negative_factor)
        weight = weights[i] if weights.size else 1.0
        gap = weight * compute_fenchel_gap(loss, u, predictors[i], labels[i])
        gap_sum += gap if weight else 0.0
    return gap_sum


@kernel
def fill_curvatures(loss: Loss, labels: Floats, duals: Floats, curvatures: Floats) -> None:
    for i in range(np.uint64(len(curvatures))):
        curvatures[i] = compute_curvature(loss, duals[i], labels[i])


@kernel
def correct_duals(
    loss: Loss,
    step: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    loss_gradients: Floats,
) -> None:
    for k in range(start, stop):
        prefetch_rows(block, row_indices, k)
        i = get_row_index(row_indices, k)
        old_dual = block.duals[i]
        new_dual = old_dual - curvatures[k] * (dot_row(block.rows, i, step) + step[-1])
        block.duals[i] = new_dual = clip_dual(loss, new_dual, block.labels[i])
        for sign_index in range(len(loss_gradients)):
            change = new_dual - old_dual
            if len(loss_gradients) == 2:
                change = (
                    max(new_dual, 0.0) - max(old_dual, 0.0)
                    if sign_index
                    else min(new_dual, 0.0) - min(old_dual, 0.0)
                )
            if change:
                add_scaled_row(block, i, get_weight(block, i) * change, loss_gradients[sign_index])
