"""A linear problem restricted to a subset of its columns."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.row_matrix import CsrMatrix, DenseMatrix, RowMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear


@kernel
def _count_selected_entries(
    rows: RowMatrix,
    column_map: Array,
    entry_counts: Array,
    squared_norms: Floats,
    thread_index: int,
    start: int,
    stop: int,
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        entry_count, squared_norm = 0, 0.0
        begin, end = get_row_range(rows, i)
        for k in range(begin, end):
            column, value = get_entry(rows, i, k)
            is_selected = column_map[column] >= 0
            entry_count += is_selected
            squared_norm += value * value * is_selected
        entry_counts[i], squared_norms[i] = entry_count, squared_norm


@kernel
def _copy_selected_entries(
    rows: RowMatrix,
    column_map: Array,
    starts: Array,
    columns: Array,
    values: Array,
    thread_index: int,
    start: int,
    stop: int,
) -> None:
    """Copy without a branch: an unselected entry is written too, and overwritten by the next."""
    for i in range(np.uint64(start), np.uint64(stop)):
        position, end = np.int64(starts[i]), np.int64(starts[i + np.uint64(1)])
        k = get_row_range(rows, i)[0]
        while position < end:
            column, value = get_entry(rows, i, k)
            columns[position] = column_map[column]
            if values.size:
                values[position] = value
            position += column_map[column] >= 0
            k += np.uint64(1)


@kernel
def _take_columns(
    source: Array,
    column_indices: Array,
    target: Array,
    squared_norms: Floats,
    thread_index: int,
    start: int,
    stop: int,
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        source_row, target_row, squared_norm = source[i], target[i], 0.0
        for k in range(len(column_indices)):
            target_row[k] = source_row[np.uint64(column_indices[k])]
        for k in range(len(column_indices)):
            squared_norm += np.float64(target_row[k]) ** 2
        squared_norms[i] = squared_norm


def _select_block_columns(
    column_indices: Array, column_map: Array, thread_pool: ThreadPool, block: Block
) -> Block:
    """`column_map` holds each column's position in `column_indices`, or -1."""
    rows = block.rows
    if isinstance(rows, DenseMatrix):
        values: Array = np.empty((block.size, len(column_indices)), rows.values.dtype)
        squared_norms = np.empty(block.size)
        take_columns = partial(_take_columns, rows.values, column_indices, values, squared_norms)
        thread_pool.parallel_for(
            take_columns, block.size, min(rows.estimate_cost(), 2 * values.size)
        )
        return block._replace(rows=DenseMatrix(make_readonly(values)), norms=squared_norms)
    starts, squared_norms = np.zeros(block.size + 1, rows.starts.dtype), np.empty(block.size)
    count_entries = partial(_count_selected_entries, rows, column_map, starts[1:], squared_norms)
    thread_pool.parallel_for(count_entries, block.size, rows.estimate_cost())
    np.cumsum(starts, out=starts)
    columns = np.empty(starts[-1], rows.columns.dtype)
    values = np.empty(starts[-1], rows.values.dtype) if isinstance(rows, CsrMatrix) else np.empty(0)
    copy_entries = partial(_copy_selected_entries, rows, column_map, starts, columns, values)
    thread_pool.parallel_for(copy_entries, block.size, rows.estimate_cost())
    rows = rows.replace_entries(*map(make_readonly, (starts, columns, values)))
    return block._replace(rows=rows, norms=squared_norms)


def select_block_columns(
    problem: Linear, blocks: list[Block], column_indices: Array, thread_pool: ThreadPool
) -> list[Block]:
    """Return `blocks`, which have the rows of `problem`, with a copy of `column_indices`."""
    column_map = np.full(problem.columns, -1, np.int32)
    column_map[column_indices] = np.arange(len(column_indices))
    task = partial(_select_block_columns, column_indices, column_map, thread_pool)
    return problem.storage.map(task, blocks)


def select_columns(objective: Objective, column_indices: Array) -> Linear:
    """Return the problem of `objective` on a copy of the columns `column_indices`."""
    problem = objective.problem
    blocks = select_block_columns(problem, problem.blocks, column_indices, objective.thread_pool)
    settings = problem.column_settings and problem.column_settings.select_columns(column_indices)
    return problem.copy_with(
        blocks=blocks, columns=len(column_indices), column_names=None, column_settings=settings
    )
