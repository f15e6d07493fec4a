"""Detect that no minimizer exists, as when unpenalized columns separate the classes.

Near a minimizer, Newton steps shrink. On an exponential tail, each changes a linear predictor by 1.

Albert and Anderson (1984), "On the existence of maximum likelihood estimates in logistic regression
models".
"""

from typing import NamedTuple

import numpy as np

from reshuffle.linear.hessians.sampling import sample_with_curvature_floor
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.penalties.weighted import WeightedPenalty
from reshuffle.linear.solvers.unpenalized_subset import (
    compute_subset_gradient,
    create_subset_hessian,
    create_unpenalized_objective,
    find_stationary_columns,
)
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Array, Floats

MAX_PREDICTOR_CHANGE = 0.5
"""The largest change of a linear predictor by a Newton step near a minimizer."""
NEGLIGIBLE_DECREMENT = 1e-11
"""Relative to the null objective. A long step that gains less shows that no minimizer exists."""


class Separation(NamedTuple):
    is_suspected: bool = False
    """Whether a Newton step in the unpenalized columns is too long to be near a minimizer."""
    is_unbounded: bool = False
    """Whether that step also has a negligible decrement."""


_NO_SEPARATION = Separation()


def _compute_max_block_change(block: Block, updated_block: Block) -> float:
    changes = updated_block.linear_predictors - block.linear_predictors
    magnitudes = np.ptp(changes, axis=1) if changes.ndim == 2 else np.abs(changes, out=changes)
    return float((magnitudes * (block.weights > 0) if block.weights.size else magnitudes).max())


def evaluate_trial_point(objective: Objective, x: Floats) -> tuple[Evaluation, float]:
    """Evaluate `x` on separate state. Also return the largest change of a linear predictor."""
    updated = objective.problem.create_objective(objective.thread_pool)
    evaluation = updated.evaluate(x)
    changes = objective.storage.collect(_compute_max_block_change, objective.blocks, updated.blocks)
    return evaluation, max(changes)


def _find_bounded_steps(objective: Objective, columns: Array, step: Floats) -> Array:
    """Return a mask of the `columns` that would reach a bound if -step were extended."""
    penalty, output_count = objective.penalty, objective.output_count
    assert isinstance(penalty, WeightedPenalty)
    has_lower = np.isfinite(penalty.lower[columns * output_count])
    has_upper = np.isfinite(penalty.upper[columns * output_count])
    if output_count > 1:  # a shift of all classes avoids a single bound
        return has_lower & has_upper
    return np.where(step[:-1] > 0, has_lower, has_upper)


def detect_separation(objective: Objective, x: Floats) -> Separation:
    """Test a Newton step from `x` in the unpenalized columns of a penalized problem."""
    if not objective.penalty.has_unpenalized_columns or objective.loss.attains_zero:
        return _NO_SEPARATION
    with objective.preserve_duals():
        loss_gradient = objective.get_loss_gradient(objective.evaluate(x))
        is_selected = find_stationary_columns(objective, x, loss_gradient)
        while is_selected.any():
            subset = create_unpenalized_objective(objective, is_selected)
            gradient = compute_subset_gradient(subset)
            if not gradient.any():
                break
            hessian = create_subset_hessian(subset, sample_with_curvature_floor(subset))
            step = hessian.solve(gradient)
            origin = subset.problem.create_objective(objective.thread_pool)
            origin.evaluate(np.zeros(len(step)))
            if evaluate_trial_point(origin, step)[1] <= MAX_PREDICTOR_CHANGE:
                break
            columns = np.flatnonzero(is_selected)
            is_bounded = _find_bounded_steps(objective, columns, step)
            if not is_bounded.any():
                null_objective = origin.compute_null_objective(origin.compute_null_model())
                decrement = abs(float(gradient @ step)) / 2
                return Separation(True, decrement <= NEGLIGIBLE_DECREMENT * null_objective)
            is_selected = is_selected.copy()
            is_selected[columns[is_bounded]] = False
    return _NO_SEPARATION
