"""Validate and encode the per-row inputs: labels, weights and offsets."""

import math
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from reshuffle.linear.losses import LOG, Loss, TargetDomain
from reshuffle.matrix.blocks import ABSENT, Block
from reshuffle.matrix.validation import MAX_MAGNITUDE, check_finite, convert_to_floats, read_matrix
from reshuffle.runtime.arrays import Array, Floats, make_contiguous, make_readonly
from reshuffle.runtime.thread_pool import ThreadPool
from reshuffle.storage.base import Storage

_MAX_LOG_OFFSET = math.log(MAX_MAGNITUDE)


def read_column(values: Any, name: str, row_count: int) -> Floats:
    """Return the parameter `name` as `row_count` finite, contiguous float64 values."""
    column = convert_to_floats(values, name)
    if column.shape != (row_count,):
        raise ValueError(
            f"X has {row_count} rows, so {name} needs shape ({row_count},), not {column.shape}."
        )
    check_finite(column, name)
    return make_contiguous(column, np.float64)


def read_nonnegative_weights(sample_weight: Any, row_count: int) -> Floats:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, sample_weight)
    weights = read_column(sample_weight, "sample_weight", row_count)
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {weights.argmin()}: {weights.min():g}.")
    return weights


def _check_total_weight(total_weight: float) -> None:
    if not total_weight:
        raise ValueError("Every sample_weight is zero: at least one must be positive.")


def read_weights(sample_weight: Any, row_count: int) -> Floats:
    """Return one validated weight for each row. A scalar `sample_weight` is broadcast."""
    weights = read_nonnegative_weights(sample_weight, row_count)
    _check_total_weight(weights.max())
    return weights


def read_block(
    X: Any, y: Any, sample_weight: Any, offset: Any, thread_pool: ThreadPool
) -> tuple[Block, int]:
    """Return the validated inputs as a block, and the number of columns of `X`."""
    rows, column_count, squared_norms = read_matrix(X, thread_pool)
    return create_block(rows, squared_norms, y, sample_weight, offset), column_count


def create_block(
    rows: Any, squared_norms: Floats, y: Any, sample_weight: Any, offset: Any
) -> Block:
    """Return a block of validated `rows`, after validating the other inputs."""
    row_count = len(squared_norms)
    weights = offsets = ABSENT
    if sample_weight is not None:
        weights = make_readonly(read_nonnegative_weights(sample_weight, row_count))
    labels = make_readonly(read_column(y, "y", row_count))
    if offset is not None:
        offsets = make_readonly(read_column(offset, "offset", row_count))
    return Block(rows, labels, weights, offsets, squared_norms)


