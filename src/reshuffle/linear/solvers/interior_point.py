"""A predictor-corrector interior-point method for the losses with flat pieces.

On nearly separable rows, each Newton step reaches rows that had no curvature in its Hessian. Here a
barrier keeps every dual inside its bounds, so that a row's curvature grows as it nears its
breakpoint. It takes a few dozen factorizations, whatever the columns' scales.

An L1 term is an absolute loss on each coefficient, and gets the same barrier as a row. With
bounds or groups, the penalty has no barrier: each direction solves a proximal subproblem instead.

Mehrotra (1992), "On the implementation of a primal-dual interior point method".
"""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.column_moments import compute_unit_moments
from reshuffle.linear.compensated import compute_compensated_gradient
from reshuffle.linear.hessians.base import Hessian, solve_subproblem
from reshuffle.linear.hessians.conjugate_gradient import ConjugateGradient
from reshuffle.linear.hessians.factored import should_factor_full
from reshuffle.linear.hessians.full import factor_full_hessian
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.hessians.woodbury import Woodbury, supports_woodbury
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.linear.prediction import multiply_vector
from reshuffle.linear.solvers.barrier import (
    NO_STEP,
    Intervals,
    StepSummary,
    add_step,
    compute_duals,
    compute_step,
    create_barrier,
    create_intervals,
    shift_duals,
    summarize_step,
)
from reshuffle.linear.solvers.base import (
    certify_with_duals,
    create_certificate,
)
from reshuffle.matrix.blocks import ABSENT, Block, Sample
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Floats, make_readonly

_FRACTION_TO_BOUNDARY = 0.99  # keeps distances and multipliers strictly positive
_CG_TOLERANCE = 1e-5  # relative residual; the iterations correct the factorization's rounding
_HINGE_MU = 0.5  # the initial complementarity of a margin of 0
_MAX_EXACT_STEPS = 200
_OBJECTIVE_ROUNDING_ERROR = 1e-13  # relative
_MAX_GAP_RATIO = 100  # of the gap to the complementarity; above it, rounding limits the gap
_MAX_STALLED_STEPS = 12  # without a new lowest gap, once the complementarity is negligible


def supports_interior_point(objective: Objective) -> bool:
    """Return whether `InteriorPoint` applies without `exact`."""
    return (
        has_flat_pieces(objective.loss)
        and objective.loss.is_classification
        and objective.penalty.is_pure_l2
        and (should_factor_full(objective) or supports_woodbury(objective, objective.problem.size))
    )


class _Direction(NamedTuple):
    """A Newton step, and the fractions of it that keep the barriers positive."""

    x_step: Floats
    """Subtracted from x. The other steps are added to their barriers."""
    barrier_steps: list[Floats]
    l1_step: Floats
    summary: StepSummary
    dual_length: float
    primal_length: float


def _get_max_weight(block: Block) -> float:
    return float(np.max(block.get_row_weights()))


def _shift_block_duals(*arguments: Any) -> None:
    """Call `shift_duals` and discard the curvatures, which a cluster would otherwise transfer."""
    shift_duals(*arguments)


def _compute_block_step(
    intervals: Intervals, mu: float, x_step: Floats, block: Block, *barrier_arrays: Floats
) -> Floats:
    decreases = np.empty(block.size)
    multiply_vector(block.rows, make_readonly(x_step), 0, block.size, decreases)
    decreases += x_step[-1]
    return compute_step(intervals, mu, decreases, block, *barrier_arrays)


