"""Optimality tests for ill-conditioned problems.

`bound_excess` refines the duals iteratively. On a large column, their own rounding error can move
X' u by more than an L1 weight, so that no float64 duals are feasible. An error e of that size is
cancelled by a change of the duals that is never stored, and that adds e' H^+ e to the gap.
"""

import math
from collections.abc import Callable

import numpy as np

from reshuffle.engine.solver import Certificate
from reshuffle.linear.column_moments import GRADIENT_ROUNDING_ERROR, compute_norms
from reshuffle.linear.compensated import compute_compensated_gradient
from reshuffle.linear.hessians.base import solve_subproblem
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.hessians.sampling import sample_with_curvature_floor
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.linear.solvers.base import evaluate_with_duals
from reshuffle.linear.solvers.separation import detect_separation
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats

_MAX_REFINEMENTS = 6
_LASSO_PERIOD = 3  # the other refinements keep the support
_COEFFICIENT_ERROR = 4 * math.ulp(1.0)  # relative
_MAX_EXACT_FIT_OBJECTIVE = 1e-16  # relative to the sum of squared labels
_MAX_COSINE = 1e-9  # of the angle between the duals and a column


def _square_labels(block: Block) -> Floats:
    return np.square(block.labels)


def is_exact_fit(objective: Objective, x: Floats, objective_value: float) -> bool:
    """Return whether the rounding of `x` explains `objective_value`, a sum over the rows."""
    if not objective.loss.is_smooth:  # convert absolute residuals to squared ones
        objective_value *= objective_value / objective.problem.size
    mean_squared_label = objective.compute_weighted_mean(_square_labels)
    if objective_value > _MAX_EXACT_FIT_OBJECTIVE * objective.problem.size * mean_squared_label:
        return False
    column_norms, _ = compute_norms(objective)
    predictor_error = _COEFFICIENT_ERROR * float(np.linalg.norm(x * column_norms))
    return objective_value <= predictor_error**2


def is_stationary(objective: Objective, evaluation: Evaluation) -> bool:
    """Return whether the gradient is negligible, whatever the columns' scales.

    This is the backward-error test of LSQR (Paige and Saunders, 1982). It needs no Hessian.
    """
    column_norms, dual_norm = compute_norms(objective)
    predictor_error = GRADIENT_ROUNDING_ERROR * np.linalg.norm(evaluation.x * column_norms)
    tolerance = _MAX_COSINE * dual_norm + objective.typical_curvature * predictor_error
    return bool((np.abs(evaluation.gradient) <= tolerance * column_norms).all())


def _solve_on_support(
    hessian: PivotedHessian, penalty: Penalty, x: Floats, gradient: Floats
) -> Floats:
    if penalty.is_smooth:
        return hessian.solve(gradient)
    return hessian.solve_on_support(penalty.find_support(x), gradient)


def bound_excess(objective: Objective, x: Floats, duals: list[Floats], target_gap: float) -> float:
    """Return a bound on the summed objective at `x` minus its minimum.

    `duals` are refined until the bound is at most `target_gap`, and are left in the blocks.
    """
    penalty, dimension = objective.penalty, objective.problem.dimension
    evaluation = evaluate_with_duals(objective, x, duals)
    if detect_separation(objective, x).is_suspected:
        return evaluation.objective
    samples = sample_with_curvature_floor(objective)
    hessian = PivotedHessian(objective, samples)
    column_norms, dual_norm = compute_norms(objective)
    rounding_errors = GRADIENT_ROUNDING_ERROR * dual_norm * column_norms
    loss_gradient = compute_compensated_gradient(objective)
    unit_factors = np.ones(max(2, objective.output_count))
    constrained = penalty.find_free_entries(dimension)
    # The duals are refined towards those of the quadratic model's minimizer.
    best_bound, minimizer = evaluation.objective, x
    for refinement in range(_MAX_REFINEMENTS):
        gradient = objective.create_evaluation(minimizer, 0.0, loss_gradient[np.newaxis]).gradient
        if refinement % _LASSO_PERIOD and not penalty.has_groups:
            subgradient = penalty.compute_subgradient(minimizer)
            step = _solve_on_support(hessian, penalty, minimizer, gradient + subgradient)
        else:
            step = solve_subproblem(hessian, minimizer, gradient, penalty)
        minimizer = penalty.subtract_step(minimizer, step)
        objective.correct_duals(evaluation, samples, step)
        loss_gradient = compute_compensated_gradient(objective)
        optimal_gradient = penalty.project_loss_gradient(minimizer, loss_gradient)
        error = loss_gradient - optimal_gradient
        cancelled_error = np.clip(error, -rounding_errors, rounding_errors)
        if not np.array_equal(error[constrained], cancelled_error[constrained]):
            continue
        if penalty.is_zero:
            gap = objective.sum_row_gaps(unit_factors)
        else:
            corrected_gradient = optimal_gradient + (error - cancelled_error)
            gap = objective.compute_gap(evaluation, unit_factors, corrected_gradient)
        cancelling_step = _solve_on_support(hessian, penalty, minimizer, cancelled_error)
        cancellation_gap = abs(cancelled_error @ cancelling_step)
        best_bound = min(best_bound, (math.sqrt(gap) + math.sqrt(cancellation_gap)) ** 2)
        if best_bound <= target_gap:
            break
    return best_bound


def refine_gap(
    objective: Objective,
    certificate: Certificate,
    get_duals: Callable[[], list[Floats]],
    allowed_gap: float,
) -> float:
    """Return the mean gap of `certificate`, refined if it exceeds `allowed_gap`."""
    if certificate.gap <= allowed_gap:
        return certificate.gap
    problem, x = (
        objective.problem,
        np.pad(certificate.x, (0, objective.point_length - len(certificate.x))),
    )
    objective = problem.create_objective(objective.thread_pool)
    excess = bound_excess(objective, x, get_duals(), allowed_gap * problem.size)
    return min(certificate.gap, excess / problem.size)
