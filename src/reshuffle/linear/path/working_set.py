"""A linear problem restricted to some entries of its coefficients, and the passes over its rows.

An entry's index is output * (columns + 1) + column, and the last column is the intercept. The
entries of a working set are its variables. `points` has a row for each point and a column for each
variable. Losses are sums over rows, not means.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reshuffle.linear.column_subset import select_block_columns
from reshuffle.linear.hessians.box_lasso import BoxPenalty
from reshuffle.linear.path.duals import LOSS, TOTAL_COUNT, DualOptions
from reshuffle.linear.path.passes import EXTRA_ROW_COUNT, evaluate_points
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import ALL_ROWS, Block
from reshuffle.matrix.panels import ALL_COLUMNS
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.simd import round_to_lanes
from reshuffle.runtime.thread_pool import ThreadPool

_POINTS_PER_PASS_COST = 4  # further points reuse the loaded entries
_MAX_UNPADDED_WIDTH = 1
_ROW_COST = 6  # of a row's loss at one point


def create_unit_penalty(problem: Linear) -> BoxPenalty:
    """Return the penalty of each column at alpha = 1. An absent intercept is bounded to 0."""
    unit = BoxPenalty(*np.empty((4, problem.columns + 1)))
    for values, default in zip(unit, (1.0, 1.0, -math.inf, math.inf), strict=True):
        values[:] = default
    if settings := problem.column_settings:
        unit.l1[:-1], unit.l2[:-1] = settings.l1_factors, settings.l2_factors
        unit.lower[:-1], unit.upper[:-1] = settings.lower, settings.upper
    unit.l1[:] *= problem.size * problem.l1_ratio
    unit.l2[:] *= problem.size * (1 - problem.l1_ratio)
    if problem.free_intercept:
        unit.l1[-1] = unit.l2[-1] = 0.0
    elif not problem.fit_intercept:
        unit.lower[-1] = unit.upper[-1] = 0.0
    return unit


def _pad_width(width: int) -> int:
    """Round a table's width up to whole SIMD vectors, unless it is too narrow to gain."""
    return width if width <= _MAX_UNPADDED_WIDTH else round_to_lanes(width)


def _allocate_records(output_count: int, block: Block) -> Block:
    return block._replace(records=np.zeros((block.size, output_count)))


class PathData:
    """What the working sets of one path share. The blocks' `records` hold anchor curvatures."""

    def __init__(self, problem: Linear, thread_pool: ThreadPool) -> None:
        self.problem, self.thread_pool, self.storage = problem, thread_pool, problem.storage
        self.unit = create_unit_penalty(problem)
        self.width, self.output_count = problem.columns + 1, problem.output_count
        self.blocks = self.storage.map(
            partial(_allocate_records, self.output_count), problem.blocks
        )
        self.is_dense = isinstance(self.blocks[0].rows, DenseMatrix)
        self.matrix_cost = self.estimate_matrix_cost(self.blocks)
        unit = self.unit
        is_required = (unit.l1 == 0) | (unit.lower > 0) | (unit.upper < 0)
        is_required[-1] = True
        self.required_columns = np.flatnonzero(is_required)
        """Those in every working set: no L1 term holds them at 0."""
        self.free_count = int(np.count_nonzero((unit.l1 + unit.l2)[self.required_columns] == 0))

    def list_entries(self, columns: Array) -> Array:
        return (self.width * np.arange(self.output_count)[:, np.newaxis] + columns).ravel()

    def expand_points(self, entries: Array, points: Floats) -> Floats:
        """Return `points`, which hold `entries`, in the layout of the other solvers."""
        outputs, columns = np.divmod(entries, self.width)
        x = np.zeros((len(points), self.width * self.output_count))
        x[:, columns * self.output_count + outputs] = points
        if self.output_count > 1 and self.problem.free_intercept:  # a common shift has no effect
            intercepts = x[:, -self.output_count :]
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        return x

    def estimate_matrix_cost(self, blocks: list[Block]) -> float:
        return sum(self.storage.collect(_estimate_matrix_cost, blocks))

    def estimate_pass_cost(self, matrix_cost: float, point_count: int) -> float:
        product_count = point_count * self.output_count
        row_costs = _ROW_COST * self.problem.size * product_count
        return matrix_cost * (1 + product_count / _POINTS_PER_PASS_COST) + row_costs


def _estimate_matrix_cost(block: Block) -> float:
    return block.rows.estimate_cost()


