"""The covariance of the coefficients at an optimum, and the Wald tests that follow from it.

Cameron and Miller (2015), "A practitioner's guide to cluster-robust inference".
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from reshuffle.inference import reasons
from reshuffle.inference.gram_algebra import (
    combine_columns,
    express_in_basis,
    find_support,
    multiply_gram,
)
from reshuffle.inference.nesting import count_clusters, find_nested_columns
from reshuffle.inference.optimum import Optimum
from reshuffle.inference.sandwich import (
    compute_clustered_covariance,
    compute_robust_covariance,
    iterate_inverse_columns,
)
from reshuffle.inference.summary import WaldTest
from reshuffle.linear.hessians.schur_complement import SchurFactor
from reshuffle.runtime.arrays import Array, Floats

MAX_DENSE_LEVELS = 500
"""The covariance matrix omits a larger range of mutually exclusive columns."""
MIN_CLUSTERS = 10
_MIN_CORRELATION_EIGENVALUE = 1e-10


class Covariance(NamedTuple):
    columns: Array
    """The sorted indices of the rows and columns of `matrix`."""
    matrix: Floats
    variances: Floats
    """For each column and the intercept; NaN for the levels outside a sandwich `matrix`."""
    is_degenerate: Array
    """Where a sandwich estimate omits part of the variance."""
    scale: float = math.nan
    """For a classical estimate, its ratio to the inverse Hessian."""
    cluster_count: int | None = None


def _select_columns(factor: SchurFactor) -> Array:
    partition = factor.gram.partition
    if partition.level_count > MAX_DENSE_LEVELS:
        return np.sort(partition.other_columns)
    return np.arange(partition.level_count + len(partition.other_columns))


def compute_classical_covariance(optimum: Optimum, scale: float) -> Covariance:
    factor, columns = optimum.factor, _select_columns(optimum.factor)
    matrix = np.empty((len(columns), len(columns)))
    for chunk, inverse in iterate_inverse_columns(factor, columns):
        matrix[:, chunk] = scale * inverse[columns]
    is_complete = len(columns) == len(optimum.x)
    variances = matrix.diagonal() if is_complete else scale * factor.compute_inverse_diagonal()
    return Covariance(columns, matrix, variances, np.zeros(len(variances), bool), scale)


def compute_sandwich_covariance(
    optimum: Optimum, is_clustered: bool, row_count: int, rank: int
) -> Covariance:
    """Return the HC1 or CR1 estimate. Columns nested in clusters use no degrees of freedom."""
    objective, factor = optimum.objective, optimum.factor
    columns, cluster_count = _select_columns(factor), None
    is_nested, nesting_count = find_nested_columns(objective)
    is_degenerate = np.zeros(len(is_nested), bool)
    if is_nested.any():  # a nested reference level affects the columns that it is a combination of
        is_redundant = is_nested & optimum.is_excluded
        combination = express_in_basis(factor, combine_columns(factor.gram, is_redundant))
        is_degenerate = is_nested | find_support(factor.gram, combination)
    if is_clustered:
        cluster_count, code_count = count_clusters(objective)
        if cluster_count < MIN_CLUSTERS:
            reason = reasons.FEW_CLUSTERS.format(count=cluster_count, minimum=MIN_CLUSTERS)
            raise reasons.NoStandardErrors(reason)
        is_degenerate[-1] |= nesting_count == cluster_count - 1  # the reference has no column
        levels = factor.gram.partition.levels
        is_sparse = (
            len(columns) < len(is_nested) and not (is_nested | optimum.is_excluded)[levels].all()
        )
        matrix = compute_clustered_covariance(
            optimum.builder, factor, columns, code_count, levels if is_sparse else None
        )
        rank -= int(np.count_nonzero(is_nested & ~optimum.is_excluded))
        matrix *= cluster_count / (cluster_count - 1) * (row_count - 1) / (row_count - rank)
    else:
        matrix = compute_robust_covariance(factor, optimum.builder.compute_score_gram(), columns)
        matrix *= row_count / (row_count - rank)
    variances = np.full(len(is_nested), np.nan)
    variances[columns] = matrix.diagonal()
    return Covariance(columns, matrix, variances, is_degenerate, cluster_count=cluster_count)


def _compute_statistic(optimum: Optimum, covariance: Covariance, indices: Array) -> float:
    """Return b' V^-1 b for the coefficients `indices`, or NaN if V is singular."""
    positions, scales = covariance.columns.searchsorted(indices), covariance.variances[indices]
    if (covariance.columns[positions] == indices).all():
        matrix = covariance.matrix[np.ix_(positions, positions)] / np.sqrt(np.outer(scales, scales))
        values, vectors = np.linalg.eigh(matrix)
        if not values[0] > _MIN_CORRELATION_EIGENVALUE:
            return math.nan
        return float((optimum.x[indices] / np.sqrt(scales) @ vectors) ** 2 @ (1 / values))
    # V^-1 is the Schur complement of the other columns in the Hessian.
    gram, is_tested = optimum.factor.gram, np.zeros(len(optimum.x), bool)
    is_tested[indices] = True
    residual = optimum.x * is_tested
    residual -= express_in_basis(SchurFactor(gram, optimum.is_excluded | is_tested), residual)
    return float(residual @ multiply_gram(gram, residual)) / covariance.scale


def compute_wald_test(
    optimum: Optimum, covariance: Covariance, indices: Array, degrees_of_freedom: float
) -> WaldTest:
    """Test that the coefficients `indices`, which all have standard errors, are 0."""
    count, statistic = len(indices), _compute_statistic(optimum, covariance, indices)
    if math.isnan(statistic) or (covariance.cluster_count and count > degrees_of_freedom):
        return WaldTest(math.nan, count, math.nan, reasons.SINGULAR_COVARIANCE)
    if degrees_of_freedom == math.inf:
        return WaldTest(statistic, count, float(special.chdtrc(count, statistic)))
    # Hotelling's distribution accounts for estimating the whole matrix from few clusters.
    denominator = degrees_of_freedom - (count - 1 if covariance.cluster_count else 0)
    ratio = statistic / count * denominator / degrees_of_freedom
    return WaldTest(statistic, count, float(special.fdtrc(count, denominator, ratio)))
