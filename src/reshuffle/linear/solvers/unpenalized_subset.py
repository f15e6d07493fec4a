"""The unpenalized columns of a penalized problem, as a problem of their own."""

import numpy as np

from reshuffle.linear.column_subset import select_columns
from reshuffle.linear.compensated import compute_compensated_gradient
from reshuffle.linear.hessians.base import Hessian
from reshuffle.linear.hessians.conjugate_gradient import ConjugateGradient
from reshuffle.linear.hessians.diagonal import DiagonalHessian
from reshuffle.linear.hessians.factored import can_factor_exact_hessian
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.weighted import WeightedPenalty
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Array, Floats

_CG_TOLERANCE = 1e-5  # relative residual


def find_stationary_columns(objective: Objective, x: Floats, loss_gradient: Floats) -> Array:
    """Return a mask of the unpenalized columns whose loss gradient should be zero.

    These are strictly within their bounds, or have a descent direction without a bound.
    """
    penalty = objective.penalty
    assert isinstance(penalty, WeightedPenalty)
    lower, upper, shape = penalty.lower, penalty.upper, (objective.width, -1)
    is_interior = ((lower < x) & (x < upper)).reshape(shape).all(axis=1)
    is_infeasible = ((loss_gradient > 0) & np.isinf(lower)) | (
        (loss_gradient < 0) & np.isinf(upper)
    )
    is_stationary = is_interior | is_infeasible.reshape(shape).any(axis=1)
    return (is_stationary & penalty.is_unpenalized[:: objective.output_count])[:-1]


def create_unpenalized_objective(objective: Objective, is_selected: Array) -> Objective:
    """Return the objective of the columns `is_selected` and any free intercept, with no penalty.

    It shares the linear predictors and the duals of `objective`.
    """
    cached = objective.unpenalized_subset
    if not (cached and np.array_equal(cached[0], is_selected)):
        objective.unpenalized_subset = cached = None  # frees the previous copy first
        problem = objective.problem
        if not is_selected.all():
            problem = select_columns(objective, np.flatnonzero(is_selected))
        problem = problem.copy_with(
            alpha=0.0, column_settings=None, fit_intercept=problem.free_intercept
        )
        objective.unpenalized_subset = cached = is_selected, problem
    subset = cached[1].create_objective(objective.thread_pool)
    subset.blocks = [
        block._replace(linear_predictors=source.linear_predictors, duals=source.duals)
        for block, source in zip(subset.blocks, objective.blocks, strict=True)
    ]
    return subset


def compute_subset_gradient(subset: Objective) -> Floats:
    """Return X' u in extended precision, with 0 for an intercept that is not free."""
    gradient = compute_compensated_gradient(subset)
    gradient[subset.problem.dimension :] = 0.0
    return gradient


def create_subset_hessian(subset: Objective, samples: list[Sample]) -> Hessian:
    """Return a Hessian that tolerates collinear columns."""
    if can_factor_exact_hessian(subset):
        return PivotedHessian(subset, samples)
    preconditioner = DiagonalHessian(subset, samples, is_jacobi=True)
    return ConjugateGradient(subset, samples, preconditioner, _CG_TOLERANCE)
