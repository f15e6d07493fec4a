"""Assign the groups of a table's rows to folds, without collecting the rows from their storage."""

from functools import partial

import numpy as np

from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import ALL_ROWS, Block
from reshuffle.model_selection.folds import Folds, balance_groups
from reshuffle.runtime.arrays import Array, Floats, RowIndices
from reshuffle.runtime.thread_pool import ThreadPool

# Groups are hashed into buckets, which bounds the memory. A prime count uses every bit of a hash.
_BUCKET_COUNT = 65_521


def _find_buckets(group_hashes: Floats) -> Array:
    return group_hashes[:, 0].astype(np.int64) % _BUCKET_COUNT


def _count_bucket_rows(block: Block, _: RowIndices, start: int, stop: int, counts: Floats) -> None:
    np.add.at(counts, _find_buckets(block.records[start:stop]), 1)


def _get_row_folds(bucket_folds: Array, block: Block) -> Array:
    return bucket_folds[_find_buckets(block.records)]


def _remove_hashes(block: Block) -> Block:
    return block._replace(records=Block._field_defaults["records"])


def assign_stored_groups(problem: Linear, fold_count: int, seed: int) -> tuple[Linear, Folds]:
    """Return `problem` without the hashes in its blocks' `records`, and folds of whole groups.

    The folds are the same for every storage and order of the rows.
    """
    storage, blocks = problem.storage, problem.blocks
    parts = [(block, ALL_ROWS) for block in blocks]
    with ThreadPool(1) as thread_pool:
        _, counts = storage.accumulate(thread_pool, _count_bucket_rows, (_BUCKET_COUNT,), parts, 1)
    bucket_folds = np.zeros(_BUCKET_COUNT, np.intp)
    bucket_folds[counts > 0] = balance_groups(fold_count, counts[counts > 0], seed)
    folds = Folds(fold_count, True, storage.map(partial(_get_row_folds, bucket_folds), blocks))
    return problem.copy_with(blocks=storage.map(_remove_hashes, blocks)), folds
