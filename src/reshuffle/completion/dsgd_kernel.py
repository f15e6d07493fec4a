"""The DSGD epoch: one implicit SGD step per rating, on the rows of its user and its item."""

from functools import partial
from typing import NamedTuple

import numpy as np

from reshuffle.completion.grid import Grid
from reshuffle.orders import Order
from reshuffle.orders.epochs import OrderState, fill_indices
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.random import draw_bits
from reshuffle.runtime.simd import (
    CACHE_LINE_FLOATS,
    Width,
    get_vector_width,
    load_vector,
    store_vector,
    sum_vector,
)
from reshuffle.runtime.thread_pool import ThreadPool, split_into_calls

_PREFETCH_DISTANCE = 12  # in ratings
_DRAW_COUNT = 40  # indices drawn between prefetches of the block's ratings: 7.5 cache lines
_RECORDS_PER_CACHE_LINE = 5  # rounded down
_CACHE_LINE_COST = 4  # of a step, for each cache line of a row


class FactorState(NamedTuple):
    table: Array
    inverse_counts: Array
    """One over the number of ratings of each row."""
    mean: np.float32
    step_parameters: Array
    """For users, then for items: learning rates, curvatures, rating weights and prior weights."""


@inlined
def _apply_penalty(
    row: Array, inverse_count: np.float32, step_parameters: Array, offset: int, width: Width
) -> tuple[Array, Array]:
    """Return `row` after one rating's part of its penalty, and the step size of each entry.

    The penalty is (rating weight + inverse_count * prior weight) x^2 / 2. An implicit step of size
    t moves x to x / (1 + t * penalty), where
    t = inverse_count * learning rate / (curvature + inverse_count * prior weight).
    """
    learning_rate = load_vector(step_parameters, offset, width) * inverse_count
    curvature = load_vector(step_parameters, offset + 1, width)
    prior_weight = load_vector(step_parameters, offset + 3, width) * inverse_count
    penalty = load_vector(step_parameters, offset + 2, width) + prior_weight
    step_sizes = learning_rate / (curvature + prior_weight + learning_rate * penalty)
    return row - step_sizes * penalty * row, step_sizes


@inlined
def _prefetch_row(table: Array, row: np.uint32, width: Width) -> None:
    for cache_line in range(len(width)):
        prefetch(table, (row * len(width) + cache_line) * CACHE_LINE_FLOATS)


@kernel
def _step_blocks(
    grid: Grid,
    blocks: Array,
    stream: OrderState,
    epoch: int,
    scratch: RowIndices,
    state: FactorState,
    width: Width,
    error_sums: Floats,
) -> None:
    """Take implicit steps, which never overshoot a rating, whatever the step size."""
    table, inverse_counts, step_parameters = (
        state.table,
        state.inverse_counts,
        state.step_parameters,
    )
    for block in blocks:
        records = grid.records[grid.starts[block] : grid.starts[block + 1]]
        rating_count = len(records)
        key = draw_bits(stream.key, block)
        block_stream = OrderState(
            key,
            stream.is_random,
            stream.with_replacement,
            stream.varies_by_epoch,
            stream.reverses_odd_epochs,
        )
        rating_indices = scratch[:rating_count]
        for start in range(0, rating_count, _DRAW_COUNT):
            for offset in range(0, _DRAW_COUNT, _RECORDS_PER_CACHE_LINE):
                prefetch(records, start + offset)
            fill_indices(
                block_stream, epoch, rating_indices, start, min(rating_count, start + _DRAW_COUNT)
            )
        error_sum = 0.0
        for t in range(rating_count):
            prefetch(
                records,
                rating_indices[np.uint64(min(t + 2 * _PREFETCH_DISTANCE, rating_count - 1))],
            )
            upcoming = records[
                rating_indices[np.uint64(min(t + _PREFETCH_DISTANCE, rating_count - 1))]
            ]
            _prefetch_row(table, upcoming["user"], width)
            _prefetch_row(table, upcoming["item"], width)
            record = records[rating_indices[np.uint64(t)]]
            user, item = record["user"], record["item"]
            p, p_step_sizes = _apply_penalty(
                load_vector(table, user, width), inverse_counts[user], step_parameters, 0, width
            )
            q, q_step_sizes = _apply_penalty(
                load_vector(table, item, width), inverse_counts[item], step_parameters, 4, width
            )
            p_direction, q_direction = p_step_sizes * q, q_step_sizes * p
            error = record["value"] - state.mean - sum_vector(p * q)
            remaining_error = error / (
                np.float32(1) + sum_vector(p_direction * q + q_direction * p)
            )
            store_vector(table, user, p + p_direction * remaining_error)
            store_vector(table, item, q + q_direction * remaining_error)
            error_sum += error * remaining_error
        error_sums[block] = error_sum


