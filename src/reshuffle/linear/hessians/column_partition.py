"""Partition the columns by how a Gram matrix stores them, from one pass over the rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import ALL_ROWS, Block, get_upcoming_row, get_weight
from reshuffle.matrix.row_matrix import get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.intrinsics import prefetch
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.base import Storage

_MIN_DENSE_FRACTION = 0.6  # of the weight; in a sparser column, the mean cancels under one digit
_MAX_LEVELS_PER_ENTRY = 4  # of a column whose products with the levels are stored densely
_MAX_SMALL_CROSS_SIZE = 2**18  # a dense cross block of this size is cheaper than a sparse one
# The fields of a scan. The weights are those of rows with a target y <= 0, and y > 0.
_LOW_WEIGHT, _HIGH_WEIGHT, _VALUE, _COUNT, _PREDECESSOR, _FIELD_COUNT = range(6)
_MAX_CACHED_COLUMNS = 4096  # the scan of fewer stays in the core's private cache


class ColumnPartition(NamedTuple):
    """The column indices of a problem, in which the intercept's is `problem.columns`."""

    levels: slice
    """The widest range of columns in which no row has two entries. It may be empty."""
    other_columns: Array
    """The intercept and the other dense columns, then the frequent, then the rare ones."""
    centers: Floats
    """What is subtracted from each dense column: its mean if the intercept is free, else 0."""
    rare_count: int
    """The number of columns whose products with the levels are stored as a sparse matrix."""
    sparse_entry_count: float
    """Of all columns that are not dense."""
    rare_entry_count: float
    has_targets: Array
    """Two masks of the columns with an entry in a row of positive weight: y <= 0, and y > 0."""

    @property
    def is_empty(self) -> Array:
        return ~self.has_targets.any(axis=0)

    @property
    def level_count(self) -> int:
        return self.levels.stop - self.levels.start


@kernel
def _scan_columns(block: Block, start: int, stop: int, sums: Floats) -> None:
    """A column's predecessor is 1 + the largest index that precedes it in any row."""
    for k in range(stop - start):
        i = np.uint64(start + k)
        weight, predecessor = get_weight(block, i), 0.0
        weight_field = np.uint64(block.labels[i] > 0)
        sums[-1, weight_field] += weight
        if len(sums) > _MAX_CACHED_COLUMNS:
            upcoming_row = get_upcoming_row(block, ALL_ROWS, start + k)
            upcoming_start, upcoming_stop = get_row_range(block.rows, upcoming_row)
            for entry in range(upcoming_start, upcoming_stop):
                offset = np.int64(get_entry(block.rows, upcoming_row, entry)[0]) * _FIELD_COUNT
                prefetch(sums, offset)
                prefetch(sums, offset + _PREDECESSOR)
        begin, end = get_row_range(block.rows, i)
        for position in range(begin, end):
            column, value = get_entry(block.rows, i, position)
            sums[column, weight_field] += weight
            sums[column, _VALUE] += weight * value
            sums[column, _COUNT] += 1.0
            sums[column, _PREDECESSOR] = max(sums[column, _PREDECESSOR], predecessor)
            predecessor = column + 1.0


def _merge_scans(scans: Iterator[Floats]) -> Floats:
    merged = next(scans)
    for scan in scans:
        merged[:, :_PREDECESSOR] += scan[:, :_PREDECESSOR]
        np.maximum(merged[:, _PREDECESSOR], scan[:, _PREDECESSOR], out=merged[:, _PREDECESSOR])
    return merged


def _scan_block(column_count: int, thread_pool: ThreadPool, block: Block) -> Floats:
    cost = 2 * block.rows.estimate_cost()
    thread_count = thread_pool.choose_thread_count(cost, _FIELD_COUNT * column_count)
    # The padding keeps the threads' sums in different cache lines.
    scans = np.zeros((thread_count, column_count + 4, _FIELD_COUNT))[:, :column_count]
    thread_pool.parallel_for(
        lambda thread_index, start, stop: _scan_columns(block, start, stop, scans[thread_index]),
        *(block.size, cost, len(scans)),
    )
    return _merge_scans(iter(scans))


def iterate_block_results[Value](
    storage: Storage, function: Callable[[Any], Value], items: Sequence[Any]
) -> Iterator[Value]:
    """Yield `storage.collect(function, items)`, holding one large result at a time if local."""
    for group in [items] if storage.is_distributed else ([item] for item in items):
        yield from storage.collect(function, group)


def _find_exclusive_range(predecessors: Floats) -> slice:
    stops = np.arange(1, len(predecessors) + 1)
    widths = stops - np.maximum.accumulate(predecessors)
    if not (len(widths) and widths.max() > 1) or (predecessors >= stops).any():  # unsorted rows
        return slice(0, 0)
    stop = int(widths.argmax()) + 1
    return slice(stop - int(widths[stop - 1]), stop)


def partition_columns(objective: Objective) -> ColumnPartition:
    """Return the partition of the columns of `objective`, which does not depend on its state."""
    problem = objective.problem
    scan_block = partial(_scan_block, objective.width, objective.thread_pool)
    sums = _merge_scans(iterate_block_results(objective.storage, scan_block, objective.blocks))
    levels = _find_exclusive_range(sums[:-1, _PREDECESSOR])
    level_count = levels.stop - levels.start
    others = np.concatenate([np.arange(levels.start), np.arange(levels.stop, problem.columns)])
    weights = sums[:, _LOW_WEIGHT] + sums[:, _HIGH_WEIGHT]
    is_dense = weights[others] > _MIN_DENSE_FRACTION * weights[-1]
    is_rare = ~is_dense & (sums[others, _COUNT] * _MAX_LEVELS_PER_ENTRY < level_count)
    is_rare &= np.count_nonzero(is_rare) * level_count > _MAX_SMALL_CROSS_SIZE
    dense = others[is_dense]
    return ColumnPartition(
        levels,
        np.concatenate([[problem.columns], dense, others[~(is_dense | is_rare)], others[is_rare]]),
        np.append(0.0, sums[dense, _VALUE] * (problem.free_intercept / weights[-1])),
        int(np.count_nonzero(is_rare)),
        float(sums[:, _COUNT].sum() - sums[dense, _COUNT].sum()),
        float(sums[others[is_rare], _COUNT].sum()),
        sums[:, :_VALUE].T > 0,
    )
