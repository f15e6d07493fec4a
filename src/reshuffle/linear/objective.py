"""Passes over a linear problem's rows: the objective, the gradient and the duality gap.

Every quantity is a sum over rows, not a mean, and every point ends with an intercept.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from reshuffle.linear.losses import LOG, Loss, Squared
from reshuffle.linear.losses.base import TARGET_ROUNDING_ERROR
from reshuffle.linear.objective_kernels import (
    correct_duals,
    evaluate_rows,
    fill_curvatures,
    sum_row_gaps,
)
from reshuffle.linear.penalties.base import Penalty
from reshuffle.matrix.blocks import ABSENT, ALL_ROWS, Block, Sample
from reshuffle.runtime.arrays import Array, Floats, RowIndices, copy_array, make_readonly
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.linear.hessians.column_partition import ColumnPartition
    from reshuffle.linear.problem import Linear

FENCHEL_GAP_COST = 4
"""The cost of one Fenchel-Young gap, in sparse matrix entries."""
_LOG_TARGET_SPREAD = 10.0  # a generous distance of log(y) from the logarithm of the mean label
_QUANTILE_SAMPLE_SIZE = 20_000  # rows, for the null intercept of a piecewise linear loss
_OUTPUTS_PER_PASS_COST = 3  # further outputs reuse the loaded row: three cost as much as the first


@dataclass(frozen=True)
class Evaluation:
    """The objective at `x`, and the gradient of its losses."""

    x: Floats
    objective: float
    loss_gradients: Floats
    """The sum of weight * dual * row. With a free intercept, one sum for each sign of the dual."""
    penalty: Penalty
    dimension: int

    @cached_property
    def gradient(self) -> Floats:
        """The gradient without the L1 term, if the duals are the derivatives at `x`."""
        gradient = self.penalty.compute_l2_gradient(self.x)
        for loss_gradient in self.loss_gradients:
            gradient += loss_gradient
        gradient[self.dimension :] = 0.0
        return gradient


def _run_scalar_task(
    task: Callable[..., Any],
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> Any:
    """Adapt a `task` that returns only a scalar to the signature of `Storage.accumulate`."""
    return task(block, start, stop)


def _compute_weighted_sum(get_column: Callable[[Block], Any], block: Block) -> float:
    return get_column(block) @ block.weights if block.weights.size else get_column(block).sum()


def _compute_log_exposure(power: float, is_label_weighted: bool, block: Block) -> float:
    """Return the logarithm of the sum of weight * exp(power * offset), without overflow."""
    terms = power * block.offsets
    weights = block.labels * block.get_row_weights() if is_label_weighted else block.weights
    if weights.size:
        terms = terms[weights > 0] + np.log(weights[weights > 0])
    max_term = terms.max(initial=-math.inf)
    return max_term + math.log(np.exp(terms - max_term).sum() or 1.0)


def _remove_offsets(block: Block) -> Floats:
    return block.linear_predictors - (block.offsets if block.offsets.size else 0.0)


def _set_block_duals(block: Block, duals: Floats) -> None:
    block.duals[:] = duals


def _sample_targets(stride: int, block: Block) -> Floats:
    """Return evenly spaced rows' targets without their offsets, and their weights."""
    rows = slice(None, None, stride)
    targets = block.labels[rows] - (block.offsets[rows] if block.offsets.size else 0.0)
    return np.array(np.broadcast_arrays(targets, block.get_row_weights(rows)))


def _set_null_state(intercepts: Floats, block: Block) -> None:
    block.linear_predictors[:] = intercepts + block.offsets if block.offsets.size else intercepts
    block.duals[:] = 0.0


def _sample_curvatures(loss: Loss, block: Block, row_indices: RowIndices = ALL_ROWS) -> Sample:
    labels, duals = block.labels, block.duals
    if len(row_indices):
        labels, duals = make_readonly(labels.take(row_indices)), duals.take(row_indices)
    fill_curvatures(loss, labels, duals, values := np.empty(len(duals)))
    return Sample(values, block, row_indices)


def _sum_block_gaps(loss: Loss, dual_factors: Floats, block: Block, start: int, stop: int) -> float:
    rows, (negative_factor, positive_factor) = slice(start, stop), dual_factors.tolist()
    columns = block.labels[rows], block.weights[rows], block.linear_predictors[rows]
    return sum_row_gaps(loss, negative_factor, positive_factor, *columns, block.duals[rows])


