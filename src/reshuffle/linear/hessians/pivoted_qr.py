"""A rank-revealing triangular factor of the Hessian, as accurate as a QR factorization of the rows.

Pivoted Cholesky with reorthogonalization. The Gram matrix resolves the large pivots. The Schur
complement of the remaining columns is recomputed from the rows, so the added cost grows with the
number of those columns.

Fukaya, Nakatsukasa, Yanagisawa and Yamamoto (2014), "CholeskyQR2: a simple and communication-
avoiding algorithm for computing a tall-skinny QR factorization on a large-scale parallel system".
"""

import math
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack, lstsq

from reshuffle.linear.hessians.active_set import RANK_TOLERANCE, solve_factored_lasso
from reshuffle.linear.hessians.cholesky import Cholesky, set_diagonal
from reshuffle.linear.hessians.dense_subproblem import solve_dense_subproblem
from reshuffle.linear.hessians.full import compute_loss_hessian
from reshuffle.linear.objective import Objective
from reshuffle.linear.penalties.base import Penalty
from reshuffle.linear.penalties.weighted import WeightedPenalty
from reshuffle.matrix.blocks import Block, Sample
from reshuffle.matrix.panels import iterate_panels
from reshuffle.runtime.arrays import Array, Floats, RowIndices

_PIVOT_RANGE = 1e-8  # the smallest squared pivot accepted from one matrix, relative to its largest
# Without a penalty, no gap would show that a direction was dropped, so only rounding error is.
_ROUNDING_ERROR = 32 * math.ulp(1.0)


def _solve_triangular(upper: Floats, values: Floats, trans: int = 0) -> Floats:
    """SciPy's `solve_triangular` spends far longer on its arguments than on a small solve."""
    return lapack.dtrtrs(upper, values, trans=trans)[0] if values.size else values


