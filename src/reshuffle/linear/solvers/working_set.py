"""A working-set method for L1 penalties: fit only the support and the columns near to entering it.

Johnson and Guestrin (2015), "Blitz: A Principled Meta-Algorithm for Scaling Sparse Optimization".
Massias, Gramfort and Salmon (2018), "Celer: a Fast Solver for the Lasso with Dual Extrapolation".

A column's score is the magnitude of its loss gradient over the L1 weight. A zero coefficient with
a score above 1 violates the KKT conditions. The columns of a group share a score, and are selected
together. An unpenalized column has an infinite score.
"""

import math
from collections.abc import Callable

import numpy as np

from reshuffle.engine.solver import Certificate, EpochEstimate
from reshuffle.engine.stopping import StoppingCriterion
from reshuffle.linear.column_subset import select_columns
from reshuffle.linear.hessians.factored import can_factor_exact_hessian
from reshuffle.linear.objective import Objective
from reshuffle.linear.row_norms import scale_row_norms
from reshuffle.linear.solvers.base import (
    LinearSolver,
    create_certificate,
    evaluate_with_duals,
    get_effective_gap,
)
from reshuffle.linear.solvers.certificate import bound_excess
from reshuffle.runtime.arrays import Array, Floats

_SUPPORT_GROWTH = 4  # the working set may be this many times the support,
_SET_GROWTH = 2  # or this many times the previous working set
_MAX_SUBSET_FRACTION = 0.5  # of the columns; a larger subset does not repay its copy
_MIN_SCORE = 0.75  # a column this close to a KKT violation is likely to enter the support
_RETENTION_FACTOR = 1.2  # on the scores of the current columns, which prevents cycling
# Above this many violating or nonzero columns for each nonzero one, some are likely still missing.
_MAX_FINAL_GROWTH = 1.5
_COARSE_TOL = 1e-2  # the subproblem's relative gap while columns are likely to be missing
_FINAL_TOL_FRACTION = 0.5  # of `tol`, afterwards
_MIN_TOL_REDUCTION, _MAX_TOL_REDUCTION = 1e-3, 0.25  # factors, after a certificate that fails