def _convert_to_least_squares(sample: Sample) -> tuple[Block, RowIndices]:
    """Return rows whose squared loss has the Hessian of `sample`, and its minimum at 0."""
    weights = np.zeros(sample.block.size)
    weights[sample.rows] = sample.curvatures * sample.block.get_row_weights(sample.rows)
    labels = make_readonly(np.zeros(len(weights)))
    block = sample.block._replace(labels=labels, weights=make_readonly(weights), offsets=ABSENT)
    return block.allocate_state(), sample.row_indices


class Objective:
    """The state of one fit: the problem's blocks with their linear predictors and duals."""

    single_output_cost: float
    """The cost of one pass over the rows for one output, in sparse matrix entries."""
    pass_cost: float
    """The same for all outputs."""
    width: int
    """The number of columns, plus 1 for the intercept."""
    point_length: int
    """The number of entries of a point, including the intercepts."""
    unpenalized_subset: tuple[Array, Linear] | None = None
    """The cache of `create_unpenalized_objective`: column indices, and the problem on them."""
    column_partition: ColumnPartition | None = None
    """The cache of `get_partition`."""

    def __init__(self, problem: Linear, thread_pool: ThreadPool) -> None:
        self.problem, self.thread_pool, self.storage = problem, thread_pool, problem.storage
        self.loss, self.penalty = problem.loss, problem.penalty
        self.output_count = problem.output_count
        allocate_state = partial(Block.allocate_state, output_count=self.output_count)
        self.blocks = self.storage.map(allocate_state, problem.blocks)
        self.single_output_cost = sum(self.storage.collect(Block.estimate_cost, self.blocks))
        self.pass_cost = self.single_output_cost * (
            1 + (self.output_count - 1) / _OUTPUTS_PER_PASS_COST
        )
        self.width = problem.columns + 1
        self.point_length = self.width * self.output_count

    def accumulate(
        self,
        task: Callable[..., Any],
        shape: tuple[int, ...],
        parts: Sequence[tuple[Any, ...]],
        row_cost: float | None = None,
    ) -> tuple[float, Floats]:
        """Call `Storage.accumulate`. `row_cost` defaults to the mean cost of a row in a pass."""
        row_cost = row_cost or self.single_output_cost / self.problem.size
        return self.storage.accumulate(self.thread_pool, task, shape, parts, row_cost)

    def sum_over_rows(
        self, task: Callable[[Block, int, int], Any], row_cost: float | None = None
    ) -> float:
        """Return the sum of `task(block, start, stop)` over ranges that cover every row."""
        return self.accumulate(partial(_run_scalar_task, task), (0,), self.all_rows, row_cost)[0]

    @property
    def all_rows(self) -> list[tuple[Block, RowIndices]]:
        """The `parts` that select every row of every block."""
        return [(block, ALL_ROWS) for block in self.blocks]

    def compute_loss_gradient(
        self, x: Floats, parts: Sequence[tuple[Block, RowIndices]], keep_duals: bool = False
    ) -> tuple[float, Floats]:
        """Return the loss of the rows in `parts` at `x`, and their `Evaluation.loss_gradients`.

        Unless `keep_duals` is set, their duals become the derivatives at `x`.
        """
        shape = 1 + self.problem.free_intercept, self.point_length
        return self.accumulate(partial(evaluate_rows, self.loss, x, keep_duals), shape, parts)

    def copy_duals(self) -> list[Floats]:
        return self.storage.map(copy_array, [block.duals for block in self.blocks])

    def set_duals(self, duals: list[Floats]) -> None:
        self.storage.collect(_set_block_duals, self.blocks, duals)

    @contextmanager
    def preserve_duals(self) -> Iterator[None]:
        """Restore the blocks' duals on exit. Their linear predictors are not restored."""
        saved_duals = self.copy_duals()
        try:
            yield
        finally:
            self.set_duals(saved_duals)

    def create_evaluation(self, x: Floats, loss_sum: float, loss_gradients: Floats) -> Evaluation:
        # Rounding can make a zero loss negative.
        objective_value = max(loss_sum, 0.0) + self.penalty.compute_value(x)
        return Evaluation(x, objective_value, loss_gradients, self.penalty, self.problem.dimension)

    def evaluate(self, x: Floats, keep_duals: bool = False) -> Evaluation:
        """Evaluate all rows at `x`, and store their linear predictors."""
        return self.create_evaluation(x, *self.compute_loss_gradient(x, self.all_rows, keep_duals))

    def compute_duality_gap(self, evaluation: Evaluation) -> float:
        """Return a bound on objective minus optimum, from the blocks' linear predictors and duals.

        Primal minus dual is summed as non-negative Fenchel-Young gaps, to avoid cancellation.
        With unpenalized columns, `compute_projected_gap` gives a smaller bound.
        """
        if self.penalty.is_zero:
            return math.inf
        return self.compute_gap(evaluation, *self.balance_duals(evaluation))

    def compute_gap(
        self, evaluation: Evaluation, dual_factors: Floats, loss_gradient: Floats
    ) -> float:
        """Return the gap of u = the blocks' duals * `dual_factors`; `loss_gradient` is X' u."""
        min_gap = evaluation.objective  # losses are non-negative
        for scale in self.penalty.compute_dual_scales(evaluation.x, loss_gradient):
            penalty_gap = self.penalty.compute_fenchel_gap(
                evaluation.x, loss_gradient if scale == 1 else scale * loss_gradient
            )
            if penalty_gap < min_gap:
                min_gap = min(min_gap, penalty_gap + self.sum_row_gaps(scale * dual_factors))
        return min_gap

    def balance_duals(self, evaluation: Evaluation) -> tuple[Floats, Floats]:
        """Return factors for the negative and the positive duals, and X' u for the scaled duals.

        A free intercept requires duals that sum to zero: scale down the sign with the larger sum.
        """
        dual_factors, dual_sums = np.ones(2), np.abs(evaluation.loss_gradients[:, -1])
        if not self.problem.free_intercept:
            return dual_factors, evaluation.loss_gradients[0]
        if dual_sums.any():
            dual_factors[dual_sums.argmax()] = dual_sums.min() / dual_sums.max()
        return dual_factors, dual_factors @ evaluation.loss_gradients

    def sum_row_gaps(self, dual_factors: Floats) -> float:
        """Return the sum of the rows' Fenchel-Young gaps, with duals scaled by `dual_factors`."""
        task = partial(_sum_block_gaps, self.loss, dual_factors)
        return max(self.sum_over_rows(task, FENCHEL_GAP_COST), 0.0)

    def compute_cached_loss(self) -> float:
        """Return the loss at the stored linear predictors, as the gap of zero duals."""
        return self.sum_row_gaps(np.zeros(max(2, self.output_count)))

    def compute_null_objective(self, x: Floats) -> float:
        """Return the objective at the null model `x`. Overwrite the rows' state."""
        if self.penalty.has_bounds and x[: -self.output_count].any():
            return self.evaluate(x).objective
        self.storage.collect(partial(_set_null_state, x[-self.output_count :]), self.blocks)
        return self.compute_cached_loss() + self.penalty.compute_value(x)

    @property
    def sample_curvatures(self) -> Callable[..., Sample]:
        """A function of `(block, row_indices=ALL_ROWS)`: the curvatures at the block's duals."""
        return partial(_sample_curvatures, self.loss)

    def prepare_hessian_product(self, samples: list[Sample], dtype: DTypeLike = float) -> list[Any]:
        """Return the `parts` that `multiply_hessian` takes for `samples`.

        `dtype` may be float32 for several outputs on dense rows, whose products are compute-bound.
        """
        return self.storage.map(_convert_to_least_squares, samples)

    def multiply_hessian(
        self, parts: list[Any], vector: Floats, dtype: DTypeLike = float
    ) -> Floats:
        """Return `X.T @ (curvatures * (X @ vector))` over the sampled rows."""
        task = partial(evaluate_rows, Squared(), vector, False)
        return self.accumulate(task, (1, self.point_length), parts)[1]

    def correct_duals(
        self, evaluation: Evaluation, samples: list[Sample], step: Floats
    ) -> Evaluation:
        """Update the duals of `samples` to first order, as if `step` were subtracted from x."""
        task = partial(correct_duals, self.loss, step)
        changes = self.accumulate(task, evaluation.loss_gradients.shape, samples)[1]
        return replace(evaluation, loss_gradients=evaluation.loss_gradients + changes)

    def compute_weighted_mean(self, get_column: Callable[[Block], Any]) -> float:
        """Return the weighted mean of `get_column(block)` over all rows."""
        block_sums = self.storage.collect(partial(_compute_weighted_sum, get_column), self.blocks)
        return float(sum(block_sums)) / self.problem.size

    @cached_property
    def mean_label(self) -> float:
        return self.compute_weighted_mean(lambda block: block.labels)

    @cached_property
    def target_scale(self) -> float:
        """The weighted mean magnitude of the labels, or 1 if they are all 0."""
        return self.compute_weighted_mean(lambda block: np.abs(block.labels)) or 1.0

    @cached_property
    def typical_curvature(self) -> float:
        return self.loss.estimate_curvature(self.mean_label)

    @cached_property
    def rounding_floor(self) -> float:
        """The objective below which the rounding error of the residuals hides any decrease."""
        loss = self.loss
        if loss.is_classification:
            return 0.0
        if loss.link == LOG:  # the curvature at an exact fit is concave in y, so its mean is less
            predictor = _LOG_TARGET_SPREAD + abs(math.log(self.mean_label or 1.0))
            error = TARGET_ROUNDING_ERROR * predictor
            return self.problem.size * self.typical_curvature * error**2 / 2
        return self.problem.size * self.compute_weighted_mean(
            lambda block: loss.compute_rounding_error(block.labels)
        )

    @cached_property
    def _max_squared_norm(self) -> float:
        return max(self.storage.collect(np.max, [block.norms for block in self.blocks]))

    def bound_predictor_change(self, step: Floats) -> float:
        """Return a bound on the entries of X @ step, with no pass. The norms must be unscaled."""
        return math.sqrt((self._max_squared_norm + 1) * float(step @ step))

    def get_loss_gradient(self, evaluation: Evaluation) -> Floats:
        """Return X' u for the blocks' duals u, with which `evaluation` was computed."""
        return evaluation.loss_gradients.sum(axis=0)

    def compute_null_model(self) -> Floats:
        """Return approximately the best point whose coefficients are as near zero as allowed."""
        x = self.penalty.project_point(np.zeros(self.point_length))
        if self.problem.free_intercept:
            x[-1] = self._estimate_null_intercept()
            if self.penalty.has_bounds and x[:-1].any():
                x[-1] -= self._compute_mean_predictor(np.append(x[:-1], 0.0))
        return x

    def _estimate_null_intercept(self) -> float:
        if self.loss.is_piecewise_linear_regression:
            lower, upper = self.loss.get_dual_bounds(0.0)
            sample_block = partial(_sample_targets, 1 + self.problem.size // _QUANTILE_SAMPLE_SIZE)
            targets, weights = np.hstack(self.storage.collect(sample_block, self.blocks))
            order = np.argsort(targets)
            cumulative_weights = weights[order].cumsum()
            rank = cumulative_weights.searchsorted(cumulative_weights[-1] * lower / (lower - upper))
            return targets[order[rank]]
        intercept = self.loss.compute_null_intercept(self.mean_label)
        return intercept - self.typical_offset if self.blocks[0].offsets.size else intercept

    def _compute_mean_predictor(self, x: Floats) -> float:
        """Return the weighted mean of X @ x. The rows' state is unchanged."""
        objective = self.problem.create_objective(self.thread_pool)
        objective.evaluate(x)
        return objective.compute_weighted_mean(_remove_offsets)

    @cached_property
    def typical_offset(self) -> float:
        """The amount by which the offsets decrease the null intercept.

        With the log link and variance power p, the null intercept is the logarithm of
        mean(y * exp((1 - p) * offset)) / mean(exp((2 - p) * offset)).
        """
        if self.loss.link != LOG:
            return self.compute_weighted_mean(lambda block: block.offsets)
        p = self.loss.variance_power or 1.0  # without one, the Poisson intercept is consistent
        offset = self._compute_log_mean_exposure(2 - p, is_label_weighted=False)
        if p != 1:  # otherwise the numerator is the mean label
            log_numerator = self._compute_log_mean_exposure(1 - p, is_label_weighted=True)
            offset -= log_numerator - math.log(self.mean_label)
        return offset

    def _compute_log_mean_exposure(self, power: float, is_label_weighted: bool) -> float:
        task = partial(_compute_log_exposure, power, is_label_weighted)
        log_sums = self.storage.collect(task, self.blocks)
        return float(np.logaddexp.reduce(log_sums)) - math.log(self.problem.size)
