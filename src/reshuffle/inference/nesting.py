"""Find the columns that are nonzero in only one cluster, or without clusters in only one row.

At the optimum their gradient in that cluster is 0, so a sandwich estimate omits their variance.
"""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from reshuffle.linear.hessians.column_partition import iterate_block_results
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block, get_weight
from reshuffle.matrix.row_matrix import get_entry, get_row_range
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import split_into_calls

_PROBED_ROWS = 1024  # few rows usually show that no column is nested


class Nesting(NamedTuple):
    is_nested: Array
    """For each column and the intercept."""
    cluster_count: int
    """The number of clusters that hold a nested column."""


@kernel
def _scan_codes(block: Block, first_row: int, start: int, stop: int, extremes: Floats) -> None:
    """Update each column's largest code and largest negated code."""
    for i in range(np.uint64(start), np.uint64(stop)):
        code = block.records[i, 0] if block.records.size else np.float64(first_row + np.int64(i))
        begin, end = get_row_range(block.rows, i)
        for entry in range(begin, end if get_weight(block, i) else begin):
            column, value = get_entry(block.rows, i, entry)
            if value:
                extremes[column, 0] = max(extremes[column, 0], code)
                extremes[column, 1] = max(extremes[column, 1], -code)


def _find_extreme_codes(width: int, item: tuple[Block, int]) -> Floats:
    (block, first_row), extremes = item, np.full((width, 2), -np.inf)
    probed_count = min(_PROBED_ROWS, block.size)
    _scan_codes(block, first_row, 0, probed_count, extremes)
    if not (extremes[:-1].sum(axis=1) > 0).all():
        for rows in split_into_calls(block.size, block.estimate_cost()):
            _scan_codes(block, first_row, *rows, extremes)
    return extremes


def find_nested_columns(objective: Objective) -> Nesting:
    first_rows = accumulate((block.size for block in objective.blocks), initial=0)
    items = list(zip(objective.blocks, first_rows, strict=False))
    task, extremes = partial(_find_extreme_codes, objective.width), np.full((1, 2), -np.inf)
    for block_extremes in iterate_block_results(objective.storage, task, items):
        extremes = np.maximum(extremes, block_extremes)
    is_nested = extremes.sum(axis=1) == 0
    return Nesting(is_nested, len(np.unique(extremes[is_nested, 0])))


def _find_used_codes(block: Block) -> Array:
    codes = block.records[:, 0].astype(np.intp)
    return np.bincount(codes[block.weights > 0] if block.weights.size else codes) > 0


def count_clusters(objective: Objective) -> tuple[int, int]:
    """Return the number of clusters of positive weight, and a number above their codes."""
    is_used = np.zeros(0, bool)
    for is_in_block in iterate_block_results(objective.storage, _find_used_codes, objective.blocks):
        is_used, shorter = sorted([is_used, is_in_block], key=len, reverse=True)
        is_used[: len(shorter)] |= shorter
    return int(np.count_nonzero(is_used)), len(is_used)
