"""Assign rows to folds, and split a problem by row weights, so that X is not copied."""

import heapq
from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from reshuffle.linear.problem import Linear
from reshuffle.matrix.blocks import Block
from reshuffle.orders import Order
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.validation import check_count

MIN_FOLDS = 2
_FOLD_EPOCH = -1  # selects a permutation that no epoch of a fit uses


class Folds(NamedTuple):
    """The training and held-out rows of each fold. Read `assignments` with `count_split_rows`."""

    fold_count: int
    is_complementary: bool
    """Whether no row is held out twice, and each fold trains on all rows but its own."""
    assignments: list[Array]
    """An array for each block. With `is_complementary`, the fold that holds out each row, or -1.
    Otherwise, of shape (rows, folds, 2): how often each training and held-out split has the row."""


def count_split_rows(assignment: Array, fold_index: int, *, is_held_out: bool) -> Array:
    """Return how often each row of a block occurs in a fold's held-out or training split."""
    if assignment.ndim == 1:
        return (assignment == fold_index) == is_held_out
    return assignment[:, fold_index, int(is_held_out)]


def is_splitter(folds: Any) -> bool:
    return hasattr(folds, "split") and not isinstance(folds, str | bytes)


def is_split_list(folds: Any) -> bool:
    """Return whether `folds` is an iterable of (train, test) pairs, and not of fold labels."""
    if isinstance(folds, list | tuple):
        return bool(folds) and isinstance(folds[0], list | tuple | np.ndarray)
    return isinstance(folds, Iterable) and not hasattr(folds, "__len__")


def _assign_stratified_folds(
    is_classification: bool,
    fold_count: int,
    seed: int,
    block: Block,
    block_index: int,
    row_offset: int,
) -> Array:
    """Assign shuffled rows round-robin, stratified by class or by whether the target is zero."""
    rows = Order("reshuffle", seed).generate_indices(block.size, _FOLD_EPOCH, block_index)
    strata = block.labels[rows] if is_classification else block.labels[rows] == 0
    has_zero_weight = (block.get_row_weights(rows) == 0) & np.ones(len(rows), bool)
    rows = rows[np.lexsort((strata, has_zero_weight))]
    fold_indices = np.empty(block.size, np.intp)
    fold_indices[rows] = np.arange(row_offset, row_offset + block.size) % fold_count
    return fold_indices


def _encode_labels(name: str, labels: Any, row_count: int) -> tuple[int, Array]:
    """Return the number of distinct `labels`, and each row's index among them."""
    values = np.asarray(labels)
    if values.shape != (row_count,):
        raise ValueError(
            f"{name} has shape {values.shape}; expected ({row_count},), a label for each row."
        )
    try:
        distinct_values, indices = np.unique(values, return_inverse=True)
        has_missing = not (distinct_values == distinct_values).all()
    except TypeError:
        has_missing = True
    if has_missing:
        raise ValueError(f"{name} has missing labels, or labels of types that do not sort.")
    return len(distinct_values), indices


def balance_groups(fold_count: Any, sizes: Array, seed: int) -> Array:
    """Return each group's fold: the groups join the smallest fold, in decreasing order of size."""
    group_count = len(sizes)
    if check_count("folds", fold_count, MIN_FOLDS) > group_count:
        raise ValueError(f"The rows have {group_count} groups, too few for {fold_count} folds.")
    shuffled = Order("reshuffle", seed).generate_indices(group_count, _FOLD_EPOCH, 0)
    fold_heap = [(0, fold_index) for fold_index in range(fold_count)]
    group_folds = np.empty(group_count, np.intp)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")].tolist():
        size, group_folds[group] = fold_heap[0]
        heapq.heapreplace(fold_heap, (size + int(sizes[group]), fold_heap[0][1]))
    return group_folds


def assign_grouped_folds(fold_count: Any, groups: Any, row_count: int, seed: int) -> Array:
    """Return each row's fold, which is that of all rows with its label in `groups`."""
    _, group_indices = _encode_labels("The rows' groups", groups, row_count)
    return balance_groups(fold_count, np.bincount(group_indices), seed)[group_indices]


def _count_indices(fold_index: int, indices: Any, row_count: int) -> Array:
    """Return how often each row occurs in `indices`, which may be a Boolean mask."""
    values = np.asarray(indices)
    if values.dtype == bool and values.shape == (row_count,):
        return values.view(np.uint8)
    if values.ndim != 1 or (
        values.size
        and (values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= row_count)
    ):
        raise ValueError(
            f"Fold {fold_index + 1} must be a pair (train, test) of row indices from 0 to "
            f"{row_count - 1}, but it has {values!r}."
        )
    counts = np.bincount(values.astype(np.intp), minlength=row_count)
    return counts.astype(np.min_scalar_type(counts.max()))


def _read_splits(splits: Iterable[Any], row_count: int) -> tuple[int, Array]:
    """Return the number of (train, test) pairs, and their assignment of all rows."""
    counts: list[list[Array]] = []
    for fold_index, pair in enumerate(splits):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"Fold {fold_index + 1} must be a pair (train, test), not {pair!r}.")
        counts.append([_count_indices(fold_index, indices, row_count) for indices in pair])
    if not counts:
        raise ValueError("folds yields no (train, test) pair: it is empty or already consumed.")
    table: Array = np.array(counts)
    is_held_out = table[:, 1] == 1
    if (
        table.max() == 1
        and (table[:, 0] != table[:, 1]).all()
        and is_held_out.sum(axis=0).max() == 1
    ):
        return len(table), np.where(is_held_out.any(axis=0), is_held_out.argmax(axis=0), -1)
    return len(table), np.ascontiguousarray(table.transpose(2, 0, 1))


