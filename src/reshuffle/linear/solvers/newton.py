"""Newton's method as a solver: `NewtonIteration` with its certificates.

Under a penalty, the duals of the next step give the duality gap. Without one, the Newton decrement
is the stopping criterion: Boyd and Vandenberghe (2004), "Convex Optimization", section 9.5.1.
"""

import math

import numpy as np

from reshuffle.engine.solver import Certificate
from reshuffle.linear.hessians.factored import can_factor_exact_hessian
from reshuffle.linear.hessians.full import FactoredHessian
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.losses import LOG, has_flat_pieces
from reshuffle.linear.objective import Evaluation
from reshuffle.linear.solvers.base import create_certificate
from reshuffle.linear.solvers.certificate import is_stationary
from reshuffle.linear.solvers.dual_projection import compute_projected_gap
from reshuffle.linear.solvers.line_search import estimate_rounding_error
from reshuffle.linear.solvers.newton_iteration import TINY, NewtonIteration
from reshuffle.linear.solvers.separation import (
    MAX_PREDICTOR_CHANGE,
    evaluate_trial_point,
)
from reshuffle.runtime.arrays import Floats

# Unpenalized problems, which have no duality gap. Relative to the null objective.
_NEGLIGIBLE_OBJECTIVE = 1e-28

_SUBGRADIENT_GAP = 1e-12  # relative increase of the gap that keeps the duals strictly feasible


class Newton(NewtonIteration):
    def _apply_dual_correction(self) -> Evaluation:
        """Set the blocks' duals to those after a Newton step on the sampled rows.

        Return their evaluation. The previous duals, which are the loss derivatives, bound
        the excess only by |gradient|^2 / (2 * l2_weight), which is too large by the
        condition number. The corrected duals cancel the gradient.
        """
        objective, gradient = self.objective, self.evaluation.gradient
        step = self.hessian.solve(gradient) if self.pairs.secant_pairs else self.step
        if (
            self.stalled_step_count
            and not (objective.penalty.is_smooth or objective.penalty.has_groups)
            and isinstance(self.hessian, FactoredHessian | PivotedHessian)
        ):
            subgradient = self._compute_interior_subgradient()
            support = objective.penalty.find_support(self.x)
            step = self.hessian.solve_on_support(support, gradient + subgradient)
        return objective.correct_duals(self.evaluation, self.samples, step)

    def _compute_interior_subgradient(self) -> Floats:
        """Return the L1 subgradient at `x`, reduced so that rounding keeps the duals feasible.

        On a large column, the last digit of `x` or of the duals could move the loss gradient past
        its bound. The reduction adds at most `_SUBGRADIENT_GAP` * objective to the gap.
        """
        x = self.x
        l1_weights = self.objective.penalty.get_l1_weights(len(x))
        allowed_gap = _SUBGRADIENT_GAP * self.evaluation.objective
        reductions = allowed_gap / (np.abs(x) * np.count_nonzero(x) + TINY)
        return np.sign(x) * np.maximum(l1_weights - reductions, l1_weights / 2)

    def get_duals(self) -> list[Floats]:
        with self.objective.preserve_duals():
            self._apply_dual_correction()
            return self.objective.copy_duals()

    def compute_certificate(self) -> Certificate:
        objective, evaluation, penalty = self.objective, self.evaluation, self.objective.penalty
        if penalty.is_zero:
            return self._certify_unpenalized()
        with objective.preserve_duals():
            gap = compute_projected_gap(objective, self._apply_dual_correction())
        if self._estimate_uncorrected_gap() < gap or self.stalled_step_count:
            with objective.preserve_duals():
                gap = min(gap, compute_projected_gap(objective, evaluation))
        return create_certificate(objective, evaluation, gap)

    def _estimate_uncorrected_gap(self) -> float:
        """Return the gap that the loss derivatives would give as duals under the L2 term alone."""
        penalty = self.objective.penalty
        if not penalty.l2_weight or penalty.has_unpenalized_columns:
            return math.inf
        gradient = self.evaluation.gradient[: penalty.penalized_count]
        return float(gradient @ (gradient / penalty.get_l2_weights(len(gradient)))) / 2

    def _certify_unpenalized(self) -> Certificate:
        """Return a certificate whose residual is the relative decrement.

        Near a minimizer, steps shrink. If a step with a negligible decrement still changes the
        linear predictors, no minimizer exists.
        """
        objective, evaluation = self.objective, self.evaluation
        certificate = create_certificate(objective, evaluation)
        loss = objective.loss
        if loss.link == LOG or not loss.attains_zero:
            trial, max_change = evaluate_trial_point(objective, self.x - self.step)
            if max_change > MAX_PREDICTOR_CHANGE and not loss.attains_zero:
                return certificate._replace(is_unbounded=self._is_decrement_negligible())
            # The step is evaluated anyway, and it squares the coefficients' error.
            error = estimate_rounding_error(objective, evaluation.objective)
            if trial.objective <= evaluation.objective + error:
                certificate = create_certificate(objective, trial)
        if evaluation.objective > self._get_rounding_level() and not can_factor_exact_hessian(
            objective
        ):
            is_unreliable = has_flat_pieces(objective.loss) or self._is_ill_conditioned()
            if is_unreliable and not is_stationary(objective, evaluation):
                return certificate
        return certificate._replace(residual=self._compute_relative_decrement())

    def _get_rounding_level(self) -> float:
        return max(self.objective.rounding_floor, _NEGLIGIBLE_OBJECTIVE * self.null_objective)

    def _compute_relative_decrement(self) -> float:
        """Return `decrement` over the objective, or 0 if either is rounding error."""
        value, tolerance = self.evaluation.objective, self._get_rounding_level()
        return 0.0 if value <= tolerance else self.decrement / value * (self.decrement > tolerance)
