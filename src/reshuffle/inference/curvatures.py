"""Exact Gram matrices of all rows, for each choice of the rows' curvatures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from reshuffle.linear.hessians.column_partition import ColumnPartition, partition_columns
from reshuffle.linear.hessians.partitioned_gram import PartitionedGram, compute_partitioned_gram
from reshuffle.linear.losses import LOG, Loss
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block, Sample
from reshuffle.matrix.row_matrix import DenseMatrix
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.memory import check_allocation, format_size

_MIN_PREDICTOR = -300.0  # keeps the mean of a row from underflowing
_CENTERING_ROWS = 256  # of each block; an approximate mean prevents cancellation equally well
_MATRIX_COPIES, _CROSS_COPIES = 8, 4  # held at once


def compute_information(loss: Loss, block: Block) -> Floats:
    """Return each row's expected curvature under a log link."""
    predictors = np.maximum(block.linear_predictors, _MIN_PREDICTOR)
    if loss.variance_power is not None:
        predictors *= 2 - loss.variance_power
        return np.exp(predictors, out=predictors)
    means = np.exp(predictors, out=predictors)
    return means * (means / loss.compute_variance(means))


def _compute_ones(block: Block) -> Floats:
    return np.ones(block.size)


def _compute_score_squares(block: Block) -> Floats:
    """The Gram matrix supplies the second factor of the weight."""
    return block.duals**2 * block.get_row_weights()


def _sample_rows(compute_curvatures: Callable[[Block], Floats], block: Block) -> Sample:
    curvatures = compute_curvatures(block)
    if block.weights.size:  # an ignored row may overflow
        curvatures[block.weights == 0] = 0.0
    return Sample(curvatures, block)


def _sum_sampled_rows(block: Block) -> Floats:
    """Return the weighted sum of a few dense rows, after their total weight."""
    rows: Any = slice(0, None, 1 + block.size // _CENTERING_ROWS)
    if block.weights.size:
        rows = np.flatnonzero(block.weights)
        rows = rows[:: 1 + len(rows) // _CENTERING_ROWS]
    values = block.rows.extract_rows(0, rows)
    weights = block.weights[rows] if block.weights.size else np.ones(len(values))
    return np.append(weights.sum(), weights @ values)


def _partition_columns(objective: Objective) -> ColumnPartition:
    """Dense rows have no levels, so they need no pass."""
    if not isinstance(objective.blocks[0].rows, DenseMatrix):
        return partition_columns(objective)
    sums = np.sum(objective.storage.collect(_sum_sampled_rows, objective.blocks), axis=0)
    centers = sums * (objective.problem.fit_intercept / sums[0])
    centers[0] = 0.0
    columns = np.arange(-1, objective.problem.columns) % objective.width
    has_targets = np.ones((2, objective.width), bool)  # only a fit reads it
    return ColumnPartition(slice(0, 0), columns, centers, 0, 0.0, 0.0, has_targets)


def _check_memory(partition: ColumnPartition, budget: int) -> None:
    count = len(partition.other_columns)
    cross_size = partition.level_count * (count - partition.rare_count + 1)
    required_bytes = 8 * (_MATRIX_COPIES * count**2 + _CROSS_COPIES * cross_size)
    subject = f"The Hessians of {count:,} columns and {partition.level_count:,} levels"
    if required_bytes > budget // 2:
        raise MemoryError(
            f"{subject} need a memory budget of {format_size(2 * required_bytes)}, not "
            f"{format_size(budget)}."
        )
    check_allocation(required_bytes, subject)


class GramBuilder:
    """Each method is one pass, at the point that `objective` last evaluated."""

    def __init__(self, objective: Objective, budget: int) -> None:
        self.objective, self.partition = objective, _partition_columns(objective)
        _check_memory(self.partition, budget)
        self.budget = budget
        loss = objective.loss
        self.is_link_canonical = loss.link != LOG or loss.variance_power == 1
        """Whether the Hessian equals its expectation."""

    def sum_samples(self, samples: list[Sample]) -> PartitionedGram:
        return compute_partitioned_gram(self.objective, self.partition, samples)

    def _sum_rows(self, compute_curvatures: Callable[[Block], Floats]) -> PartitionedGram:
        sample_rows = partial(_sample_rows, compute_curvatures)
        return self.sum_samples(self.objective.storage.map(sample_rows, self.objective.blocks))

    def compute_hessian(self) -> PartitionedGram:
        objective = self.objective
        return self.sum_samples(
            objective.storage.map(objective.sample_curvatures, objective.blocks)
        )

    def compute_expected_hessian(self) -> PartitionedGram:
        if self.is_link_canonical:
            return self.compute_hessian()
        return self._sum_rows(partial(compute_information, self.objective.loss))

    def compute_design_gram(self) -> PartitionedGram:
        """Return X' W X, whose rank does not depend on the coefficients."""
        return self._sum_rows(_compute_ones)

    def compute_score_gram(self) -> PartitionedGram:
        """Return the sum of the outer products of the rows' gradients."""
        return self._sum_rows(_compute_score_squares)
