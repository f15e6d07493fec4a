"""Prox-SDCA with random reshuffling, accelerated by Catalyst on ill-conditioned problems.

Shalev-Shwartz and Zhang (2013), "Stochastic Dual Coordinate Ascent Methods for Regularized Loss
Minimization". Threads update local copies of x, which are combined as in CoCoA+: Ma, Smith, Jaggi,
Jordan, Richtarik and Takac (2015), "Adding vs. Averaging in Distributed Primal-Dual Optimization".

An epoch works on the objective plus sum_j kappa_j (x_j - centre_j)^2 / 2 and maintains

    x_j = (kappa_j centre_j - sum_i weight_i dual_i row_ij) / (l2_weight + kappa_j),

soft-thresholded under an L1 penalty and clipped to any bounds. A step moves one row's dual towards
the derivative of its loss, and needs no step size.
"""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.base import certify_with_duals
from reshuffle.linear.solvers.catalyst import Catalyst, estimate_condition_number, get_sdca_duals
from reshuffle.linear.solvers.dual_projection import compute_projected_gap
from reshuffle.linear.solvers.importance_passes import ImportancePasses
from reshuffle.linear.solvers.row_overlap import choose_group_size
from reshuffle.linear.solvers.sdca_kernel import DUAL, LABEL, WEIGHT, StepRule, run_sdca_steps
from reshuffle.matrix.blocks import Block
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats, RowIndices, allocate_aligned_zeros
from reshuffle.runtime.thread_pool import split_range

_MAX_COPIED_CONDITION = 0.5  # the condition number times the number of copies
_COPY_ENTRY_COST = 2  # of averaging a copy of x, with the cache misses that the copy adds
_COPY_PADDING = 16  # entries that keep the threads' copies on different cache lines
# The factor on row norms for each thread. Steps of up to twice the exact length still ascend on
# a smooth loss; a nonsmooth loss needs shorter ones.
_SMOOTH_NORM_FACTOR, _NONSMOOTH_NORM_FACTOR = 0.5, 0.65
_MAX_SYNCHRONIZATIONS = 8  # of the copies, for each block and epoch
# The work, in cost units, that a thread must do between synchronizations: fixed, and per entry.
_SYNCHRONIZATION_COST, _SYNCHRONIZATION_ENTRY_COST = 500_000, 8

_RESIDUAL_TO_GAP_RATIO = 6  # rows are measured before their steps, which overstates the final gap
_TARGET_GAP_REDUCTION = 1e-3  # expected within the epoch budget
_MIN_BUDGET_DIVISOR = 6  # progress is judged only after the budget over this
_MAX_BUDGET_FACTOR, _MAX_EPOCHS = 2, 600  # the limits of a run that keeps progressing

_FIRST_REVISIT_EPOCH = 12  # well-conditioned problems converge sooner, and skip the bookkeeping
_REVISIT_THRESHOLD = 8  # a row's squared dual change, over the mean
_MAX_REVISITS = 200  # of a row in one epoch
_REVISIT_STREAM = -2  # this and lower block indices, which no block has, give independent orders


def _average_copies(copies: Floats, start: int, stop: int) -> None:
    mean, *others = copies[:, start:stop]
    for other in others:
        mean += other
    mean *= 1 / len(copies)
    for other in others:
        other[:] = mean


def _fill_records(block: Block, start: int, stop: int) -> None:
    rows = slice(start, stop)
    block.records[rows, LABEL] = block.labels[rows]
    block.records[rows, WEIGHT] = block.get_row_weights(rows)


def _allocate_records(output_count: int, block: Block) -> Block:
    return block._replace(records=allocate_aligned_zeros(block.size, DUAL + output_count))


