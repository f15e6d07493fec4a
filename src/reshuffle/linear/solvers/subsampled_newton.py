"""One reshuffled epoch of subsampled Newton steps on growing mini-batches.

Batches grow and steps shrink with the rows seen, so that the epoch ends about columns / rows above
the optimum. From there, full gradients decrease the objective faster than another epoch does.

Byrd, Chin, Nocedal and Wu (2012), "Sample size selection in optimization methods for machine
learning".
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.linear.hessians.base import Hessian, solve_subproblem
from reshuffle.linear.hessians.block_diagonal import BlockDiagonalHessian
from reshuffle.linear.hessians.cost_model import choose_sample_size
from reshuffle.linear.hessians.full import factor_sampled_hessian
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.base import create_certificate
from reshuffle.matrix.blocks import Block, Sample
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Floats, RowIndices

type _Batch = list[tuple[Block, RowIndices]]

_BATCH_FRACTION = 0.3  # of the rows seen so far
_STEP_SIZE_SCALE = 2.5  # above 1, later batches outweigh early ones, taken far from the optimum
_MULTINOMIAL_STEP_SCALE = 0.6  # omitting the Hessian's terms between classes can double a step
_REFRESH_GROWTH = 4  # the Hessian is sampled again when the rows seen have grown by this factor
_MIN_BATCH_SIZE = 500  # rows
_MIN_BATCH_ROWS_PER_COLUMN = 4  # so that the first batch determines every coefficient
_MIN_LABEL_VARIANCE = 1e-9  # prevents division by zero if all labels are equal
_MAX_LAST_BATCH_RATIO = 1.5  # the last batch may be this much larger, so that no small one remains
MAX_SINGLE_BATCH_ROWS = _MAX_LAST_BATCH_RATIO * _MIN_BATCH_SIZE
"""Rows: a problem with fewer is a single batch."""


def _compute_scaled_curvatures(
    compute_curvatures: Callable[..., Sample], scale: float, rows: tuple[Block, RowIndices]
) -> Sample:
    sample = compute_curvatures(*rows)
    sample.curvatures[:] *= scale
    return sample


class SubsampledNewton:
    name = "preconditioned"

    def __init__(self, objective: Objective, order: Order) -> None:
        self.objective, self.order = objective, order
        self.x: Floats = objective.compute_null_model()

    def run_epoch(self, epoch: int) -> EpochEstimate:
        objective, row_count = self.objective, self.objective.problem.size
        seen_count, refresh_threshold, loss_sum = 0, 0, 0.0
        for batch in self._iterate_batches(epoch):
            batch_size = sum(len(row_indices) for _, row_indices in batch)
            batch_loss, loss_gradients = objective.compute_loss_gradient(self.x, batch)
            if not batch_loss < np.inf:  # the next solver starts from the null model
                self.x = objective.compute_null_model()
                return EpochEstimate(self.compute_certificate().objective, is_stalled=True)
            seen_count, loss_sum = seen_count + batch_size, loss_sum + batch_loss
            if seen_count >= refresh_threshold:
                hessian = self._factor_hessian(batch, batch_size)
                refresh_threshold = _REFRESH_GROWTH * seen_count
            scaled_gradients = loss_gradients * (row_count / batch_size)
            gradient = objective.create_evaluation(self.x, 0.0, scaled_gradients).gradient
            step_size = min(1.0, _STEP_SIZE_SCALE * batch_size / seen_count)
            if objective.output_count > 1:
                step_size *= _MULTINOMIAL_STEP_SCALE
            penalty = objective.penalty.scale_nonsmooth_term(step_size)
            step = solve_subproblem(hessian, self.x, step_size * gradient, penalty)
            self.x = penalty.subtract_step(self.x, step)
        if not np.isfinite(self.x).all():
            self.x = objective.compute_null_model()
        objective_value = loss_sum + objective.penalty.compute_value(self.x)
        return EpochEstimate(objective_value / row_count, is_stalled=True)

    def _factor_hessian(self, batch: _Batch, batch_size: int) -> Hessian:
        """Estimate the Hessian of all rows from `batch`."""
        objective = self.objective
        scale = objective.problem.size / batch_size
        samples = objective.storage.map(
            partial(_compute_scaled_curvatures, objective.sample_curvatures, scale), batch
        )
        sample_size = min(batch_size, 1 + choose_sample_size(objective) // 2)
        create_hessian = partial(factor_sampled_hessian, sample_size=sample_size, damped=True)
        return BlockDiagonalHessian(objective, samples, create_hessian)

    def _iterate_batches(self, epoch: int) -> Iterator[_Batch]:
        """Yield batches block after block; if distributed, every block contributes to each."""
        objective, order, row_count = self.objective, self.order, self.objective.problem.size
        block_indices = order.generate_block_order(len(objective.blocks), epoch)
        blocks = [objective.blocks[index] for index in block_indices]
        permutations = objective.storage.map(
            lambda block, index: order.generate_indices(block.size, epoch, index),
            blocks,
            block_indices,
        )
        block_sizes = [block.size for block in blocks]
        block_offsets = list(accumulate(block_sizes, initial=0))

        def count_block_rows(k: int, seen_count: int) -> int:
            """Return how many of the epoch's first `seen_count` rows are in block `k`."""
            if objective.storage.is_distributed:
                return block_sizes[k] * seen_count // row_count
            return min(max(seen_count - block_offsets[k], 0), block_sizes[k])

        min_batch_size, start = max(self._choose_min_batch_size(), 2 * len(blocks)), 0
        while start < row_count:
            batch_size = max(min_batch_size, int(_BATCH_FRACTION * start))
            is_last = row_count - start < _MAX_LAST_BATCH_RATIO * batch_size
            stop = row_count if is_last else start + batch_size
            ranges = [
                (count_block_rows(k, start), count_block_rows(k, stop)) for k in range(len(blocks))
            ]
            yield [(blocks[k], permutations[k][a:b]) for k, (a, b) in enumerate(ranges) if a < b]
            start = stop

    def _choose_min_batch_size(self) -> int:
        """Return a few rows per column, and more if a rare class makes most curvatures small."""
        objective, imbalance = self.objective, 1.0
        if objective.output_count > 1:
            imbalance = objective.output_count / 4
        elif objective.loss.is_classification:
            imbalance = 1 / max(1 - objective.mean_label**2, _MIN_LABEL_VARIANCE)
        balanced_size = max(_MIN_BATCH_ROWS_PER_COLUMN * objective.width, _MIN_BATCH_SIZE)
        return int(max(imbalance, 1.0) * balanced_size)

    def get_duals(self) -> list[Floats]:
        self.objective.evaluate(self.x)
        return [block.duals for block in self.objective.blocks]

    def compute_certificate(self) -> Certificate:
        return create_certificate(self.objective, self.objective.evaluate(self.x))
