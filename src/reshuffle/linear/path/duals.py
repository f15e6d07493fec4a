"""Kernels that turn a panel's linear predictors, at several points, into losses and duals.

`products` has a column for each point and output, and may be padded. If the points come with the
steps that led to them, the steps' products follow. The duals are then the derivatives before the
step, plus the change that the anchor's curvatures predict. These satisfy the quadratic model's KKT
conditions, so their gap is of second order in the step.
"""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.linear.losses import (
    Loss,
    clip_dual,
    compute_curvature,
    compute_derivative,
    compute_fenchel_gap,
    compute_value,
)
from reshuffle.linear.multinomial import compute_softmax_derivatives, compute_softmax_gap
from reshuffle.matrix.blocks import Block, get_row_index, get_weight
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.intrinsics import TILE_SIZE, allocate_tile
from reshuffle.runtime.jit import inlined, kernel

LOSS, GAP, SHRUNK_GAP = range(3)
"""The rows of `totals`: the losses, and the rows' gaps for the duals and for the shrunk duals."""
TOTAL_COUNT = 3


class DualOptions(NamedTuple):
    point_count: int = 1
    has_steps: bool = False
    is_anchor: bool = False
    """Store the single point's curvatures, or class probabilities, in the block's `records`."""
    max_magnitude: float = math.inf
    """Clip the duals to this magnitude."""
    shrink_factor: float = 0.0
    """If positive, also sum the gaps of the duals times this factor."""


@kernel
def fill_scalar_duals(
    loss: Loss,
    options: DualOptions,
    block: Block,
    row_indices: RowIndices,
    start: int,
    products: Floats,
    intercepts: Floats,
    duals: Floats,
    totals: Floats,
) -> None:
    """Fill the weighted `duals` and add to `totals`, by tiles so that the loss vectorises."""
    z, u, changes = allocate_tile(), allocate_tile(), allocate_tile()
    y, weights, offsets, curvatures = (
        allocate_tile(),
        allocate_tile(),
        allocate_tile(),
        allocate_tile(),
    )
    point_count, has_steps, limit = options.point_count, options.has_steps, options.max_magnitude
    for first in range(0, len(duals), TILE_SIZE):
        row_count = min(TILE_SIZE, len(duals) - first)
        for t in range(row_count):
            i = get_row_index(row_indices, start + first + t)
            y[t], weights[t] = block.labels[i], get_weight(block, i)
            offsets[t] = block.offsets[i] if block.offsets.size else 0.0
            curvatures[t] = block.records[i, 0] if has_steps else 0.0
        for b in range(point_count):
            for t in range(row_count):
                z[t] = products[np.uint64(first + t), b] + intercepts[b] + offsets[t]
            loss_sum = gap_sum = shrunk_gap_sum = 0.0
            if has_steps:
                for t in range(row_count):
                    changes[t] = products[np.uint64(first + t), point_count + b]
                for t in range(row_count):
                    change = changes[t] + intercepts[point_count + b]
                    dual = compute_derivative(loss, z[t] - change, y[t]) + curvatures[t] * change
                    u[t] = clip_dual(loss, min(max(dual, -limit), limit), y[t])
                    value = weights[t] * compute_value(loss, z[t], y[t])
                    gap = weights[t] * compute_fenchel_gap(loss, u[t], z[t], y[t])
                    loss_sum += value if weights[t] else 0.0
                    gap_sum += gap if weights[t] else 0.0
            else:
                for t in range(row_count):
                    value = weights[t] * compute_value(loss, z[t], y[t])
                    loss_sum += value if weights[t] else 0.0
                    u[t] = compute_derivative(loss, z[t], y[t])
            for t in range(row_count if options.shrink_factor else 0):
                gap = compute_fenchel_gap(loss, options.shrink_factor * u[t], z[t], y[t])
                shrunk_gap_sum += weights[t] * gap if weights[t] else 0.0
            for t in range(row_count):
                duals[np.uint64(first + t), b] = weights[t] * u[t] if weights[t] else 0.0
            totals[LOSS, b] += loss_sum
            totals[GAP, b] += gap_sum
            totals[SHRUNK_GAP, b] += shrunk_gap_sum
        for t in range(row_count if options.is_anchor else 0):
            i = get_row_index(row_indices, start + first + t)
            block.records[i, 0] = compute_curvature(loss, u[t], y[t])


@inlined
def _correct_softmax_duals(probabilities: Floats, changes: Floats, label: int, u: Floats) -> None:
    """Add the Hessian of `probabilities` times `changes` to `u`, and keep it feasible."""
    mean_change = other_sum = 0.0
    for k in range(len(u)):
        mean_change += probabilities[k] * changes[k]
    for k in range(len(u)):
        u[k] = max(u[k] + probabilities[k] * (changes[k] - mean_change), 0.0) if k != label else 0.0
        other_sum += u[k]
    for k in range(len(u) if other_sum > 1.0 else 0):
        u[k] /= other_sum
    u[label] = -min(other_sum, 1.0)


@kernel
def fill_softmax_duals(
    options: DualOptions,
    block: Block,
    row_indices: RowIndices,
    start: int,
    products: Floats,
    intercepts: Floats,
    duals: Floats,
    totals: Floats,
    scratch: Floats,
) -> None:
    """Do the same for the multinomial loss. `products` is overwritten."""
    class_count = len(scratch)
    has_steps, width = options.has_steps, options.point_count * class_count
    for t in range(len(duals)):
        i = get_row_index(row_indices, start + t)
        label, weight, row = int(block.labels[i]), get_weight(block, i), products[t]
        for k in range(len(row)):
            row[k] += intercepts[k]
        for b in range(options.point_count):
            first = b * class_count
            z, u = row[first : first + class_count], duals[t, first : first + class_count]
            loss = compute_softmax_derivatives(z, label, u)
            totals[LOSS, b] += weight * loss
            if has_steps:
                changes = row[width + first : width + first + class_count]
                for k in range(class_count):
                    scratch[k] = z[k] - changes[k]
                compute_softmax_derivatives(scratch, label, u)
                _correct_softmax_duals(block.records[i], changes, label, u)
                totals[GAP, b] += weight * compute_softmax_gap(z, label, u, 1.0, loss)
            if options.shrink_factor:
                gap = compute_softmax_gap(z, label, u, options.shrink_factor, loss)
                totals[SHRUNK_GAP, b] += weight * gap
            for k in range(class_count if options.is_anchor else 0):
                block.records[i, k] = max(u[k] + (k == label), 0.0)
        for k in range(width):
            duals[t, k] *= weight
