"""Choose one minimiser of an unpenalised problem: the one that is 0 in all redundant columns.

The rows are not copied. `SchurNewton` leaves those columns out of its steps, and the solution of
any other solver is moved along the null space afterwards.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reshuffle.linear.column_moments import create_unit_sample
from reshuffle.linear.hessians.aliasing import find_aliased_columns
from reshuffle.linear.hessians.column_partition import ColumnPartition
from reshuffle.linear.hessians.factored import can_factor_exact_hessian
from reshuffle.linear.hessians.partitioned_gram import compute_partitioned_gram
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.linear.hessians.schur_cost import can_store_factor
from reshuffle.linear.losses import Squared
from reshuffle.linear.objective import Objective
from reshuffle.linear.objective_kernels import evaluate_rows
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.thread_pool import ThreadPool

if TYPE_CHECKING:
    from reshuffle.linear.problem import Linear

_ALIASING_TOLERANCE = 1e-7  # of a column's norm, as in R's `lm`
_MIN_PIVOT = 1e-4  # of a Cholesky factor with unit column norms, for float64 steps to be accurate

type References = tuple[Sequence[tuple[slice, int]], Array]
"""Each categorical column's indicators with its reference level; and the columns that should be
references if they are redundant, in increasing order."""


class Identification(NamedTuple):
    """The masks have an entry for each column, and a last one for the intercept."""

    partition: ColumnPartition
    factor: SchurFactor | None
    """Of the Gram matrix without `is_excluded`. None if it is too large."""
    is_excluded: Array
    """The redundant and the bounded columns, and an intercept that is not fitted."""
    is_reference: Array
    is_aliased: Array
    shifts: Sequence[tuple[slice, int, slice]]
    """Indicators, their reference, and other columns that also sum to 1."""

    @property
    def is_well_conditioned(self) -> bool:
        if not self.factor or self.factor.is_rank_deficient:
            return False
        return bool(self.factor.triangle.diagonal().min(initial=1.0) > _MIN_PIVOT)

    def exchange_reference(self) -> Array:
        """Return `is_excluded` with the intercept in place of a reference among the levels.

        The span is the same, but no pivot then depends on the curvature of that one level.
        """
        is_excluded, levels = self.is_excluded.copy(), self.partition.levels
        is_dependent = self.is_aliased & ~self.partition.is_empty
        for columns, reference, _ in () if is_excluded[-1] else self.shifts:
            is_eliminated = levels.start <= columns.start and columns.stop <= levels.stop
            if is_eliminated and not is_dependent[columns].any():
                is_excluded[[reference, -1]] = False, True
                break
        return is_excluded


def _create_objective(problem: Linear, thread_pool: ThreadPool) -> tuple[Objective, list[Sample]]:
    """Return an objective of one output on the rows of `problem`, and samples of curvature 1."""
    objective = problem.copy_with(output_count=1).create_objective(thread_pool)
    return objective, problem.storage.map(create_unit_sample, objective.blocks)


def _project_out(
    objective: Objective, samples: list[Sample], factor: SchurFactor, vector: Floats
) -> tuple[Floats, float]:
    """Return v that minimises |X v| and equals `vector` in the excluded columns, and |X v|."""
    parts = objective.prepare_hessian_product(samples)
    for _ in range(2):  # the second step is iterative refinement
        task = partial(evaluate_rows, Squared(), vector, False)
        half_square, (gradient,) = objective.accumulate(task, (1, objective.width), parts)
        vector = vector - factor.solve(gradient)
    return vector, (2 * half_square) ** 0.5


def _are_dependent(
    objective: Objective, samples: list[Sample], factor: SchurFactor, is_selected: Array
) -> bool:
    """Test a combination of columns against the rows, which resolve more digits than X' X."""
    gram = factor.gram
    levels, others, centers = gram.partition[:3]
    squares = np.empty(objective.width)
    squares[levels], squares[others] = gram.diagonal, gram.others.diagonal()
    squares[others[: len(centers)]] += gram.others[0, 0] * centers**2
    weights = (
        2 + np.cos(np.arange(objective.width))
    ) / 2  # unequal, so that residuals never cancel
    vector = np.divide(
        weights, np.sqrt(squares), out=0 * weights, where=is_selected & (squares > 0)
    )
    return _project_out(objective, samples, factor, vector)[1] <= _ALIASING_TOLERANCE


def _find_bounded_columns(problem: Linear) -> Array:
    """A bound is kept as it was given, so such a column is never made a reference or aliased."""
    is_bounded, settings = np.zeros(problem.columns + 1, bool), problem.column_settings
    if settings:
        is_bounded[:-1] = np.isfinite(settings.lower) | np.isfinite(settings.upper)
    return is_bounded


def identify_columns(
    problem: Linear, partition: ColumnPartition, references: References, thread_pool: ThreadPool
) -> Identification:
    """Find the redundant columns, in one pass over the rows if only `references` are."""
    objective, samples = _create_objective(problem, thread_pool)
    (groups, candidates), is_excluded = references, _find_bounded_columns(problem)
    is_excluded[-1] = not problem.fit_intercept
    groups = [group for group in groups if not is_excluded[group[0]].any()]
    constant = slice(-1, None) if problem.fit_intercept or not groups else groups.pop(0)[0]
    shifts = [(columns, reference, constant) for columns, reference in groups]
    is_reference, is_aliased = np.zeros_like(is_excluded), partition.is_empty & ~is_excluded
    is_reference[[reference for _, reference in groups]] = True
    is_excluded |= is_reference | is_aliased
    if not can_store_factor(objective, partition):
        return Identification(partition, None, is_excluded, is_reference, is_aliased, shifts)

    gram = compute_partitioned_gram(objective, partition, samples)
    factor = SchurFactor(gram, is_excluded)
    if factor.is_rank_deficient or (factor.find_unused_columns() & ~is_excluded).any():
        is_dependent = find_aliased_columns(gram, is_excluded, candidates)
        is_reference[candidates] |= is_dependent[candidates]
        is_excluded, is_dependent = is_excluded | is_reference, is_dependent & ~is_reference
        factor = SchurFactor(gram, is_excluded | is_dependent)
        if (
            is_dependent.any()
            and can_factor_exact_hessian(objective)  # which can then fit such columns
            and not _are_dependent(objective, samples, factor, is_dependent)
        ):
            factor = SchurFactor(gram, is_excluded)
        else:
            is_excluded, is_aliased = is_excluded | is_dependent, is_aliased | is_dependent
    return Identification(partition, factor, is_excluded, is_reference, is_aliased, shifts)


def zero_redundant_columns(problem: Linear, x: Floats, thread_pool: ThreadPool) -> None:
    """Set the references and aliased columns of the padded `x` to 0, keeping its predictions."""
    identification, table = problem.identification, x.reshape(-1, problem.output_count)
    assert identification
    for columns, reference, constant in identification.shifts:
        table[constant] += table[reference]
        table[columns] -= table[reference].copy()
    is_redundant = identification.is_reference | identification.is_aliased
    table[is_redundant & identification.partition.is_empty] = 0.0
    if identification.factor and table[is_redundant].any():
        objective, samples = _create_objective(problem, thread_pool)
        for point in table.T:
            point -= _project_out(objective, samples, identification.factor, point * is_redundant)[
                0
            ]
