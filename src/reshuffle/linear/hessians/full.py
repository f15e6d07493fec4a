"""The Hessian of a sample of rows as a dense matrix, solved by Cholesky factorization."""

from functools import cached_property, partial
from itertools import combinations

import numpy as np

from reshuffle.linear.column_moments import compute_column_moments
from reshuffle.linear.hessians.cholesky import UNPENALIZED_JITTER, Cholesky, set_diagonal
from reshuffle.linear.hessians.dense_subproblem import solve_dense_subproblem
from reshuffle.linear.hessians.gram import compute_gram_matrix
from reshuffle.linear.hessians.sampling import subsample_rows
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.matrix.blocks import Sample
from reshuffle.runtime.arrays import Array, Floats

# A sample underestimates small eigenvalues by a fraction that grows as columns / rows.
_VARIANCE_DAMPING = 0.3  # times that ratio and each column's variance
_PSEUDO_ROW_COUNT = 3  # added to each column, since a sample may miss a rare one
_MAX_RARE_FRACTION = 0.5  # of the rows, in which a rare column is nonzero


class FactoredHessian:
    """A Hessian stored as a matrix. Its steps are invariant to the scales of the columns."""

    def __init__(self, objective: Objective, gram: Floats, output_count: int = 1) -> None:
        """Add the L2 term to `gram`, the loss Hessian of `output_count` outputs."""
        problem, penalty = objective.problem, objective.penalty
        self.dimension = (problem.columns + problem.fit_intercept) * output_count
        self.keeps_matrix = not penalty.is_smooth
        self.matrix = np.ascontiguousarray(gram[: self.dimension, : self.dimension])
        stride = objective.output_count // output_count
        l2_weights = penalty.get_l2_weights(problem.dimension)[::stride]
        diagonal = self.matrix.diagonal() + l2_weights
        if penalty.has_unpenalized_columns:
            diagonal *= 1 + UNPENALIZED_JITTER
        set_diagonal(self.matrix, diagonal)

    @cached_property
    def _cholesky(self) -> Cholesky:
        return Cholesky(self.matrix if self.keeps_matrix else vars(self).pop("matrix"))

    def is_well_conditioned(self) -> bool:
        return self._cholesky.is_well_conditioned()

    def solve(self, gradient: Floats) -> Floats:
        step = np.zeros(len(gradient))
        step[: self.dimension] = self._cholesky.solve(gradient[: self.dimension])
        return step

    def solve_proximal(self, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        step, x, gradient = np.zeros(len(x)), x[: self.dimension], gradient[: self.dimension]
        step[: self.dimension] = x - solve_dense_subproblem(self.matrix, x, gradient, penalty)
        return step

    def solve_on_support(self, is_in_support: Array, gradient: Floats) -> Floats:
        """Return the step in the entries `is_in_support`. `gradient` includes that of h."""
        step, support = np.zeros(len(gradient)), np.flatnonzero(is_in_support[: self.dimension])
        if len(support):
            step[support] = Cholesky(self.matrix[np.ix_(support, support)]).solve(gradient[support])
        return step


def _compute_pair_curvatures(first_class: int, second_class: int, sample: Sample) -> Sample:
    probabilities = sample.curvatures
    row_sums = probabilities @ np.ones(probabilities.shape[1])
    products = probabilities[:, first_class] * probabilities[:, second_class]
    return sample._replace(curvatures=products / row_sums)


def compute_loss_hessian(
    objective: Objective, samples: list[Sample], exact: bool = False
) -> Floats:
    """Return the Hessian in every output's coefficients. `exact` rules out float32 products."""
    if objective.output_count == 1:
        return compute_gram_matrix(objective, samples, exact)
    output_count, width = objective.output_count, objective.width
    gram = np.zeros((width, output_count, width, output_count))
    for a, b in combinations(range(output_count), 2):
        pair_samples = objective.storage.map(partial(_compute_pair_curvatures, a, b), samples)
        pair_gram = compute_gram_matrix(objective, pair_samples, exact)
        gram[:, a, :, b] = gram[:, b, :, a] = -pair_gram
        gram[:, a, :, a] += pair_gram
        gram[:, b, :, b] += pair_gram
    return gram.reshape(objective.point_length, -1)


def factor_full_hessian(objective: Objective, samples: list[Sample]) -> FactoredHessian:
    """Return the Hessian of `samples` in the coefficients of all outputs."""
    output_count, width, penalty = objective.output_count, objective.width, objective.penalty
    if output_count == 1:
        return FactoredHessian(objective, compute_gram_matrix(objective, samples))
    gram = compute_loss_hessian(objective, samples).reshape(
        width, output_count, width, output_count
    )
    # A shift shared by all classes changes no loss, so unpenalized columns need curvature along it.
    free_entries = np.arange(objective.point_length)[
        penalty.find_free_entries(objective.point_length)
    ]
    for j in free_entries[::output_count] // output_count:
        gram[j, :, j, :] += gram[j, :, j, :].trace() / output_count**2
    return FactoredHessian(objective, gram.reshape(objective.point_length, -1), output_count)


def factor_sampled_hessian(
    objective: Objective, samples: list[Sample], sample_size: int, damped: bool = False
) -> FactoredHessian:
    """Return the Hessian of one output, from about `sample_size` rows of `samples`.

    If `damped`, add the curvature that a small sample misses.
    """
    subsamples = subsample_rows(objective, samples, sample_size)
    gram = compute_gram_matrix(objective, subsamples)
    if damped:
        damping = _compute_damping(objective, subsamples, gram) / sample_size
        np.fill_diagonal(gram, gram.diagonal() + damping)
    return FactoredHessian(objective, gram)


def _compute_damping(objective: Objective, samples: list[Sample], gram: Floats) -> Floats:
    """Return a multiple of each column's variance, plus pseudo-rows in which it is nonzero.

    A column's mean is excluded: any sample estimates it well, and it would dominate the variance.
    """
    moments, curvature_sum = compute_column_moments(objective, samples), gram[-1, -1] or 1.0
    mean_squares = np.where(moments.mean_square, moments.mean_square, moments.mean_square.max())
    means = gram[-1] / curvature_sum
    variances = np.maximum(moments.diagonal / curvature_sum - means**2, 0.0)
    is_rare = moments.diagonal < _MAX_RARE_FRACTION * curvature_sum * mean_squares
    pseudo_rows = _PSEUDO_ROW_COUNT * np.where(is_rare, mean_squares, variances)
    return curvature_sum * (_VARIANCE_DAMPING * objective.width * variances + pseudo_rows)
