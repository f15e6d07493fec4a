"""A block-Jacobi preconditioner for unpenalized problems with too many columns to factor.

Columns far from zero, such as the powers of a year, are nearly collinear with each other and with
the intercept. Conjugate gradients cannot resolve those directions, so they are factored exactly.
"""

from functools import partial

import numpy as np

from reshuffle.linear.column_moments import compute_unit_moments
from reshuffle.linear.column_subset import select_columns
from reshuffle.linear.hessians.base import Hessian
from reshuffle.linear.hessians.block_diagonal import BlockDiagonalHessian
from reshuffle.linear.hessians.cost_model import MAX_EXACT_COLUMNS
from reshuffle.linear.hessians.diagonal import DiagonalHessian
from reshuffle.linear.hessians.pivoted_qr import PivotedHessian
from reshuffle.linear.losses import create_loss
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block, Sample
from reshuffle.runtime.arrays import Array, Floats

_MIN_COSINE = 0.5  # of the angle between an uncentered column and a column of ones


def _create_scalar_objective(objective: Objective, blocks: list[Block]) -> Objective:
    """Return a least-squares objective with one output over `blocks`."""
    problem = objective.problem.copy_with(
        output_count=1, loss=create_loss("squared"), blocks=blocks
    )
    return problem.create_objective(objective.thread_pool)


def _set_unit_duals(block: Block) -> None:
    block.duals[:] = 1.0


def _find_uncentered_columns(objective: Objective) -> Array:
    objective = _create_scalar_objective(objective, objective.problem.blocks)
    squared_norms = compute_unit_moments(objective).diagonal
    objective.storage.collect(_set_unit_duals, objective.blocks)
    column_sums = objective.get_loss_gradient(
        objective.evaluate(np.zeros(objective.point_length), keep_duals=True)
    )
    cosines = np.abs(column_sums[:-1]) / np.sqrt(squared_norms[:-1] * squared_norms[-1])
    columns = np.flatnonzero(cosines > _MIN_COSINE)
    max_count = min(MAX_EXACT_COLUMNS, objective.storage.max_factored_dimension)
    return np.sort(columns[np.argsort(-cosines[columns], kind="stable")[:max_count]])


def _factor_columns(columns: Array, objective: Objective, samples: list[Sample]) -> PivotedHessian:
    scalar_objective = _create_scalar_objective(objective, [sample.block for sample in samples])
    problem = select_columns(scalar_objective, columns)
    restricted = problem.create_objective(objective.thread_pool)
    pairs = zip(samples, restricted.blocks, strict=True)
    return PivotedHessian(restricted, [sample._replace(block=block) for sample, block in pairs])


class BlockJacobi:
    """Exact on the uncentered columns and the intercept, class by class; diagonal on the rest."""

    def __init__(self, objective: Objective, samples: list[Sample]) -> None:
        self.diagonal_hessian = DiagonalHessian(objective, samples)
        columns = _find_uncentered_columns(objective)
        self.exact_hessian: Hessian | None = None
        if len(columns) and samples:
            create_hessian = partial(_factor_columns, columns)
            self.exact_hessian = BlockDiagonalHessian(objective, samples, create_hessian)
        indices_by_column = np.arange(objective.point_length).reshape(objective.width, -1)
        self.exact_indices = indices_by_column[np.append(columns, -1)].ravel()

    def solve(self, gradient: Floats) -> Floats:
        step = self.diagonal_hessian.solve(gradient)
        if self.exact_hessian:
            step[self.exact_indices] = self.exact_hessian.solve(gradient[self.exact_indices])
        return step