@kernel
def _sum_squared_errors(
    grid: Grid, first: int, last: int, table: Array, mean: float, width: Width, error_sums: Floats
) -> None:
    for block in range(first, last):
        records, error_sum = grid.records[grid.starts[block] : grid.starts[block + 1]], 0.0
        for t in range(len(records)):
            upcoming = records[np.uint64(min(t + _PREFETCH_DISTANCE, len(records) - 1))]
            _prefetch_row(table, upcoming["user"], width)
            _prefetch_row(table, upcoming["item"], width)
            record = records[np.uint64(t)]
            user_row = load_vector(table, record["user"], width)
            product = user_row * load_vector(table, record["item"], width)
            error_sum += (record["value"] - mean - sum_vector(product)) ** 2
        error_sums[block] = error_sum


def compute_mean_squared_error(
    grid: Grid, table: Array, mean: float, thread_pool: ThreadPool
) -> float:
    width, error_sums = get_vector_width(table), np.zeros(grid.group_count**2)
    thread_pool.parallel_for(
        lambda _, start, stop: _sum_squared_errors(
            grid, start, stop, table, mean, width, error_sums
        ),
        len(error_sums),
        len(grid.records) * len(width) * _CACHE_LINE_COST / 2,
    )
    return float(error_sums.sum() / len(grid.records))


def run_dsgd_epoch(
    grid: Grid, state: FactorState, order: Order, epoch: int, thread_pool: ThreadPool
) -> float:
    """Step through each diagonal. Return the mean product of errors before and after a step."""
    group_count, width, stream = (
        grid.group_count,
        get_vector_width(state.table),
        order.create_state(),
    )
    block_sizes, error_sums = np.diff(grid.starts), np.zeros(group_count**2)
    estimated_cost = len(grid.records) * len(width) * _CACHE_LINE_COST / group_count
    thread_count = min(group_count, thread_pool.choose_thread_count(estimated_cost))
    scratch = np.empty((thread_count, block_sizes.max()), np.uint32)
    # Each thread takes adjacent user groups, with an equal fraction of the diagonal's ratings.
    user_groups = np.arange(group_count)
    diagonals = (
        user_groups * group_count
        + (user_groups + np.array(order.generate_block_order(group_count, epoch))[:, None])
        % group_count
    )
    ends = np.cumsum(block_sizes[diagonals], axis=1)
    thread_indices = (ends - block_sizes[diagonals] / 2) * thread_count // (ends[:, -1:] + 1)
    boundaries = (thread_indices[:, :, None] < np.arange(thread_count + 1)).sum(axis=1).tolist()

    def run_blocks(diagonal_index: int, thread_index: int) -> None:
        first, last = boundaries[diagonal_index][thread_index : thread_index + 2]
        for start, stop in split_into_calls(last - first, estimated_cost / thread_count, first):
            blocks = diagonals[diagonal_index, start:stop]
            _step_blocks(
                grid, blocks, stream, epoch, scratch[thread_index], state, width, error_sums
            )

    for diagonal_index in range(group_count):
        thread_pool.run_per_thread(partial(run_blocks, diagonal_index), thread_count)
    return float(error_sums.sum() / len(grid.records))
