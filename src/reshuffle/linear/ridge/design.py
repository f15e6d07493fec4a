"""The rows of a ridge problem with several targets, centred one panel at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import ALL_ROWS, Block
from reshuffle.matrix.panels import iterate_panels
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.thread_pool import MAX_CALL_COST, ThreadPool, split_range

_PANEL_FLOATS = 2**15  # a panel and its product stay in the core's private cache
_MIN_PANEL_LENGTH = 256  # BLAS needs this depth to amortise its access to the other operand


def split_into_panels(start: int, stop: int, width: int) -> Iterator[slice]:
    """Split a range of rows or columns, each of `width` numbers, into cache-sized slices."""
    count = -(-(stop - start) // max(_MIN_PANEL_LENGTH, _PANEL_FLOATS // width))
    return (slice(*bounds) for bounds in split_range(start, stop, count)) if count else iter(())


def limit_item_cost(cost: float) -> float:
    """Cap the cost of a row or column, so that each call of a parallel loop has a whole panel."""
    return min(cost, MAX_CALL_COST / (2 * _MIN_PANEL_LENGTH))


def get_weights(block: Block, rows: slice) -> Floats:
    return block.weights[rows] if block.weights.size else np.ones(rows.stop - rows.start)


def get_target_rows(targets: Floats, rows: slice) -> Floats:
    """Return an array of shape (rows, targets). One target may be stored as a vector."""
    return targets[rows].reshape(rows.stop - rows.start, -1)


def _sum_targets(targets: Floats, block: Block) -> Floats:
    rows = slice(0, block.size)
    return get_weights(block, rows) @ get_target_rows(targets, rows)


def _add_column_sums(
    target_means: Floats,
    targets: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Add X'W[1, Y - target_means], with a last row for a column of ones."""
    for panel in iterate_panels(block.rows, row_indices, start, stop, sums.shape[1]):
        rows = panel.sample_slice
        factors = np.ones((sums.shape[1], rows.stop - rows.start))
        factors[1:] = get_target_rows(targets, rows).T - target_means[:, np.newaxis]
        factors *= block.get_row_weights(rows)
        panel.add_transposed(np.ascontiguousarray(factors.T), sums[:-1])
        sums[-1] += factors.sum(axis=1)


def _add_residual_sums(
    coefficients: Floats,
    intercepts: Floats,
    targets: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Add X'WR, and then rows with the weighted sums of the residuals R and of their squares."""
    for panel in iterate_panels(block.rows, row_indices, start, stop, len(intercepts)):
        rows = panel.sample_slice
        residuals = get_target_rows(targets, rows) - intercepts - panel.multiply(coefficients)
        weights = get_weights(block, rows)
        panel.add_transposed(residuals * weights[:, np.newaxis], sums[:-2])
        sums[-2] += weights @ residuals
        sums[-1] += weights @ np.square(residuals, out=residuals)


def _add_transposed_product(
    factors: Floats, block: Block, row_indices: RowIndices, start: int, stop: int, sums: Floats
) -> None:
    for panel in iterate_panels(block.rows, row_indices, start, stop, sums.shape[1]):
        panel.add_transposed(factors[panel.sample_slice], sums)


class RidgeDesign:
    """The objective is (sum(w * residual^2) + shift * |coefficients / scales|^2) / 2.

    The weights w sum to the number of rows, so `shift` is that number times `Linear.alpha`.
    `problems` share their rows, and have one target each.
    """

    def __init__(self, problems: list[Linear], thread_pool: ThreadPool) -> None:
        self.problem = problem = problems[0]
        self.thread_pool, self.target_count = thread_pool, len(problems)
        self.targets = [block.labels for block in problem.blocks]
        if len(problems) > 1:
            self.targets = [np.stack([other.blocks[0].labels for other in problems]).T]
        settings = problem.column_settings
        self.scales = settings.l2_factors**-0.5 if settings else None
        self.is_dense = isinstance(problem.blocks[0].rows, DenseMatrix)
        costs = problem.storage.collect(Block.estimate_cost, problem.blocks)
        self.row_cost = sum(costs) / problem.size
        self._pass_cost = self.row_cost * (1 + self.target_count / 4)
        self.target_means: Floats = np.zeros(self.target_count)
        if problem.fit_intercept:
            target_sums = problem.storage.collect(_sum_targets, self.targets, problem.blocks)
            self.target_means = np.sum(target_sums, axis=0) / problem.size
        shape = problem.columns + 1, self.target_count + 1
        sums = self.accumulate_rows(
            partial(_add_column_sums, self.target_means), shape, self._pass_cost
        )
        self.means = sums[:-1, 0] * (problem.fit_intercept / problem.size)
        self.cross_products = sums[:-1, 1:] - np.outer(self.means, sums[-1, 1:])
        """X'WY of the centred columns and targets."""

    def accumulate_rows(
        self, task: Callable[..., Any], shape: tuple[int, ...], row_cost: float
    ) -> Floats:
        """Sum `task(targets, block, row_indices, start, stop, sums)` over the rows."""
        parts = [(*pair, ALL_ROWS) for pair in zip(self.targets, self.problem.blocks, strict=True)]
        row_cost = limit_item_cost(row_cost)
        return self.problem.storage.accumulate(self.thread_pool, task, shape, parts, row_cost)[1]

    def multiply_transposed(self, factors: Floats) -> Floats:
        """Return the centred X' times `factors`. The rows must be one block in memory."""
        parts, shape = [(factors, self.problem.blocks[0], ALL_ROWS)], self.cross_products.shape
        _, products = self.problem.storage.accumulate(
            self.thread_pool, _add_transposed_product, shape, parts, self._pass_cost
        )
        return products - np.outer(self.means, factors.sum(axis=0))

    def certify_coefficients(
        self, coefficients: Floats, shifts: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the intercept, the mean objective and its gap, for each column of `coefficients`.

        In centred and scaled coordinates the Hessian is at least diag(shift, ..., shift, rows), so
        the gradient bounds the excess. That bound is the duality gap of the residuals.
        """
        row_count, shape = self.problem.size, (len(coefficients) + 2, self.target_count)
        intercepts = self.target_means - self.means @ coefficients
        task = partial(_add_residual_sums, np.ascontiguousarray(coefficients), intercepts)
        sums = self.accumulate_rows(task, shape, 2 * self._pass_cost)
        products = sums[:-2] - np.outer(self.means, sums[-2])
        if self.scales is not None:
            products *= self.scales[:, np.newaxis]
            coefficients = coefficients / self.scales[:, np.newaxis]
        gradients = shifts * coefficients - products
        objectives = sums[-1] + shifts * np.einsum("jt,jt->t", coefficients, coefficients)
        gaps = np.einsum("jt,jt->t", gradients, gradients) / shifts
        gaps += self.problem.fit_intercept * sums[-2] ** 2 / row_count
        return intercepts, objectives / (2 * row_count), gaps / (2 * row_count)
