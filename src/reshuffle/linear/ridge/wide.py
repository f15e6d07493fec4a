"""Leave-one-out residuals from the kernel matrix K = XX', for more columns than rows.

With G = K + shift, a row's held-out residual is its entry of G^-1 y over its diagonal entry of
G^-1. Rifkin and Lippert (2007), "Notes on regularized least squares".
"""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from reshuffle.linear.hessians.cost_model import FLOPS_PER_COST
from reshuffle.linear.ridge.design import (
    RidgeDesign,
    get_target_rows,
    get_weights,
    limit_item_cost,
    split_into_panels,
)
from reshuffle.linear.ridge.errors import LeaveOneOutErrors
from reshuffle.linear.ridge.inverses import Gram, generate_inverses, reduce_to_triangle
from reshuffle.matrix.row_matrix import DenseMatrix, RowMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.lapack import add_gram


@kernel
def _add_row_products(
    rows: RowMatrix,
    column_weights: Floats,
    starts: Array,
    row_indices: Array,
    values: Floats,
    start: int,
    stop: int,
    lower: Floats,
) -> None:
    """Fill rows of the kernel matrix. `starts`, `row_indices` and `values` are X in CSC format."""
    for k in range(start, stop):
        # Long and short rows of the triangle alternate, which balances the threads.
        i = np.uint64(k // 2 if k % 2 else len(lower) - 1 - k // 2)
        products = lower[i]
        begin, end = get_row_range(rows, i)
        for position in range(begin, end):
            column, value = get_entry(rows, i, position)
            value *= column_weights[column]
            for other in range(starts[column], starts[column + np.uint64(1)]):
                if row_indices[other] > i:
                    break
                products[row_indices[other]] += value * values[other]


def _generate_column_panels(
    design: RidgeDesign, matrix: Any, start: int, stop: int
) -> Iterator[Floats]:
    """Yield dense, centred and scaled columns of `matrix`, which is dense or CSC."""
    for columns in split_into_panels(start, stop, design.problem.size):
        values = matrix[:, columns]
        panel = (values if design.is_dense else values.toarray("C")) - design.means[columns]
        if design.scales is not None:
            panel *= design.scales[columns]
        yield panel


def _compute_dense_kernel(design: RidgeDesign, matrix: Array) -> Floats:
    row_count, column_count = matrix.shape
    cost = column_count * limit_item_cost(row_count + row_count**2 / FLOPS_PER_COST)
    thread_count = design.thread_pool.choose_thread_count(cost, overhead=row_count**2)
    lowers = [np.zeros((row_count, row_count)) for _ in range(thread_count)]

    def add_columns(thread_index: int, start: int, stop: int) -> None:
        for panel in _generate_column_panels(design, matrix, start, stop):
            add_gram(lowers[thread_index], panel, of_rows=True)

    design.thread_pool.parallel_for(add_columns, column_count, cost, thread_count)
    for lower in lowers[1:]:
        lowers[0] += lower
    return lowers[0]


def _compute_sparse_kernel(design: RidgeDesign, matrix: Any) -> tuple[Floats, Floats]:
    """Return the centred kernel matrix's lower triangle, and its diagonal before centring."""
    problem = design.problem
    lower = np.zeros((problem.size, problem.size))
    column_weights = np.ones(problem.columns) if design.scales is None else design.scales**2
    arrays = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64), matrix.data
    design.thread_pool.parallel_for(
        lambda _, start, stop: _add_row_products(
            problem.blocks[0].rows, column_weights, *arrays, start, stop, lower
        ),
        problem.size,
        float(np.square(np.diff(matrix.indptr), dtype=float).sum()),
    )
    diagonal = lower.diagonal().copy()
    if problem.fit_intercept:
        mean_products = matrix @ (column_weights * design.means)
        mean_products -= design.means @ (column_weights * design.means) / 2
        lower -= mean_products
        lower -= mean_products[:, np.newaxis]
        lower = np.tril(lower)
    return lower, diagonal


def compute_centered_kernel(design: RidgeDesign) -> tuple[Any, Floats, Floats]:
    """Return X as a dense or CSC array, the kernel's lower triangle and its `Gram.magnitudes`."""
    rows = design.problem.blocks[0].rows
    if isinstance(rows, DenseMatrix):
        lower = _compute_dense_kernel(design, rows.values)
        return rows.values, lower, lower.diagonal().copy()
    matrix = rows.extract_rows(design.problem.columns).tocsc()
    return matrix, *_compute_sparse_kernel(design, matrix)


def compute_wide_errors(
    design: RidgeDesign, shifts: Floats, keep_residuals: bool
) -> LeaveOneOutErrors:
    problem, (block,) = design.problem, design.problem.blocks
    all_rows = slice(0, problem.size)
    weights = get_weights(block, all_rows)
    roots = np.sqrt(weights)
    matrix, lower, diagonal = compute_centered_kernel(design)
    # Rows of weight 0 are in no fit, so their held-out residuals are the ordinary ones.
    unweighted_rows = np.flatnonzero(weights == 0)
    unweighted_kernel = (lower[unweighted_rows] + lower[:, unweighted_rows].T) * roots
    if block.weights.size:
        lower *= roots
        lower *= roots[:, np.newaxis]
    # Centring makes `roots` a null vector. Giving it a typical eigenvalue avoids cancellation when
    # its term, which belongs to the unpenalised intercept, is removed from the inverse.
    null_vector = roots * (problem.fit_intercept / math.sqrt(problem.size))
    null_value = float(lower.trace()) / problem.size
    null_column = math.sqrt(max(null_value, 0.0)) * null_vector[np.newaxis]
    add_gram(lower, null_column)

    def compute_triangle() -> Floats:
        panels = _generate_column_panels(design, matrix, 0, problem.columns)
        return reduce_to_triangle(chain((p.T * roots for p in panels), [null_column]), problem.size)

    gram = Gram(lower, diagonal * weights + null_column[0] ** 2, compute_triangle)
    targets = get_target_rows(design.targets[0], all_rows) - design.target_means
    runs = [
        (inverses.solve_columns(targets * roots[:, np.newaxis]), inverses.compute_diagonals())
        for inverses in generate_inverses(gram, None, shifts, 0.0, design.thread_pool)
    ]
    duals, diagonals = map(np.concatenate, zip(*runs, strict=True))
    diagonals -= null_vector**2 / (null_value + shifts[:, np.newaxis])
    weighted_residuals = duals / diagonals[:, np.newaxis]
    residuals = None
    if keep_residuals:
        residuals = weighted_residuals / np.where(weights > 0, roots, 1.0)
        residuals[..., unweighted_rows] = targets[unweighted_rows].T - duals @ unweighted_kernel.T

    def compute_coefficients(indices: Array) -> Floats:
        factors = (duals[indices, np.arange(len(indices))] * roots).T
        products = design.multiply_transposed(np.ascontiguousarray(factors))
        return products if design.scales is None else products * design.scales[:, np.newaxis] ** 2

    square_sums = np.square(weighted_residuals).sum(axis=2)
    return LeaveOneOutErrors(square_sums, residuals, compute_coefficients)
