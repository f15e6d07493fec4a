"""The duality gap of a problem with unpenalized columns.

Feasible duals u have X' u = 0 in those columns, or one sign where a coefficient has one bound.
Newton corrections, weighted by the rows' curvatures and clipped to the domain of the loss's
conjugate, are repeated until only rounding error e remains. As in `certificate.py`, a change of
the duals that is never stored cancels e, and adds e' H^+ e to the gap.
"""

import math

import numpy as np

from reshuffle.linear.column_moments import GRADIENT_ROUNDING_ERROR, compute_norms
from reshuffle.linear.hessians.sampling import sample_with_curvature_floor
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.solvers.unpenalized_subset import (
    compute_subset_gradient,
    create_subset_hessian,
    create_unpenalized_objective,
    find_stationary_columns,
)

_MAX_CORRECTIONS = 30
_MAX_COLUMN_UPDATES = 6  # a correction can make the duals infeasible for further bounded columns
_MIN_ERROR_REDUCTION = 1e-3  # a slower correction was clipped, so the curvatures are updated
_PREDICTOR_ERROR = 1e-6  # limits the range of a hinge's curvatures, so that corrections converge


def _project_duals(subset: Objective) -> float:
    """Correct the duals until X' u is rounding error e. Return e' H^+ e, or inf on failure."""
    column_norms, dual_norm = compute_norms(subset)
    tolerances = GRADIENT_ROUNDING_ERROR * dual_norm * column_norms + math.ulp(0.0)
    previous_error = 0.0
    for _ in range(_MAX_CORRECTIONS):
        gradient = compute_subset_gradient(subset)
        if not gradient.any():
            return 0.0
        error = float((np.abs(gradient) / tolerances).max())
        if not error < math.inf:
            break
        if error > previous_error * _MIN_ERROR_REDUCTION and (error > 1 or not previous_error):
            samples = sample_with_curvature_floor(subset, _PREDICTOR_ERROR)
            hessian = create_subset_hessian(subset, samples)
        step, previous_error = hessian.solve(gradient), error
        if error <= 1:
            return abs(float(gradient @ step))
        subset.correct_duals(subset.create_evaluation(step, 0.0, gradient[None]), samples, step)
    return math.inf


def compute_projected_gap(objective: Objective, evaluation: Evaluation) -> float:
    """Return the duality gap of the blocks' duals, made feasible for any unpenalized columns."""
    if not objective.penalty.has_unpenalized_columns:
        return objective.compute_duality_gap(evaluation)
    x, output_count = evaluation.x, objective.output_count
    dual_factors, loss_gradient = objective.balance_duals(evaluation)
    min_gap = objective.compute_gap(evaluation, dual_factors, loss_gradient)
    is_selected = np.zeros(objective.problem.columns, bool)
    with objective.preserve_duals():
        for _ in range(_MAX_COLUMN_UPDATES):
            is_required = find_stationary_columns(objective, x, loss_gradient)
            if not (is_required & ~is_selected).any():
                break
            is_selected = is_selected | is_required
            rounding_gap = _project_duals(create_unpenalized_objective(objective, is_selected))
            if not rounding_gap < math.inf:
                break
            loss_gradient = objective.get_loss_gradient(objective.evaluate(x, keep_duals=True))
            loss_gradient[:-output_count][np.repeat(is_selected, output_count)] = 0.0
            gap = objective.compute_gap(evaluation, np.ones(len(dual_factors)), loss_gradient)
            min_gap = min(min_gap, (math.sqrt(gap) + math.sqrt(rounding_gap)) ** 2)
    return min_gap
