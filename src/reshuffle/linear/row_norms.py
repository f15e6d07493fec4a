"""Squared row norms in a diagonal metric."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.linear.penalties.weighted import divide_or_zero
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.row_matrix import RowMatrix, get_entry, get_row_range
from reshuffle.runtime.arrays import Floats
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear


@inlined
def compute_row_norm(rows: RowMatrix, i: Any, inverse_metric: Floats) -> float:
    """Return the sum of the squared entries of row `i`, each times its `inverse_metric`."""
    squared_norm = 0.0
    begin, end = get_row_range(rows, i)
    for k in range(begin, end):
        column, value = get_entry(rows, i, k)
        squared_norm += value * value * inverse_metric[column]
    return squared_norm


@kernel
def _fill_norms(
    rows: RowMatrix, inverse_metric: Floats, norms: Floats, thread_index: int, start: int, stop: int
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        norms[i] = compute_row_norm(rows, i, inverse_metric)


def _compute_block_norms(inverse_metric: Floats, thread_pool: ThreadPool, block: Block) -> Block:
    norms = np.empty(block.size)
    fill_norms = partial(_fill_norms, block.rows, inverse_metric, norms)
    thread_pool.parallel_for(fill_norms, block.size, block.rows.estimate_cost())
    return block._replace(norms=norms)


def scale_row_norms(problem: Linear, thread_pool: ThreadPool) -> Linear:
    """Return `problem` with the row norms of X scaled to a uniform L2 term.

    Importance sampling and the condition number then match those of the scaled data. Unpenalized
    columns are left out.
    """
    settings = problem.column_settings
    if settings is None or not problem.alpha or (settings.l2_factors == 1).all():
        return problem
    inverse_metric = divide_or_zero(np.ones(problem.columns), settings.l2_factors)
    task = partial(_compute_block_norms, inverse_metric, thread_pool)
    return problem.copy_with(blocks=problem.storage.map(task, problem.blocks))
