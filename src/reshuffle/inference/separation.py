"""Remove the rows that a direction of recession predicts perfectly.

The other rows determine every coefficient that has a finite maximum-likelihood estimate.

Correia, Guimaraes and Zylkin (2019), "Verifying the existence of maximum likelihood estimates for
generalized linear models".
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle.inference.curvatures import GramBuilder
from reshuffle.inference.gram_algebra import (
    combine_columns,
    express_in_basis,
    find_support,
)
from reshuffle.linear.hessians.aliasing import find_aliased_columns
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.linear.objective import Objective
from reshuffle.linear.solvers.separation import MAX_PREDICTOR_CHANGE
from reshuffle.matrix.blocks import Block, Sample, get_weight
from reshuffle.matrix.row_matrix import dot_row
from reshuffle.runtime.arrays import Array, Floats, make_readonly
from reshuffle.runtime.jit import kernel

_SATURATED_CURVATURE = 1e-3  # relative to the typical one; generous, since the rank then decides
_NEGLIGIBLE_DERIVATIVE = 1e-12
_MIN_ROW_PRODUCT = 1e-9  # with a combination of columns of norm 1


@kernel
def fill_changes(block: Block, step: Floats, start: int, stop: int, changes: Floats) -> float:
    """Return the largest magnitude of X @ step, and store the values unless `changes` is empty."""
    max_change = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        change = dot_row(block.rows, i, step) + step[-1] if get_weight(block, i) else 0.0
        max_change = max(max_change, abs(change))
        if changes.size:
            changes[i] = change
    return max_change


def _multiply_rows(block: Block, vector: Floats) -> Floats:
    fill_changes(block, vector, 0, block.size, products := np.empty(block.size))
    return products


def _sample_regular_rows(
    sample_curvatures: Callable[[Block], Sample],
    min_curvature: float,
    is_classification: bool,
    step: Floats,
    block: Block,
) -> Sample:
    """Give curvature 0 to each row whose predictor may be diverging, and 1 to the others."""
    directions = block.labels if is_classification else -1.0 * (block.labels == 0)
    is_diverging = -directions * _multiply_rows(block, step) > MAX_PREDICTOR_CHANGE
    is_saturated = sample_curvatures(block).curvatures < min_curvature
    is_saturated &= directions * block.duals >= -_SATURATED_CURVATURE  # else it is mispredicted
    return Sample(1.0 - (is_diverging | (is_saturated & (directions != 0))), block)


def _keep_rows(block: Block, is_kept: Array) -> Block:
    return block._replace(weights=make_readonly(1.0 * is_kept * block.get_row_weights()))


def _remove_rows(direction: Floats, sample: Sample) -> Block:
    is_moved = np.abs(_multiply_rows(sample.block, direction)) > _MIN_ROW_PRODUCT
    return _keep_rows(sample.block, ~is_moved | (sample.curvatures > 0))


def _remove_indicator_rows(is_selected: Floats, block: Block) -> Block:
    return _keep_rows(block, _multiply_rows(block, is_selected) == 0)


def _is_removal_negligible(block: Block, reduced: Block) -> bool:
    indices = np.flatnonzero(reduced.weights != block.get_row_weights())
    return bool((np.abs(block.duals[indices]) < _NEGLIGIBLE_DERIVATIVE).all())


def remove_saturated_indicators(objective: Objective, columns: list[int]) -> bool:
    """Give weight 0 to the rows of `columns`, and return True, if all are predicted perfectly.

    For the indicators that a fit has already saturated, this saves two Gram matrices.
    """
    is_selected = np.zeros(objective.width)
    is_selected[columns] = 1.0
    storage = objective.storage
    blocks = storage.map(partial(_remove_indicator_rows, is_selected), objective.blocks)
    if is_saturated := all(storage.collect(_is_removal_negligible, objective.blocks, blocks)):
        objective.blocks = blocks
    return is_saturated


def remove_separated_rows(
    builder: GramBuilder, step: Floats, is_excluded: Array
) -> tuple[Array, Array] | None:
    """Give weight 0 to the rows that diverge under the Newton `step`, if they are separated.

    They are if the other rows leave a direction undetermined. Return a mask of the columns to
    exclude from now on, and one of all columns in such a direction; or None if there is none.
    """
    objective = builder.objective
    sample_rows = partial(
        _sample_regular_rows,
        objective.sample_curvatures,
        _SATURATED_CURVATURE * objective.typical_curvature,
        objective.loss.is_classification,
        step,
    )
    samples = objective.storage.map(sample_rows, objective.blocks)
    gram = builder.sum_samples(samples)
    if not (is_undetermined := find_aliased_columns(gram, is_excluded)).any():
        return None
    direction = combine_columns(gram, is_undetermined)
    direction -= express_in_basis(SchurFactor(gram, is_excluded | is_undetermined), direction)
    objective.blocks = objective.storage.map(partial(_remove_rows, direction), samples)
    return is_undetermined, find_support(gram, direction)
