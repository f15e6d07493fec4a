"""Decide whether a `SchurFactor` applies to a problem and fits in memory, and estimate its cost."""

import math
from functools import partial

import numpy as np

from reshuffle.linear.hessians.column_partition import ColumnPartition, partition_columns
from reshuffle.linear.hessians.cost_model import estimate_cholesky_cost, estimate_syrk_cost
from reshuffle.linear.hessians.factored import can_factor_exact_hessian
from reshuffle.linear.hessians.partitioned_gram import estimate_row_cost
from reshuffle.linear.losses import has_flat_pieces
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Block
from reshuffle.matrix.row_matrix import ConstantCsrMatrix, CsrMatrix

_SAMPLE_ENTRY_COUNT = 2048  # of the first rows, which show that a matrix has no wide set of levels
_MIN_UNNAMED_WIDTH = 256  # in a narrower array, looking for levels costs more than they save
_RARE_ENTRY_COST = 40  # of sorting one product into the sparse cross block
_SPARSE_PRODUCT_COST = 3  # of one term of a product of sparse matrices
_BUDGET_BYTES_PER_CROSS_ENTRY = 32  # the threads' copies of the cross block take part of a budget


def get_partition(objective: Objective) -> ColumnPartition:
    """Return the partition of the columns, which is computed once."""
    if objective.column_partition is None:
        identification = objective.problem.identification
        objective.column_partition = (
            identification.partition if identification else partition_columns(objective)
        )
    return objective.column_partition


def _get_max_other_count(objective: Objective) -> int:
    storage = objective.storage
    return 1 + (
        storage.max_active_set_size if storage.is_in_memory else storage.max_factored_dimension
    )


def can_store_factor(objective: Objective, partition: ColumnPartition) -> bool:
    other_count, budget = len(partition.other_columns), objective.storage.budget
    cross_size = partition.level_count * (other_count - partition.rare_count)
    return other_count <= _get_max_other_count(objective) and (
        not budget
        or can_factor_exact_hessian(objective)
        or cross_size * _BUDGET_BYTES_PER_CROSS_ENTRY <= budget
    )


def _bound_level_count(column_count: int, block: Block) -> int:
    """Return the widest range of columns that has no two entries of one of the first rows."""
    row_count = 1 + int(_SAMPLE_ENTRY_COUNT * block.size / (1 + block.rows.estimate_cost()))
    rows = block.rows.extract_rows(column_count, slice(row_count))
    pairs = np.flatnonzero(np.diff(rows.indices) > 0)  # a decrease may be the start of a row
    pairs = pairs[~np.isin(pairs + 1, rows.indptr)]
    pairs = pairs[rows.indices[pairs + 1].argsort()]
    starts = np.maximum.accumulate(np.append(0, rows.indices[pairs] + 1))
    return int((np.append(rows.indices[pairs + 1], column_count) - starts).max())


def _is_applicable(objective: Objective, max_cost: float) -> bool:
    """Apply the tests that need no pass over the rows."""
    problem, penalty, loss = objective.problem, objective.penalty, objective.loss
    if (
        not isinstance(objective.blocks[0].rows, CsrMatrix | ConstantCsrMatrix)
        or not (
            problem.column_names or problem.identification or problem.columns > _MIN_UNNAMED_WIDTH
        )
        or objective.output_count > 1
        or problem.fit_intercept != problem.free_intercept
        or not penalty.is_smooth
        or has_flat_pieces(loss)
    ):
        return False
    if penalty.is_zero:
        # `PivotedHessian` is more accurate, and gives arrays their solution of least norm.
        is_identified = problem.identification and problem.identification.is_well_conditioned
        if not is_identified and can_factor_exact_hessian(objective):
            return False

    def is_affordable(other_count: int) -> bool:
        is_small = other_count <= _get_max_other_count(objective)
        return is_small and estimate_cholesky_cost(other_count) <= max_cost

    if is_affordable(objective.width) or problem.identification:
        return True
    bound_levels = partial(_bound_level_count, problem.columns)
    (level_count,) = objective.storage.collect(bound_levels, objective.blocks[:1])
    return is_affordable(objective.width - level_count)


def estimate_schur_cost(objective: Objective, max_cost: float) -> float:
    """Return the cost of forming and factoring the Hessian of all rows.

    It is infinite if that is unsupported, or if a sample of the rows shows it to exceed `max_cost`.
    """
    if not _is_applicable(objective, max_cost):
        return math.inf
    if not can_store_factor(objective, get_partition(objective)):
        return math.inf
    partition, row_count = get_partition(objective), objective.problem.size
    other_count, level_count = len(partition.other_columns), partition.level_count
    frequent_count, rare_entry_count = (
        other_count - partition.rare_count,
        partition.rare_entry_count,
    )
    level_length = min(rare_entry_count / (level_count or 1), partition.rare_count)
    sparse_product_count = level_count * level_length * (level_length + frequent_count)
    return (
        row_count * estimate_row_cost(partition, row_count)
        + level_count * estimate_syrk_cost(frequent_count)
        + rare_entry_count * _RARE_ENTRY_COST
        + sparse_product_count * _SPARSE_PRODUCT_COST
        + estimate_cholesky_cost(other_count)
    )
