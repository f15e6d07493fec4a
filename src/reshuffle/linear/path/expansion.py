"""The second-order expansion of the losses about a point, the anchor, in one pass.

For squared loss it is exact, and holds the moments X'X, X'y and y'y.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reshuffle.linear.hessians.gram import add_outer_products, iterate_weighted_panels
from reshuffle.linear.losses import Loss
from reshuffle.linear.path.duals import LOSS, TOTAL_COUNT, DualOptions
from reshuffle.linear.path.passes import EXTRA_ROW_COUNT, evaluate_points
from reshuffle.linear.path.working_set import PathData, WorkingSet
from reshuffle.matrix.blocks import ALL_ROWS, Block
from reshuffle.matrix.panels import ALL_COLUMNS
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.lapack import add_gram
from reshuffle.runtime.thread_pool import split_range

_MIN_EIGENVALUE = 1e-9  # of a Hessian with a unit diagonal
_TILE_WIDTH = 16
_CHUNK_FLOATS, _MIN_CHUNK_ROWS = 2**19, 1024
_CENTER_SAMPLE_SIZE = 128  # rows of a block
_PRODUCT_COST = 1 / 60  # for each row and element of the Hessian, with float64 BLAS
_MULTINOMIAL_ENTRY_COST = 5  # of gathering and scaling a variable's entry, with NumPy
_PAIR_COST = 1.5  # for each squared mean row length; rows of unequal length have more pairs


class Expansion(NamedTuple):
    anchor: Floats
    loss: float
    gradient: Floats
    hessian: Floats
    """Of the columns minus `centers`, which avoids cancellation against a free intercept."""
    centers: Floats
    """For each variable; empty if there are none."""


def _estimate_costs(data: PathData, size: int, matrix_cost: float) -> tuple[float, float]:
    """Return the cost of a Hessian of `size` variables by BLAS, and by sparse outer products."""
    row_count = data.problem.size
    entry_cost = 1 if data.output_count == 1 else _MULTINOMIAL_ENTRY_COST
    is_sparse = data.output_count == 1 and not data.is_dense
    pair_cost = _PAIR_COST * matrix_cost**2 / row_count if is_sparse else math.inf
    return row_count * size * (size * _PRODUCT_COST + entry_cost), pair_cost


def estimate_expansion_cost(data: PathData, size: int, matrix_cost: float) -> float:
    return min(_estimate_costs(data, size, matrix_cost))


def are_independent(hessian: Floats) -> bool:
    """Return whether a small gradient proves that unpenalised variables are near their optimum."""
    norms = np.sqrt(hessian.diagonal())
    if not (np.isfinite(hessian).all() and norms.all()):
        return False
    return (
        len(norms) < 2 or np.linalg.eigvalsh(hessian / np.outer(norms, norms))[0] > _MIN_EIGENVALUE
    )


def _compute_sample_mean(block: Block) -> Floats:
    values = block.rows.values  # type: ignore[union-attr]
    sample = values[:: 1 + block.size // _CENTER_SAMPLE_SIZE]
    return np.full(len(sample), 1 / len(sample)) @ sample


def add_multinomial_panel(
    positions: Array, bounds: list[int], probabilities: Floats, panel: Array, hessian: Floats
) -> None:
    """Add the Hessian of the variables at `positions`; class k has those from `bounds[k]`."""
    values = panel.T.take(positions, axis=0)
    scaled = np.empty_like(values)
    for k, (start, stop) in enumerate(pairwise(bounds)):
        np.multiply(values[start:stop], probabilities[:, k], out=scaled[start:stop])
    products = scaled @ scaled.T
    # The diagonal blocks have their own products, since p - p^2 cancels where p is near 1.
    deviations = np.sqrt(probabilities * np.maximum(1 - probabilities, 0.0))
    for k, (start, stop) in enumerate(pairwise(bounds)):
        class_values = values[start:stop] * deviations[:, k]
        products[start:stop, start:stop] = -(class_values @ class_values.T)
    hessian -= products


@kernel
def _complete_symmetric(matrix: Floats, has_half_diagonal: bool) -> None:
    """Replace each pair of opposite entries by their sum, in tiles that stay cached."""
    for first in range(0, len(matrix), _TILE_WIDTH):
        for i in range(first, len(matrix)):
            for j in range(first, min(first + _TILE_WIDTH, i + has_half_diagonal)):
                matrix[i, j] = matrix[j, i] = matrix[i, j] + matrix[j, i]


class _ExpansionTask(NamedTuple):
    """Adds to a flat array: the sums of `evaluate_points`, then the Hessian."""

    loss: Loss
    table: Floats
    centers: Floats
    positions: Array
    class_bounds: list[int]
    uses_outer_products: bool

    def split_sums(self, sums: Floats) -> tuple[Floats, Floats]:
        size = len(self.positions)
        return sums[: -size * size].reshape(-1, self.table.shape[1]), sums[-size * size :].reshape(
            size, size
        )

    def add_rows(
        self, block: Block, row_indices: RowIndices, start: int, stop: int, sums: Floats
    ) -> None:
        """Work in chunks that stay cached from the gradient to the Hessian."""
        chunk_count = (
            1 if self.uses_outer_products else (stop - start) * len(self.table) // _CHUNK_FLOATS
        )
        for bounds in split_range(
            start, stop, min(max(chunk_count, 1), 1 + (stop - start) // _MIN_CHUNK_ROWS)
        ):
            self._add_chunk(block, row_indices, *bounds, sums)

    def _add_chunk(
        self, block: Block, row_indices: RowIndices, start: int, stop: int, sums: Floats
    ) -> None:
        point_sums, hessian = self.split_sums(sums)
        arguments = block, block, row_indices, start, stop, point_sums
        evaluate_points(self.loss, DualOptions(is_anchor=True), self.table, ALL_COLUMNS, *arguments)
        rows = row_indices[start:stop] if len(row_indices) else np.arange(start, stop, dtype="u4")
        if block.weights.size and not len(rows := rows[block.weights[rows] > 0]):
            return
        records, is_multinomial = block.records[rows], self.loss.is_multinomial
        curvatures = np.ones(len(rows)) if is_multinomial else records[:, 0]
        if self.uses_outer_products:
            add_outer_products(ALL_ROWS, curvatures, block, rows, 0, len(rows), hessian)
            return
        panels = iterate_weighted_panels(
            float, len(self.table), self.centers, curvatures, block, rows, 0, len(rows)
        )
        for selection, panel in panels:
            if is_multinomial:
                probabilities = records[selection]
                add_multinomial_panel(
                    self.positions, self.class_bounds, probabilities, panel, hessian
                )
            else:
                add_gram(hessian, panel)


def expand_losses(
    working_set: WorkingSet, anchor: Floats, row_indices: Sequence[RowIndices] | None = None
) -> Expansion:
    """Expand the losses of all rows, or of each block's `row_indices`; store their curvatures."""
    data, blocks, size = working_set.data, working_set.blocks, len(anchor)
    centers = np.empty(0)
    if data.is_dense and data.problem.free_intercept:
        means = data.storage.collect(_compute_sample_mean, blocks[:1])
        centers = np.append(means[0], 0.0)
    blas_cost, pair_cost = _estimate_costs(data, size, working_set.matrix_cost)
    table = working_set.create_table(anchor[np.newaxis])
    class_bounds = working_set.outputs.searchsorted(np.arange(data.output_count + 1)).tolist()
    task = _ExpansionTask(
        data.problem.loss,
        table,
        centers,
        working_set.positions,
        class_bounds,
        pair_cost < blas_cost,
    )
    if row_indices is None:
        parts = [(block, ALL_ROWS) for block in blocks]
    else:
        parts = [part for part in zip(blocks, row_indices, strict=True) if len(part[1])]
    cost = min(blas_cost, pair_cost) + data.estimate_pass_cost(working_set.matrix_cost, 1)
    shape = ((len(table) - 1 + EXTRA_ROW_COUNT) * data.output_count + size * size,)
    add_rows = partial(_ExpansionTask.add_rows, task)
    _, sums = data.storage.accumulate(
        data.thread_pool, add_rows, shape, parts, cost / data.problem.size
    )
    point_sums, hessian = task.split_sums(sums)
    if data.output_count == 1:
        _complete_symmetric(hessian, task.uses_outer_products)
    return Expansion(
        anchor,
        float(point_sums[LOSS - TOTAL_COUNT, 0]),
        working_set.read_table(point_sums[:-TOTAL_COUNT])[0],
        hessian,
        centers[working_set.positions] if centers.size else centers,
    )