class WorkingSet:
    """The sorted `entries`, which include the intercepts, with a copy of their columns."""

    def __init__(self, data: PathData, entries: Array) -> None:
        self.data, self.entries = data, entries
        self.outputs, entry_columns = np.divmod(entries, data.width)
        self.columns = np.unique(entry_columns) if data.output_count > 1 else entry_columns
        """Sorted, and ending with the intercept."""
        self.positions = self.columns.searchsorted(entry_columns)
        """Each variable's index in `columns`."""
        self.unit = BoxPenalty(*(values[entry_columns] for values in data.unit))
        self.blocks, self.matrix_cost = data.blocks, data.matrix_cost
        if len(self.columns) < data.width:
            self.blocks = select_block_columns(
                data.problem, data.blocks, self.columns[:-1], data.thread_pool
            )
            self.matrix_cost = data.estimate_matrix_cost(self.blocks)

    @property
    def all_column_parts(self) -> list[tuple[Block, Block, RowIndices]]:
        """The `parts` of a pass whose X' u covers the columns outside this set too."""
        return [(*blocks, ALL_ROWS) for blocks in zip(self.data.blocks, self.blocks, strict=True)]

    def find_free_variables(self) -> Array:
        """Return the variables that have no penalty and are not fixed."""
        unit = self.unit
        return np.flatnonzero((unit.l1 + unit.l2 == 0) & (unit.lower < unit.upper))

    def create_table(self, points: Floats) -> Floats:
        """Return `points` with a row for each column, and a column for each point and output."""
        if self.data.output_count == 1:
            return np.ascontiguousarray(points.T)
        table = np.zeros((len(self.columns), len(points), self.data.output_count))
        table[self.positions, :, self.outputs] = points.T
        return table.reshape(len(table), -1)

    def read_table(self, table: Floats) -> Floats:
        """Invert `create_table`."""
        if self.data.output_count == 1:
            return np.ascontiguousarray(table.T)
        table = table.reshape(len(table), -1, self.data.output_count)
        return np.ascontiguousarray(table[self.positions, :, self.outputs].T)

    def run_pass(
        self,
        points: Floats,
        steps: Floats | None,
        options: DualOptions,
        parts: Sequence[tuple[Block, Block, RowIndices]],
        matrix_cost: float,
        column_count: int,
        column_map: Array = ALL_COLUMNS,
    ) -> tuple[Floats, Floats]:
        """Return the totals, and X' u for `column_count` target columns and the intercept.

        Both may be padded with columns of zeros.
        """
        data = self.data
        table = self.create_table(points if steps is None else np.concatenate([points, steps]))
        if (width := table.shape[1]) < _pad_width(width):
            table, unpadded_table = np.zeros((len(table), _pad_width(width))), table
            table[:, :width] = unpadded_table
        options = options._replace(point_count=len(points), has_steps=steps is not None)
        task = partial(evaluate_points, data.problem.loss, options, table, column_map)
        shape = column_count + EXTRA_ROW_COUNT, _pad_width(len(points) * data.output_count)
        row_cost = data.estimate_pass_cost(matrix_cost, len(points)) / data.problem.size
        sums = data.storage.accumulate(data.thread_pool, task, shape, parts, row_cost)[1]
        return sums[-TOTAL_COUNT:], sums[:-TOTAL_COUNT]

    def compute_gradients(
        self, points: Floats, steps: Floats | None = None, *, is_anchor: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the losses at `points`, and the variables' X' u; see `duals` for `steps`."""
        parts = [(block, block, ALL_ROWS) for block in self.blocks]
        totals, table = self.run_pass(
            points,
            steps,
            DualOptions(is_anchor=is_anchor),
            parts,
            self.matrix_cost,
            len(self.columns) - 1,
        )
        return totals[LOSS, : len(points)], self.read_table(
            table[:, : len(points) * self.data.output_count]
        )

    def compute_losses(self, points: Floats, selections: list[tuple[Any, RowIndices]]) -> Floats:
        """Return the losses under other weights, given with their rows for each block."""
        parts = []
        for block, (weights, row_indices) in zip(self.blocks, selections, strict=True):
            if len(row_indices):
                weighted_block = block._replace(weights=weights)
                parts.append((weighted_block, weighted_block, row_indices))
        totals, _ = self.run_pass(points, None, DualOptions(), parts, self.matrix_cost, 0)
        return totals[LOSS, : len(points)]

    def compute_penalties(self, points: Floats, alphas: Floats) -> Floats:
        return alphas * (np.abs(points) @ self.unit.l1 + 0.5 * (points * points) @ self.unit.l2)
