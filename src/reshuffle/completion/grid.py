"""The DSGD grid of rating blocks. Blocks on one diagonal share no user and no item.

The grid depends on the ratings alone, never on the number of threads.
"""

from typing import NamedTuple

import numpy as np

from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.jit import inlined, kernel
from reshuffle.runtime.thread_pool import ThreadPool, split_into_calls

_MIN_BLOCK_SIZE = 16_384  # ratings; smaller blocks do not amortise the barrier after each diagonal
_MAX_GROUPS = 128  # group indices are stored as uint8
_SCATTER_COST = 4  # per rating
RECORD = np.dtype([("user", np.uint32), ("item", np.uint32), ("value", np.float32)], align=True)
"""A rating, with the rows of its user and its item."""


class Side(NamedTuple):
    """The users, or the items. In the table of factors, the rows of a group are adjacent."""

    rows: RowIndices
    """The row of each code."""
    groups: Array
    """The group of each code."""
    counts: Array
    """The number of ratings of each code."""


class Grid(NamedTuple):
    records: Array
    """The ratings, block after block, in input order within a block."""
    starts: Array
    """The offset of each block. User group g and item group h have block g * group_count + h."""
    group_count: int


def choose_group_count(rating_count: int) -> int:
    """Return a power of two, which divides evenly among the usual numbers of threads."""
    group_count = 1
    while group_count < _MAX_GROUPS and (2 * group_count) ** 2 * _MIN_BLOCK_SIZE <= rating_count:
        group_count *= 2
    return group_count


@kernel
def _count_codes(codes: RowIndices, start: int, stop: int, counts: Array) -> None:
    for t in range(np.uint64(start), np.uint64(stop)):
        counts[codes[t]] += 1


@kernel
def _assign_least_loaded(sorted_codes: Array, counts: Array, loads: Array, groups: Array) -> None:
    for code in sorted_codes:
        least_loaded = 0
        for group in range(len(loads)):
            if loads[group] < loads[least_loaded]:
                least_loaded = group
        groups[code] = least_loaded
        loads[least_loaded] += counts[code]


def assign_groups(codes: RowIndices, code_count: int, group_count: int, first_row: int) -> Side:
    """Assign codes, in descending order of rating count, each to the least loaded group.

    That order also puts the rows of frequent codes on the same memory pages.
    """
    counts = np.zeros(code_count, np.uint32)
    for span in split_into_calls(len(codes), len(codes)):
        _count_codes(codes, *span, counts)
    # Keys of 16 bits or fewer are sorted in linear time.
    sorted_codes = np.argsort(~np.minimum(counts, 2**16 - 1).astype(np.uint16), kind="stable")
    groups, loads = np.empty(code_count, np.uint8), np.zeros(group_count, np.int64)
    for start, stop in split_into_calls(code_count, code_count * group_count):
        _assign_least_loaded(sorted_codes[start:stop], counts, loads, groups)
    rows = np.empty(code_count, np.uint32)
    rows[sorted_codes[np.argsort(groups[sorted_codes], kind="stable")]] = first_row + np.arange(
        code_count
    )
    return Side(rows, groups, counts)


class CodedRatings(NamedTuple):
    """Ratings in input order. The grid holds (rating - centre) / scale."""

    users: RowIndices
    items: RowIndices
    ratings: Floats
    centre: float
    scale: float


@inlined
def _get_block_index(
    inputs: CodedRatings, t: int, users: Side, items: Side, group_count: int
) -> np.uint64:
    return np.uint64(users.groups[inputs.users[t]] * group_count + items.groups[inputs.items[t]])


@kernel
def _count_block_sizes(
    inputs: CodedRatings,
    start: int,
    stop: int,
    users: Side,
    items: Side,
    group_count: int,
    block_sizes: Array,
) -> None:
    for t in range(np.uint64(start), np.uint64(stop)):
        block_sizes[_get_block_index(inputs, t, users, items, group_count)] += 1


@kernel
def _scatter_records(
    inputs: CodedRatings,
    start: int,
    stop: int,
    users: Side,
    items: Side,
    grid: Grid,
    write_offsets: Array,
) -> None:
    for t in range(np.uint64(start), np.uint64(stop)):
        block = _get_block_index(inputs, t, users, items, grid.group_count)
        record = grid.records[np.uint64(write_offsets[block])]
        write_offsets[block] += 1
        record["user"] = users.rows[inputs.users[t]]
        record["item"] = items.rows[inputs.items[t]]
        record["value"] = (inputs.ratings[t] - inputs.centre) / inputs.scale


def build_grid(
    inputs: CodedRatings, users: Side, items: Side, group_count: int, thread_pool: ThreadPool
) -> Grid:
    """Sort the ratings by block with a stable counting sort, one range of them per thread."""
    rating_count = len(inputs.ratings)
    estimated_cost = _SCATTER_COST * rating_count
    block_sizes = np.zeros(
        (thread_pool.choose_thread_count(estimated_cost), group_count**2), np.int64
    )
    thread_pool.parallel_for(
        lambda thread_index, start, stop: _count_block_sizes(
            inputs, start, stop, users, items, group_count, block_sizes[thread_index]
        ),
        rating_count,
        estimated_cost,
    )
    starts = np.concatenate([[0], np.cumsum(block_sizes.sum(axis=0))])
    write_offsets = starts[:-1] + np.cumsum(block_sizes, axis=0) - block_sizes
    grid = Grid(np.empty(rating_count, RECORD), starts, group_count)
    thread_pool.parallel_for(
        lambda thread_index, start, stop: _scatter_records(
            inputs, start, stop, users, items, grid, write_offsets[thread_index]
        ),
        rating_count,
        estimated_cost,
    )
    return grid


@kernel
def _scatter_items(
    grid: Grid,
    start: int,
    stop: int,
    codes: RowIndices,
    write_offsets: Array,
    rated_items: RowIndices,
) -> None:
    for t in range(np.uint64(start), np.uint64(stop)):
        user = grid.records[t]["user"]
        rated_items[np.uint64(write_offsets[user])] = codes[grid.records[t]["item"]]
        write_offsets[user] += 1


def list_rated_items(
    grid: Grid, users: Side, items: Side, thread_pool: ThreadPool
) -> tuple[Array, RowIndices]:
    """Return the offset of each user's item codes, and the concatenation of those codes."""
    starts = np.concatenate([[0], np.cumsum(users.counts, dtype=np.int64)])
    write_offsets, rated_items = (
        np.empty(len(users.rows), np.int64),
        np.empty(len(grid.records), np.uint32),
    )
    write_offsets[users.rows] = starts[:-1]
    codes = np.empty(len(users.rows) + len(items.rows), np.uint32)
    codes[items.rows] = np.arange(len(items.rows))

    def list_groups(thread_index: int, first: int, last: int) -> None:
        start, stop = grid.starts[[first * grid.group_count, last * grid.group_count]]
        _scatter_items(grid, start, stop, codes, write_offsets, rated_items)

    thread_pool.parallel_for(list_groups, grid.group_count, _SCATTER_COST * len(rated_items))
    return starts, rated_items