def _copy_labels(block: Block) -> Floats:
    return np.array(block.labels)


def _get_source_rows(problem: Linear) -> Array | slice:
    """Return the caller's index of each row of the blocks."""
    ranges = problem.storage.source_ranges
    return np.concatenate([np.arange(r.start, r.stop) for r in ranges]) if ranges else slice(None)


def _assign_rows(problem: Linear, folds: Any, groups: Any, seed: int) -> tuple[int, Array]:
    """Return the number of folds, and the assignment of all rows."""
    if isinstance(folds, Integral):
        return int(folds), assign_grouped_folds(folds, groups, problem.size, seed)
    if is_splitter(folds):
        labels = np.empty(problem.size)
        block_labels = problem.storage.collect(_copy_labels, problem.blocks)
        labels[_get_source_rows(problem)] = np.concatenate(block_labels)
        return _read_splits(folds.split(np.zeros((problem.size, 1)), labels, groups), problem.size)
    if groups is not None:
        raise ValueError(
            "The rows' groups require a fold count or a splitter; fold labels and (train, test) "
            "pairs already define the folds."
        )
    if is_split_list(folds):
        return _read_splits(folds, problem.size)
    if not np.ndim(folds):
        raise ValueError(
            "folds must be an integer, the fold of each row, a splitter or (train, test) pairs, "
            f"not {folds!r}."
        )
    return _encode_labels("folds", folds, problem.size)


def count_weighted_rows(block: Block) -> int:
    return int(np.count_nonzero(block.get_row_weights() * np.ones(block.size)))


def _compute_label_ranges(fold_count: int, block: Block, assignment: Array) -> Floats:
    """Return the maximum label and the negated minimum label, over rows of positive weight.

    The shape is (folds, 2, 2), with the training split before the held-out one.
    """
    ranges = np.empty((fold_count, 2, 2))
    is_weighted = block.get_row_weights() > 0
    for fold_index, side in np.ndindex(fold_count, 2):
        counts = count_split_rows(assignment, fold_index, is_held_out=bool(side))
        labels = block.labels[np.logical_and(counts, is_weighted)]
        ranges[fold_index, side] = labels.max(initial=-np.inf), -labels.min(initial=np.inf)
    return ranges


def _check_splits(problem: Linear, folds: Folds) -> None:
    loss, compute_ranges = problem.loss, partial(_compute_label_ranges, folds.fold_count)
    ranges = np.max(problem.storage.collect(compute_ranges, problem.blocks, folds.assignments), 0)
    for fold_index, (training_range, held_out_range) in enumerate(ranges):
        max_label, min_label = training_range * [1, -1]
        subject = f"split of fold {fold_index + 1} (folds={folds.fold_count})"
        if np.isinf(max_label) or np.isinf(held_out_range[0]):
            side = "training" if np.isinf(max_label) else "held-out"
            raise ValueError(f"The {side} {subject} has no row of positive weight.")
        if loss.is_classification and min_label == max_label:
            raise ValueError(f"The training {subject} has 1 class; expected at least 2.")
        if max_label == loss.target_domain.lower:  # the intercept would tend to minus infinity
            raise ValueError(
                f"The training {subject} has only y = {max_label:g}; loss={loss.name!r} needs a "
                "larger target."
            )


def assign_folds(problem: Linear, folds: Any, seed: int, groups: Any = None) -> Folds:
    """Validate the `folds` and `groups` of `cross_validate`, and assign the rows to the folds."""
    storage, blocks = problem.storage, problem.blocks
    row_offsets = np.cumsum([0] + [block.size for block in blocks[:-1]]).tolist()
    if isinstance(folds, Folds):
        result = folds
    elif isinstance(folds, Integral) and groups is None:
        row_count = sum(storage.collect(count_weighted_rows, blocks))
        fold_count = check_count("folds", folds, MIN_FOLDS, row_count)
        assign = partial(_assign_stratified_folds, problem.loss.is_classification, fold_count, seed)
        result = Folds(
            fold_count, True, storage.map(assign, blocks, range(len(blocks)), row_offsets)
        )
    else:
        fold_count, assignment = _assign_rows(problem, folds, groups, seed)
        assignment = assignment[_get_source_rows(problem)]
        result = Folds(fold_count, assignment.ndim == 1, np.split(assignment, row_offsets[1:]))
    _check_splits(problem, result)
    return result


def create_split(problem: Linear, folds: Folds, fold_index: int, *, is_held_out: bool) -> Linear:
    """Return `problem` on a fold's held-out or training rows. The other rows get weight 0."""

    def compute_weights(block: Block, assignment: Array) -> Floats:
        counts = count_split_rows(assignment, fold_index, is_held_out=is_held_out)
        return counts * block.get_row_weights()

    def sum_weights(block: Block, assignment: Array) -> float:
        return compute_weights(block, assignment).sum()

    storage = problem.storage
    scale = problem.size / sum(storage.collect(sum_weights, problem.blocks, folds.assignments))

    def replace_weights(block: Block, assignment: Array) -> Block:
        return block._replace(weights=make_readonly(scale * compute_weights(block, assignment)))

    blocks = storage.map(replace_weights, problem.blocks, folds.assignments)
    return problem.copy_with(blocks=blocks, total_weight=problem.total_weight / scale)
