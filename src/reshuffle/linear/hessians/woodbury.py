"""The exact Hessian of few rows with many columns, solved by the Woodbury identity."""

from typing import Any

import numpy as np
from scipy import sparse

from reshuffle.linear.column_moments import compute_column_moments
from reshuffle.linear.hessians.cholesky import Cholesky
from reshuffle.linear.hessians.cost_model import FLOPS_PER_COST
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.thread_pool import ThreadPool

_MAX_CURVATURE_RATIO = 1e9  # of a column's curvature to the L2 weight
_PRODUCT_ENTRY_COST = 20  # of allocating and summing the product of each thread
_MIN_BLAS_DENSITY = 1 / 8  # BLAS multiplies denser columns much faster than a sparse product does


def supports_woodbury(objective: Objective, row_count: int) -> bool:
    """Return whether `row_count` rows are fewer than the columns, and a copy per class fits."""
    storage = objective.storage
    stored_row_count = row_count * max(1, objective.output_count / 2)
    fits_in_memory = storage.is_in_memory and 0 < stored_row_count <= storage.max_factored_dimension
    return objective.penalty.is_pure_l2 and fits_in_memory and row_count < objective.width


def _multiply_dense_rows(rows: Floats, thread_pool: ThreadPool) -> Floats:
    """Return rows @ rows.T. Each thread multiplies a range of the columns."""
    cost = len(rows) * rows.size / FLOPS_PER_COST
    thread_count = thread_pool.choose_thread_count(
        cost, overhead=_PRODUCT_ENTRY_COST * len(rows) ** 2
    )
    parts = np.array_split(rows, thread_count, axis=1)
    products = thread_pool.run_per_thread(lambda k: parts[k] @ parts[k].T, thread_count)
    return sum(products[1:], products[0])


def _compute_row_gram(rows: Any, thread_pool: ThreadPool) -> Floats:
    """Return rows @ rows.T as a dense matrix."""
    if not sparse.issparse(rows):
        return _multiply_dense_rows(rows, thread_pool)
    row_count, column_count = rows.shape
    is_dense = np.bincount(rows.indices, minlength=column_count) > _MIN_BLAS_DENSITY * row_count
    dense_columns, sparse_columns = rows[:, is_dense].toarray(), rows[:, ~is_dense]
    sparse_gram = (sparse_columns @ sparse_columns.T).toarray()
    return _multiply_dense_rows(dense_columns, thread_pool) + sparse_gram


class Woodbury:
    """A Hessian stored as a copy of the rows. The intercept is eliminated by a Schur complement."""

    def __init__(self, objective: Objective, samples: list[Sample]) -> None:
        problem, l2_weight = objective.problem, objective.penalty.l2_weight
        self.l2_weight, self.fit_intercept = l2_weight, problem.fit_intercept
        # Rounding would erase the other columns' products if one column were much larger.
        diagonal = compute_column_moments(objective, samples).diagonal
        ridge = np.maximum(
            l2_weight * objective.penalty.l2_factors, diagonal / _MAX_CURVATURE_RATIO
        )
        self.column_scales = np.sqrt(l2_weight / np.where(ridge > 0, ridge, l2_weight))[:-1]
        row_scales = [
            np.sqrt(sample.curvatures * sample.block.get_row_weights(sample.rows))
            for sample in samples
        ]
        matrices = [
            sample.block.rows.extract_rows(problem.columns, sample.rows)
            * scales[:, np.newaxis]
            * self.column_scales
            for sample, scales in zip(samples, row_scales, strict=True)
        ]
        is_sparse = sparse.issparse(matrices[0])
        self.scaled_rows = sparse.vstack(matrices, "csr") if is_sparse else np.vstack(matrices)
        self.intercept_column = np.concatenate(row_scales)
        gram = _compute_row_gram(self.scaled_rows, objective.thread_pool)
        gram.flat[:: len(gram) + 1] += l2_weight
        self.cholesky = Cholesky(gram)
        self.intercept_solution = self.cholesky.solve(self.intercept_column)
        is_intercept_penalized = problem.fit_intercept and not problem.free_intercept
        self.schur_complement = l2_weight * (
            self.intercept_column @ self.intercept_solution + is_intercept_penalized
        )

    def solve(self, gradient: Floats) -> Floats:
        scaled_gradient = gradient[:-1] * self.column_scales
        solution = self.cholesky.solve(self.scaled_rows @ scaled_gradient)
        intercept_gradient = gradient[-1] - self.intercept_column @ solution
        intercept_step = intercept_gradient / (self.schur_complement or 1.0) * self.fit_intercept
        correction = self.scaled_rows.T @ (
            solution + self.l2_weight * intercept_step * self.intercept_solution
        )
        coef_step = (scaled_gradient - correction) * self.column_scales / self.l2_weight
        return np.append(coef_step, intercept_step)
