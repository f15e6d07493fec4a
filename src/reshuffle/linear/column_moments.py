"""Each column's curvature and magnitude, for the solvers that scale columns individually."""

import math
from typing import NamedTuple

import numpy as np

from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block, Sample, get_row_index, get_weight, prefetch_rows
from reshuffle.matrix.row_matrix import get_entry, get_row_range
from reshuffle.runtime.arrays import Floats, RowIndices
from reshuffle.runtime.jit import kernel

GRADIENT_ROUNDING_ERROR = 16 * math.ulp(1.0)
"""The error of an entry of X' u that rounding explains, relative to the norms of its factors."""


class Moments(NamedTuple):
    diagonal: Floats
    """The diagonal of the Hessian of the losses."""
    mean_square: Floats
    """The mean square of each column's nonzero entries."""
    effective_row_count: float
    """The effective sample size of the rows' weighted curvatures: (sum)^2 / (sum of squares)."""


@kernel
def _add_moments(
    curvatures: Floats, block: Block, row_indices: RowIndices, start: int, stop: int, sums: Floats
) -> float:
    curvature_square_sum = 0.0
    for k in range(start, stop):
        prefetch_rows(block, row_indices, k)
        i = get_row_index(row_indices, k)
        weight = get_weight(block, i)
        curvature = weight * curvatures[k]
        curvature_square_sum += curvature * curvature
        begin, end = get_row_range(block.rows, i)
        for position in range(begin, end):
            column, value = get_entry(block.rows, i, position)
            sums[0, column] += curvature * value * value
            sums[1, column] += weight * value * value
            sums[2, column] += weight * (value != 0.0)
        sums[0, -1] += curvature
    return curvature_square_sum


def compute_column_moments(objective: Objective, samples: list[Sample]) -> Moments:
    """Return the moments of the rows in `samples`. The intercept is a last column of ones."""
    curvature_square_sum, (diagonal, square_sums, nonzero_weights) = objective.accumulate(
        _add_moments, (3, objective.width), samples
    )
    square_sums[-1] = nonzero_weights[-1] = 1.0
    effective_rows = diagonal[-1] ** 2 / curvature_square_sum if curvature_square_sum else 1.0
    return Moments(
        diagonal, square_sums / np.where(nonzero_weights > 0, nonzero_weights, 1.0), effective_rows
    )


def create_unit_sample(block: Block) -> Sample:
    return Sample(np.ones(block.size), block)


def compute_unit_moments(objective: Objective) -> Moments:
    """Return the moments of the weighted columns, with a curvature of 1 in every row."""
    return compute_column_moments(
        objective, objective.storage.map(create_unit_sample, objective.blocks)
    )


def _sum_squared_duals(block: Block) -> float:
    squares = np.square(block.duals).reshape(block.size, -1).sum(axis=1)
    return float((squares * block.get_row_weights()).sum())


def compute_norms(objective: Objective) -> tuple[Floats, float]:
    """Return the weighted norms of each coefficient's column, and of the blocks' duals."""
    squared_column_norms = compute_unit_moments(objective).diagonal
    squared_dual_norm = sum(objective.storage.collect(_sum_squared_duals, objective.blocks))
    column_norms = np.sqrt(np.repeat(squared_column_norms, objective.output_count))
    return column_norms, math.sqrt(squared_dual_norm)
