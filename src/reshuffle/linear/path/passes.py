"""The tasks of a pass that evaluates several points, so that products are of two matrices."""

import numpy as np

from reshuffle.linear.losses import Loss
from reshuffle.linear.path.duals import (
    TOTAL_COUNT,
    DualOptions,
    fill_scalar_duals,
    fill_softmax_duals,
)
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.panels import create_panel, iterate_panels
from reshuffle.runtime.arrays import Array, Floats, RowIndices

EXTRA_ROW_COUNT = 1 + TOTAL_COUNT
"""The rows of `sums` after those of the columns: the intercept's gradient, and the totals."""


def evaluate_points(
    loss: Loss,
    options: DualOptions,
    table: Floats,
    column_map: Array,
    target: Block,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Multiply the rows of `block` by `table`, and add `target`'s X' u and the totals to `sums`.

    The blocks have the same rows. The last row of `table` holds the intercepts.
    """
    gradients, totals = sums[:-EXTRA_ROW_COUNT], sums[-TOTAL_COUNT:]
    coefficients, intercepts = table[:-1], table[-1]
    for target_panel in iterate_panels(target.rows, row_indices, start, stop, table.shape[1]):
        first, last = target_panel.sample_slice.start, target_panel.sample_slice.stop
        is_same = target.rows is block.rows
        panel = target_panel if is_same else create_panel(block.rows, row_indices, first, last)
        duals = np.zeros((last - first, sums.shape[1]))
        arguments = row_indices, first, panel.multiply(coefficients), intercepts, duals, totals
        if loss.is_multinomial:
            fill_softmax_duals(options, block, *arguments, np.empty(block.records.shape[1]))
        else:
            fill_scalar_duals(loss, options, block, *arguments)
        if len(gradients):
            target_panel.add_transposed(duals, gradients, column_map)
        sums[-EXTRA_ROW_COUNT] += np.ones(len(duals)) @ duals
