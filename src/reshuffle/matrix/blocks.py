"""Blocks: rows of the design matrix with their targets and the per-row state of a fit."""

from typing import Any, NamedTuple

import numpy as np

from reshuffle.matrix.row_matrix import (
    RowMatrix,
    add_row,
    dot_row,
    prefetch_entries,
    prefetch_row_range,
)
from reshuffle.runtime.arrays import Floats, RowIndices, make_readonly
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import inlined

ABSENT: Floats = make_readonly(np.empty(0))
"""The weights or offsets of a block that has none."""
ALL_ROWS: RowIndices = np.empty(0, np.uint32)
"""The `row_indices` that select every row, in order."""

_ROW_LOSS_COST = 8  # a row's loss costs about as much as this many entries
# Prefetch distances in steps. Each load needs the previous: row range, entries, coefficients.
_ROW_RANGE_DISTANCE, _ENTRY_DISTANCE, _COEFFICIENT_DISTANCE = 32, 16, 6


class Block(NamedTuple):
    """Rows with their per-row arrays. `weights` and `offsets` may be `ABSENT`.

    `norms` are the rows' squared norms. `linear_predictors` and `duals` are those of the latest
    pass over the rows, and `records` is a solver's own state for each row.
    """

    rows: RowMatrix
    labels: Floats
    weights: Floats
    offsets: Floats
    norms: Floats
    linear_predictors: Floats = np.empty(0)
    duals: Floats = np.empty(0)
    records: Floats = np.empty((0, 0))

    @property
    def size(self) -> int:
        return len(self.labels)

    def estimate_cost(self) -> float:
        return self.rows.estimate_cost() + _ROW_LOSS_COST * self.size

    def slice_rows(self, start: int, stop: int) -> Block:
        return Block(
            self.rows.slice_rows(start, stop), *(column[start:stop] for column in self[1:])
        )

    def allocate_state(self, output_count: int = 1) -> Block:
        """Return a block that shares the inputs and has new, zero linear predictors and duals."""
        shape = (self.size, output_count) if output_count > 1 else self.size
        return self._replace(linear_predictors=np.zeros(shape), duals=np.zeros(shape))

    def get_row_weights(self, rows: RowIndices | slice = slice(None)) -> Floats | float:
        return self.weights[rows] if self.weights.size else 1.0


class Sample(NamedTuple):
    """Rows of one block with the curvature that each represents, excluding the row's weight."""

    curvatures: Floats
    block: Block
    row_indices: RowIndices = ALL_ROWS

    @property
    def rows(self) -> RowIndices | slice:
        """`row_indices` as a NumPy index."""
        return self.row_indices if len(self.row_indices) else slice(None)


@inlined
def get_row_index(row_indices: RowIndices, k: Any) -> Any:
    return np.uint64(row_indices[np.uint64(k)]) if row_indices.size else np.uint64(k)


@inlined
def get_weight(block: Block, i: Any) -> float:
    return block.weights[i] if block.weights.size else 1.0


@inlined
def compute_linear_predictor(block: Block, i: Any, x: Floats, scale: float = 1.0) -> float:
    """Return row i's linear predictor. `x` ends with an intercept, which is 0 if none is fitted."""
    z = scale * dot_row(block.rows, i, x) + x[-1]
    return z + block.offsets[i] if block.offsets.size else z


@inlined
def add_scaled_row(block: Block, i: Any, factor: float, vector: Floats) -> None:
    """Add `factor` times row `i`, with a 1 for the intercept, to `vector`."""
    add_row(block.rows, i, factor, vector)
    vector[-1] += factor


@inlined
def prefetch_rows(block: Block, row_indices: RowIndices, k: int) -> Any:
    """Prefetch the rows after step `k`. Return the furthest, for the caller's own prefetches."""
    if not row_indices.size:
        return np.uint64(k)  # the hardware prefetcher handles sequential access
    furthest_row = get_row_index(row_indices, min(k + _ROW_RANGE_DISTANCE, len(row_indices) - 1))
    prefetch_row_range(block.rows, furthest_row)
    prefetch_entries(
        block.rows, get_row_index(row_indices, min(k + _ENTRY_DISTANCE, len(row_indices) - 1))
    )
    if block.offsets.size:
        prefetch(block.offsets, furthest_row)
    return furthest_row


@inlined
def get_upcoming_row(block: Block, row_indices: RowIndices, k: int) -> Any:
    """Return the row whose coefficients should be prefetched at step `k`."""
    return get_row_index(
        row_indices, min(k + _COEFFICIENT_DISTANCE, (len(row_indices) or len(block.labels)) - 1)
    )


@inlined
def prefetch_labelled_rows(block: Block, row_indices: RowIndices, k: int) -> Any:
    furthest_row = prefetch_rows(block, row_indices, k)
    prefetch(block.labels, furthest_row)
    if block.weights.size:
        prefetch(block.weights, furthest_row)
    return furthest_row