class WorkingSet:
    """Solve a sequence of column subsets, each with `create_inner(subset_objective, x0)`."""

    def __init__(
        self,
        objective: Objective,
        x0: Floats | None,
        create_inner: Callable[[Objective, Floats | None], LinearSolver],
        stopping: StoppingCriterion,
        initial_size: int,
    ) -> None:
        self.objective, self.create_inner = objective, create_inner
        self.stopping, self.initial_size = stopping, initial_size
        self.inner_stopping = stopping
        self.column_indices: Array = np.zeros(0, int)
        self.is_cold_start = x0 is None
        evaluation = objective.evaluate(objective.compute_null_model() if x0 is None else x0)
        loss_gradient = objective.get_loss_gradient(evaluation)
        self.pending_update: tuple[Floats, Floats] | None = evaluation.x, loss_gradient
        """The point and the loss gradient from which the next epoch selects its columns."""
        self.certificate: Certificate | None = None

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def x(self) -> Floats:
        table = np.zeros((self.objective.width, self.objective.output_count))
        table[self.table_indices] = self.inner.x.reshape(len(self.table_indices), -1)
        return table.ravel()

    def get_duals(self) -> list[Floats]:
        return self.inner.get_duals()

    def _compute_scores(self, loss_gradient: Floats) -> Floats:
        table = self.objective.penalty.compute_scores(loss_gradient)
        table = table.reshape(self.objective.width, -1)[:-1]
        return table[:, 0] if self.objective.output_count == 1 else table.max(axis=1)

    def _complete_groups(self, selected: Array) -> Array:
        """Return the columns of every group that has a column in `selected`."""
        settings = self.objective.problem.column_settings
        if settings is None or settings.groups is None:
            return selected
        return np.flatnonzero(np.isin(settings.groups, settings.groups[selected]))

    def _update_columns(self, x: Floats, loss_gradient: Floats) -> None:
        objective, column_count = self.objective, self.objective.problem.columns
        table, scores = x.reshape(objective.width, -1), self._compute_scores(loss_gradient)
        support = table[:-1].any(axis=1) | (scores == np.inf)
        support_size = int(support.sum())
        scores[support] = np.inf
        scores[self.column_indices] *= _RETENTION_FACTOR
        capacity = max(
            self.initial_size,
            _SUPPORT_GROWTH * support_size,
            _SET_GROWTH * len(self.column_indices),
        )
        selected = np.flatnonzero(scores >= min(_MIN_SCORE, scores.max()))
        if len(selected) > capacity:
            selected = np.sort(selected[np.argpartition(scores[selected], -capacity)[-capacity:]])
        selected = self._complete_groups(selected)
        self.has_all_columns = len(selected) > _MAX_SUBSET_FRACTION * column_count
        self.column_indices = np.arange(column_count) if self.has_all_columns else selected
        self.table_indices = np.append(self.column_indices, -1)
        self.subset_objective = objective
        if not self.has_all_columns:
            subset = scale_row_norms(select_columns(objective, selected), objective.thread_pool)
            self.subset_objective = subset.create_objective(objective.thread_pool)
        x0 = None if self.is_cold_start else table[self.table_indices].ravel()
        self.inner = self.create_inner(self.subset_objective, x0)
        self.is_cold_start, self.pending_update = False, None

        required_count = np.count_nonzero(scores > 1)
        is_final = required_count <= capacity and required_count < _MAX_FINAL_GROWTH * support_size
        self._set_inner_tol(self.stopping.tol * _FINAL_TOL_FRACTION if is_final else _COARSE_TOL)

    def _set_inner_tol(self, tol: float) -> None:
        self.inner_stopping = self.stopping._replace(tol=tol)

    def run_epoch(self, epoch: int) -> EpochEstimate:
        if self.pending_update:
            self._update_columns(*self.pending_update)
        self.certificate = None
        estimate = self.inner.run_epoch(epoch)
        if self.has_all_columns:
            return estimate
        inner_gap = get_effective_gap(estimate)
        allowed_gap = self.inner_stopping.compute_allowed_gap(estimate.objective)
        if not (inner_gap <= allowed_gap or estimate.is_stalled):
            return estimate._replace(gap=math.inf)

        certificate, x, loss_gradient = self._certify_all_columns()
        if estimate.is_stalled and not certificate.is_unbounded:
            certificate = self._refine_certificate(certificate)
        self.certificate = certificate
        excluded_scores = self._compute_scores(loss_gradient)
        excluded_scores[self.column_indices] = 0.0
        if excluded_scores.max() > 1:
            self.pending_update = x, loss_gradient
        else:
            reached_tol = max(0.0, min(self.stopping.tol, inner_gap / (estimate.objective or 1.0)))
            self._set_inner_tol(reached_tol * self._compute_tol_reduction(certificate))
        return estimate._replace(
            objective=certificate.objective,
            gap=certificate.gap,
            is_stalled=estimate.is_stalled and not self.pending_update,
            should_check_convergence=False,
        )

    def _compute_tol_reduction(self, certificate: Certificate) -> float:
        """Return the factor by which the inner estimate must fall for a certificate to pass.

        Under a pure L1 penalty, the gap follows the square root of the estimate.
        """
        ratio = self.stopping.compute_allowed_gap(certificate.objective) / (certificate.gap or 1.0)
        exponent = 1 if self.objective.penalty.l2_weight else 2
        return min(max(ratio**exponent, _MIN_TOL_REDUCTION), _MAX_TOL_REDUCTION)

    def _certify_all_columns(self) -> tuple[Certificate, Floats, Floats]:
        """Return the full problem's certificate, point and loss gradient at the subset's duals."""
        evaluation = evaluate_with_duals(self.objective, self.x, self.get_duals())
        loss_gradient = self.objective.get_loss_gradient(evaluation)
        return create_certificate(self.objective, evaluation), evaluation.x, loss_gradient

    def _refine_certificate(self, certificate: Certificate) -> Certificate:
        """Use the subset's refined gap if its duals are feasible for the excluded columns."""
        objective, row_count = self.objective, self.objective.problem.size
        allowed_gap = self.stopping.compute_allowed_gap(certificate.objective)
        if certificate.gap <= allowed_gap or not can_factor_exact_hessian(self.subset_objective):
            return certificate
        subset = self.subset_objective.problem.create_objective(objective.thread_pool)
        excess = bound_excess(subset, self.inner.x, self.get_duals(), allowed_gap * row_count)
        gap = excess / row_count
        duals = [block.duals for block in subset.blocks]
        evaluation = evaluate_with_duals(objective, self.x, duals)
        if gap <= allowed_gap:
            scores = self._compute_scores(objective.get_loss_gradient(evaluation))
            if np.delete(scores, self.column_indices).max() <= 1:
                return certificate._replace(gap=gap)
        return certificate

    def compute_certificate(self) -> Certificate:
        if self.has_all_columns:
            return self.inner.compute_certificate()
        if not self.certificate:
            self.certificate = self._certify_all_columns()[0]
        return self.certificate