class Sdca:
    """Reports a stall once `_TARGET_GAP_REDUCTION` would take over `epoch_budget` epochs."""

    name = "dual"
    min_epochs = 12

    def __init__(
        self, objective: Objective, order: Order, x0: Floats | None, epoch_budget: float
    ) -> None:
        self.objective, self.order, self.epoch_budget = objective, order, epoch_budget
        self.min_gaps: list[float] = []
        """The smallest gap estimate up to each epoch."""
        objective.blocks = objective.storage.map(
            partial(_allocate_records, objective.output_count), objective.blocks
        )
        objective.sum_over_rows(_fill_records, row_cost=4)

        self.thread_count, self.group_size = self._choose_thread_count(), 1
        self.shuffled_epochs: list[list[tuple[Block, RowIndices]]] = []
        self.group_metric: Floats | None = None
        """The inverse metric that `group_size` was chosen for."""
        self.copies = np.zeros((self.thread_count, objective.point_length + _COPY_PADDING))
        self.tables = self.copies[:, : objective.point_length].reshape(
            self.thread_count, objective.width, -1
        )
        self.catalyst = Catalyst(objective, objective.compute_null_model() if x0 is None else x0)
        loss_gradient = None if x0 is None else self._initialize_duals(x0)
        self.catalyst.initialize_copies(self.tables, loss_gradient)
        self.importance_passes: ImportancePasses | None = None
        if (
            self.catalyst.covers_all_columns
            and (order.name, objective.output_count, len(objective.blocks)) == ("reshuffle", 1, 1)
            and objective.storage.is_in_memory
            and objective.loss.is_smooth
            and not objective.loss.is_quadratic
        ):
            self.importance_passes = ImportancePasses(objective)

    def _choose_thread_count(self) -> int:
        # Other orders could give one row to two threads, or define a sequence that threads break.
        objective = self.objective
        thread_count = objective.thread_pool.choose_thread_count(
            objective.pass_cost / len(objective.blocks),
            overhead=_COPY_ENTRY_COST * objective.point_length,
        )
        if thread_count == 1 or self.order.name != "reshuffle":
            return 1
        # Beyond two, copies multiply the condition number, which must stay small.
        condition_number = max(estimate_condition_number(objective), math.ulp(1.0))
        return max(2, min(thread_count, int(_MAX_COPIED_CONDITION / condition_number)))

    @property
    def x(self) -> Floats:
        return self.catalyst.apply_prox(self.tables[0]).ravel()

    def _initialize_duals(self, x0: Floats) -> Floats | None:
        """Set the duals to the derivatives at `x0` and return the loss gradient.

        Return None, and leave the duals at zero, if zeros have the smaller gap.
        """
        evaluation = self.objective.evaluate(x0)
        if not compute_projected_gap(self.objective, evaluation) < evaluation.objective:
            return None
        derivatives = [block.duals for block in self.objective.blocks]
        self.objective.storage.collect(np.copyto, self.get_duals(), derivatives)
        return self.objective.get_loss_gradient(evaluation).reshape(self.objective.width, -1)

    def run_epoch(self, epoch: int) -> EpochEstimate:
        objective = self.objective
        if self.importance_passes:
            self._run_importance_passes(self.importance_passes, epoch)
        if self.min_gaps:
            self.catalyst.update_centre(len(self.min_gaps), self.tables)
        loss_sum, residual = self._run_blocks(epoch)
        self.catalyst.update_momentum(residual)
        x, row_count = self.x, objective.problem.size
        objective_value = loss_sum + objective.penalty.compute_value(x)
        gap = residual / _RESIDUAL_TO_GAP_RATIO + self.catalyst.estimate_gap(x)
        self.min_gaps.append(min([gap, *self.min_gaps[-1:]]))
        if self.importance_passes and self.importance_passes.work and self._is_stalled():
            self.importance_passes = None  # plain epochs may still progress
        is_stalled = self._is_stalled() or not math.isfinite(gap)
        return EpochEstimate(objective_value / row_count, gap / row_count, is_stalled)

    def _run_blocks(self, epoch: int) -> Floats:
        """Step on every row; return the sums of the losses and Fenchel-Young gaps at the visits."""
        objective, sums = self.objective, np.zeros(2)
        is_reshuffled = self.order.name == "reshuffle"
        if is_reshuffled and self.group_metric is not self.catalyst.inverse_metric:
            self.group_metric = self.catalyst.inverse_metric
            self.group_size = choose_group_size(objective, self.group_metric, self.thread_count)
        should_revisit = (
            is_reshuffled
            and len(self.min_gaps) >= _FIRST_REVISIT_EPOCH
            and objective.output_count == 1
        )
        for block, row_indices in self._iterate_buffers(epoch):
            previous_duals = get_sdca_duals(block).copy() if should_revisit else None
            for start, stop in split_range(0, block.size, self._count_synchronizations(block)):
                sums += self._run_rows(
                    block, row_indices[start:stop], self.thread_count, self.group_size
                )
            if previous_duals is not None:
                self._revisit_rows(block, previous_duals, epoch)
            del block  # otherwise two buffers are in memory while the next one is filled
        return sums

    def _iterate_buffers(self, epoch: int) -> Iterable[tuple[Block, RowIndices]]:
        """A shuffle is serial, so in memory each thread shuffles one of the next epochs."""
        objective, storage = self.objective, self.objective.storage
        if not (storage.is_in_memory and self.thread_count > 1):
            return storage.iterate_buffers(objective.blocks, self.order, epoch)
        if not self.shuffled_epochs:
            self.shuffled_epochs = objective.thread_pool.run_per_thread(
                lambda k: list(storage.iterate_buffers(objective.blocks, self.order, epoch + k)),
                self.thread_count,
            )
        return self.shuffled_epochs.pop(0)

    def _run_importance_passes(self, passes: ImportancePasses, epoch: int) -> None:
        (block,) = self.objective.blocks
        if passes.work and self.catalyst.epochs_since_restart == 1:  # the omitted rows overshot
            passes.max_pass_count //= 2
        for index, rows in enumerate(passes.iterate_passes(len(self.min_gaps)), 1):
            self.catalyst.extrapolate_centre(self.tables)
            permutation = self.order.generate_indices(len(rows), epoch, _REVISIT_STREAM - index)
            self._run_rows(block, rows[permutation], self.thread_count)
            self.catalyst.epochs_since_restart += 1

    def _is_stalled(self) -> bool:
        """Compare the progress in the second half of the epochs with the budget."""
        epoch_count, budget = len(self.min_gaps), self.epoch_budget
        if self.importance_passes:
            budget /= 1 + self.importance_passes.work / epoch_count
        if epoch_count < max(self.min_epochs, budget / _MIN_BUDGET_DIVISOR):
            return False
        if epoch_count > min(_MAX_BUDGET_FACTOR * budget, _MAX_EPOCHS):
            return True
        midway_gap, gap = self.min_gaps[epoch_count // 2 - 1], self.min_gaps[-1]
        return not gap < midway_gap * _TARGET_GAP_REDUCTION ** (epoch_count / 2 / budget)

    def _count_synchronizations(self, block: Block) -> int:
        """Return how often to average the copies. Only ill-conditioned problems gain from more."""
        if self.thread_count == 1 or not self.catalyst.covers_all_columns:
            return 1
        block_cost = self.objective.pass_cost * block.size / self.objective.problem.size
        min_cost = _SYNCHRONIZATION_ENTRY_COST * self.objective.point_length + _SYNCHRONIZATION_COST
        return max(1, min(int(block_cost / self.thread_count / min_cost), _MAX_SYNCHRONIZATIONS))

    def _revisit_rows(self, block: Block, previous_duals: Floats, epoch: int) -> None:
        """If a few rows, such as near duplicates, have most of the error, step on them again.

        This takes at most half an epoch.
        """
        changes = np.square(get_sdca_duals(block) - previous_duals) * block.get_row_weights()
        outliers = np.flatnonzero(changes > _REVISIT_THRESHOLD * changes.mean()).astype(np.uint32)
        if len(outliers) and changes[outliers].sum() > changes.sum() / 2:
            row_indices = np.tile(outliers, min(block.size // (2 * len(outliers)), _MAX_REVISITS))
            permutation = self.order.generate_indices(len(row_indices), epoch, _REVISIT_STREAM)
            self._run_rows(block, row_indices[permutation], thread_count=1)
            self.copies[1:] = self.copies[0]

    def _create_step_rule(self, copy_count: int, group_size: int = 1) -> StepRule:
        objective, penalty = self.objective, self.objective.penalty
        has_bounded_curvature = objective.loss.get_smoothness() < math.inf
        factor = _SMOOTH_NORM_FACTOR if has_bounded_curvature else _NONSMOOTH_NORM_FACTOR
        return StepRule(
            inverse_metric=self.catalyst.inverse_metric,
            l1_weight=penalty.l1_weight,
            intercept_l1_weight=penalty.l1_weight * (not objective.problem.free_intercept),
            prox_table=self.catalyst.prox_table,
            copy_count=float(copy_count),
            norm_factor=max(1.0, copy_count * factor),
            group_size=group_size,
        )

    def _run_rows(
        self, block: Block, row_indices: RowIndices, thread_count: int, group_size: int = 1
    ) -> Floats:
        objective, rule = self.objective, self._create_step_rule(thread_count, group_size)

        def run_range(thread_index: int, start: int, stop: int) -> tuple[float, float]:
            return run_sdca_steps(
                objective.loss, rule, block, row_indices, start, stop, self.tables[thread_index]
            )

        cost = objective.pass_cost * len(row_indices) / objective.problem.size
        sums = objective.thread_pool.parallel_for(run_range, len(row_indices), cost, thread_count)
        if thread_count > 1:
            objective.thread_pool.parallel_for(
                lambda _, start, stop: _average_copies(self.copies, start, stop),
                objective.point_length,
                self.copies.size,
            )
        return np.sum(sums, axis=0)

    def get_duals(self) -> list[Floats]:
        return self.catalyst.duals

    def compute_certificate(self) -> Certificate:
        return certify_with_duals(self.objective, self.x, self.get_duals())
