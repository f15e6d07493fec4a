"""Leave-one-out residuals from X'X, for more rows than columns.

A row's held-out residual is its residual in the fit of all rows, over 1 minus its leverage. Allen
(1974), "The relationship between variable selection and data augmentation and a method for
prediction".
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from reshuffle.linear.column_moments import create_unit_sample
from reshuffle.linear.hessians.cost_model import FLOPS_PER_COST
from reshuffle.linear.hessians.gram import compute_gram_matrix
from reshuffle.linear.ridge.design import (
    RidgeDesign,
    get_target_rows,
    get_weights,
    split_into_panels,
)
from reshuffle.linear.ridge.errors import LeaveOneOutErrors
from reshuffle.linear.ridge.inverses import (
    Gram,
    Inverses,
    Multiply,
    generate_inverses,
    reduce_to_triangle,
)
from reshuffle.matrix.blocks import ALL_ROWS, Block
from reshuffle.matrix.panels import Panel, iterate_panels
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.lapack import add_gram

_SPARSE_FLOPS = 8  # a sparse entry's multiply-add takes as long as this many in a matrix product


def _generate_weighted_panels(
    means: Floats, block: Block, start: int, stop: int
) -> Iterator[Floats]:
    """Yield dense, centred rows times the square roots of their weights."""
    for rows in split_into_panels(start, stop, len(means)):
        values = block.rows.extract_rows(len(means), rows)
        panel = (values if isinstance(values, np.ndarray) else values.toarray()) - means
        if block.weights.size:
            panel *= np.sqrt(block.weights[rows, np.newaxis])
        yield panel


def _add_centered_gram(
    means: Floats, _: Floats, block: Block, __: RowIndices, start: int, stop: int, gram: Floats
) -> None:
    for panel in _generate_weighted_panels(means, block, start, stop):
        add_gram(gram, panel)


def _compute_block_triangle(means: Floats, block: Block) -> Floats:
    return reduce_to_triangle(_generate_weighted_panels(means, block, 0, block.size), len(means))


def compute_centered_gram(design: RidgeDesign) -> Gram:
    problem, means, size = design.problem, design.means, design.problem.columns

    def compute_triangle() -> Floats:
        triangles = problem.storage.collect(partial(_compute_block_triangle, means), problem.blocks)
        return reduce_to_triangle(triangles, size)

    if design.is_dense:
        row_cost = size + size**2 / FLOPS_PER_COST
        lower = design.accumulate_rows(partial(_add_centered_gram, means), (size, size), row_cost)
        return Gram(lower, lower.diagonal(), compute_triangle)
    objective = problem.copy_with(column_settings=None).create_objective(design.thread_pool)
    samples = problem.storage.map(create_unit_sample, objective.blocks)
    gram = compute_gram_matrix(objective, samples, exact=True)[:size, :size]
    lower = np.tril(gram - np.outer(problem.size * means, means))
    return Gram(lower, gram.diagonal().copy(), compute_triangle)


def _multiply_sparse_panel(
    panel: Panel, means: Floats, mean_products: dict[int, tuple[Floats, Floats]], table: Floats
) -> Floats:
    if id(table) not in mean_products:
        mean_products[id(table)] = means @ table, table  # the reference keeps its id unique
    products = panel.multiply(table)
    products -= mean_products[id(table)][0]
    return products


def _generate_centered_panels(
    means: Floats, block: Block, start: int, stop: int, width: int
) -> Iterator[tuple[slice, Multiply, Floats | None]]:
    """Yield a slice of rows, a function that multiplies them by a table, and any dense values."""
    if isinstance(block.rows, DenseMatrix):
        for rows in split_into_panels(start, stop, width):
            values = block.rows.values[rows] - means
            yield rows, values.__matmul__, values
        return
    mean_products: dict[int, tuple[Floats, Floats]] = {}  # the panels share their tables
    for panel in iterate_panels(block.rows, ALL_ROWS, start, stop, width):
        yield panel.sample_slice, partial(_multiply_sparse_panel, panel, means, mean_products), None


def _add_squared_errors(
    means: Floats,
    target_means: Floats,
    intercept_leverage: float,
    inverses: Inverses,
    coefficients: Floats,
    all_residuals: Floats | None,
    targets: Floats,
    block: Block,
    _: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """`coefficients` has a column for each entry of `sums`, whose shape is (shifts, targets)."""
    width = max(coefficients.shape)
    for rows, multiply, values in _generate_centered_panels(means, block, start, stop, width):
        weights = get_weights(block, rows)
        leverages = inverses.compute_quadratic_forms(multiply, values) + intercept_leverage
        leverages *= weights
        fitted = multiply(coefficients).T if values is None else coefficients.T @ values.T
        centered_targets = get_target_rows(targets, rows).T - target_means[:, np.newaxis]
        residuals = centered_targets - fitted.reshape(*sums.shape, -1)
        residuals /= np.maximum(1 - leverages, math.ulp(1.0))[:, np.newaxis]
        if all_residuals is not None:
            all_residuals[..., rows] = residuals
        sums += np.square(residuals, out=residuals) @ weights


def compute_tall_errors(
    design: RidgeDesign, shifts: Floats, keep_residuals: bool
) -> LeaveOneOutErrors:
    problem, target_count, size = design.problem, design.target_count, design.problem.columns
    entry_flops = size if design.is_dense else min(design.row_cost * _SPARSE_FLOPS, size)
    row_flops = problem.size * entry_flops * size
    residuals = np.empty((len(shifts), target_count, problem.size)) if keep_residuals else None
    square_sums = np.empty((len(shifts), target_count))
    solutions, start = np.empty((len(shifts), target_count, size)), 0
    gram = compute_centered_gram(design)
    for inverses in generate_inverses(gram, design.scales, shifts, row_flops, design.thread_pool):
        run = slice(start, start := start + inverses.count)
        solutions[run] = inverses.solve_columns(design.cross_products)
        coefficients = np.ascontiguousarray(solutions[run].reshape(-1, size).T)
        task = partial(
            _add_squared_errors,
            *(design.means, design.target_means, problem.fit_intercept / problem.size),
            *(inverses, coefficients, None if residuals is None else residuals[run]),
        )
        output_count = coefficients.shape[1]
        product_flops = entry_flops * (inverses.product_count * size + 2 * output_count)
        row_cost = 2 * (size + output_count) + product_flops / FLOPS_PER_COST
        square_sums[run] = design.accumulate_rows(task, (inverses.count, target_count), row_cost)
    return LeaveOneOutErrors(
        square_sums, residuals, lambda indices: solutions[indices, np.arange(target_count)].T
    )
