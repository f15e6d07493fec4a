"""Estimated costs of forming and factoring Hessians, and the size limits that follow from them.

A cost is in entries: 1 is the time that a pass over the data spends on one stored matrix entry.
"""

import math

from reshuffle.linear.objective import Objective
from reshuffle.matrix.row_matrix import DenseMatrix

PYTHON_OVERHEAD_COST = 100_000
"""Entries: the interpreter's cost per pass, whatever the number of rows."""
CLASS_PAIR_OVERHEAD_COST = 50_000
"""Entries: the interpreter's cost of the Gram matrix of one pair of classes."""

FLOPS_PER_COST = 30
"""Operations of a float64 matrix product on one core, in the time of one entry."""
_ITERATIVE_PASSES = 30
"""Passes: a typical iterative fit of one least-squares target."""

MAX_NARROW_WIDTH = 32
"""Columns: up to this width, gathering the rows costs more than their outer products."""
MAX_EXACT_COLUMNS = 400
"""Columns: the largest block that a preconditioner factors, since each CG step solves with it."""
MAX_EXACT_CLASSES = 32
"""Classes: the limit of the exact fallback, whose Hessian costs one pass per pair of classes."""
MAX_UNCONDITIONAL_CLASS_PAIRS = 3
"""Pairs of classes: this few cost no more Gram matrices than the block-diagonal Hessian."""
MAX_CLASS_PAIR_PASSES = 25
"""Passes: above this cost for all pairs of classes, Newton-CG is faster than the full Hessian."""
MAX_IN_MEMORY_FACTORS = 4
"""Matrices of the largest factored size: the memory limit of a block-diagonal Hessian."""
EXPENSIVE_FACTORIZATION_PASSES = 10
"""Passes: from this cost of a factorization, a smaller preconditioner is tried first."""
PRECONDITIONER_PASSES = 8
"""Passes: the cost of building a preconditioner, which several Newton steps reuse."""

MIN_SAMPLE_ROWS_PER_COLUMN = 10
"""Rows per column: a smaller sample estimates the Hessian poorly."""
PRECONDITIONER_ROWS_PER_COLUMN = 4
"""Rows per column: with damping, enough for one class's block of a preconditioner."""
_MAX_SAMPLE_ROWS_PER_COLUMN = 1000
"""Rows per column: a larger sample hardly improves the Newton step."""
_MAX_UNSAMPLED_RATIO = 3
"""Multiples of the sample budget: up to this many rows, the exact Hessian is worth its cost."""

_BLAS_PRODUCT_COST = 1 / 150
"""Entries per row and element of the Gram matrix: BLAS is vectorized and works in cache."""
_PANEL_ROW_OVERHEAD_COST = 20
"""Entries per row: locating and weighting a row that is copied into a panel."""
_SQUARED_ROW_COST_DIVISOR = 7
"""Dimensionless: a sparse row of cost c has an outer product of cost c^2 / 7, using symmetry."""
_MATRIX_ELEMENT_COST = 5
"""Entries per element: allocating, summing and copying the matrix."""
_FACTORIZATION_VISITS = 3
"""Visits to every block, which selecting, sampling and multiplying one output's rows take."""
_WOODBURY_COPY_PASSES = 10
"""Passes: gathering, converting and scaling the rows that the Woodbury identity stores."""
_CHOLESKY_COST_DIVISOR = 100
"""Dimensionless: LAPACK factors a matrix of width n at a cost of n^3 / 100."""


def estimate_syrk_cost(width: int) -> float:
    """Return the cost of adding one dense row of `width` entries to a Gram matrix by BLAS."""
    return width**2 * _BLAS_PRODUCT_COST + width + _PANEL_ROW_OVERHEAD_COST


def estimate_cholesky_cost(width: int) -> float:
    return width**2 * (_MATRIX_ELEMENT_COST + width / _CHOLESKY_COST_DIVISOR)


def should_solve_directly(matrix_cost: float, size: int, target_count: int) -> bool:
    """Return whether a Gram matrix of order `size` is cheaper than iterations for each target."""
    factor_cost = (4 * matrix_cost * size + size**3) / FLOPS_PER_COST
    return factor_cost < _ITERATIVE_PASSES * matrix_cost * target_count


def estimate_panel_cost(objective: Objective) -> float:
    """Return the cost of adding one row to the Gram matrix by a dense BLAS product."""
    return estimate_syrk_cost(objective.width)


def estimate_outer_product_cost(objective: Objective) -> float:
    """Return the cost of adding one sparse row to the Gram matrix; infinite for dense rows."""
    if isinstance(objective.blocks[0].rows, DenseMatrix):
        return math.inf
    return (objective.single_output_cost / objective.problem.size) ** 2 / _SQUARED_ROW_COST_DIVISOR


def estimate_gram_row_cost(objective: Objective) -> float:
    """Return the cost of adding one row to the Gram matrix by the cheaper method."""
    return min(estimate_panel_cost(objective), estimate_outer_product_cost(objective))


def choose_sample_size(
    objective: Objective, rows_per_column: int = MIN_SAMPLE_ROWS_PER_COLUMN
) -> int:
    """Return the number of rows in a Hessian sample.

    This is all rows if they cost a few passes. Otherwise it is the number that costs one pass,
    and at least `rows_per_column` per column.
    """
    cost_budget = objective.single_output_cost + 2 * PYTHON_OVERHEAD_COST
    row_budget = min(
        int(cost_budget / estimate_gram_row_cost(objective)),
        _MAX_SAMPLE_ROWS_PER_COLUMN * objective.width,
    )
    row_count = objective.problem.size
    if row_count <= _MAX_UNSAMPLED_RATIO * row_budget:
        return row_count
    return min(row_count, max(rows_per_column * objective.width, row_budget))


def estimate_factorization_cost(objective: Objective) -> float:
    """Return the cost of forming and factoring the sampled Hessian of one output."""
    gram_cost = choose_sample_size(objective) * estimate_gram_row_cost(objective)
    return gram_cost + estimate_cholesky_cost(objective.width)


def is_refresh_negligible(objective: Objective, sample_size: int) -> bool:
    """Return whether a new Hessian of all rows costs less than deciding if one is needed."""
    cost = sample_size * estimate_gram_row_cost(objective) + estimate_cholesky_cost(objective.width)
    return (
        cost < PYTHON_OVERHEAD_COST
        and (sample_size, objective.output_count) == (objective.problem.size, 1)
        and not objective.loss.is_quadratic
    )


def estimate_woodbury_cost(objective: Objective, row_count: int) -> float:
    """Return the cost of copying `row_count` rows, and forming and factoring their Gram matrix."""
    matrix_cost = objective.single_output_cost * row_count / objective.problem.size
    copy_cost = _WOODBURY_COPY_PASSES * matrix_cost + 2 * PYTHON_OVERHEAD_COST
    product_cost = 2 * row_count * matrix_cost / FLOPS_PER_COST
    return copy_cost + product_cost + estimate_cholesky_cost(row_count)


def convert_to_passes(objective: Objective, output_cost: float) -> float:
    """Return the cost, in passes over the data, of a factorization for each output."""
    overhead = PYTHON_OVERHEAD_COST * len(objective.blocks)  # a small budget makes many blocks
    visit_cost = _FACTORIZATION_VISITS * (overhead - PYTHON_OVERHEAD_COST)
    cost = objective.output_count * (output_cost + visit_cost)
    return cost / (objective.pass_cost + overhead)
