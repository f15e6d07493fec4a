"""The least-squares solution of minimum Euclidean norm, which is ridge regression's limit at 0."""

from functools import partial
from typing import Any

import numpy as np

from reshuffle.linear.problem import Linear
from reshuffle.linear.ridge.design import RidgeDesign, get_weights
from reshuffle.linear.ridge.tall import compute_centered_gram
from reshuffle.linear.ridge.wide import compute_centered_kernel
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.lapack import factor_cholesky
from reshuffle.runtime.thread_pool import ThreadPool

_MAX_SIZE = 4096  # of the matrix to diagonalise
_NULL_EIGENVALUE = 1e-13  # relative to the largest; smaller ones are rounding error
_CONSTANT_DEVIATION = 1e-7  # relative to a column's mean: rescaling must not magnify its rounding
_MIN_SAMPLE_PIVOT = 1e-4  # relative to the column's norm


def has_independent_columns(column_count: int, block: Block) -> bool:
    """Return whether a sample of the rows already has full column rank, beside an intercept."""
    rows: Any = np.flatnonzero(block.weights) if block.weights.size else range(block.size)
    rows = np.asarray(rows[:: max(1, len(rows) // (2 * column_count + 32))], np.intp)
    if len(rows) <= column_count:
        return False
    values = block.rows.extract_rows(column_count, rows)
    values = values if isinstance(values, np.ndarray) else values.toarray()
    differences = values[1:] - values[0]
    gram = differences.T @ differences
    norms = np.sqrt(gram.diagonal())
    return factor_cholesky(gram) and bool((gram.diagonal() > _MIN_SAMPLE_PIVOT * norms).all())


def _solve_on_range(lower: Floats, columns: Floats, min_magnitude: float) -> tuple[Floats, Floats]:
    """Return a symmetric matrix's pseudoinverse times `columns`, and a basis of its null space."""
    values, vectors = np.linalg.eigh(lower)
    is_null = values <= _NULL_EIGENVALUE * max(values[-1], min_magnitude)
    basis = vectors[:, ~is_null]
    return (basis / values[~is_null]) @ (basis.T @ columns), vectors[:, is_null]


def _solve_tall(design: RidgeDesign) -> Floats:
    gram = compute_centered_gram(design)
    squares = gram.magnitudes + design.problem.size * (_CONSTANT_DEVIATION * design.means) ** 2
    scales = np.where(squares > 0, squares, 1.0)[:, np.newaxis] ** -0.5
    solutions, null_vectors = _solve_on_range(
        gram.lower * scales * scales.T, design.cross_products * scales, 1.0
    )
    solutions, null_basis = solutions * scales, np.linalg.qr(null_vectors * scales)[0]
    return solutions - null_basis @ (null_basis.T @ solutions)


def _solve_wide(design: RidgeDesign) -> Floats:
    problem = design.problem
    roots = np.sqrt(get_weights(problem.blocks[0], slice(0, problem.size)))[:, np.newaxis]
    targets = design.targets[0].reshape(problem.size, -1) - design.target_means
    _, lower, magnitudes = compute_centered_kernel(design)
    min_magnitude = magnitudes.max() + _CONSTANT_DEVIATION**2 * float(design.means @ design.means)
    duals, _ = _solve_on_range(lower * roots * roots.T, targets * roots, min_magnitude)
    return design.multiply_transposed(np.ascontiguousarray(duals * roots))


def estimate_minimum_norm_points(problems: list[Linear], n_jobs: int | None) -> Floats | None:
    """Return an initial point for each of `problems`, which differ only in y.

    A solver that refines it keeps its norm minimal. Return None if the minimiser is evidently
    unique, or if the problem is too large.
    """
    problem = problems[0]
    is_wide = problem.size <= problem.columns and problem.storage.is_in_memory
    if (problem.size if is_wide else problem.columns) > _MAX_SIZE:
        return None
    with limit_blas_threads(), ThreadPool(n_jobs) as thread_pool:
        has_full_rank = partial(has_independent_columns, problem.columns)
        if any(problem.storage.collect(has_full_rank, problem.blocks)):
            return None
        design = RidgeDesign(problems, thread_pool)
        coefficients = _solve_wide(design) if is_wide else _solve_tall(design)
    intercepts = design.target_means - design.means @ coefficients
    return np.column_stack([coefficients.T, intercepts])[:, : problem.dimension]
