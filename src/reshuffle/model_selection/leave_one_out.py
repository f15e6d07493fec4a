"""Select the penalty of ridge regression by exact leave-one-out cross-validation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reshuffle.engine.result import Result
from reshuffle.linear.problem import Linear
from reshuffle.linear.ridge.design import RidgeDesign
from reshuffle.linear.ridge.direct import create_results
from reshuffle.linear.ridge.tall import compute_tall_errors
from reshuffle.linear.ridge.wide import compute_wide_errors
from reshuffle.model_selection.folds import count_weighted_rows
from reshuffle.models.validation_curve import ValidationCurve
from reshuffle.optimize.options import SolverOptions
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.blas import limit_blas_threads
from reshuffle.runtime.memory import check_allocation
from reshuffle.runtime.thread_pool import ThreadPool

_MATRIX_COPIES = 4  # the Gram matrix, and the eigensolver's copy and workspace

type SelectCurves = Callable[[Floats, Floats | None], list[ValidationCurve]]
"""Maps the weighted mean squared errors, of shape (alphas, targets), and any residuals, of shape
(alphas, targets, rows), to a curve for each target."""


class RidgeSolution(NamedTuple):
    curve: ValidationCurve
    result: Result
    """The direct solution at `curve.alpha`. It has not converged if rounding exceeds `tol`."""


def _check_problem(problem: Linear, size: int, keep_residuals: bool) -> None:
    settings, remedy = problem.column_settings, "Pass cv, such as cv=5."
    if settings and (settings.has_bounds or not settings.factors.all()):
        raise ValueError(
            "Leave-one-out cross-validation (cv=None) does not support bounds, positive=True or a "
            f"penalty_factor of 0. {remedy}"
        )
    if keep_residuals and not problem.storage.is_in_memory:
        raise ValueError(
            "On Dask, leave-one-out cross-validation (cv=None) does not support scoring, "
            f"store_cv_results or cv_rule='1se'. {remedy}"
        )
    if sum(problem.storage.collect(count_weighted_rows, problem.blocks)) < 2:
        raise ValueError(
            "Leave-one-out cross-validation needs 2 rows of positive weight; X has 1 sample."
        )
    try:
        check_allocation(
            _MATRIX_COPIES * 8 * size**2,
            f"The {size:,} x {size:,} matrices of leave-one-out cross-validation (cv=None)",
        )
    except MemoryError as error:
        raise MemoryError(f"{error} {remedy}") from None


def cross_validate_ridge(
    problems: list[Linear],
    alphas: Floats,
    select_curves: SelectCurves,
    keep_residuals: bool,
    options: SolverOptions,
) -> list[RidgeSolution]:
    """Cross-validate `problems`, which differ only in y, and solve each at its selected alpha.

    `alphas` are positive, in any order, and weigh the penalty against the summed squared error.
    """
    problem = problems[0]
    is_wide = problem.size <= problem.columns and problem.storage.is_in_memory
    _check_problem(problem, problem.size if is_wide else problem.columns, keep_residuals)
    order, shift_per_alpha = np.argsort(-alphas, kind="stable"), problem.size / problem.total_weight
    compute_errors = compute_wide_errors if is_wide else compute_tall_errors
    with limit_blas_threads(), ThreadPool(options.n_jobs) as thread_pool:
        design = RidgeDesign(problems, thread_pool)
        errors = compute_errors(design, alphas[order] * shift_per_alpha, keep_residuals)
        ranks = np.argsort(order)
        residuals = None if errors.residuals is None else errors.residuals[ranks]
        curves = select_curves(errors.square_sums[ranks] / problem.size, residuals)
        best_alphas = np.array([curve.alpha for curve in curves])
        coefficients = errors.compute_coefficients(np.searchsorted(-alphas[order], -best_alphas))
        results = create_results(design, coefficients, best_alphas * shift_per_alpha, options.tol)
    return list(map(RidgeSolution, curves, results, strict=True))
