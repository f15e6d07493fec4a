"""A partial Cholesky preconditioner for sparse rows.

It is exact on the columns of largest curvature, and diagonal on the rest. Unscaled numeric columns
and frequent categories are few, occur together in most rows, and cause most ill-conditioning.
"""

import math

import numpy as np

from reshuffle.linear.column_moments import compute_column_moments
from reshuffle.linear.hessians.cholesky import Cholesky, replace_zero_curvatures, set_diagonal
from reshuffle.linear.hessians.cost_model import (
    MAX_EXACT_COLUMNS,
    MIN_SAMPLE_ROWS_PER_COLUMN,
    PRECONDITIONER_PASSES,
    estimate_outer_product_cost,
)
from reshuffle.linear.hessians.gram import compute_column_gram
from reshuffle.linear.hessians.sampling import subsample_rows
from reshuffle.linear.objective import Objective
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Floats

# A sample can miss a column, or the rows in which two columns differ.
_SAMPLE_DAMPING = 0.3  # times the smallest curvature of a factored column
# Unpenalized columns may be collinear, and steps must not grow along their null space.
_UNPENALIZED_DAMPING = 1e-8  # times a column's curvature


def supports_partial_cholesky(objective: Objective) -> bool:
    return (
        objective.penalty.is_pure_l2
        and objective.output_count == 1
        and estimate_outer_product_cost(objective) < math.inf
    )


class PartialCholesky:
    def __init__(self, objective: Objective, samples: list[Sample]) -> None:
        problem, penalty = objective.problem, objective.penalty
        moments = compute_column_moments(objective, samples)
        # Curvatures are compared in the metric of the penalty, or else of the column's entries.
        metric = np.where(penalty.l2_factors, penalty.l2_factors, moments.mean_square)
        metric = replace_zero_curvatures(metric)
        diagonal, l2_weights = moments.diagonal / metric, penalty.l2_weight * penalty.l2_factors
        columns = np.flatnonzero((moments.diagonal > l2_weights)[:-1])
        max_count = min(MAX_EXACT_COLUMNS, objective.storage.max_factored_dimension)
        columns = columns[np.argsort(-diagonal[columns], kind="stable")[:max_count]]
        cutoff_curvature = diagonal[columns[-1]] if len(columns) == max_count else 0.0
        cost_budget = PRECONDITIONER_PASSES * objective.single_output_cost
        sample_size = max(
            MIN_SAMPLE_ROWS_PER_COLUMN * max_count,
            int(cost_budget / estimate_outer_product_cost(objective)),
        )
        subsamples = subsample_rows(objective, samples, sample_size)
        dimension = len(columns) + problem.fit_intercept
        self.exact_indices = np.append(columns, problem.columns)[:dimension]
        gram = compute_column_gram(objective, subsamples, columns)[:dimension, :dimension]
        damping = 0.0 if subsamples is samples else _SAMPLE_DAMPING * cutoff_curvature
        ridge = penalty.get_l2_weights(objective.width) + damping * metric
        ridge += _UNPENALIZED_DAMPING * moments.diagonal * (l2_weights == 0)
        set_diagonal(gram, gram.diagonal() + ridge[self.exact_indices])
        self.cholesky = Cholesky(np.ascontiguousarray(gram))
        # As in `DiagonalHessian`, the geometric mean keeps the L2 term's eigenvalues clustered.
        if cutoff_curvature:
            diagonal = np.sqrt(diagonal * cutoff_curvature)
        self.inverse_diagonal = 1 / replace_zero_curvatures(l2_weights + diagonal * metric)

    def solve(self, gradient: Floats) -> Floats:
        step = self.inverse_diagonal * gradient
        if len(self.exact_indices):
            step[self.exact_indices] = self.cholesky.solve(gradient[self.exact_indices])
        return step
