"""The augmented Lagrangian method, for losses that have no curvature at most rows.

Rockafellar (1976), "Augmented Lagrangians and Applications of the Proximal Point Algorithm in
Convex Programming".

A proximal term on the duals smooths the loss and shifts its linear predictors. Each time Newton's
method nearly solves the smoothed problem, the term is centred on the new duals and its weight is
updated. The smoothed optima converge to the true one without the smoothing having to vanish.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.base import LinearSolver, certify_with_duals, get_effective_gap
from reshuffle.linear.solvers.newton import Newton
from reshuffle.matrix.blocks import Block
from reshuffle.runtime.arrays import Floats, make_readonly

_NONSMOOTH_SMOOTHING = 2.0  # puts x = 0 in the middle of a hinge's quadratic piece
_TARGET_SAMPLE_SIZE = 1000  # rows, for the median residual
_MIN_RESIDUAL_RATIO = 2  # of that median to the quadratic piece's half-width, to need smoothing
_SMOOTHING_DECAY = 4.0
_FAST_GAP_REDUCTION = 30  # an outer iteration that divides the gap by this keeps its smoothing
_MAX_OUTER_ITERATIONS = 60

# A subproblem is solved when its gap is this fraction of the true loss's Fenchel-Young gap,
_INNER_GAP_FRACTION = 0.03
_OBJECTIVE_TO_GAP_RATIO = 10  # which counts as at most the smoothed objective over this.
_CERTIFIED_RELATIVE_GAP = 1e-4  # below this, a certificate must confirm the subproblem's estimate
_MIN_RELATIVE_GAP = 1e-7  # the smallest that such a certificate must reach after rescaling
_UNPENALIZED_INNER_TOL = 1e-6  # the subproblem's relative gap, where no duality gap exists

_SEPARABLE_OBJECTIVE = 1e-2  # a hinge objective below this may have no misclassified row
_MIN_RESCALED_MARGIN = 0.5  # smaller margins would need x more than doubled
_TARGET_MARGIN = 1 + 1e-12  # 1, with an allowance for rounding


def compute_initial_smoothing(objective: Objective) -> float:
    """Return the smoothing that gives most rows curvature at the null model; 0 if they have it."""
    loss = objective.loss
    if loss.is_classification:
        return 0.0 if loss.is_smooth else _NONSMOOTH_SMOOTHING
    if not has_flat_pieces(loss):
        return 0.0
    stride = 1 + objective.problem.size // _TARGET_SAMPLE_SIZE
    labels = objective.storage.collect(
        lambda block: block.labels[::stride].copy(), objective.blocks
    )
    residuals = np.concatenate(labels) - objective.compute_null_model()[-1]
    median_residual = float(np.median(np.abs(residuals)))
    max_dual = max(map(abs, loss.get_dual_bounds(0.0)))
    if not loss.is_smooth:
        return (median_residual or objective.target_scale) / max_dual
    return median_residual / max_dual if median_residual > _MIN_RESIDUAL_RATIO * max_dual else 0.0


def _shift_offsets(block: Block, shift: Floats) -> Block:
    return block._replace(
        offsets=make_readonly(block.offsets + shift if block.offsets.size else shift)
    )


def _copy_unshifted_state(block: Block, smoothed_block: Block, shift: Floats) -> None:
    np.subtract(smoothed_block.linear_predictors, shift, out=block.linear_predictors)
    block.duals[:] = smoothed_block.duals


def _compute_min_margin(block: Block) -> float:
    """Return the minimum of y * z, or 0 if there are offsets, which do not scale with x."""
    margins = np.where(block.get_row_weights() > 0, block.labels * block.linear_predictors, 1.0)
    return 0.0 if block.offsets.size else float(margins.min())


class AugmentedLagrangian:
    """Solve the first smoothed problem by `create_inner(objective)`, and the others by Newton."""

    def __init__(
        self,
        objective: Objective,
        smoothing: float,
        create_inner: Callable[[Objective], LinearSolver],
    ) -> None:
        self.objective, self.smoothing, self.outer_iteration = objective, smoothing, 0
        self.shifts = objective.storage.map(lambda block: np.zeros(block.size), objective.blocks)
        self.smoothed_objective = self._create_smoothed_objective()
        self.inner = create_inner(self.smoothed_objective)
        self.is_inner_solved, self.smoothing_factor = False, 1.0
        self.previous_fenchel_gap, self.x_scale = 0.0, 1.0

    def _create_smoothed_objective(self) -> Objective:
        problem = self.objective.problem
        blocks = problem.storage.map(_shift_offsets, problem.blocks, self.shifts)
        loss = problem.loss._replace(smoothing=problem.loss.smoothing + self.smoothing)
        return problem.copy_with(loss=loss, blocks=blocks).create_objective(
            self.objective.thread_pool
        )

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def x(self) -> Floats:
        return self.x_scale * self.inner.x

    def _start_outer_iteration(self) -> None:
        self.outer_iteration += 1
        self.smoothing *= self.smoothing_factor
        if self.smoothing < self.objective.loss.smoothing:
            self.smoothing = 0.0
        compute_shift = partial(np.multiply, self.smoothing)
        self.shifts = self.objective.storage.map(compute_shift, self.inner.get_duals())
        self.smoothed_objective = self._create_smoothed_objective()
        self.inner = Newton(self.smoothed_objective, self.inner.x)

    def run_epoch(self, epoch: int) -> EpochEstimate:
        is_new_subproblem = self.is_inner_solved
        if is_new_subproblem:
            self._start_outer_iteration()
        estimate, self.x_scale = self.inner.run_epoch(epoch), 1.0
        inner_gap = get_effective_gap(estimate)
        if inner_gap == np.inf or not self.smoothing:
            self.is_inner_solved = False
            return estimate

        objective_value, fenchel_gap = self._evaluate_true_loss()
        loss = self.objective.loss
        may_be_separable = (
            loss.is_classification and not loss.is_smooth and objective_value < _SEPARABLE_OBJECTIVE
        )
        decrease = self._rescale_point(objective_value) if may_be_separable else 0.0
        objective_value, outer_gap = objective_value - decrease, max(fenchel_gap - decrease, 0.0)

        # A new centre changes the linear predictors, and so the nonsmooth loss, more than it
        # changes the smoothed objective. Near the optimum, the estimate is therefore not enough.
        is_far = fenchel_gap > _CERTIFIED_RELATIVE_GAP * objective_value and not (
            decrease and self.outer_iteration
        )
        required_gap = (
            max(outer_gap, _MIN_RELATIVE_GAP * objective_value) if decrease else fenchel_gap
        )
        capped_gap = min(fenchel_gap, estimate.objective / _OBJECTIVE_TO_GAP_RATIO)
        self.is_inner_solved = estimate.is_stalled or (
            not is_new_subproblem
            and inner_gap <= _INNER_GAP_FRACTION * capped_gap
            and (is_far or self._is_inner_certified(required_gap))
        )
        if self.objective.penalty.is_zero:  # only the true loss can pass the gradient test
            self.is_inner_solved |= inner_gap <= _UNPENALIZED_INNER_TOL * objective_value
            fenchel_gap = outer_gap = np.inf
        if self.is_inner_solved:
            self._update_smoothing_factor(fenchel_gap, estimate.is_stalled)
        return estimate._replace(
            objective=objective_value,
            gap=outer_gap + inner_gap,
            is_stalled=self.outer_iteration >= _MAX_OUTER_ITERATIONS,
            should_check_convergence=False,
        )

    def _evaluate_true_loss(self) -> tuple[float, float]:
        """Return the mean objective and Fenchel-Young gap without smoothing, from cached state."""
        objective, row_count = self.objective, self.objective.problem.size
        objective.storage.collect(
            _copy_unshifted_state, objective.blocks, self.smoothed_objective.blocks, self.shifts
        )
        fenchel_gap = objective.sum_row_gaps(np.ones(2))
        objective_value = objective.compute_cached_loss() + objective.penalty.compute_value(self.x)
        return objective_value / row_count, fenchel_gap / row_count

    def _update_smoothing_factor(self, fenchel_gap: float, is_inner_stalled: bool) -> None:
        """Less smoothing needs fewer outer iterations, but makes the duals less precise."""
        is_fast = (
            fenchel_gap < self.previous_fenchel_gap / _FAST_GAP_REDUCTION
            and not self.objective.loss.smoothing
        )
        if is_inner_stalled:
            self.smoothing_factor = _SMOOTHING_DECAY**2
        else:
            self.smoothing_factor = 1.0 if is_fast else 1 / _SMOOTHING_DECAY
        self.previous_fenchel_gap = fenchel_gap

    def _rescale_point(self, objective_value: float) -> float:
        """Scale x until every margin is 1, if that lowers the objective; return the decrease.

        On separable data, the loss of a margin just below 1 can outweigh the penalty.
        """
        objective = self.objective
        min_margin = min(objective.storage.collect(_compute_min_margin, objective.blocks))
        scale = _TARGET_MARGIN / min_margin if _MIN_RESCALED_MARGIN < min_margin < 1 else math.inf
        decrease = (
            objective_value
            - objective.penalty.compute_value(scale * self.x) / objective.problem.size
        )
        self.x_scale = scale if decrease > 0 else 1.0
        return decrease if decrease > 0 else 0.0

    def _is_inner_certified(self, max_gap: float) -> bool:
        return self.objective.penalty.is_zero or self.inner.compute_certificate().gap <= max_gap

    def get_duals(self) -> list[Floats]:
        return self.inner.get_duals()

    def compute_certificate(self) -> Certificate:
        if not self.smoothing:
            return self.inner.compute_certificate()
        return certify_with_duals(self.objective, self.x, self.get_duals())