def find_classes(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes of `y`, and each row's class index."""
    if y.dtype.kind in "biuf" and y.size:  # two numeric classes need no sort
        extremes = np.array([y.min(), y.max()])
        is_second = y == extremes[1]
        if extremes[0] != extremes[1] and (is_second | (y == extremes[0])).all():
            return extremes, is_second.view(np.uint8)
        if y.dtype.kind in "iu" and extremes[0] >= 0 and extremes[1] < y.size:
            is_present = np.bincount(y.astype(np.intp, copy=False)) > 0
            return np.flatnonzero(is_present).astype(y.dtype), (is_present.cumsum() - 1)[y]
    return np.unique(y, return_inverse=True)


def recode_labels(codes: Array, block: Block) -> Block:
    """Return `block` with each label k replaced by `codes[k]`."""
    return block._replace(labels=make_readonly(codes.astype(float)[block.labels.astype(np.intp)]))


def sum_class_weights(class_count: int, block: Block) -> Any:
    """Return the total weight of each label from 0 to `class_count` - 1."""
    weights = block.weights if block.weights.size else None
    return np.bincount(block.labels.astype(np.intp), weights, class_count)


class LabelStatistics(NamedTuple):
    total_weight: float
    classes: Array | None


def compute_label_statistics(
    storage: Storage, blocks: list[Block], loss: Loss, free_intercept: bool
) -> LabelStatistics:
    """Summarise the labels and weights of all `blocks`, and check that `loss` accepts them."""
    if loss.is_classification:
        return _compute_class_statistics(storage, blocks)
    total_weight: float = sum(block.size for block in blocks)
    if blocks[0].weights.size:
        total_weight = float(sum(storage.collect(np.sum, [block.weights for block in blocks])))
    _check_total_weight(total_weight)
    if loss.target_domain.is_bounded:
        _check_target_domain(storage, blocks, loss)
    if loss.link == LOG:
        if free_intercept and not any(storage.collect(_has_nonzero_target, blocks)):
            raise ValueError(
                "y is zero in every row of positive weight, so the intercept has no minimiser "
                f"with loss={loss.name!r}."
            )
        if blocks[0].offsets.size:
            _check_log_offsets(storage, blocks, loss, free_intercept)
    return LabelStatistics(total_weight, None)


def _find_first_violation(domain: TargetDomain, block: Block) -> tuple[int, float] | None:
    """Return the index and the value of the first target of `block` outside `domain`."""
    is_outside = domain.find_violations(block.labels)
    index = int(is_outside.argmax())
    return (index, float(block.labels[index])) if is_outside[index] else None


def _check_target_domain(storage: Storage, blocks: list[Block], loss: Loss) -> None:
    violations = storage.collect(partial(_find_first_violation, loss.target_domain), blocks)
    first_row = 0
    for block, violation in zip(blocks, violations, strict=True):
        if violation is not None:
            index, value = violation
            raise ValueError(
                f"loss={loss.name!r} needs {loss.target_domain}, "
                f"but row {first_row + index} has y={value:g}."
            )
        first_row += block.size


def _has_nonzero_target(block: Block) -> bool:
    return bool((block.labels * block.weights if block.weights.size else block.labels).any())


def _find_offset_range(block: Block) -> tuple[float, float]:
    offsets = block.offsets[block.weights > 0] if block.weights.size else block.offsets
    return float(offsets.min(initial=math.inf)), float(offsets.max(initial=-math.inf))


def _check_log_offsets(
    storage: Storage, blocks: list[Block], loss: Loss, free_intercept: bool
) -> None:
    """Reject offsets that would overflow `loss`, unless a free intercept cancels them."""
    minima, maxima = zip(*storage.collect(_find_offset_range, blocks), strict=True)
    min_offset, max_offset = min(minima), max(maxima)
    # The part of the offset that all rows share, and that the intercept therefore cancels.
    shared_positive = max(min_offset, 0.0) if free_intercept else 0.0
    shared_negative = min(max_offset, 0.0) if free_intercept else 0.0
    if max_offset - shared_positive > _MAX_LOG_OFFSET:
        extreme = max_offset
    # With a variance power above 1, the loss also grows exponentially as the mean approaches 0.
    elif (loss.variance_power or 1) > 1 and shared_negative - min_offset > _MAX_LOG_OFFSET:
        extreme = min_offset
    else:
        return
    raise ValueError(
        f"The offset reaches {extreme:g}, and loss={loss.name!r} multiplies the mean by "
        f"exp(offset), which changes it by more than the maximum factor of {MAX_MAGNITUDE:g}. "
        "For an exposure, pass its logarithm as the offset."
    )


def _summarize_classes(block: Block) -> tuple[float, Array, Array]:
    """Return the total weight, the classes, and up to two classes of positive weight."""
    classes, class_indices = find_classes(block.labels)
    _check_integer_classes(classes)
    if not block.weights.size:
        return block.size, classes, classes[:2]
    has_weight = np.bincount(class_indices, block.weights) > 0
    return float(block.weights.sum()), classes, classes[has_weight][:2]


def _check_integer_classes(classes: Array) -> None:
    if len(classes) > 2 and (classes != classes.round()).any():
        raise ValueError(
            f"y has {len(classes)} distinct values, not all integers, so they are taken not to be "
            "classes: for a numeric target, use a regression loss, such as loss='squared'."
        )


def _compute_class_statistics(storage: Storage, blocks: list[Block]) -> LabelStatistics:
    summaries = storage.collect(_summarize_classes, blocks)
    block_weights, block_classes, weighted_classes = zip(*summaries, strict=True)
    total_weight = sum(block_weights)
    _check_total_weight(total_weight)
    classes = block_classes[0] if len(blocks) == 1 else np.unique(np.concatenate(block_classes))
    _check_integer_classes(classes)
    if len(classes) < 2:
        raise ValueError("y has only one class; classification needs at least 2.")
    if len({label for labels in weighted_classes for label in labels}) < 2:
        raise ValueError(
            "The rows of positive weight have only one class; classification needs at least 2."
        )
    return LabelStatistics(total_weight, classes)


def encode_targets(label_statistics: LabelStatistics, row_count: int, block: Block) -> Block:
    """Normalise the weights to a mean of 1 over `row_count` rows, and encode the classes.

    Two classes become -1 and +1; more become their indices in sorted order.
    """
    if block.weights.size:
        weights = block.weights / label_statistics.total_weight * row_count
        block = block._replace(weights=make_readonly(weights))
    if (classes := label_statistics.classes) is None:
        return block
    if len(classes) > 2:
        class_indices = classes.searchsorted(block.labels)
        return block._replace(labels=make_readonly(class_indices.astype(float)))
    if classes.tolist() == [-1, 1]:
        return block
    return block._replace(labels=make_readonly(2.0 * (block.labels == classes[1]) - 1.0))


def encode_one_vs_rest(class_index: int, class_weight: float | None, block: Block) -> Block:
    """Label the rows of `class_index` +1, weighted by `class_weight`, and the other rows -1."""
    is_positive = block.labels == class_index
    if class_weight is not None:
        weights = np.where(is_positive, class_weight, 1.0) * block.get_row_weights()
        block = block._replace(weights=make_readonly(weights))
    return block._replace(labels=make_readonly(2.0 * is_positive - 1.0))
