"""Proximal Newton steps with full gradients and a line search, which converge from any point.

With few coefficients the step comes from a subsampled Hessian with L-BFGS updates; with many it is
Newton-CG. An L1 term is part of the subproblem, which gives exact zeros.

Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
Byrd, Chin, Neveitt and Nocedal (2011), "On the use of stochastic Hessian information in
optimization methods for machine learning".
"""

import math
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from reshuffle.engine.solver import EpochEstimate
from reshuffle.finite_sum.lbfgs_memory import LbfgsMemory
from reshuffle.linear.hessians.base import Hessian, solve_subproblem
from reshuffle.linear.hessians.block_diagonal import BlockDiagonalHessian
from reshuffle.linear.hessians.conjugate_gradient import (
    MAX_CG_ITERATIONS,
    ConjugateGradient,
    center_classes,
)
from reshuffle.linear.hessians.cost_model import (
    PRECONDITIONER_PASSES,
    choose_sample_size,
    is_refresh_negligible,
)
from reshuffle.linear.hessians.factored import can_factor_exact_hessian, should_factor_full
from reshuffle.linear.hessians.full import FactoredHessian, factor_full_hessian
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.hessians.preconditioner import (
    create_preconditioner,
    estimate_factorization_passes,
    prefers_woodbury,
    should_avoid_factorization,
)
from reshuffle.linear.hessians.sampling import (
    count_sampled_rows,
    sample_all_rows,
    sample_with_curvature_floor,
    subsample_rows,
)
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Evaluation, Objective
from reshuffle.linear.solvers.line_search import estimate_rounding_error, search_line
from reshuffle.linear.solvers.separation import (
    NEGLIGIBLE_DECREMENT,
)
from reshuffle.matrix.blocks import ALL_ROWS, Block, Sample
from reshuffle.runtime.arrays import Floats

_LBFGS_PAIR_COUNT = 10  # curvature pairs that correct the error of a subsampled Hessian
_MAX_STALLED_STEPS = 8  # without progress, after which rounding error is assumed to dominate
TINY = 1e-300  # prevents division by zero

# Refreshing the Hessian. Drift is the relative change of the curvatures since it was built.
_MAX_DRIFT = 0.1
_MAX_PRECONDITIONER_DRIFT = 2 * _MAX_DRIFT  # a preconditioner needs less accuracy
_MAX_SAMPLING_ERROR_DRIFT = 3 * _MAX_DRIFT  # below it, slow convergence is due to the sample size
_MAX_CONVERGENCE_RATE = 0.2  # of successive decrements; a slower step triggers a refresh
_MAX_REUSED_CHANGE = 0.05  # of a linear predictor, where the decrement is the stopping criterion
_SAMPLE_GROWTH = 3
_PROBE_SIZE = 20_000  # curvatures from which the drift is estimated
_PHASE_INCREMENT = 0.618  # the golden ratio spreads successive systematic samples evenly

# The relative residual of conjugate gradients decreases with the decrement, within this range.
_MIN_CG_TOLERANCE, _MAX_CG_TOLERANCE = 0.02, 0.3
_UNPENALIZED_CG_TOLERANCE = 1e-3  # tighter, since the decrement is then the stopping criterion
_RESIDUAL_GAP_FRACTION = 0.3  # of the allowed gap; the rest is for the decrement

# Damping is a lower bound on the rows' curvatures, relative to the typical curvature. As in
# Levenberg-Marquardt, it increases after a short step and decreases after a long one.
_SHORT_STEP_LENGTH, _LONG_STEP_LENGTH = 0.2, 0.7
_DAMPING_GROWTH, _DAMPING_DECAY = 10, 0.03
_INITIAL_DAMPING, _MAX_DAMPING, _NEGLIGIBLE_DAMPING = 1e-5, 0.1, 1e-9


def _probe_block_curvatures(
    compute_curvatures: Callable[..., Sample], stride: int, block: Block
) -> Floats:
    row_indices = np.arange(0, block.size, stride, dtype=np.uint32) if stride > 1 else ALL_ROWS
    sample = compute_curvatures(block, row_indices)
    if sample.curvatures.ndim == 2:  # class probabilities
        weights = np.reshape(block.get_row_weights(sample.rows), (-1, 1))
        return sample.curvatures * (1 - sample.curvatures) * weights
    return sample.curvatures * block.get_row_weights(sample.rows)


