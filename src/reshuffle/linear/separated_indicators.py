"""Indicator columns whose rows all have one class, or all a zero target under the log link.

Without a penalty their optimum is infinite, and the loss of their rows tends to 0 there. The other
coefficients therefore tend to the minimiser on the other rows.

Correia, Guimarães and Zylkin (2019), "Verifying the existence of maximum likelihood estimates for
generalized linear models".
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from reshuffle.linear.hessians.column_partition import ColumnPartition, partition_columns
from reshuffle.linear.losses import LOG
from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block, compute_linear_predictor, get_weight
from reshuffle.matrix.row_matrix import dot_row
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool

_SATURATED_PREDICTOR = 30.0  # where a mean or a probability is 1e-13
_MAX_SATURATED_PREDICTOR = 300.0  # exp does not underflow


class SeparatedIndicators(NamedTuple):
    problem: Linear
    """With a weight of 0 in the rows of these columns."""
    partition: ColumnPartition
    """Of `problem`."""
    directions: list[Floats]
    """Points of -1, 0 and 1. Each separates some of the rows that the earlier ones leave."""

    @property
    def columns(self) -> Array:
        return np.flatnonzero(sum(self.directions, np.zeros(1)))


@kernel
def _fill_remaining_weights(
    direction: Floats,
    is_classification: bool,
    block: Block,
    weights: Floats,
    thread_index: int,
    start: int,
    stop: int,
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        is_eligible = is_classification or block.labels[i] <= 0
        is_separated = is_eligible and dot_row(block.rows, i, direction) != 0
        weights[i] = 0.0 if is_separated else get_weight(block, i)


def _compute_remaining_weights(
    direction: Floats, is_classification: bool, thread_pool: ThreadPool, block: Block
) -> Floats:
    weights = np.empty(block.size)
    task = partial(_fill_remaining_weights, direction, is_classification, block, weights)
    thread_pool.parallel_for(task, block.size, block.estimate_cost())
    return make_readonly(weights)


def _remove_rows(problem: Linear, direction: Floats, thread_pool: ThreadPool) -> Linear:
    is_classification = problem.loss.is_classification
    task = partial(_compute_remaining_weights, direction, is_classification, thread_pool)
    pairs = zip(problem.blocks, problem.storage.map(task, problem.blocks), strict=True)
    return problem.copy_with(blocks=[block._replace(weights=weights) for block, weights in pairs])


def _scan_columns(problem: Linear, thread_pool: ThreadPool) -> ColumnPartition:
    return partition_columns(problem.copy_with(output_count=1).create_objective(thread_pool))


def find_separated_indicators(
    problem: Linear, is_indicator: Array, thread_pool: ThreadPool
) -> SeparatedIndicators:
    """Remove no rows if under two classes would remain: the solver then reports separation."""
    loss = problem.loss
    original = result = SeparatedIndicators(problem, _scan_columns(problem, thread_pool), [])
    if loss.attains_zero or problem.output_count > 1 or problem.penalty.has_bounds:
        return original
    while True:
        problem, partition, directions = result
        has_low, has_high = partition.has_targets
        if loss.is_classification and not (has_low[-1] and has_high[-1]):
            return original
        direction = 1.0 * (has_high & ~has_low & loss.is_classification) - (has_low & ~has_high)
        direction *= np.append(is_indicator, False)
        if not direction.any():
            return result
        problem = _remove_rows(problem, direction, thread_pool)
        if loss.is_classification:  # further columns may now have one class
            partition = _scan_columns(problem, thread_pool)
        else:
            partition = partition._replace(has_targets=partition.has_targets & (direction == 0))
        result = SeparatedIndicators(problem, partition, [*directions, direction])


@kernel
def _find_worst_predictor(x: Floats, direction: Floats, block: Block) -> float:
    """Return how far a predictor is on the wrong side of 0, in the rows that `direction` moves."""
    worst_predictor = 0.0
    for i in range(np.uint64(len(block.labels))):
        if not block.weights[i] and dot_row(block.rows, i, direction):
            z = compute_linear_predictor(block, i, x)
            worst_predictor = max(worst_predictor, -z if block.labels[i] > 0 else z)
    return worst_predictor


def saturate_indicators(separated: SeparatedIndicators, x: Floats) -> None:
    """Set the separated coefficients of `x` so that the loss of their rows is negligible."""
    problem, margin = separated.problem, _SATURATED_PREDICTOR
    if problem.loss.link == LOG:  # the loss of a zero target is mean^(2 - p) / (2 - p)
        margin /= max(2 - (problem.loss.variance_power or 1), margin / _MAX_SATURATED_PREDICTOR)
    for direction in reversed(separated.directions):
        task = partial(_find_worst_predictor, x, direction)
        x += direction * np.ceil(margin + max(problem.storage.collect(task, problem.blocks)))
