"""Minimise a quadratic model at many penalties, with one Hessian and one updated factor."""

import math

import numpy as np

from reshuffle.linear.hessians.box_lasso import (
    MIN_BLOCKED_MEMBERS,
    BoxPenalty,
    Workspace,
    create_workspace,
    factor_support,
    minimize_quadratic,
)
from reshuffle.linear.hessians.updated_cholesky import UpdatedCholesky, create_cholesky
from reshuffle.linear.path.expansion import Expansion, are_independent
from reshuffle.linear.path.quadratic import CenteredQuadratic
from reshuffle.linear.path.working_set import WorkingSet
from reshuffle.runtime.arrays import Array, Floats
from reshuffle.runtime.jit import kernel
from reshuffle.runtime.thread_pool import MAX_CALL_COST

# The factor serves L2 weights within this ratio of its own. Beyond it, refactoring is cheaper than
# repeated steps.
_MAX_SHIFT_RATIO = 1.15
_PATH_GAP_FRACTION = 1e-3  # of tol times the loss at the start, which falls along the path


@kernel
def _minimize_points(
    cholesky: UpdatedCholesky,
    workspace: Workspace,
    unit: BoxPenalty,
    penalty: BoxPenalty,
    alphas: Floats,
    allowed_gaps: Floats,
    order: Array,
    is_chained: bool,
    points: Floats,
    gradients: Floats,
    decreases: Floats,
) -> None:
    """With `is_chained`, each point's result is the start of the next row of `points`."""
    for b in order:
        w, gradient = points[b], gradients[b]
        for j in range(len(w)):
            penalty.l1[j], penalty.l2[j] = alphas[b] * unit.l1[j], alphas[b] * unit.l2[j]
            gradient[j] += penalty.l2[j] * w[j]
        decreases[b] = minimize_quadratic(
            cholesky, workspace, penalty, w, gradient, allowed_gaps[b]
        )
        for j in range(len(w) if is_chained and b + 1 < len(points) else 0):
            points[b + 1, j], gradients[b + 1, j] = w[j], gradient[j] - penalty.l2[j] * w[j]


class GramModel:
    """The Hessian of `expansion` with the gradient of any point. Its solves are exact."""

    name = "active_set"

    def __init__(self, working_set: WorkingSet, expansion: Expansion) -> None:
        self.unit = working_set.unit
        size = len(expansion.anchor)
        self.cholesky, self.workspace = create_cholesky(expansion.hessian), create_workspace(size)
        self.penalty = self.unit._replace(l1=np.empty(size), l2=np.empty(size))
        self.column_norms = np.sqrt(expansion.hessian.diagonal())
        self.has_l2_term = working_set.data.problem.l1_ratio < 1
        self.shift_alpha = math.nan
        self.is_reversed = False
        self.is_reliable = math.isfinite(expansion.loss + self.column_norms.sum())
        if working_set.data.free_count > 1:
            free = working_set.find_free_variables()
            free = free[working_set.outputs[free] == 0]
            self.is_reliable &= are_independent(expansion.hessian[np.ix_(free, free)])
        self.quadratic = CenteredQuadratic(working_set, expansion)

    def _rebuild_factor(self, alpha: float, w: Floats) -> None:
        self.shift_alpha = alpha
        np.multiply(self.unit.l2, alpha, out=self.cholesky.shifts)
        if len(w) >= MIN_BLOCKED_MEMBERS and np.count_nonzero(w) >= MIN_BLOCKED_MEMBERS:
            factor_support(self.cholesky, self.unit, w)
        else:
            self.cholesky.member_count[0], self.cholesky.is_member[:] = 0, False

    def _solve_points(
        self, points: Floats, gradients: Floats, alphas: Floats, gaps: Floats, is_chained: bool
    ) -> Floats:
        """Update centred `points` in place, and return the decreases."""
        decreases, order = np.empty(len(points)), np.arange(len(points))
        if self.is_reversed and not is_chained:  # start where the factor is
            order = order[::-1].copy()
        self.is_reversed = order[0] == 0
        max_count = 1 + int(MAX_CALL_COST // points.shape[1] ** 2)
        max_distance = math.log(_MAX_SHIFT_RATIO) if self.has_l2_term else math.inf
        logarithms, first = np.log(alphas[order]).tolist(), 0
        while first < len(order):
            stop = min(first + max_count, len(order))
            if not abs(logarithms[first] - math.log(self.shift_alpha)) <= max_distance:
                center = first
                while center + 1 < stop and (
                    abs(logarithms[center + 1] - logarithms[first]) < max_distance < math.inf
                ):
                    center += 1
                self._rebuild_factor(alphas[order[center]], points[order[first]])
            shift = math.log(self.shift_alpha)
            for index in range(first + 1, stop if self.has_l2_term else 0):
                if abs(logarithms[index] - shift) > max_distance:
                    stop = index
                    break
            arguments = alphas, gaps, order[first:stop], is_chained, points, gradients, decreases
            _minimize_points(self.cholesky, self.workspace, self.unit, self.penalty, *arguments)
            first = stop
        return decreases

    def take_steps(
        self, points: Floats, gradients: Floats, alphas: Floats, allowed_gaps: Floats
    ) -> tuple[Floats, Floats]:
        """Return the minimisers of the models at `points`, and their decreases."""
        points = self.quadratic.shift_intercepts(points.copy(), 1)
        decreases = self._solve_points(
            points,
            self.quadratic.center_gradients(gradients),
            alphas,
            allowed_gaps,
            is_chained=False,
        )
        return self.quadratic.shift_intercepts(points, -1), decreases

    def follow_path(self, start: Floats, alphas: Floats, tols: Floats) -> Floats:
        """Return the minimisers of the expansion itself, each found from the previous one."""
        points, gradients = np.empty((2, len(alphas), len(start)))
        losses, gradients[:1] = self.quadratic.evaluate_points(start[np.newaxis])
        points[0], allowed_gaps = start, tols * (_PATH_GAP_FRACTION * abs(losses[0]))
        self.quadratic.shift_intercepts(points[:1], 1)
        self._solve_points(points, gradients, alphas, allowed_gaps, is_chained=True)
        return self.quadratic.shift_intercepts(points, -1)