def _accumulate_products(
    basis: Floats,
    curvatures: Floats,
    block: Block,
    row_indices: RowIndices,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Add H @ basis to the first rows of `sums`, and basis.T @ H @ basis to the others."""
    length, direction_count = basis.shape
    output_count = curvatures.shape[1] if curvatures.ndim == 2 else 1
    matrix = basis.reshape(length // output_count, -1)
    products = sums[:length].reshape(matrix.shape)
    for panel in iterate_panels(block.rows, row_indices, start, stop, matrix.shape[1]):
        predictors = panel.multiply(matrix[:-1]) + matrix[-1]
        predictors = predictors.reshape(-1, output_count, direction_count)
        weights = curvatures[panel.sample_slice].reshape(-1, output_count, 1)
        # A row's multinomial Hessian is the covariance under its class probabilities.
        if output_count > 1:
            predictors -= predictors[:, :1].copy()  # cancels a shared shift exactly
            weight_sums = weights.sum(1, keepdims=True)
            predictors -= (weights * predictors).sum(1, keepdims=True) / weight_sums
        row_scales = np.sqrt(
            weights * np.reshape(block.get_row_weights(panel.row_selection), (-1, 1, 1))
        )
        predictors *= row_scales
        stacked = predictors.reshape(-1, direction_count)
        sums[length:] += stacked.T @ stacked
        factors = (predictors * row_scales).reshape(len(predictors), -1)
        panel.add_transposed(factors, products[:-1])
        products[-1] += factors.sum(axis=0)


class PivotedHessian:
    """H = S R' R S, where S is the diagonal `scales` and R is `factor`, with one row per pivot.

    R is upper triangular in the columns `pivots`. `dependent_columns` are combinations of
    those, to within `rank_tolerance`.
    """

    def __init__(
        self, objective: Objective, samples: list[Sample], barrier: Floats | float = 0.0
    ) -> None:
        """Factor the Hessian of `samples`, with `barrier` added to its penalized diagonal."""
        dimension = objective.problem.dimension
        self.rank_tolerance = _ROUNDING_ERROR if objective.penalty.is_zero else RANK_TOLERANCE
        self.is_penalized = np.arange(dimension) < objective.penalty.penalized_count
        matrix = compute_loss_hessian(objective, samples, exact=True)[:dimension, :dimension]
        self.ridge = objective.penalty.get_l2_weights(dimension).copy()
        self.ridge[self.is_penalized] += barrier
        if objective.output_count > 1:
            self._fix_class_shifts(objective, matrix.diagonal())
        matrix[np.diag_indices(dimension)] += self.ridge
        self.scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        matrix /= self.scales
        matrix /= self.scales[:, np.newaxis]
        self.factor: Floats = np.empty((0, dimension))
        self.pivots: Array = np.empty(0, int)
        self.dependent_columns: Array = np.arange(dimension)
        norms = np.ones(dimension)
        while self._append_pivots(matrix, norms) and len(self.dependent_columns):
            matrix, norms = self._recompute_complement(objective, samples)
        self.triangle = self.factor[:, self.pivots]

    def _fix_class_shifts(self, objective: Objective, diagonal: Floats) -> None:
        """Fix one class's entry of each unpenalized column, as a shared shift changes no loss."""
        entries = np.arange(len(diagonal))[objective.penalty.find_free_entries(len(diagonal))]
        matrix = diagonal[entries].reshape(-1, objective.output_count)
        indices = entries[:: objective.output_count] + matrix.argmax(axis=1)
        self.ridge[indices] = diagonal[indices]

    def _append_pivots(self, complement: Floats, norms: Floats) -> bool:
        """Factor `complement`, with columns divided by `norms`; return whether it has a pivot."""
        max_diagonal = complement.diagonal().max()
        if not max_diagonal > self.rank_tolerance**2:
            return False
        tolerance = max(_PIVOT_RANGE * max_diagonal, self.rank_tolerance**2)
        upper, permutation, rank, _ = lapack.dpstrf(complement, tolerance)
        permutation -= 1
        columns, rows = self.dependent_columns[permutation], np.zeros((rank, len(self.scales)))
        rows[:, columns] = np.triu(upper[:rank]) * norms[permutation]
        self.factor = np.vstack([self.factor, rows])
        self.pivots, self.dependent_columns = np.append(self.pivots, columns[:rank]), columns[rank:]
        return rank > 0

    def _compute_null_basis(self) -> Floats:
        """Return a basis of the null space of `factor`, with a column per dependent column."""
        basis = np.zeros((len(self.scales), len(self.dependent_columns)))
        basis[self.pivots] = -_solve_triangular(
            self.factor[:, self.pivots], self.factor[:, self.dependent_columns]
        )
        basis[self.dependent_columns, np.arange(len(self.dependent_columns))] = 1.0
        return basis

    def _recompute_complement(
        self, objective: Objective, samples: list[Sample]
    ) -> tuple[Floats, Floats]:
        """Correct `factor` in the dependent columns; return their Schur complement and scaling."""
        dimension, scales = len(self.scales), self.scales[:, np.newaxis]
        basis = np.zeros((objective.point_length, len(self.dependent_columns)))
        basis[:dimension] = self._compute_null_basis()
        norms = np.linalg.norm(basis, axis=0)
        basis[:dimension] /= scales * norms
        shape = objective.point_length + len(norms), len(norms)
        row_cost = len(norms) * objective.pass_cost / objective.problem.size
        add_products = partial(_accumulate_products, basis)
        _, sums = objective.accumulate(add_products, shape, samples, row_cost)
        products, complement = sums[:dimension], sums[objective.point_length :]
        if self.ridge.any():
            ridge_products = self.ridge[:, np.newaxis] * basis[:dimension]
            products += ridge_products
            complement += basis[:dimension].T @ ridge_products
        overlap = _solve_triangular(
            self.factor[:, self.pivots], (products / scales)[self.pivots], trans=1
        )
        self.factor[:, self.dependent_columns] += overlap * norms
        return complement - overlap.T @ overlap, norms

    @property
    def smallest_pivot(self) -> float:
        """An estimate of the reciprocal condition number of the rows, with unit column norms."""
        return float(self.triangle.diagonal().min(initial=1.0))

    def whiten_gradient(self, gradient: Floats) -> Floats:
        """Return a vector whose squared norm is gradient' H^+ gradient."""
        return _solve_triangular(
            self.triangle, gradient[self.pivots] / self.scales[self.pivots], trans=1
        )

    @cached_property
    def _null_space(self) -> tuple[Floats, Cholesky]:
        """The null basis, and its Gram matrix over the penalized entries."""
        basis = self._compute_null_basis()
        gram = basis[self.is_penalized].T @ basis[self.is_penalized]
        # A direction that moves only intercepts has no such entry.
        gram[np.diag_indices(len(gram))] += math.ulp(1.0)
        return basis, Cholesky(gram)

    def solve(self, gradient: Floats) -> Floats:
        step, dimension = np.zeros(len(gradient)), len(self.scales)
        step[self.pivots] = _solve_triangular(self.triangle, self.whiten_gradient(gradient))
        # The step of least scaled norm divides a coefficient equally among duplicate columns.
        if len(self.dependent_columns):
            basis, cholesky = self._null_space
            projections = (step[:dimension] * self.is_penalized) @ basis
            step[:dimension] -= basis @ cholesky.solve(projections)
        step[:dimension] /= self.scales
        return step

    def solve_proximal(self, x: Floats, gradient: Floats, penalty: Penalty) -> Floats:
        if isinstance(penalty, WeightedPenalty) and (penalty.has_bounds or penalty.has_groups):
            return self._solve_reduced(x, gradient, penalty)
        step, dimension = np.zeros(len(x)), len(self.scales)
        l1_weights = penalty.get_l1_weights(dimension) / self.scales
        start, residual = x[:dimension] * self.scales, self.whiten_gradient(gradient)
        solution = solve_factored_lasso(self.factor, start, residual, l1_weights)
        step[:dimension] = x[:dimension] - solution / self.scales
        return step

    def _solve_reduced(self, x: Floats, gradient: Floats, penalty: WeightedPenalty) -> Floats:
        """Project the free entries out of `factor`, and solve with the Gram matrix of the rest.

        This centres the columns before they are multiplied, so a large mean loses no precision.
        """
        free = penalty.find_free_entries(len(self.scales))
        kept = np.delete(np.arange(len(self.scales)), free)
        columns = np.column_stack([self.factor[:, kept], self.whiten_gradient(gradient)])
        coupling = np.zeros((len(free), len(kept) + 1))
        if len(free) and len(self.pivots):
            coupling = lstsq(self.factor[:, free], columns, RANK_TOLERANCE, check_finite=False)[0]
        columns -= self.factor[:, free] @ coupling
        reduced, residual = columns[:, :-1], columns[:, -1]
        reduced = reduced * (np.linalg.norm(reduced, axis=0) > RANK_TOLERANCE) * self.scales[kept]
        matrix, step = reduced.T @ reduced, np.zeros(len(x))
        set_diagonal(matrix, matrix.diagonal())
        step[kept] = x[kept] - solve_dense_subproblem(
            matrix, x[kept], residual @ reduced, penalty.select_entries(kept)
        )
        step[free] = coupling @ np.append(-step[kept] * self.scales[kept], 1.0) / self.scales[free]
        return step

    def solve_on_support(self, is_in_support: Array, gradient: Floats) -> Floats:
        """Return the step in the entries `is_in_support`. `gradient` includes that of h."""
        step, support = np.zeros(len(gradient)), np.flatnonzero(is_in_support[: len(self.scales)])
        if not (len(support) and len(self.pivots)):
            return step
        upper, permutation = lapack.dgeqp3(self.factor[:, support])[:2]
        rank = np.count_nonzero(np.abs(upper.diagonal()) > RANK_TOLERANCE)
        upper, columns = upper[:rank, :rank], support[permutation[:rank] - 1]
        scales = self.scales[columns]
        whitened = _solve_triangular(upper, gradient[columns] / scales, trans=1)
        step[columns] = _solve_triangular(upper, whitened) / scales
        return step