class InteriorPoint:
    """One predictor-corrector step per epoch. `mu` is the mean complementarity per row."""

    name = "interior"

    def __init__(self, objective: Objective, x0: Floats, exact: bool = False) -> None:
        """Start on the central path of each row. `x0` is the result until a step improves on it.

        With `exact`, each step factors the Hessian to full precision, and the barrier treats all
        rows alike whatever their weights. A regression loss and a nonsmooth penalty require it.
        """
        loss, penalty = objective.loss, objective.penalty
        self.objective, self.is_exact = objective, exact
        self.step_count = self.stalled_step_count = 0
        self.x = penalty.project_point(np.zeros(len(x0))) if loss.is_classification else x0
        self.certificate = create_certificate(objective, objective.evaluate(x0))
        self.is_proximal = penalty.has_bounds or penalty.has_groups
        self.intervals = create_intervals(loss, is_weighted=exact)
        mu = self._choose_initial_mu() if exact else _HINGE_MU
        self.l1_factors = np.empty(0)
        if exact and not (penalty.is_smooth or self.is_proximal):
            self.column_norms = np.sqrt(compute_unit_moments(objective).diagonal)
            self.l1_factors = penalty.get_l1_weights(penalty.penalized_count) / penalty.l1_weight
        self.l1_intervals = Intervals(1, -penalty.l1_weight, penalty.l1_weight)
        self.l1_barrier = create_barrier(self.l1_intervals, mu, self._create_l1_block())
        self.barriers = objective.storage.map(
            partial(create_barrier, self.intervals, mu), objective.blocks
        )
        if loss.is_classification:
            objective.evaluate(self.x)

    def _choose_initial_mu(self) -> float:
        objective, loss = self.objective, self.objective.loss
        if loss.is_piecewise_linear_regression:
            return self.certificate.objective or 1.0
        max_weight = max(objective.storage.collect(_get_max_weight, objective.blocks))
        if loss.is_classification:
            return max_weight * _HINGE_MU
        return max_weight * (self.certificate.objective + getattr(loss, "delta", 0.0) ** 2) or 1.0

    def _create_l1_block(self) -> Block:
        """Return a row for each L1 term, whose linear predictor is a multiple of a coefficient."""
        count = len(self.l1_factors)
        labels, predictors = make_readonly(np.zeros(count)), self.x[:count] * self.l1_factors
        rows = DenseMatrix(np.empty((count, 0)))
        return Block(rows, labels, ABSENT, ABSENT, ABSENT, predictors, np.zeros(count))

    def run_epoch(self, epoch: int) -> EpochEstimate:
        """The blocks' linear predictors are those of `x`, before and after."""
        objective, storage, row_count = (
            self.objective,
            self.objective.storage,
            self.objective.problem.size,
        )
        l1_block = self._create_l1_block()
        shift_block = partial(shift_duals, self.intervals, 0.0)
        samples = storage.map(shift_block, objective.blocks, self.barriers)
        hessian = self._factor_hessian(
            samples, shift_duals(self.l1_intervals, 0.0, l1_block, self.l1_barrier)
        )
        predictor = self._compute_direction(hessian, l1_block, 0.0, None)
        product = predictor.summary.product
        reduction = predictor.summary.predict_product(*predictor[-2:]) / (product or 1.0)
        bound_count = 2 * (self.intervals.variable_count * row_count + l1_block.size)
        target_mu = float(product / bound_count * reduction**3)
        center_block = partial(_shift_block_duals, self.intervals, target_mu)
        storage.collect(center_block, objective.blocks, self.barriers, predictor.barrier_steps)
        shift_duals(self.l1_intervals, target_mu, l1_block, self.l1_barrier, predictor.l1_step)
        corrector = self._compute_direction(hessian, l1_block, target_mu, predictor)
        proximal_x, mu = self.x, 0.0
        if np.isfinite(corrector.x_step).all() and math.isfinite(sum(corrector.summary)):
            lengths = corrector.dual_length, corrector.primal_length
            proximal_x = objective.penalty.subtract_step(self.x, corrector.x_step)
            self.x = objective.penalty.subtract_step(self.x, lengths[1] * corrector.x_step)
            storage.collect(partial(add_step, *lengths), self.barriers, corrector.barrier_steps)
            add_step(*lengths, self.l1_barrier, corrector.l1_step)
            mu = corrector.summary.predict_product(*lengths) / row_count
        if not self.is_exact:
            return self._finish_inexact_epoch(mu)
        # Only the full proximal step has exact zeros, and entries exactly on their bounds.
        x = proximal_x if self.is_proximal else self._zero_negligible_entries(mu)
        return self._finish_exact_epoch(x, mu)

    def _finish_inexact_epoch(self, mu: float) -> EpochEstimate:
        """Keep the point with the lowest gap."""
        certificate = certify_with_duals(self.objective, self.x, self.get_duals())
        gap = certificate.gap
        has_progressed = gap < self.certificate.gap or mu > gap / _MAX_GAP_RATIO
        self.stalled_step_count = 0 if has_progressed else self.stalled_step_count + 1
        self.certificate = min(certificate, self.certificate, key=lambda candidate: candidate.gap)
        is_stalled = self.stalled_step_count >= _MAX_STALLED_STEPS
        return EpochEstimate(self.certificate.objective, self.certificate.gap, is_stalled)

    def _finish_exact_epoch(self, x: Floats, mu: float) -> EpochEstimate:
        """Keep the point with the lowest objective.

        `mu` estimates the gap, which rounding may prevent the duals from certifying.
        """
        objective, problem = self.objective, self.objective.problem
        value = objective.evaluate(x).objective / problem.size
        if not np.array_equal(x, self.x):
            objective.evaluate(self.x)
        # Of two points with equal objectives, the later one has the more accurate coefficients.
        if value <= self.certificate.objective * (1 + _OBJECTIVE_ROUNDING_ERROR):
            self.certificate = Certificate(x[: problem.dimension], value, value)
        self.stalled_step_count += not mu > _OBJECTIVE_ROUNDING_ERROR * self.certificate.objective
        self.step_count += 1
        is_stalled = (
            self.stalled_step_count >= _MAX_STALLED_STEPS or self.step_count >= _MAX_EXACT_STEPS
        )
        return EpochEstimate(self.certificate.objective, min(mu, self.certificate.gap), is_stalled)

    def _zero_negligible_entries(self, mu: float) -> Floats:
        """Return x with exact zeros. A coefficient that tends to zero shrinks as `mu` does."""
        objective, loss, value = self.objective, self.objective.loss, self.certificate.objective
        if not (len(self.l1_factors) and value):
            return self.x
        predictor_scale = math.sqrt(value) if loss.is_smooth else value
        predictor_scale = 1.0 if loss.is_classification else predictor_scale
        threshold = predictor_scale * math.sqrt(objective.problem.size * min(mu / value, 1.0))
        is_negligible = np.abs(self.x) * self.column_norms < threshold
        is_negligible &= objective.penalty.get_l1_weights(len(self.x)) > 0
        return np.where(is_negligible, 0.0, self.x)

    def _factor_hessian(self, samples: list[Sample], l1_sample: Sample) -> Hessian:
        objective = self.objective
        if self.is_exact:
            barrier = l1_sample.curvatures * self.l1_factors**2 if len(self.l1_factors) else 0.0
            return PivotedHessian(objective, samples, barrier)
        has_few_rows = supports_woodbury(objective, objective.problem.size)
        preconditioner = (Woodbury if has_few_rows else factor_full_hessian)(objective, samples)
        return ConjugateGradient(objective, samples, preconditioner, _CG_TOLERANCE)

    def _compute_direction(
        self, hessian: Hessian, l1_block: Block, target_mu: float, predictor: _Direction | None
    ) -> _Direction:
        """Return the predictor direction, or given it the corrector, from the shifted duals."""
        objective, storage, penalty = self.objective, self.objective.storage, self.objective.penalty
        if self.is_exact:
            loss_gradients = compute_compensated_gradient(objective)[np.newaxis]
            gradient = objective.create_evaluation(self.x, 0.0, loss_gradients).gradient
        else:
            gradient = objective.evaluate(self.x, keep_duals=True).gradient
        gradient[: l1_block.size] += self.l1_factors * l1_block.duals
        if self.is_proximal:
            x_step = solve_subproblem(hessian, self.x, gradient, penalty)
        else:
            x_step = hessian.solve(gradient)
        predictor_steps = [predictor.barrier_steps] if predictor else []
        compute_block_step = partial(_compute_block_step, self.intervals, target_mu, x_step)
        steps = storage.map(compute_block_step, objective.blocks, self.barriers, *predictor_steps)
        l1_step = compute_step(
            *(self.l1_intervals, target_mu, self.l1_factors * x_step[: l1_block.size]),
            *(l1_block, self.l1_barrier, predictor.l1_step if predictor else NO_STEP),
        )
        summary = reduce(
            StepSummary.merge_summary,
            storage.collect(summarize_step, objective.blocks, self.barriers, steps),
            summarize_step(l1_block, self.l1_barrier, l1_step),
        )
        lengths = [_FRACTION_TO_BOUNDARY / max(_FRACTION_TO_BOUNDARY, r) for r in summary[:2]]
        # Only in a linear program are the primal and the dual constraints independent.
        if penalty.l2_weight or self.intervals.smoothing or self.is_proximal:
            lengths = [min(lengths)] * 2
        return _Direction(x_step, steps, l1_step, summary, *lengths)

    def get_duals(self) -> list[Floats]:
        compute_block_duals = partial(compute_duals, self.intervals)
        return self.objective.storage.map(compute_block_duals, self.objective.blocks, self.barriers)

    def compute_certificate(self) -> Certificate:
        if not self.is_exact:
            return self.certificate
        problem = self.objective.problem
        objective = problem.create_objective(self.objective.thread_pool)
        return certify_with_duals(
            objective, problem.pad_point(self.certificate.x), self.get_duals()
        )
