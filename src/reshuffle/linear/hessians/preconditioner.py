"""Select the preconditioner of Newton-CG steps."""

import math
from functools import partial

from reshuffle.linear.hessians.base import Hessian
from reshuffle.linear.hessians.block_diagonal import BlockDiagonalHessian
from reshuffle.linear.hessians.block_jacobi import BlockJacobi
from reshuffle.linear.hessians.conjugate_gradient import MAX_CG_ITERATIONS
from reshuffle.linear.hessians.cost_model import (
    EXPENSIVE_FACTORIZATION_PASSES,
    MAX_EXACT_COLUMNS,
    PRECONDITIONER_ROWS_PER_COLUMN,
    choose_sample_size,
    convert_to_passes,
    estimate_factorization_cost,
    estimate_woodbury_cost,
)
from reshuffle.linear.hessians.diagonal import DiagonalHessian
from reshuffle.linear.hessians.factored import should_factor_by_class
from reshuffle.linear.hessians.full import factor_sampled_hessian
from reshuffle.linear.hessians.low_rank import LowRankHessian, choose_rank
from reshuffle.linear.hessians.partial_cholesky import PartialCholesky, supports_partial_cholesky
from reshuffle.linear.hessians.sampling import count_sampled_rows
from reshuffle.linear.hessians.woodbury import Woodbury, supports_woodbury
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Sample
from reshuffle.matrix.row_matrix import DenseMatrix

_MIN_WIDTH_RATIO = 2  # Hessian width / preconditioner width: the factorization is 8 times cheaper


def prefers_woodbury(objective: Objective, row_count: int) -> bool:
    """Return whether the matrix of `row_count` rows is cheaper to factor than that of columns."""
    return supports_woodbury(objective, row_count) and (
        not should_factor_by_class(objective)
        or estimate_woodbury_cost(objective, row_count) < estimate_factorization_cost(objective)
    )


def supports_low_rank(objective: Objective) -> bool:
    """Return whether the rows are dense, and a sample or all of them can precondition CG."""
    is_dense = isinstance(objective.blocks[0].rows, DenseMatrix)
    return choose_rank(objective) > 0 or (
        is_dense and prefers_woodbury(objective, objective.problem.size)
    )


def estimate_factorization_passes(objective: Objective, row_count: int) -> float:
    """Return the cost of factoring every output's Hessian, or infinity if it does not fit."""
    if prefers_woodbury(objective, row_count):
        return convert_to_passes(objective, estimate_woodbury_cost(objective, row_count))
    if should_factor_by_class(objective):
        return convert_to_passes(objective, estimate_factorization_cost(objective))
    return math.inf


def should_avoid_factorization(objective: Objective) -> bool:
    """Return whether to start with an approximate preconditioner, which is far cheaper to build."""
    if not objective.penalty.is_pure_l2 or objective.storage.is_on_device:
        return False
    pass_count = estimate_factorization_passes(objective, objective.problem.size)
    if pass_count > MAX_CG_ITERATIONS:
        return True
    if pass_count < EXPENSIVE_FACTORIZATION_PASSES * objective.output_count:
        return False
    if supports_partial_cholesky(objective):
        return objective.width > _MIN_WIDTH_RATIO * MAX_EXACT_COLUMNS
    # A quadratic loss needs one factorization, and a loss with flat pieces factors few rows.
    loss = objective.loss
    return choose_rank(objective) > 0 and not (loss.is_quadratic or has_flat_pieces(loss))


def create_preconditioner(
    objective: Objective, samples: list[Sample], avoids_factorization: bool, cached: Hessian | None
) -> Hessian:
    """Return a preconditioner for `samples`, which is a `ProximalHessian` under an L1 term.

    `cached` was built at similar curvatures, and is returned if it is expensive to rebuild.
    """
    row_count = count_sampled_rows(samples)
    if not avoids_factorization and prefers_woodbury(objective, row_count):
        if cached and not has_flat_pieces(objective.loss):  # their active rows change
            return cached
        return BlockDiagonalHessian(objective, samples, Woodbury, row_count)
    if not avoids_factorization and should_factor_by_class(objective):
        if cached:
            return cached
        sample_size = choose_sample_size(objective)
        damped = objective.penalty.is_pure_l2 and sample_size < objective.problem.size
        if damped:
            sample_size = choose_sample_size(objective, PRECONDITIONER_ROWS_PER_COLUMN)
        create_hessian = partial(factor_sampled_hessian, sample_size=sample_size, damped=damped)
        return BlockDiagonalHessian(objective, samples, create_hessian)
    if objective.penalty.is_zero:
        return BlockJacobi(objective, samples)
    if rank := choose_rank(objective):
        return cached or BlockDiagonalHessian(objective, samples, LowRankHessian, rank)
    if supports_partial_cholesky(objective):
        if isinstance(cached, PartialCholesky):
            return cached
        return PartialCholesky(objective, samples)
    return DiagonalHessian(objective, samples)