class NewtonIteration:
    """One step per epoch. The first epoch only evaluates the starting point.

    `decrement` is the decrease of the objective that the quadratic model predicts for `step`.
    """

    name = "newton"

    def __init__(
        self, objective: Objective, start: Floats, exact: bool = False, tol: float = 0.0
    ) -> None:
        """Start at `start`. With `exact`, factor the Hessian of all rows to full precision.

        Conjugate gradients stop once their residual would leave a relative gap below `tol`.
        """
        self.residual_tol = _RESIDUAL_GAP_FRACTION * tol * objective.penalty.is_pure_l2
        self.objective, self.x, self.is_exact = objective, start, exact
        self.avoids_factorization = not exact and should_avoid_factorization(objective)
        self.is_factored = exact or (not self.avoids_factorization and self._prefers_full_factor())
        # Without a penalty the decrement is the stopping criterion, so it comes from every row.
        self.sample_size = (
            objective.problem.size if objective.penalty.is_zero else choose_sample_size(objective)
        )
        self.is_always_refreshed = (
            self.is_factored and not exact and is_refresh_negligible(objective, self.sample_size)
        )
        uses_lbfgs = objective.penalty.is_smooth and not (exact or self.is_always_refreshed)
        self.pairs = LbfgsMemory(_LBFGS_PAIR_COUNT if uses_lbfgs else 0)
        self.step_count = self.stalled_step_count = self.preconditioned_passes = 0
        self.preconditioner: Hessian | None = None
        self.convergence_rate = self.damping = self.hessian_damping = 0.0
        self.min_decrement = self.decrement = math.inf

    def run_epoch(self, epoch: int) -> EpochEstimate:
        objective = self.objective
        # A lazy refresh precedes the step, so that the last epoch does not pay for one.
        is_due = self.is_always_refreshed or not self.is_factored
        is_lazy = not (is_due or objective.penalty.is_zero or self.is_exact)
        if self.step_count:
            if is_lazy and self._is_stale():
                self._refresh_hessian()
                self._compute_step()
            has_decreased = self._take_step()
        else:
            self.evaluation, has_decreased = self._evaluate_start(), True
        if (
            is_due
            or not self.step_count
            or (not is_lazy and (self._is_stale() or self._has_moved()))
        ):
            self._refresh_hessian()
            if objective.penalty.is_zero and self._needs_exact_hessian():
                self.is_exact, self.is_factored, self.pairs = True, True, LbfgsMemory(0)
                self._refresh_hessian()
        previous_decrement = self.decrement
        self._compute_step()
        self.convergence_rate = self.decrement / previous_decrement if previous_decrement else 0.0
        return self._finish_epoch(has_decreased)

    def _finish_epoch(self, has_decreased: bool) -> EpochEstimate:
        objective, self.x = self.objective, self.evaluation.x
        self.step_count += 1
        has_progressed = has_decreased or self.decrement < self.min_decrement / 2
        self.stalled_step_count = 0 if has_progressed else self.stalled_step_count + 1
        self.min_decrement = min(self.min_decrement, self.decrement)
        excess = 0.0 if self._is_decrement_negligible() else self.decrement
        return EpochEstimate(
            self.evaluation.objective / objective.problem.size,
            excess / objective.problem.size,
            is_stalled=self.stalled_step_count >= _MAX_STALLED_STEPS,
            is_evaluation_only=self.step_count == 1,
        )

    def _is_ill_conditioned(self) -> bool:
        """Return whether the decrement may miss a direction, which a Cholesky factor can show."""
        if self.is_factored:
            hessian = self.hessian
            return isinstance(hessian, FactoredHessian) and not hessian.is_well_conditioned()
        if not isinstance(self.preconditioner, BlockDiagonalHessian):
            return True
        return not all(
            isinstance(hessian, FactoredHessian) and hessian.is_well_conditioned()
            for hessian in self.preconditioner.class_hessians
        )

    def _needs_exact_hessian(self) -> bool:
        # `Safeguarded` certifies the losses with flat pieces, whose Hessians are often singular.
        if has_flat_pieces(self.objective.loss) or not can_factor_exact_hessian(self.objective):
            return False
        return self._is_ill_conditioned()

    def _evaluate_start(self) -> Evaluation:
        """Evaluate `x`, or the null model if that is better: saturated losses give poor steps."""
        objective = self.objective
        null_model = objective.compute_null_model()
        if np.array_equal(self.x, null_model):
            evaluation = objective.evaluate(null_model)
            self.null_objective = evaluation.objective
            return evaluation
        self.null_objective = objective.compute_null_objective(null_model)
        evaluation = objective.evaluate(self.x)
        if evaluation.objective <= self.null_objective:
            return evaluation
        return objective.evaluate(null_model)

    def _probe_curvatures(self) -> Floats:
        """Return about `_PROBE_SIZE` curvatures, of evenly spaced rows."""
        objective = self.objective
        if objective.loss.is_quadratic:  # the curvature is constant
            return np.ones(1)
        stride = 1 + objective.problem.size * objective.output_count // _PROBE_SIZE
        return self._collect_curvatures(stride)

    def _collect_curvatures(self, stride: int) -> Floats:
        objective = self.objective
        probe_block = partial(_probe_block_curvatures, objective.sample_curvatures, stride)
        return np.concatenate(objective.storage.collect(probe_block, objective.blocks))

    def _compute_drift(self) -> float:
        curvatures = self._probe_curvatures()
        change = np.abs(curvatures - self.reference_curvatures).sum()
        return float(change / (curvatures.sum() + TINY))

    def _has_moved(self) -> bool:
        """Return whether any row's curvature may be too far from that in `hessian`.

        Without flat pieces, its logarithm changes at most about as much as the linear predictor.
        """
        objective = self.objective
        if not (self.is_exact or has_flat_pieces(objective.loss)):
            change = objective.bound_predictor_change(self.evaluation.x - self.hessian_point)
            if change <= _MAX_REUSED_CHANGE:
                return False
        return self._compute_drift() > 0

    def _is_stale(self) -> bool:
        """Return whether to refresh the Hessian, and increase `sample_size` if it is too small."""
        drift, is_slow = self._compute_drift(), self.convergence_rate > _MAX_CONVERGENCE_RATE
        is_subsampled = self.sample_size < self.objective.problem.size
        if is_slow and drift < _MAX_SAMPLING_ERROR_DRIFT and is_subsampled:
            self.sample_size *= _SAMPLE_GROWTH
        return is_slow or drift > _MAX_DRIFT or self.hessian_damping != self.damping

    def _refresh_hessian(self) -> None:
        """Rebuild `hessian` at the current curvatures."""
        objective = self.objective
        self.hessian_damping, self.hessian_point = self.damping, self.evaluation.x
        self.hessian: Hessian
        self.samples = self._sample_rows()
        if self.is_exact:
            self.hessian = PivotedHessian(objective, self.samples)
            self.reference_curvatures = self._probe_curvatures()
            return
        if self.avoids_factorization and self.step_count:
            self._reconsider_factorization()
        if self.is_factored:
            phase = self.step_count * _PHASE_INCREMENT % 1
            self.samples = subsample_rows(objective, self.samples, self.sample_size, phase)
            self.hessian = factor_full_hessian(objective, self.samples)
            if not self.is_always_refreshed:
                self.reference_curvatures = self._probe_curvatures()
                self.pairs.secant_pairs.clear()
        else:
            self.hessian = self._create_iterative_hessian()

    def _prefers_full_factor(self) -> bool:
        objective = self.objective
        return should_factor_full(objective) and not prefers_woodbury(
            objective, objective.problem.size
        )

    def _reconsider_factorization(self) -> None:
        """Stop avoiding the factorization if the last iterative solve cost more, or failed."""
        row_count = count_sampled_rows(self.samples)
        max_passes = min(
            estimate_factorization_passes(self.objective, row_count), MAX_CG_ITERATIONS
        )
        if isinstance(self.hessian, ConjugateGradient) and self.hessian.pass_count >= max_passes:
            self.avoids_factorization, self.preconditioner = False, None
            self.is_factored = self._prefers_full_factor()

    def _create_iterative_hessian(self) -> ConjugateGradient:
        objective, cached = self.objective, self.preconditioner
        if cached:
            self.preconditioned_passes += cast(ConjugateGradient, self.hessian).pass_count
            cached = None if self._should_rebuild_preconditioner() else cached
        self.preconditioner = self._create_preconditioner(cached)
        if self.preconditioner is not cached:
            self.reference_curvatures, self.preconditioned_passes = self._probe_curvatures(), 0
        forcing_term = (self.decrement / (self.evaluation.objective or 1.0)) ** 0.25
        tolerance = (
            _UNPENALIZED_CG_TOLERANCE
            if objective.penalty.is_zero
            else min(_MAX_CG_TOLERANCE, max(_MIN_CG_TOLERANCE, forcing_term))
        )
        return ConjugateGradient(
            objective, self.samples, self.preconditioner, tolerance, self._choose_min_residual()
        )

    def _should_rebuild_preconditioner(self) -> bool:
        """Keep a stale one while its iterations have cost less than replacing it would."""
        objective, row_count = self.objective, self.objective.problem.size
        build_passes: float = PRECONDITIONER_PASSES
        if not self.avoids_factorization and prefers_woodbury(objective, row_count):
            build_passes = estimate_factorization_passes(objective, row_count)
        if self.preconditioned_passes < build_passes and objective.penalty.is_pure_l2:
            return False
        return self._compute_drift() > _MAX_PRECONDITIONER_DRIFT

    def _choose_min_residual(self) -> float:
        """A gradient g adds at most |g|^2 / (2 * the smallest L2 weight) to the gap."""
        if not self.residual_tol:
            return 0.0
        penalty, value = self.objective.penalty, self.evaluation.objective
        if self.decrement < self.residual_tol * value:  # the last certificate has failed
            self.residual_tol *= _RESIDUAL_GAP_FRACTION**2
        l2_weight = penalty.l2_weight * float(np.min(penalty.l2_factors))
        return math.sqrt(2 * l2_weight * self.residual_tol * value)

    def _create_preconditioner(self, cached: Hessian | None) -> Hessian:
        return create_preconditioner(
            self.objective, self.samples, self.avoids_factorization, cached
        )

    def _sample_rows(self) -> list[Sample]:
        objective = self.objective
        if self.is_exact and not self.hessian_damping:
            return sample_with_curvature_floor(objective)
        return sample_all_rows(objective, self.hessian_damping * objective.typical_curvature)

    def _compute_step(self) -> None:
        """Set `step` and `decrement` at the current point."""
        x, gradient, penalty = self.evaluation.x, self.evaluation.gradient, self.objective.penalty
        step = self.pairs.compute_step(
            gradient, partial(solve_subproblem, self.hessian, x, penalty=penalty)
        )
        if not self.is_factored and penalty.is_smooth:
            # Conjugate gradients leave the shift shared by all classes, which is 0 at the optimum.
            step = step + (x - center_classes(self.objective, x))
        decrease = float(gradient @ step) + penalty.compute_nonsmooth_decrease(x, x - step)
        self.step, self.decrement = step, abs(decrease) / 2

    def _take_step(self) -> bool:
        """Search along `step`; return whether the objective fell by more than its rounding."""
        objective, start = self.objective, self.evaluation
        self.evaluation, length = search_line(objective, start, self.step, 2 * self.decrement)
        # A short step has reached rows whose curvature the Hessian underestimated.
        if length < _SHORT_STEP_LENGTH and objective.output_count == 1:
            self.damping = min(max(_DAMPING_GROWTH * self.damping, _INITIAL_DAMPING), _MAX_DAMPING)
        elif length > _LONG_STEP_LENGTH:
            self.damping *= _DAMPING_DECAY * (self.damping > _NEGLIGIBLE_DAMPING)
        if self.is_factored and self.pairs.secant_pairs.maxlen:
            self.pairs.add_pair(
                self.evaluation.x - start.x, self.evaluation.gradient - start.gradient
            )
        decrease = start.objective - self.evaluation.objective
        return decrease > estimate_rounding_error(objective, start.objective)

    def _is_decrement_negligible(self) -> bool:
        """Return whether a minimizer may not exist, and the decrement is too small to pursue."""
        penalty, loss = self.objective.penalty, self.objective.loss
        may_diverge = penalty.is_zero or (penalty.has_unpenalized_columns and not loss.attains_zero)
        return may_diverge and self.decrement <= NEGLIGIBLE_DECREMENT * self.null_objective
